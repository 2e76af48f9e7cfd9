//! TLS between nodes: replication, sentinels, the bus, `MIGRATE` and the proxy.

use lockd_store::{
    failover::Address,
    sentinel::{EMBEDDED_NAME, Peer, Sentinel, SentinelConfig},
};

use super::*;
use crate::{
    cluster::{pipeline, slot_of},
    harness::eventually,
    sentinel::deployment::{Deployment, field, monitor, replica_of},
};

const REPLICATION: &str = "tls-replication yes\n";

#[test]
fn a_replica_takes_a_long_snapshot_and_the_stream_and_a_stranger_gets_neither() {
    let certificates = Certificates::new();
    let primary = certificates.server(false, "");
    let value: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect();
    let mut client = primary.client();
    (0..16).for_each(|key| assert_eq!(client.call([b"SET", key.to_string().as_bytes(), &value]), "+OK"));
    let following = format!("{REPLICATION}{}", replica_of(primary.tls_port()));
    let replica = certificates.server(false, &following);
    replica.comes_to_follow(primary.tls_port());
    client.call([&b"SET"[..], b"later", &value]);
    replica.comes_to("DBSIZE", ":17");
    assert!(["0", "15", "later"].iter().all(|key| replica.client().call(["GET", key]).bytes() == value));
    assert!(client.info("slave0").contains(&format!("port={},", replica.tls_port())));

    let others = Certificates::new();
    let doubting = others.server(false, &following);
    doubting.logs("invalid peer certificate");
    let trusting = format!("{following}tls-ca-cert-file {:?}", certificates.path("ca.crt"));
    let stranger = others.server(false, &trusting);
    stranger.logs("cannot join the primary");
    assert_eq!([doubting.run("DBSIZE"), stranger.run("DBSIZE")], [":0"; 2]);
}

#[test]
fn sentinels_find_each_other_and_fail_over() {
    let certificates = Certificates::new();
    let primary = certificates.server(false, REPLICATION);
    let replica = certificates.server(false, &format!("{REPLICATION}{}", replica_of(primary.tls_port())));
    let sentinels =
        [(); 3].map(|()| certificates.server(true, &format!("{REPLICATION}{}", monitor(primary.tls_port()))));
    let mut site = Deployment { nodes: vec![primary, replica], sentinels: sentinels.into() };
    site.settle();
    assert_eq!(site.nodes[0].run("SET kept 1"), "+OK");
    site.nodes[0].kill();
    site.nodes[1].comes_to("INCR kept", ":2");
    let successor = format!("[127.0.0.1, {}]", site.nodes[1].tls_port());
    site.sentinels[0].comes_to("SENTINEL GET-MASTER-ADDR-BY-NAME main", &successor);
}

#[test]
fn three_embedded_nodes_keep_a_write_through_the_loss_of_their_primary() {
    let certificates = Certificates::new();
    let (credentials, places) =
        (certificates.credentials(), [(); 3].map(|()| Process::plan_with_file(false, "")));
    let address = |port| Address { host: "127.0.0.1".into(), port };
    let peers: Vec<_> = places
        .iter()
        .map(|it| Peer { store: address(it.port()), sentinel: address(it.tls_port()) })
        .collect();
    let start = |own: usize| {
        let place = &places[own];
        let mut store = Config::new(place.address, place.dir());
        store.secure(&credentials);
        store.join_peers(peers[own].store.clone());
        let mut sentinel = SentinelConfig::embedded(place.tls_address(), place.dir(), peers.clone(), own);
        sentinel.secure(&credentials);
        (Store::start(&store).unwrap(), Sentinel::start(&sentinel).unwrap())
    };
    let mut nodes: Vec<_> = (0..3).map(start).collect();
    let mut sentinel = logged_in(certificates.client(places[1].tls_address()));
    eventually("all vote, and both replicas are in sync", || {
        let fields = sentinel.call(["SENTINEL", "MASTER", EMBEDDED_NAME]);
        [field(&fields, "num-voters"), field(&fields, "num-in-sync")] == ["3", "2"]
    });
    assert_eq!(logged_in(certificates.client(places[0].address)).run("SET kept 1"), "+OK");
    drop(nodes.remove(0));
    let mut others = [1, 2].map(|node| logged_in(certificates.client(places[node].address)));
    eventually("another leads", || others.iter_mut().any(|other| other.run("INCR kept") == ":2"));
}

#[test]
fn a_cluster_forms_and_moves_a_slot_behind_a_proxy() {
    let certificates = Certificates::new();
    let directives = format!("{REPLICATION}tls-cluster yes\ncluster-enabled yes");
    let nodes = [(); 2].map(|()| certificates.server(false, &directives));
    let [first, second] = nodes.each_ref().map(|node| node.run("CLUSTER MYID").text());
    nodes[0].comes_to("CLUSTER ADDSLOTSRANGE 0 8191", "+OK");
    nodes[1].comes_to("CLUSTER ADDSLOTSRANGE 8192 16383", "+OK");
    nodes[1].comes_to(&format!("CLUSTER MEET 127.0.0.1 {}", nodes[0].tls_port()), "+OK");
    eventually("it is up", || {
        nodes.iter().all(|it| it.run("CLUSTER INFO").text().contains("cluster_state:ok"))
    });

    let directives = format!("proxy {}\ntls-cluster yes\ntls-auth-clients no", nodes[0].tls_address());
    let proxy = certificates.server(false, &directives);
    let (mut client, long) = (certificates.client(proxy.tls_address()), "x".repeat(1 << 20));
    client.run_all(&format!("MSET a 1 b {long} {{b}}2 2"));
    let replies = pipeline(proxy.address, 0..10, |_| format!("MGET b {{b}}{long}"));
    assert!(replies.iter().all(|reply| reply.items()[0].bytes() == long.as_bytes()));

    let slot = slot_of("b");
    nodes[1].comes_to(&format!("CLUSTER SETSLOT {slot} IMPORTING {first}"), "+OK");
    nodes[0].comes_to(&format!("CLUSTER SETSLOT {slot} MIGRATING {second}"), "+OK");
    for key in ["b", "{b}2"] {
        assert_eq!(nodes[0].run(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", nodes[1].tls_port())), "+OK");
    }
    nodes[1].comes_to(&format!("CLUSTER SETSLOT {slot} NODE {second}"), "+OK");
    assert!(client.run("GET b").bytes() == long.as_bytes());
    assert_eq!([client.run("DBSIZE"), nodes[1].run("DBSIZE")], [":3"; 2]);

    let mut listener = nodes[1].client();
    listener.run_all("SUBSCRIBE news");
    nodes[0].run("PUBLISH news here");
    assert_eq!(listener.read(), "[message, news, here]");
}
