//! The stores and sentinels that `--peers` makes.

use std::{net::SocketAddr, time::Instant};

use lockd::testing::{Cluster, PATIENCE, Program, eventually, poll_until};
use lockd_proto::v1::{StatusReply, store::Role};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    api::{LOCKD, status_shows},
    sdk::connect,
};

/// The reply's lines, joined by spaces. It is empty if none came.
pub async fn ask(address: SocketAddr, command: &str) -> String {
    let mut reply = String::new();
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(format!("{command}\r\nQUIT\r\n").as_bytes()).await?;
        stream.read_to_string(&mut reply).await
    };
    let _ = timeout(PATIENCE, exchange).await;
    reply.strip_suffix("+OK\r\n").unwrap_or(&reply).trim().replace("\r\n", " ")
}

async fn comes_to(address: SocketAddr, command: &str, expected: &str) {
    let what = format!("{address} answers {command} with {expected}");
    eventually(&what, async || ask(address, command).await.starts_with(expected)).await;
}

/// The node that this one's sentinel names.
async fn primary(cluster: &Cluster, asked: usize) -> Option<usize> {
    let named = ask(cluster.sentinel(asked), "SENTINEL GET-MASTER-ADDR-BY-NAME lockd").await;
    (0..cluster.endpoints().len()).find(|&node| named.ends_with(&format!(" {}", cluster.resp(node).port())))
}

/// Waits until every sentinel votes and every replica is in sync, and gives the primary.
pub async fn settled(cluster: &Cluster) -> usize {
    for node in 0..3 {
        comes_to(cluster.sentinel(node), "SENTINEL CKQUORUM lockd", "+OK 3 ").await;
        let count = |status: &StatusReply, role| status.stores.iter().filter(|it| it.role() == role).count();
        let is_settled =
            |status: &StatusReply| [Role::Primary, Role::Replica].map(|it| count(status, it)) == [1, 2];
        status_shows(cluster.grpc(node), "one store leads and two are in sync", is_settled).await;
    }
    primary(cluster, 0).await.unwrap()
}

async fn successor(cluster: &Cluster, lost: usize) -> usize {
    let found = poll_until(async || primary(cluster, (lost + 1) % 3).await.filter(|&node| node != lost));
    found.await.expect("no successor was named")
}

#[tokio::test]
async fn the_primary_is_lost_three_times_and_no_acknowledged_write_with_it() {
    let mut cluster = Cluster::start(LOCKD, 3).await;
    for round in 0..3 {
        let lost = settled(&cluster).await;
        assert_eq!(ask(cluster.resp(lost), "INCR count").await, format!(":{}", round + 1));
        match round {
            0 => cluster.kill(lost),
            1 => cluster.freeze(lost),
            _ => cluster.wipe(lost),
        }
        let lost_at = Instant::now();
        let next = successor(&cluster, lost).await;
        comes_to(cluster.resp(next), "SET resumed 1", "+OK").await;
        println!("writes resumed after {:?}", lost_at.elapsed());
        if round == 1 { cluster.thaw(lost) } else { cluster.restart(lost).await }
    }
    settled(&cluster).await;
    for node in 0..3 {
        comes_to(cluster.resp(node), "GET count", "$1 3").await;
    }
}

#[tokio::test]
async fn in_any_start_order_the_first_listed_is_the_first_primary() {
    for order in [[2, 1, 0], [1, 0, 2]] {
        let mut cluster = Cluster::plan(LOCKD, 3).unwrap();
        for node in order {
            cluster.spawn(node).unwrap();
            comes_to(cluster.sentinel(node), "PING", "+PONG").await;
            if node != order[2] {
                assert_eq!(primary(&cluster, node).await, None);
                assert_ne!(ask(cluster.resp(node), "SET early 1").await, "+OK");
            }
        }
        assert_eq!(settled(&cluster).await, 0);
    }
}

#[tokio::test]
async fn a_lone_node_that_grows_to_three_keeps_its_keys() {
    let mut cluster = Cluster::plan(LOCKD, 3).unwrap();
    cluster.set_peers(&[]);
    cluster.restart(2).await;
    assert_eq!(ask(cluster.resp(2), "SET kept 1").await, "+OK");
    cluster.set_peers(&cluster.endpoints());
    cluster.start_all().await.unwrap();
    assert_eq!(settled(&cluster).await, 2);
    comes_to(cluster.resp(0), "GET kept", "$1 1").await;
}

#[tokio::test]
async fn after_all_were_killed_a_majority_serves_every_key() {
    let mut cluster = Cluster::start(LOCKD, 3).await;
    let lost = settled(&cluster).await;
    assert_eq!(ask(cluster.resp(lost), "SET kept 1").await, "+OK");
    cluster.freeze(lost);
    (0..3).for_each(|node| cluster.kill(node));
    for node in (0..3).filter(|&node| node != lost) {
        cluster.spawn(node).unwrap();
    }
    comes_to(cluster.resp(successor(&cluster, lost).await), "INCR kept", ":2").await;
}

#[tokio::test]
async fn sentinel_ports_may_be_set_apart_and_locks_do_not_need_them() {
    let mut cluster = Cluster::plan(LOCKD, 3).unwrap();
    let apart =
        |cluster: &Cluster, node| SocketAddr::from(([127, 0, 0, 1], cluster.sentinel(node).port() + 1));
    (0..3).for_each(|node| cluster.set_args(node, ["--sentinel-listen", &apart(&cluster, node).to_string()]));
    cluster.start_all().await.unwrap();
    let client = connect(cluster.endpoints()).await;
    client.lock("job").acquire().await.unwrap().release().await.unwrap();

    let entry = |node| {
        format!("{}/{}/{}", cluster.endpoint(node), cluster.resp(node).port(), apart(&cluster, node).port())
    };
    cluster.set_peers(&[0, 1, 2].map(entry));
    cluster.start_all().await.unwrap();
    comes_to(apart(&cluster, 1), "SENTINEL CKQUORUM lockd", "+OK 3 ").await;
}

#[tokio::test]
async fn status_shows_roles_and_lag() {
    let mut cluster = Cluster::start(LOCKD, 3).await;
    assert_eq!(settled(&cluster).await, 0);
    cluster.kill(2);
    let status = |flags: &[&str]| {
        let mut command = Program::new(LOCKD).command();
        let output = command.args(["status", "--endpoints", &cluster.endpoint(0)]).args(flags).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    eventually("the JSON shows each store", async || {
        let json: Value = serde_json::from_str(&status(&["--json"])).unwrap_or_default();
        let stores = &json["stores"];
        [0, 1, 2].map(|node| &stores[node]["role"]) == ["primary", "replica", "unreachable"]
            && stores[1]["lag_bytes"].is_u64()
            && stores[2]["lag_bytes"].is_null()
    })
    .await;
    let row = format!("{} primary 0 B", cluster.resp(0));
    let is_row = |line: &str| line.split_whitespace().eq(row.split(' '));
    eventually("the table shows the primary", async || status(&[]).lines().any(is_row)).await;
}

#[tokio::test]
async fn a_node_whose_keys_cannot_be_loaded_stops_and_says_why() {
    let mut cluster = Cluster::plan(LOCKD, 3).unwrap();
    std::fs::create_dir(cluster.dir(0)).unwrap();
    std::fs::write(cluster.dir(0).join("dump.rdb"), "no snapshot").unwrap();
    assert!(!cluster.spawn(0).unwrap().exit().await.success());
    assert!(cluster.log(0).contains("not an RDB file"), "{}", cluster.log(0));
}
