//! Commands that choose members at random, which no comparison with Redis can check.

use std::collections::BTreeSet;

use crate::harness::{Node, Reply};

fn names(reply: &Reply) -> BTreeSet<String> {
    reply.items().iter().map(Reply::text).collect()
}

#[test]
fn samples_have_no_repeats_and_popped_members_are_gone() {
    let node = Node::start("");
    let mut client = node.client();
    for (prefix, len) in [("", 100), ("m", 100), ("m", 3000)] {
        let mut left: BTreeSet<String> = (0..len).map(|number| format!("{prefix}{number}")).collect();
        client.call(["SADD", "set"].into_iter().chain(left.iter().map(String::as_str)));
        for count in [1, 20, len / 2, len] {
            let (wanted, sample) =
                (count.min(left.len()), names(&client.run(&format!("SRANDMEMBER set {count}"))));
            assert!(sample.len() == wanted && sample.is_subset(&left));
            let popped = names(&client.run(&format!("SPOP set {count}")));
            assert!(popped.len() == wanted && popped.iter().all(|member| left.remove(member)));
            assert_eq!(names(&client.run("SMEMBERS set")), left);
        }
    }
    client.run("SADD set a b");
    assert_ne!(client.run("SPOP set"), client.run("SPOP set"));
    assert_eq!(client.run("EXISTS set"), ":0");
}

#[test]
fn a_negative_count_repeats_members_unless_it_is_huge() {
    let node = Node::start("");
    let mut client = node.client();
    for (fill, sample) in
        [("SADD k a b", "SRANDMEMBER"), ("HSET k a 1 b 2", "HRANDFIELD"), ("ZADD k 1 a 2 b", "ZRANDMEMBER")]
    {
        client.run(fill);
        let repeated = client.run(&format!("{sample} k -200"));
        assert_eq!((repeated.items().len(), names(&repeated)), (200, ["a".into(), "b".into()].into()));
        assert_eq!(client.run(&format!("{sample} k -9223372036854775807")), "-ERR value is out of range");
        client.run("DEL k");
    }
}
