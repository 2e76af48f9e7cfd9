//! Reads of streams that block.

use crate::harness::{Client, Node, eventually};

fn blocked(node: &Node, command: &str) -> Client {
    let (mut reader, mut observer) = (node.client(), node.client());
    let before = observer.info("blocked_clients");
    reader.send(command);
    eventually("the reader blocks", || observer.info("blocked_clients") != before);
    reader
}

#[test]
fn a_new_entry_wakes_every_reader_of_the_end() {
    let node = Node::start("");
    let mut writer = node.client();
    writer.run("XADD s 1-1 old entry");
    let readers = [(); 2].map(|()| blocked(&node, "XREAD BLOCK 0 STREAMS other s $ $"));
    writer.run("XADD s 2-1 new entry");
    for mut reader in readers {
        assert_eq!(reader.read(), "[[s, [[2-1, [new, entry]]]]]");
    }
    assert_eq!(writer.run("XREAD BLOCK 10 STREAMS s $"), "nil[]");
}

#[test]
fn a_group_hands_each_entry_to_the_consumer_that_has_waited_longest() {
    let node = Node::start("");
    let mut writer = node.client();
    writer.run("XGROUP CREATE s g $ MKSTREAM");
    let [mut ann, mut bob] =
        ["ann", "bob"].map(|name| blocked(&node, &format!("XREADGROUP GROUP g {name} BLOCK 0 STREAMS s >")));
    writer.run("XADD s 1-1 a 1");
    writer.run("XADD s 1-2 a 2");
    assert_eq!(ann.read(), "[[s, [[1-1, [a, 1]]]]]");
    assert_eq!(bob.read(), "[[s, [[1-2, [a, 2]]]]]");
    assert_eq!(writer.run("XPENDING s g"), "[:2, 1-1, 1-2, [[ann, 1], [bob, 1]]]");
}

#[test]
fn a_consumer_hears_that_its_stream_or_group_is_gone() {
    let node = Node::start("");
    let mut writer = node.client();
    for (removal, code) in [("DEL s", "UNBLOCKED"), ("XGROUP DESTROY s g", "NOGROUP")] {
        writer.run("XGROUP CREATE s g $ MKSTREAM");
        let mut reader = blocked(&node, "XREADGROUP GROUP g ann BLOCK 0 STREAMS s >");
        writer.run(removal);
        assert!(reader.read().text().starts_with(code));
    }
}
