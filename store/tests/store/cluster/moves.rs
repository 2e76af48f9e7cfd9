//! Moves that go wrong, or that an operator does in the wrong order.

use std::fs;

use rustix::process::Signal;

use super::*;

#[test]
fn keys_that_arrive_after_a_later_trip_are_refused() {
    let (cluster, slot) = (Cluster::start(3), slot_of("b"));
    cluster.nodes[0].client().run_all("SET b old; SET {b}2 old");
    let dump = cluster.run(0, "DUMP b");
    cluster.begin_move(slot, 0, 1);
    // The source names itself and its mark to whoever watches the target.
    let mut monitor = cluster.nodes[1].client();
    monitor.run("MONITOR");
    assert!(
        cluster
            .run(0, &format!("MIGRATE {} b 0 5000 COPY", cluster.nodes[1].words()))
            .text()
            .contains("both sides")
    );
    cluster.nodes[1].signal(Signal::STOP);
    assert!(
        cluster.run(0, &format!("MIGRATE {} b 0 50", cluster.nodes[1].words())).text().starts_with("IOERR")
    );
    cluster.nodes[1].signal(Signal::CONT);
    cluster.end_move(slot, 0, 1);
    assert_eq!(cluster.run(1, "SET b new"), "+OK");

    let marks = std::iter::repeat_with(|| monitor.read().text()).take_while(|line| !line.contains("\"new\""));
    let mark = marks.filter_map(|line| Some(line.split_once("\"TRIP\" ")?.1.replace('"', ""))).min().unwrap();
    let mut late = cluster.nodes[1].client();
    assert_eq!(late.run(&format!("CLUSTER TRIP {mark}")), "+OK");
    assert!(
        late.call([&b"RESTORE-ASKING"[..], b"b", b"0", dump.bytes(), b"REPLACE"]).text().contains("late")
    );
    assert_eq!(cluster.run(1, "GET b"), "new");
}

#[test]
fn a_write_that_races_the_handing_over_of_its_empty_slot_is_kept_or_refused() {
    let (cluster, slot) = (Cluster::start(3), slot_of("b"));
    let [mut operator, mut writer] = [0, 0].map(|at| cluster.nodes[at].client());
    operator.send(&format!("CLUSTER SETSLOT {slot} NODE {}", cluster.ids[1]));
    let is_written = writer.run("SET b 1") == "+OK";
    assert!(!is_written || operator.read().is_error() && writer.run("GET b") == "1");
}

/// These are the steps of `redis-cli --cluster fix`, which moves keys to the owner straight after.
#[test]
fn a_node_that_is_given_an_unowned_slot_knows_by_the_time_the_giver_is_answered() {
    let (cluster, slot) = (Cluster::start(3), slot_of("b"));
    for (from, to) in [(0, 1), (1, 2), (2, 0)].repeat(2) {
        eventually("both know that the slot is unowned", || {
            cluster.run(from, &format!("CLUSTER DELSLOTS {slot}"));
            [from, to].iter().all(|at| cluster.info(*at, "cluster_slots_assigned") == "16383")
        });
        cluster.change(from, &format!("SETSLOT {slot} NODE {}", cluster.ids[to]));
        assert_eq!(cluster.info(to, "cluster_slots_assigned"), "16384");
    }
}

#[test]
fn a_successor_that_takes_its_role_late_drops_the_keys_of_a_slot_that_was_taken() {
    let (mut cluster, slot) = (Cluster::start(6), slot_of("b"));
    cluster.nodes[0].client().run_all("SET b stale; SET f kept");
    // A node that cannot save an order does not obey it.
    let [orders, aside] = ["orders.journal", "aside"].map(|name| cluster.nodes[3].dir().join(name));
    fs::rename(&orders, &aside).unwrap();
    fs::create_dir(&orders).unwrap();
    cluster.nodes[0].kill();
    cluster.change(1, &format!("SETSLOT {slot} NODE {}", cluster.ids[1]));
    eventually("its map has the promotion and the move", || {
        let nodes = cluster.run(3, "CLUSTER NODES").text();
        nodes.contains("myself,master") && nodes.contains(&format!(" {slot} "))
    });
    fs::remove_dir(&orders).unwrap();
    fs::rename(&aside, &orders).unwrap();
    cluster.nodes[3].comes_to("GET f", "kept");
    assert_eq!(cluster.run(3, "DBSIZE"), ":1");
}

#[test]
fn a_slot_that_returns_brings_no_old_key_back_and_a_target_is_not_forgotten() {
    let (cluster, slot) = (Cluster::start(3), slot_of("b"));
    cluster.nodes[0].client().run_all("SET b old; SET {b}2 old");
    cluster.begin_move(slot, 0, 1);
    assert!(cluster.move_keys(slot, 0, 1, 1));
    [1, 0].into_iter().for_each(|at| cluster.change(at, &format!("SETSLOT {slot} NODE {}", cluster.ids[1])));
    assert_eq!(cluster.run(1, "DEL b {b}2"), ":1");
    cluster.begin_move(slot, 1, 0);
    cluster.end_move(slot, 1, 0);
    assert_eq!(cluster.run(0, "MGET b {b}2"), "[nil, nil]");

    let newcomer = Process::start(NODE);
    let id = newcomer.client().run("CLUSTER MYID");
    cluster.change(0, &format!("MEET {}", newcomer.words()));
    eventually("it imports", || {
        newcomer.client().run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", cluster.ids[0])) == "+OK"
    });
    assert!(cluster.run(0, &format!("CLUSTER FORGET {id}")).text().contains("importing"));
}
