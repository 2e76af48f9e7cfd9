//! Expiry, eviction and the count of memory.

use std::{collections::BTreeSet, ops::Range, thread, time::Duration};

use crate::harness::{Client, Node, encode, eventually};

/// Runs a command for each number, which takes the place of `#`.
fn each(client: &mut Client, numbers: Range<usize>, command: &str) -> Vec<String> {
    let commands =
        numbers.clone().map(|number| encode(command.replace('#', &format!("{number:06}")).split(' ')));
    client.write(&commands.collect::<Vec<_>>().concat()).unwrap();
    numbers.map(|_| client.read().to_string()).collect()
}

fn present(client: &mut Client, numbers: Range<usize>, prefix: &str) -> usize {
    each(client, numbers, &format!("EXISTS {prefix}#")).iter().filter(|reply| *reply == ":1").count()
}

fn used(client: &mut Client) -> usize {
    client.info("used_memory").parse().unwrap()
}

#[test]
fn expired_keys_give_their_memory_back_without_being_read() {
    let node = Node::start("");
    let mut client = node.client();
    client.run("SELECT 3");
    each(&mut client, 0..10, "SET stays# x EX 1000");
    let before = used(&mut client);
    each(&mut client, 0..50_000, "SET goes# x PX 50");
    eventually("they are gone", || client.run("DBSIZE") == ":10");
    assert_eq!(client.info("expired_keys"), "50000");
    assert!(used(&mut client) < before + 1000);
    assert!(client.info("db3").starts_with("keys=10,expires=10,avg_ttl=9"));
}

#[test]
fn the_count_of_memory_returns_to_where_it_was_whatever_was_done() {
    let node = Node::start("");
    let mut client = node.client();
    let before = used(&mut client);
    let long = "x".repeat(5000);
    for command in [
        &format!("SET a {long}"),
        "APPEND a y",
        "EXPIRE a 100",
        "RENAME a b",
        "COPY b c",
        "PERSIST c",
        "SET d 1",
        "SETRANGE d 99999 x",
        "MOVE d 1",
        "SET b 1",
    ] {
        assert!(!client.run(command).is_error());
    }
    assert!(used(&mut client) > before + 105_000);
    ["DEL b c", "SELECT 1", "UNLINK d"].into_iter().for_each(|command| drop(client.run(command)));
    assert!((before..before + 200).contains(&used(&mut client)), "only the tables may have grown");
    eventually("the long one is freed on the other thread", || client.info("lazyfreed_objects") == "1");
}

#[test]
fn a_scan_returns_every_key_that_stays_while_others_come_and_go() {
    let node = Node::start("");
    let mut client = node.client();
    each(&mut client, 0..2000, "SET stays# x");
    let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
    for step in 0.. {
        let reply = client.run(&format!("SCAN {cursor} MATCH stays* COUNT 300"));
        seen.extend(reply.items()[1].items().iter().cloned());
        cursor = reply.items()[0].text();
        if cursor == "0" {
            break;
        }
        each(&mut client, 0..8000, ["SET other# x", "DEL other#"][step % 2]);
    }
    assert_eq!(seen.len(), 2000);
}

#[test]
fn without_a_key_to_evict_writes_are_refused_and_reads_and_deletes_go_on() {
    for policy in ["noeviction", "volatile-lru", "volatile-lfu", "volatile-ttl", "volatile-random"] {
        let node = Node::start(&format!("--maxmemory 100kb --maxmemory-policy {policy}"));
        let mut client = node.client();
        let replies = each(&mut client, 0..5000, "SET key# value");
        assert_eq!(replies[4999], "-OOM command not allowed when used memory > 'maxmemory'.");
        assert_eq!(client.run("GET key000000"), "value");
        each(&mut client, 0..1000, "DEL key#");
        assert_eq!(client.run("SET again 1"), "+OK");
    }
}

#[test]
fn every_evicting_policy_keeps_the_limit_and_spares_what_it_should() {
    for policy in [
        "allkeys-lru",
        "allkeys-lfu",
        "allkeys-random",
        "volatile-lru",
        "volatile-lfu",
        "volatile-ttl",
        "volatile-random",
    ] {
        let node = Node::start(&format!("--maxmemory 400kb --maxmemory-policy {policy}"));
        let mut client = node.client();
        each(&mut client, 0..200, "SET lasting# value");
        each(&mut client, 0..200, "SET wanted# value EX 9000");
        for round in 0..20 {
            // The clock of use must tick between the rounds.
            thread::sleep(Duration::from_millis(5));
            each(&mut client, 0..200, "GET wanted#");
            let replies = each(&mut client, round * 1000..(round + 1) * 1000, "SET filler# value EX 1000");
            assert!(replies.iter().all(|reply| reply == "+OK"), "{policy}");
        }
        eventually("the limit is kept", || used(&mut client) <= 400 << 10);
        assert!(used(&mut client) > 350 << 10, "{policy} evicted too much");
        assert_eq!(
            present(&mut client, 0..200, "lasting") == 200,
            policy.starts_with("volatile"),
            "{policy}"
        );
        assert_eq!(present(&mut client, 0..200, "wanted") > 180, !policy.ends_with("random"), "{policy}");
    }
}

#[test]
fn a_fenced_key_refuses_an_older_token_although_its_value_has_been_evicted() {
    for policy in ["allkeys-lru", "allkeys-random"] {
        let node = Node::start(&format!("--maxmemory-policy {policy}"));
        let mut client = node.client();
        assert_eq!(
            ["FENCEDSET doc 7 a", "FENCEDSET doc 7 b", "GET doc"].map(|it| client.run(it)),
            ["+OK", "+OK", "b"]
        );
        assert!(client.run("FENCEDSET doc soon c").is_error());
        each(&mut client, 0..2000, "FENCEDSET other# 1 x");
        client.run("CONFIG SET maxmemory 1");
        eventually("only fences are left", || client.run("DBSIZE") == ":2001");
        assert!(client.run("SET full x").text().starts_with("OOM"));
        client.run("CONFIG SET maxmemory 0");
        assert!(client.run("FENCEDSET doc 6 late").text().starts_with("STALE token 6 is below 7"));
    }
}
