//! Clients that wait for lists and sorted sets.

use std::time::{Duration, Instant};

use crate::harness::{Client, Node, eventually};

fn await_blocked(node: &Node, clients: usize) {
    let mut observer = node.client();
    eventually("so many clients are blocked", || observer.info("blocked_clients") == clients.to_string());
}

/// A client for each command, blocked in this order.
fn blocked<const N: usize>(node: &Node, commands: [&str; N]) -> [Client; N] {
    let mut waiting = 0;
    commands.map(|command| {
        let mut client = node.client();
        client.send(command);
        waiting += 1;
        await_blocked(node, waiting);
        client
    })
}

#[test]
fn waiters_are_served_in_the_order_in_which_they_came() {
    let node = Node::start("");
    let [mut first, mut second, mut third] =
        blocked(&node, ["BLPOP other jobs jobs 0", "BLMPOP 0 1 jobs RIGHT COUNT 2", "BRPOP jobs 0"]);
    assert_eq!(node.client().run("RPUSH jobs a b c"), ":3");
    assert_eq!(first.read(), "[jobs, a]");
    assert_eq!(second.read(), "[jobs, [c, b]]");
    await_blocked(&node, 1);
    node.client().run("RPUSH jobs d");
    assert_eq!(third.read(), "[jobs, d]");
    assert_eq!(third.run("EXISTS jobs"), ":0");
}

#[test]
fn a_wait_ends_at_its_timeout_and_the_commands_behind_it_then_run() {
    let node = Node::start("");
    let mut client = node.client();
    for command in ["BLPOP k 0.05", "BLMOVE k to LEFT LEFT 0.05", "BZPOPMIN k 0.05", "BZMPOP 0.05 1 k MAX"] {
        let began = Instant::now();
        client.send(command);
        client.send("PING");
        assert_eq!(client.read(), "nil[]");
        assert!(began.elapsed() >= Duration::from_millis(45));
        assert_eq!(client.read(), "+PONG");
    }
}

#[test]
fn a_waiter_that_has_gone_takes_nothing() {
    let node = Node::start("");
    let [gone, mut staying] = blocked(&node, ["BLPOP jobs 0", "BLPOP jobs 0"]);
    drop(gone);
    await_blocked(&node, 1);
    node.client().run("RPUSH jobs a b");
    assert_eq!(staying.read(), "[jobs, a]");
    assert_eq!(staying.run("LRANGE jobs 0 -1"), "[b]");
}

#[test]
fn one_push_runs_down_a_chain_of_moves() {
    let node = Node::start("");
    let [mut last, mut middle, mut first] =
        blocked(&node, ["BLPOP c 0", "BRPOPLPUSH b c 0", "BLMOVE a b LEFT RIGHT 0"]);
    node.client().run("RPUSH a item");
    assert_eq!([first.read(), middle.read(), last.read()], ["item", "item", "[c, item]"]);
    assert_eq!(last.run("DBSIZE"), ":0");
}

#[test]
fn a_transaction_never_waits_and_waiters_see_only_its_end() {
    let node = Node::start("");
    let ([mut waiter], mut client) = (blocked(&node, ["BLPOP jobs 0"]), node.client());
    for command in
        ["MULTI", "RPUSH jobs a", "DEL jobs", "BLPOP jobs 0", "BRPOPLPUSH jobs to 0", "RPUSH jobs b"]
    {
        client.run(command);
    }
    assert_eq!(client.run("EXEC"), "[:1, :1, nil[], nil, :1]");
    assert_eq!(waiter.read(), "[jobs, b]");
}

#[test]
fn only_a_key_of_its_own_type_ends_a_wait() {
    let node = Node::start("");
    let ([mut list, mut sorted], mut client) = (blocked(&node, ["BLPOP k 0", "BZPOPMAX k 0"]), node.client());
    client.run("SET k text");
    assert!(client.run("BLPOP k 0").text().starts_with("WRONGTYPE"));
    client.run("DEL k");
    client.run("ZADD k 1 a 2 b");
    assert_eq!(sorted.read(), "[k, b, 2]");
    client.run("RPUSH elsewhere c");
    client.run("RENAME elsewhere k");
    assert_eq!(list.read(), "[k, c]");
}

#[test]
fn a_move_to_a_key_of_another_type_fails_and_leaves_the_item_to_the_next() {
    let node = Node::start("");
    let [mut mover, mut next] = blocked(&node, ["BLMOVE jobs text LEFT LEFT 0", "BLPOP jobs 0"]);
    node.client().run("SET text x");
    node.client().run("RPUSH jobs a");
    assert!(mover.read().text().starts_with("WRONGTYPE"));
    assert_eq!(next.read(), "[jobs, a]");
}
