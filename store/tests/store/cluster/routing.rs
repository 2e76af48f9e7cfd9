//! Where commands are sent, and what nodes tell of their slots.

use super::*;

#[test]
fn commands_are_sent_to_their_slots_owner_also_in_transactions_and_scripts() {
    let cluster = Cluster::start(6);
    let (mut client, moved) =
        (cluster.nodes[0].client(), format!("-MOVED 15495 {}", cluster.nodes[2].address));
    assert_eq!(client.run("GET a"), &*moved);
    assert_eq!(client.run("MSET b 1 {b}2 2"), "+OK");
    assert!(client.run("MGET b a").text().starts_with("CROSSSLOT"));
    assert_eq!(client.run("MULTI"), "+OK");
    assert_eq!([client.run("SET b 3"), client.run("SET f 3")], ["+QUEUED"; 2]);
    assert!(client.run("EXEC").text().starts_with("CROSSSLOT"));
    assert!(client.run("EVAL return(redis.call('SET','a',1)) 1 b").text().contains("non local key"));
    assert!(client.run("SORT {b}list BY weight*").text().contains("cluster"));
    assert!(client.run("SELECT 1").is_error() && client.run("REPLICAOF NO ONE").is_error());

    let (mut replica, home) =
        (cluster.nodes[3].client(), format!("-MOVED 3300 {}", cluster.nodes[0].address));
    assert_eq!(
        [replica.run("GET b"), replica.run("READONLY"), replica.run("GET b"), replica.run("DEL b")],
        [&*home, "+OK", "1", &*home]
    );
    let stats = client.run("CLUSTER SLOT-STATS ORDERBY key-count LIMIT 1").to_string();
    assert!(stats.starts_with("[[:3300, [key-count, :2, memory-bytes, :"), "{stats}");
}

#[test]
fn a_moving_slot_asks_and_its_waiters_are_sent_on() {
    let (cluster, slot) = (Cluster::start(3), slot_of("b"));
    let [mut source, mut target, mut waiter, mut listener] =
        [0, 1, 0, 0].map(|at| cluster.nodes[at].client());
    source.run_all("SET b 1 EX 1000; SET {b}2 2");
    waiter.send("BLPOP {b}list 0");
    eventually("it waits", || source.info("blocked_clients") == "1");
    assert_eq!(listener.run("SSUBSCRIBE b"), "[ssubscribe, b, :1]");
    cluster.begin_move(slot, 0, 1);
    assert_eq!(source.run(&format!("MIGRATE {} b 0 5000", cluster.nodes[1].words())), "+OK");
    assert_eq!(source.run("GET b"), &*format!("-ASK {slot} {}", cluster.nodes[1].address));
    assert!(source.run("MGET b {b}2").text().starts_with("TRYAGAIN"));
    assert!(target.run("GET b").text().starts_with("MOVED"));
    assert_eq!([target.run("ASKING"), target.run("GET b")], ["+OK", "1"]);
    assert!(
        source
            .run(&format!("CLUSTER SETSLOT {slot} NODE {}", cluster.ids[1]))
            .text()
            .contains("still hold keys")
    );

    cluster.end_move(slot, 0, 1);
    assert_eq!([target.run("MGET b {b}2"), target.run("PERSIST b")], ["[1, 2]", ":1"]);
    assert_eq!(waiter.read(), &*format!("-MOVED {slot} {}", cluster.nodes[1].address));
    assert_eq!(listener.read(), "[sunsubscribe, b, :0]");
}

#[test]
fn a_message_reaches_every_node_and_a_shards_message_its_replica() {
    let cluster = Cluster::start(6);
    let [mut far, mut replica] = [5, 3].map(|at| cluster.nodes[at].client());
    far.run("SUBSCRIBE news");
    replica.run("SSUBSCRIBE b");
    cluster.nodes[0].client().run_all("PUBLISH news one; SPUBLISH b two");
    assert_eq!([far.read(), replica.read()], ["[message, news, one]", "[smessage, b, two]"]);
    assert!(cluster.run(1, "SPUBLISH b three").text().starts_with("MOVED"));
}

#[test]
fn a_node_with_another_password_or_no_cluster_is_not_met_and_the_cause_is_named() {
    let (node, guarded, plain) =
        (Process::start(NODE), Process::start(&format!("{NODE} --requirepass secret")), Process::start(""));
    for (other, cause) in [(guarded, "another password"), (plain, "cluster-enabled")] {
        let refusal = node.client().run(&format!("CLUSTER MEET {}", other.words())).text();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(node.client().run("GET a").text().starts_with("CLUSTERDOWN"));
}

#[test]
fn a_fence_holds_while_it_is_apart_from_its_key_and_after_the_move() {
    let (cluster, slot) = (Cluster::start(3), slot_of("b"));
    assert_eq!(cluster.run(0, "FENCEDSET b 7 new"), "+OK");
    cluster.begin_move(slot, 0, 1);
    assert_eq!(cluster.run(0, &format!("MIGRATE {} __fence__:b 0 5000", cluster.nodes[1].words())), "+OK");
    assert!(cluster.run(0, "FENCEDSET b 6 old").text().starts_with("TRYAGAIN"));
    cluster.end_move(slot, 0, 1);
    assert!(cluster.run(1, "FENCEDSET b 6 old").text().starts_with("STALE"));
}
