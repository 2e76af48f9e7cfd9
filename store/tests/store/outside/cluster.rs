//! `redis-cli --cluster`, and other people's cluster clients.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use super::clients::{here, installed};
use crate::{
    cluster::{Cluster, NODE, pipeline, slot_of},
    process::Process,
};

fn redis_cli(words: &str) -> String {
    let output = Command::new("redis-cli")
        .args(words.split(' '))
        .stdin(Stdio::null())
        .output()
        .expect("this test needs redis-cli");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{words}: {text}");
    text
}

#[test]
fn redis_cli_makes_changes_mends_and_examines_a_cluster() {
    let arguments = "--cluster-enabled yes --maxmemory-policy allkeys-lfu";
    let cluster = Cluster::strangers(6, arguments);
    let (all, first) = (
        cluster.nodes.iter().map(|node| node.address.to_string()).collect::<Vec<_>>(),
        cluster.nodes[0].address,
    );
    redis_cli(&format!("--cluster create {} --cluster-replicas 1 --cluster-yes", all.join(" ")));
    cluster.settle();
    let (proxy, ids) = (cluster.proxy(""), &cluster.ids);
    pipeline(proxy.address, 0..2000, |number| format!("SET {number} {number}"));
    proxy.client().run_all("SET b 1; SET {b}2 2; RPUSH {b}list 1 2 3");
    pipeline(proxy.address, 0..1000, |_| "LINDEX {b}list 0".into());
    for option in ["bigkeys", "memkeys", "hotkeys"] {
        assert!(redis_cli(&format!("-u redis://{first} --{option}")).contains("{b}list"), "{option}");
    }

    redis_cli(&format!(
        "--cluster reshard {first} --cluster-from {} --cluster-to {} --cluster-slots 20 --cluster-yes",
        ids[0], ids[1]
    ));
    cluster.settle();
    assert!(redis_cli(&format!("--cluster rebalance {first} --cluster-threshold 0.1")).contains("Moving"));
    // It gives the slot to the side that has more of its keys.
    for moved in [1, 2] {
        cluster.begin_move(slot_of("b"), 0, 2);
        assert!(cluster.move_keys(slot_of("b"), 0, 2, moved));
        redis_cli(&format!("--cluster fix {first} --cluster-yes"));
        cluster.settle();
    }

    let newcomer = Process::start(NODE);
    redis_cli(&format!(
        "--cluster add-node {} {first} --cluster-slave --cluster-master-id {}",
        newcomer.address, ids[0]
    ));
    assert!(cluster.run(0, "CLUSTER NODES").text().contains(&newcomer.address.to_string()));
    redis_cli(&format!("--cluster del-node {first} {}", newcomer.client().run("CLUSTER MYID")));
    cluster.settle();
    assert!(redis_cli(&format!("--cluster check {first}")).contains("2003 keys in 3 masters"));
    assert!(
        pipeline(proxy.address, 0..2000, |number| format!("GET {number}"))
            .iter()
            .zip(0..)
            .all(|(value, number)| value.text() == number.to_string())
    );
}

/// The client counts in the key `b`, prints each count and takes an argument, the address of a node.
fn counts_through_a_move_and_a_failover(command: &mut Command) {
    let mut cluster = Cluster::start(6);
    let child = command
        .arg(cluster.nodes[2].address.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn();
    let mut child = child.unwrap_or_else(|cause| panic!("this test needs {command:?}: {cause}"));
    let (mut ask, mut counts) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut count_to = |expected: &str| {
        std::io::Write::write_all(&mut ask, b"\n").unwrap();
        assert_eq!(counts.next().unwrap().unwrap(), expected);
    };
    count_to("1");
    cluster.begin_move(slot_of("b"), 0, 1);
    cluster.move_keys(slot_of("b"), 0, 1, 1);
    count_to("2");
    cluster.end_move(slot_of("b"), 0, 1);
    count_to("3");
    cluster.nodes[1].kill();
    count_to("4");
    drop(ask);
    assert!(child.wait().unwrap().success());
}

#[test]
fn redis_py_follows_a_cluster() {
    counts_through_a_move_and_a_failover(
        Command::new("python3")
            .arg(here("tests/clients/redis_py_cluster.py"))
            .env("PYTHONPATH", installed("python")),
    );
}

#[test]
fn ioredis_follows_a_cluster() {
    counts_through_a_move_and_a_failover(
        Command::new("node")
            .arg(here("tests/clients/ioredis_cluster.js"))
            .env("NODE_PATH", installed("node_modules")),
    );
}

#[test]
fn redis_rs_follows_a_cluster() {
    counts_through_a_move_and_a_failover(&mut super::clients::cargo_run("cluster"));
}
