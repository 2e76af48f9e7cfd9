//! The proxy, as a client that knows no cluster sees it.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use rustix::process::Signal;

use super::*;

#[test]
fn it_splits_and_merges_and_says_what_it_cannot_do() {
    let cluster = Cluster::start(3);
    let proxy = cluster.proxy("");
    let mut client = proxy.client();
    let script = "MSET a 1 b 2 c 3 {a}2 4; MGET c a none {a}2 b a; EXISTS a a b none; DBSIZE; DEL a b none; UNLINK c; PING; \
        EVAL return(redis.call('GET',KEYS[1])) 1 {a}2; SELECT 0; HSET h f v; HGETALL h";
    script.split("; ").for_each(|command| client.send(command));
    let replies =
        ["+OK", "[3, 1, nil, 4, 2, 1]", ":3", ":4", ":2", ":1", "+PONG", "4", "+OK", ":1", "[f, v]"];
    assert_eq!(replies.map(|_| client.read()), replies);
    let hash = client.run("SCRIPT LOAD return(1)").text();
    assert_eq!(["a", "b", "c"].map(|key| client.run(&format!("EVALSHA {hash} 1 {key}"))), [":1"; 3]);
    for command in [
        "MULTI",
        "WATCH a",
        "SUBSCRIBE a",
        "SCAN 0",
        "KEYS *",
        "FLUSHALL",
        "CLUSTER NODES",
        "SHUTDOWN",
        "CLIENT LIST",
    ] {
        assert!(client.run(command).text().contains("the proxy does not pass on"), "{command}");
    }
    assert!(client.run("RENAME a b").text().starts_with("CROSSSLOT") && client.run("MSET a 1 b").is_error());
    for (error, count) in [("TRYAGAIN busy", "1"), ("MOVED 1 127.0.0.1:1", "2")] {
        let script = format!("redis.call('INCR', KEYS[1]) return redis.error_reply('{error}')");
        assert_eq!(
            [client.call(["EVAL", &script, "1", "count"]).text(), client.run("GET count").text()],
            [error, count]
        );
    }
    client.run("HELLO 3");
    assert_eq!([client.run("HGETALL h"), client.run("MGET a {a}2")], ["%[f, v]", "[nil, 4]"]);

    // More than the sockets hold, before anything is read.
    client.run_all(&format!("SET long {}", "x".repeat(1000)));
    let replies = pipeline(proxy.address, 0..20_000, |_| format!("MGET long {}", "k".repeat(1000)));
    assert!(replies.iter().all(|reply| reply.items()[0].bytes().len() == 1000));
}

#[test]
fn a_command_for_every_shard_waits_until_the_shards_are_known() {
    let cluster = Cluster::start(3);
    let proxy = cluster.proxy("");
    proxy.client().run_all("MSET a 1 b 2 c 3");
    cluster.nodes[0].signal(Signal::STOP);
    let proxy = cluster.proxy("");
    let (mut counting, mut loading) = (proxy.client(), proxy.client());
    counting.write(b"DBSIZE\r\nGET a\r\n").unwrap();
    loading.send("SCRIPT LOAD return(1)");
    // The proxy has one thread, so by this answer it has read the others' commands.
    assert_eq!(proxy.client().run("PING"), "+PONG");
    cluster.nodes[0].signal(Signal::CONT);
    assert_eq!([counting.read(), counting.read()], [":3", "1"]);
    let exists = format!("SCRIPT EXISTS {}", loading.read());
    assert_eq!([0, 1, 2].map(|node| cluster.run(node, &exists)), ["[:1]"; 3]);
}

#[test]
fn a_blocked_client_that_leaves_takes_nothing_with_it() {
    let cluster = Cluster::start(3);
    let proxy = cluster.proxy("");
    let (mut leaving, blocked) = (proxy.client(), || cluster.nodes[0].client().info("blocked_clients"));
    leaving.send("BLPOP b 0");
    eventually("it waits", || blocked() == "1");
    drop(leaving);
    eventually("it has gone", || blocked() == "0");
    assert_eq!(["RPUSH b one", "BLPOP b 0"].map(|command| proxy.client().run(command)), [":1", "[b, one]"]);
}

#[test]
fn it_asks_for_its_password_and_names_a_cluster_that_is_not_there() {
    let plain = Process::start("");
    let proxy =
        Process::start(&format!("--proxy {} --requirepass secret --cluster-node-timeout 300", plain.address));
    let mut client = proxy.client();
    assert!(
        client.run("GET a").text().starts_with("NOAUTH")
            && client.run("AUTH wrong").text().starts_with("WRONGPASS")
    );
    assert_eq!(client.run("AUTH secret"), "+OK");
    let mut other = proxy.client();
    other.run_all("HELLO 2 AUTH default secret");
    other.send("DBSIZE");
    for refusal in [client.run("GET a").text(), other.read().text()] {
        assert!(
            refusal.starts_with("CLUSTERDOWN") && refusal.contains("cluster support disabled"),
            "{refusal}"
        );
    }
}

#[test]
fn pipelines_keep_their_order_and_run_once_through_moves_and_a_failover() {
    let (mut cluster, is_done) = (Cluster::start(6), AtomicBool::new(false));
    let proxy = cluster.proxy("");
    let count = |round: usize| {
        let command =
            |at: usize| if at % 5 == 4 { "MGET {b}0 {b}1 a".into() } else { format!("INCR {{b}}{}", at % 5) };
        for (at, reply) in pipeline(proxy.address, 0..50, command).iter().enumerate() {
            let sum = 10 * round + at / 5 + 1;
            assert_eq!(
                reply.to_string(),
                if at % 5 == 4 { format!("[{sum}, {sum}, nil]") } else { format!(":{sum}") }
            );
        }
    };
    let rounds = thread::scope(|scope| {
        let counting = scope.spawn(|| (0..5000).take_while(|_| !is_done.load(SeqCst)).map(count).count());
        for (from, to) in [(0, 1), (1, 2), (2, 0)] {
            cluster.begin_move(slot_of("b"), from, to);
            cluster.move_keys(slot_of("b"), from, to, 1);
            cluster.end_move(slot_of("b"), from, to);
        }
        is_done.store(true, SeqCst);
        counting.join().unwrap()
    });
    cluster.nodes[0].kill();
    count(rounds);
}
