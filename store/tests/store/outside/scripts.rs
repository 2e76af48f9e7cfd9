//! Gives the same scripts and libraries to the store and to Redis 7.0, and compares the replies.

use super::Redis;
use crate::harness::{Node, Reply};

/// A line is a script, unless it begins with a command in capitals, whose words are then parted by `|`.
/// `~` stands for a line end.
const CASES: &str = include_str!("scripts.txt");

fn words(line: &str) -> Vec<String> {
    let line = line.replace('~', "\n");
    match line.starts_with(|first: char| first.is_ascii_uppercase()) {
        true => line.split('|').map(Into::into).collect(),
        false => ["EVAL", &line, "1", "key", "first", "2"].map(Into::into).into(),
    }
}

#[test]
fn scripts_and_functions_answer_as_in_redis() {
    let mut differences = Vec::new();
    for hello in ["HELLO 2", "HELLO 3"] {
        let (node, redis) = (Node::start(""), Redis::start());
        let mut clients = [node.client(), redis.client()];
        clients.iter_mut().for_each(|client| drop(client.run(hello)));
        for line in CASES.lines().filter(|line| !line.is_empty()) {
            let [ours, theirs]: [Reply; 2] = clients.each_mut().map(|client| client.call(words(line)));
            if ours != theirs {
                differences.push(format!("{hello}: {line}\n  the store: {ours:?}\n  Redis:     {theirs:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn libraries_move_between_the_store_and_redis() {
    let (node, redis) = (Node::start(""), Redis::start());
    let (mut from, mut to) = (redis.client(), node.client());
    for name in ["theirs", "ours"] {
        let library =
            format!("#!lua name={name}\nredis.register_function('{name}', function() return '{name}' end)");
        assert_eq!(from.call(["FUNCTION", "LOAD", &library]), name);
        let payload = from.run("FUNCTION DUMP");
        let mut restore =
            |policy: &str| to.call([b"FUNCTION", &b"RESTORE"[..], payload.bytes(), policy.as_bytes()]);
        assert_eq!([restore("FLUSH"), restore("REPLACE")], ["+OK", "+OK"]);
        assert!(restore("APPEND").text().ends_with("already exists"));
        assert_eq!(to.run(&format!("FCALL {name} 0")), name);
        (from, to) = (to, from);
    }
}
