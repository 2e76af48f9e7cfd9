//! Nodes that die, also in the middle of a move.

use std::{thread, time::Duration};

use rustix::process::Signal;

use super::*;

const KEYS: usize = 200;

fn a_move_survives_the_death_of(victim: usize) {
    let (mut cluster, slot) = (Cluster::start(6), slot_of("b"));
    let proxy = cluster.proxy("");
    pipeline(proxy.address, 0..KEYS, |number| format!("SET {{b}}{number} {number}"));
    cluster.begin_move(slot, 0, 1);
    assert!(cluster.move_keys(slot, 0, 1, KEYS / 4));
    // Frozen, the target leaves the source unsure whether these keys have arrived.
    cluster.nodes[1].signal(Signal::STOP);
    let keys = cluster
        .run(0, &format!("CLUSTER GETKEYSINSLOT {slot} 20"))
        .items()
        .iter()
        .map(Reply::text)
        .collect::<Vec<_>>();
    assert!(
        cluster
            .run(0, &format!("MIGRATE {}  0 50 KEYS {}", cluster.nodes[1].words(), keys.join(" ")))
            .text()
            .starts_with("IOERR")
    );
    cluster.nodes[1].signal(Signal::CONT);
    cluster.nodes[victim].kill();
    cluster.await_primary(victim + 3);

    // A copy that had arrived must not bring a deleted key back.
    let mut client = proxy.client();
    assert_eq!(
        [client.run(&format!("DEL {}", keys[0])), client.run(&format!("EXISTS {}", keys[0]))],
        [":1", ":0"]
    );
    let (from, to) = if victim == 0 { (3, 1) } else { (0, 4) };
    cluster.end_move(slot, from, to);
    cluster.nodes[victim].restart();
    cluster.settle();
    for (number, value) in
        pipeline(proxy.address, 0..KEYS, |number| format!("GET {{b}}{number}")).into_iter().enumerate()
    {
        assert_eq!(
            value.to_string(),
            if keys[0] == format!("{{b}}{number}") { "nil".into() } else { number.to_string() }
        );
    }
    assert_eq!(client.run("DBSIZE").text(), (KEYS - 1).to_string());
}

#[test]
fn a_move_survives_the_death_of_its_source() {
    a_move_survives_the_death_of(0);
}

#[test]
fn a_move_survives_the_death_of_its_target() {
    a_move_survives_the_death_of(1);
}

#[test]
fn a_frozen_primary_is_replaced_and_serves_nothing_stale_when_it_wakes() {
    let cluster = Cluster::start(6);
    let mut old = cluster.nodes[0].client();
    old.run_all("SET b before");
    cluster.nodes[0].signal(Signal::STOP);
    cluster.await_primary(3);
    eventually("it serves", || cluster.run(3, "SET b after GET") == "before");
    old.send("GET b");
    cluster.nodes[0].signal(Signal::CONT);
    assert!(old.try_read().ok().is_none_or(|reply| reply.is_error()));

    cluster.settle();
    cluster.change(0, "FAILOVER");
    eventually("it serves again", || cluster.run(0, "GET b") == "after");
}

#[test]
fn without_a_shard_the_cluster_is_down_until_it_returns() {
    let mut cluster = Cluster::start(3);
    assert_eq!(cluster.run(2, "SET a kept"), "+OK");
    cluster.nodes[2].kill();
    eventually("it is down", || cluster.run(0, "GET b") == "-CLUSTERDOWN The cluster is down");
    assert!(cluster.run(0, "CLUSTER NODES").text().contains("master,fail "));
    cluster.nodes[2].restart();
    eventually("it is up", || cluster.run(2, "GET a") == "kept");
}

#[test]
fn a_node_that_is_killed_while_slots_change_keeps_its_id_and_its_epoch_never_falls() {
    let (mut cluster, mut random) = (Cluster::start(3), fastrand::Rng::with_seed(1));
    let (first, mut epoch) = (cluster.info(1, "cluster_current_epoch").parse::<u64>().unwrap(), 0);
    for kill in 0..100 {
        let mut clients = [0, 1].map(|at| cluster.nodes[at].client());
        for (at, client) in clients.iter_mut().enumerate() {
            client.send(&format!("CLUSTER SETSLOT {} NODE {}", random.usize(..16384), cluster.ids[at]));
        }
        thread::sleep(Duration::from_millis(random.u64(..20)));
        for restarts in [false, true] {
            if restarts {
                cluster.nodes[1].restart();
            }
            let now: u64 = cluster.info(1, "cluster_current_epoch").parse().unwrap();
            assert!(now >= epoch && cluster.run(1, "CLUSTER MYID") == &*cluster.ids[1], "kill {kill}");
            epoch = now;
        }
    }
    cluster.settle();
    assert!(cluster.info(1, "cluster_current_epoch").parse::<u64>().unwrap() > first);
}
