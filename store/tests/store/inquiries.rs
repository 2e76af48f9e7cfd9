//! What clients and tools ask a server about itself, and commands in places where they do not belong.

use crate::harness::Node;

#[test]
fn questions_about_missing_features_get_true_answers() {
    let node = Node::start("");
    let mut client = node.client();
    assert_eq!(client.run("ROLE"), "[master, :0, []]");
    assert_eq!(client.run("MODULE LIST"), "[]");
    assert_eq!(client.run("WAIT 0 0"), ":0");
    assert_eq!(client.run("WAIT 1 10"), ":0");
    assert!(client.run("WAIT 0 -1").is_error());
    assert!(client.run("DEBUG SLEEP 0").to_string().contains("DEBUG command not allowed"));
}

#[test]
fn memory_stats_agrees_with_info() {
    let node = Node::start("");
    let mut client = node.client();
    assert!(client.run("MEMORY STATS").to_string().contains("keys.count, :0,"));
    client.run("MSET a 1 b 2");
    let (stats, used) = (client.run("MEMORY STATS").to_string(), client.info("used_memory"));
    assert!(
        stats.contains("keys.count, :2,") && stats.contains(&format!("total.allocated, :{used},")),
        "{stats}"
    );
}

#[test]
fn a_setting_comes_back_as_it_was_spelt() {
    let node = Node::start("");
    assert_eq!(node.client().run("CONFIG GET MaxMemory DATABASE?"), "[MaxMemory, 0, databases, 16]");
}

#[test]
fn a_monitor_leaves_no_stray_lines_among_ordinary_replies() {
    let node = Node::start("");
    let mut client = node.client();
    client.run("MULTI");
    client.run("MONITOR");
    assert!(client.run("EXEC").items()[0].is_error());
    client.run("MONITOR");
    client.run("RESET");
    assert_eq!(client.run("ECHO next"), "next");
}

#[test]
fn a_script_may_read_a_stream_but_not_with_block() {
    let node = Node::start("");
    let mut client = node.client();
    client.run("XGROUP CREATE block g $ MKSTREAM");
    let mut scripted = |command: &str| {
        client.call(["EVAL", "return redis.pcall(unpack(ARGV))", "0"].into_iter().chain(command.split(' ')))
    };
    for command in ["XREAD BLOCK 0 STREAMS block 0", "XREADGROUP GROUP g c BLOCK 1 STREAMS block >"] {
        assert!(scripted(command).to_string().contains("not allowed with BLOCK option from scripts"));
    }
    assert!(!scripted("XREAD STREAMS block 0").is_error());
}
