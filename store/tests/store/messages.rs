//! What clients are sent unasked: published messages, notifications, invalidations and `MONITOR`.

use crate::harness::{Client, Node};

fn resp3(node: &Node) -> Client {
    let mut client = node.client();
    client.run("HELLO 3");
    client
}

#[test]
fn channels_patterns_and_shard_channels_each_reach_their_own_subscribers() {
    let node = Node::start("");
    let (mut old, mut new, mut publisher) = (node.client(), resp3(&node), node.client());
    assert_eq!(old.run("SUBSCRIBE news"), "[subscribe, news, :1]");
    assert_eq!(old.run("PSUBSCRIBE n*"), "[psubscribe, n*, :2]");
    assert_eq!(new.run("SSUBSCRIBE news"), ">[ssubscribe, news, :1]");
    assert_eq!(publisher.run("PUBLISH news hello"), ":2");
    assert_eq!(publisher.run("SPUBLISH news sharded"), ":1");
    assert_eq!(old.read(), "[message, news, hello]");
    assert_eq!(old.read(), "[pmessage, n*, news, hello]");
    assert_eq!(new.read(), ">[smessage, news, sharded]");

    assert!(old.run("GET a").text().starts_with("ERR Can't execute 'get'"));
    assert_eq!(new.run("GET a"), "nil");
    assert_eq!(old.run("RESET"), "+RESET");
    assert_eq!(publisher.run("PUBLISH news hello"), ":0");
}

#[test]
fn a_key_that_expires_unread_is_announced_and_breaks_a_watch() {
    let node = Node::start("--notify-keyspace-events Kx");
    let (mut listener, mut client) = (node.client(), node.client());
    listener.run("SUBSCRIBE __keyspace@0__:a");
    ["MULTI", "SET a 1 PX 300", "EXEC"].into_iter().for_each(|command| drop(client.run(command)));
    client.run("WATCH a");
    let was_there = client.run("EXISTS a") == ":1";
    assert_eq!(listener.read(), "[message, __keyspace@0__:a, expired]");
    client.run("MULTI");
    assert!(client.run("EXEC") == "nil[]" || !was_there);
}

#[test]
fn a_tracked_client_is_told_once_of_each_key_that_it_has_read() {
    let node = Node::start("");
    let (mut tracked, mut writer) = (resp3(&node), node.client());
    tracked.run("CLIENT TRACKING ON");
    tracked.run("MGET a b");
    ["SET unread 1", "SET a 1", "SET a 2"].into_iter().for_each(|command| drop(writer.run(command)));
    assert_eq!(tracked.read(), ">[invalidate, [a]]");
    assert_eq!(tracked.run("SET b 1"), "+OK");
    assert_eq!(tracked.read(), ">[invalidate, [b]]");
    writer.run("FLUSHALL");
    assert_eq!(tracked.read(), ">[invalidate, nil]");
}

#[test]
fn opting_in_tracks_only_the_next_command() {
    let node = Node::start("");
    let mut client = resp3(&node);
    ["CLIENT TRACKING ON OPTIN", "GET a", "CLIENT CACHING YES", "GET b", "GET c"]
        .into_iter()
        .for_each(|command| drop(client.run(command)));
    node.client().run("MSET a 1 c 1 b 1");
    assert_eq!(client.read(), ">[invalidate, [b]]");
    assert_eq!(client.run("PING"), "+PONG");
}

#[test]
fn a_broadcast_goes_to_the_client_named_and_skips_the_clients_own_writes_if_asked() {
    let node = Node::start("");
    let (mut receiver, mut tracked) = (node.client(), node.client());
    let id = receiver.run("CLIENT ID").text();
    receiver.run("SUBSCRIBE __redis__:invalidate");
    assert_eq!(tracked.run(&format!("CLIENT TRACKING ON BCAST PREFIX user: NOLOOP REDIRECT {id}")), "+OK");
    tracked.run("SET user:0 own");
    node.client().run("MSET user:1 a other b user:2 c");
    assert_eq!(receiver.read(), "[message, __redis__:invalidate, [user:1, user:2]]");
}

#[test]
fn neither_a_monitor_nor_the_slow_log_sees_a_password() {
    let node = Node::start("--slowlog-log-slower-than 0");
    let (mut monitor, mut client) = (node.client(), node.client());
    monitor.run("MONITOR");
    ["CONFIG SET requirepass secret", "AUTH secret", "HELLO 2 AUTH default secret", "SET a \"b\n"]
        .into_iter()
        .for_each(|command| drop(client.run(command)));
    assert!(monitor.read().text().ends_with(r#"] "SET" "a" "\"b\n""#));
    let log = client.run("SLOWLOG GET").to_string();
    assert!(log.contains("[CONFIG, SET, requirepass, (redacted)]") && !log.contains("secret"), "{log}");
}
