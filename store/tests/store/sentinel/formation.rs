//! How sentinels come to be one authority, and stay one.

use std::{net::TcpListener, path::Path};

use super::deployment::{Deployment, field, monitor, replica_of};
use crate::{
    harness::{Reply, eventually},
    process::{Process, copy_dir},
};

#[test]
fn sentinels_that_start_before_the_primary_or_are_pointed_at_a_replica_form_one_authority() {
    let primary = Process::plan_with_file(false, "");
    let replica = Process::node(&replica_of(primary.port()));
    let sentinels =
        [primary.port(), primary.port(), replica.port()].map(|port| Process::sentinel(&monitor(port)));
    let site = Deployment { nodes: vec![primary.started(), replica], sentinels: sentinels.into() };
    site.settle();
    site.comes_to_name(0);
    assert!(site.sentinels.iter().all(|it| it.says("authority") == site.sentinels[0].says("authority")));
}

#[test]
fn sentinels_that_all_restart_remember_a_failover_that_their_files_do_not_show() {
    let mut site = Deployment::start(2, "");
    let id = site.sentinels[0].run("SENTINEL MYID");
    site.nodes[0].kill();
    site.comes_to_name(1);
    site.sentinels.iter_mut().for_each(Process::kill);
    site.sentinels.iter_mut().for_each(Process::restart);
    site.comes_to_name(1);
    assert_eq!(site.sentinels[0].run("SENTINEL MYID"), id);
    site.nodes[0].restart();
    site.nodes[0].comes_to_follow(site.nodes[1].port());
}

#[test]
fn each_sentinel_in_turn_is_wiped_and_replaces_its_old_seat() {
    let mut site = Deployment::start(2, "");
    for place in 0..3 {
        site.sentinels[place].wipe();
        site.sentinels[place].restart();
        site.settle();
        site.sentinels.iter().for_each(|sentinel| sentinel.comes_to_say("num-voters", 3));
    }
    site.nodes[0].kill();
    site.nodes[1].comes_to("SET after 1", "+OK");
}

#[test]
fn a_wiped_primary_and_a_wiped_sentinel_do_not_start_a_deployment_of_their_own() {
    let mut site = Deployment::start(2, "");
    let authority = site.sentinels[0].says("authority");
    assert_eq!(site.nodes[0].run("SET kept 1"), "+OK");
    site.sentinels[0].wipe();
    site.nodes[0].wipe();
    site.sentinels[0].restart();
    site.nodes[0].restart();
    site.comes_to_name(1);
    site.settle();
    site.nodes[0].comes_to("GET kept", "1");
    assert_eq!(site.sentinels[0].says("authority"), authority);
}

#[test]
fn sentinels_that_lost_everything_start_anew_once_the_nodes_forget() {
    let mut site = Deployment::start(2, "");
    let lost = site.sentinels[0].says("authority");
    site.sentinels.iter_mut().for_each(Process::wipe);
    site.sentinels.iter_mut().for_each(Process::restart);
    site.sentinels.iter().for_each(|sentinel| sentinel.comes_to_say("authority", &lost));
    assert!(site.sentinels[0].run("SENTINEL CKQUORUM main").text().starts_with("NOQUORUM"));
    site.nodes.iter().rev().for_each(|node| assert_eq!(node.run("AUTHORITY FORGET"), "+OK"));
    site.settle();
    assert_ne!(site.sentinels[0].says("authority"), lost);
}

#[test]
fn reset_forgets_a_sentinel_and_a_replica_that_are_gone() {
    let mut site = Deployment::start(2, "");
    let mut fourth = Process::sentinel(&monitor(site.nodes[0].port()));
    site.sentinels.iter().for_each(|sentinel| sentinel.comes_to_say("num-voters", 4));
    fourth.kill();
    site.nodes[1].kill();
    for sentinel in &site.sentinels {
        sentinel.comes_to_say("num-in-sync", 0);
        let is_missed = |other: &Reply| field(other, "flags").contains("disconnected");
        eventually("one is missed", || sentinel.run("SENTINEL SENTINELS main").items().iter().any(is_missed));
    }
    site.leader();
    site.sentinels.iter().for_each(|sentinel| assert_eq!(sentinel.run("SENTINEL RESET m*"), ":1"));
    for sentinel in &site.sentinels {
        sentinel.comes_to_say("num-voters", 3);
        assert_eq!([sentinel.says("num-slaves"), sentinel.says("num-other-sentinels")], ["0", "2"]);
    }
}

#[test]
fn passwords_guard_the_nodes_and_the_sentinels() {
    let primary = Process::node("requirepass data");
    let conf = format!("{}sentinel auth-pass main data\nrequirepass watch", monitor(primary.port()));
    let sentinels = [(); 3].map(|()| Process::sentinel(&conf));
    let mut client = sentinels[0].client();
    assert_eq!(client.run("SENTINEL RAFT 1 main x"), "-NOAUTH Authentication required.");
    assert!(client.run("AUTH data").text().starts_with("WRONGPASS"));
    assert_eq!(client.run("AUTH watch"), "+OK");
    eventually("all vote", || field(&client.run("SENTINEL MASTER main"), "num-voters") == "3");

    Process::sentinel(&monitor(primary.port())).logs("cannot be polled: NOAUTH");
}

#[test]
fn a_primary_that_awaits_its_sentinels_takes_no_write_before_they_speak() {
    let mut site = Deployment::start(2, "await-sentinels yes");
    site.nodes[0].comes_to("SET kept 1", "+OK");
    site.sentinels.iter_mut().for_each(Process::kill);
    site.nodes[0].wipe();
    site.nodes[0].restart();
    eventually("it has loaded", || site.nodes[0].client().info("awaiting_authority") == "1");
    assert!(site.nodes[0].run("SET lost 1").text().starts_with("LOADING"));
    site.sentinels.iter_mut().for_each(Process::restart);
    site.nodes[0].comes_to("MGET kept lost", "[1, nil]");
}

#[test]
fn the_sample_order_and_sentinel_directory_of_the_first_format_open() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1-watched");
    // The addresses in the files, where the sentinel will call. Another run of this test may hold them.
    let _silent = [9917, 9918].map(|port| TcpListener::bind(("127.213.94.7", port)));
    let mut node = Process::plan_with_file(false, "");
    copy_dir(&sample.join("node"), &node.dir());
    node.restart();
    eventually("it has loaded", || node.client().info("awaiting_authority") == "1");
    assert_eq!(node.client().info("authority_id"), "5cc7a110c33b5547");

    let mut sentinel = Process::plan_with_file(true, "sentinel monitor main 127.213.94.7 9917 1");
    copy_dir(&sample.join("sentinel"), &sentinel.dir().join(format!("lockd-sentinel-{}", sentinel.port())));
    sentinel.restart();
    assert_eq!(sentinel.run("SENTINEL MYID"), "099e0d1785312e14521514b6e571b696da7dc17b");
    sentinel.comes_to_say("authority", "5cc7a110c33b5547");
    sentinel.comes_to_say("authority-leader", "099e0d1785312e14521514b6e571b696da7dc17b");
    assert_eq!(sentinel.says("down-after-milliseconds"), "45000");
}
