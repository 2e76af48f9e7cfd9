//! `DUMP` payloads cross between the store and Redis, both ways.

use super::Redis;
use crate::harness::{Client, Node, Reply};

/// How to add to a key, with `#` for a number and `@` for a word, and how to read all of it.
const KINDS: &[(&[&str], &str)] = &[
    (&["SET k #"], "GET k"),
    (&["APPEND k @"], "GET k"),
    (&["RPUSH k # @"], "LRANGE k 0 -1"),
    (&["SADD k #"], "SMEMBERS k"),
    (&["SADD k @"], "SMEMBERS k"),
    (&["HSET k # @"], "HGETALL k"),
    (&["ZADD k #.25 @ -inf #"], "ZRANGE k 0 -1 WITHSCORES"),
    (
        &[
            "XGROUP CREATE k g# $ MKSTREAM",
            "XGROUP CREATE k all 0",
            "XADD k * a # b @",
            "XADD k * @ #",
            "XREADGROUP GROUP all c# COUNT 1 STREAMS k >",
            "XTRIM k MAXLEN 500",
        ],
        "XINFO STREAM k FULL COUNT 0",
    ),
];

fn contents(client: &mut Client, command: &str) -> Vec<Reply> {
    let Reply::Nest(_, mut items) = client.run(command) else { return vec![client.run(command)] };
    match &command[..1] {
        "S" | "H" => items.sort(),
        // The numbers of nodes.
        "X" => drop(items.drain(2..6)),
        _ => {}
    }
    items
}

fn cross(from: &mut Client, to: &mut Client) {
    for (additions, read) in KINDS {
        for len in [1, 40, 700] {
            from.run("DEL k");
            for at in 0..len {
                let number = ((at - 20i64) << (at % 50)).to_string();
                // One word has a size at which a listpack's lengths change their width.
                let word = if at == 600 {
                    "w".repeat(16_378)
                } else {
                    format!("{}{at}", "w".repeat(at as usize % 90))
                };
                for addition in *additions {
                    from.run(&addition.replace('#', &number).replace('@', &word));
                }
            }
            let payload = from.run("DUMP k");
            assert_eq!(
                to.call([b"RESTORE", &b"k"[..], b"0", payload.bytes(), b"REPLACE"]),
                "+OK",
                "{read} of {len}"
            );
            assert!(contents(to, read) == contents(from, read), "{read} of {len}");
        }
    }
}

#[test]
fn redis_restores_what_the_store_dumps() {
    let (node, redis) = (Node::start(""), Redis::start());
    assert_eq!(redis.client().run("CONFIG SET sanitize-dump-payload yes"), "+OK");
    cross(&mut node.client(), &mut redis.client());
}

#[test]
fn the_store_restores_what_redis_dumps() {
    let (node, redis) = (Node::start(""), Redis::start());
    cross(&mut redis.client(), &mut node.client());
}

#[test]
fn the_options_of_restore_behave_as_in_redis() {
    let (node, redis) = (Node::start(""), Redis::start());
    let [ours, theirs] = [node.client(), redis.client()].map(|mut client| {
        client.run("SET k 300");
        let payload = client.run("DUMP k");
        let steps = [
            "RESTORE k 0 @",
            "RESTORE n -1 @",
            "RESTORE n 0 payload",
            "RESTORE n 0 @ FREQ 256",
            "RESTORE n 0 @ IDLETIME -1",
            "RESTORE n 0 @ IDLETIME 1 FREQ 1",
            "RESTORE n 99999999999000 @ ABSTTL",
            "PEXPIRETIME n",
            "RESTORE n 5 @ ABSTTL REPLACE",
            "DUMP n",
            "RESTORE n 100000 @",
            "PERSIST n",
            "CONFIG SET maxmemory-policy allkeys-lfu lfu-decay-time 0",
            "RESTORE n 0 @ REPLACE FREQ 77",
            "OBJECT FREQ n",
            "DUMP n",
        ];
        steps.map(|step| {
            client
                .call(step.split(' ').map(|word| if word == "@" { payload.bytes() } else { word.as_bytes() }))
        })
    });
    assert_eq!(ours, theirs);
}
