//! What becomes of writes and clients when a primary is lost.

use std::time::Instant;

use lockd_store::sentinel::{Sentinel, SentinelConfig};
use tempfile::TempDir;

use super::{deployment::Deployment, relay::Relay};
use crate::{
    harness::{Client, eventually},
    process::Process,
};

#[test]
fn a_replica_takes_over_although_the_leader_died_too_and_the_old_primary_is_demoted() {
    let mut site = Deployment::start(3, "");
    let (leader, old, new) = (site.leader(), site.nodes[0].port(), site.nodes[1].port());
    let mut events = site.sentinels[(leader + 1) % 3].client();
    events.run("PSUBSCRIBE *");
    assert_eq!(site.nodes[0].run("SET kept 1"), "+OK");

    site.sentinels[leader].kill();
    site.nodes[0].kill();
    let killed_at = Instant::now();
    site.nodes[1].comes_to("INCR kept", ":2");
    println!("writes resumed after {:?}", killed_at.elapsed());
    site.comes_to_name(1);
    let told = std::iter::repeat_with(|| events.read())
        .map(|event| format!("{} {}", event.items()[2], event.items()[3]));
    let switch = format!("+switch-master main 127.0.0.1 {old} 127.0.0.1 {new}");
    let before: Vec<String> = told.take_while(|event| *event != switch).collect();
    assert!(before.contains(&format!("+sdown master main 127.0.0.1 {old}")), "{before:?}");

    site.nodes[0].restart();
    assert!(site.nodes[0].ask("SET stale 1").is_none_or(|reply| reply.is_error()));
    site.nodes[0].comes_to_follow(new);
    site.nodes[0].comes_to("GET kept", "2");
    site.sentinels[leader].restart();
    site.comes_to_name(1);
    site.settle();
}

#[test]
fn a_primary_without_persistence_that_restarts_empty_is_replaced_and_no_key_is_lost() {
    let mut site = Deployment::start(2, "appendonly no\nsave \"\"");
    for sentinel in &site.sentinels {
        assert_eq!(sentinel.run("SENTINEL SET main down-after-milliseconds 600000"), "+OK");
    }
    assert_eq!(site.nodes[0].run("SET kept 1"), "+OK");
    site.nodes[0].restart();
    site.comes_to_name(1);
    site.nodes[1].comes_to("INCR kept", ":2");
    site.nodes[0].comes_to("GET kept", "2");
}

#[test]
fn a_primary_that_restarts_with_its_data_stays_primary() {
    let mut site = Deployment::start(2, "");
    for sentinel in &site.sentinels {
        assert_eq!(sentinel.run("SENTINEL SET main down-after-milliseconds 600000"), "+OK");
    }
    assert_eq!(site.nodes[0].run("SET kept 1"), "+OK");
    site.nodes[0].restart();
    site.nodes[0].comes_to("GET kept", "1");
    site.nodes[0].comes_to("SET more 1", "+OK");
    assert_eq!(site.sentinels[0].says("config-epoch"), "1");
}

#[test]
fn a_primary_that_is_cut_off_grants_nothing_that_its_successor_grants() {
    let primary = Process::node("");
    let relay = Relay::start(primary.address);
    let site = Deployment::around(relay.address.port(), primary, 3, "");
    let mut near = site.nodes[0].client();
    assert_eq!(near.run("SET before 1"), "+OK");

    relay.set_cut(true);
    near.send("SET lock near NX");
    site.comes_to_name(1);
    site.nodes[1].comes_to("SET lock far NX", "+OK");
    relay.set_cut(false);
    let answer = near.try_read();
    assert!(!answer.as_ref().is_ok_and(|reply| *reply == "+OK"), "{answer:?}");
    site.nodes[0].comes_to_follow(site.nodes[1].port());
    site.nodes[0].comes_to("MGET before lock", "[1, far]");
}

#[test]
fn a_stale_node_is_not_promoted_while_the_one_with_the_writes_is_away() {
    let mut site = Deployment::start(2, "");
    site.nodes[0].kill();
    site.nodes[1].comes_to("SET late 1", "+OK");
    site.nodes[1].kill();
    site.nodes[0].restart();
    let refusal = format!("-failover-abort-no-good-slave master main 127.0.0.1 {}", site.nodes[1].port());
    eventually("the failover is refused", || site.sentinels.iter().any(|it| it.log().contains(&refusal)));
    assert!(site.sentinels[0].run("SENTINEL FAILOVER main").text().starts_with("NOGOODSLAVE"));
    assert!(site.nodes[0].ask("SET stale 1").is_none_or(|reply| reply.is_error()));

    site.nodes[1].restart();
    site.nodes[1].comes_to("GET late", "1");
    site.nodes[0].comes_to("GET late", "1");
    site.comes_to_name(1);
}

#[test]
fn force_promotes_a_stale_node() {
    let mut site = Deployment::start(2, "");
    site.nodes[1].kill();
    site.nodes[0].comes_to("SET lost 1", "+OK");
    site.nodes[0].kill();
    site.nodes[1].restart();
    site.sentinels[0].comes_to("SENTINEL FAILOVER main FORCE", "+OK");
    site.nodes[1].comes_to("SET lost 2 NX", "+OK");
}

#[test]
fn every_client_that_waits_on_a_demoted_primary_is_answered_or_disconnected() {
    let site = Deployment::start(2, "");
    let mut waiters: Vec<Client> = (0..50).map(|_| site.nodes[0].client()).collect();
    waiters.iter_mut().for_each(|waiter| waiter.send("BLPOP jobs 0"));
    eventually("all wait", || site.nodes[0].client().info("blocked_clients") == "50");

    let follower = &site.sentinels[(site.leader() + 1) % 3];
    assert_eq!(follower.run("SENTINEL FAILOVER main"), "+OK");
    assert_eq!(follower.says("port"), site.nodes[1].port().to_string());
    for waiter in &mut waiters {
        match waiter.try_read() {
            Ok(reply) => assert!(reply.is_error(), "{reply}"),
            Err(cause) => assert_ne!(cause.kind(), std::io::ErrorKind::WouldBlock),
        }
    }
    site.nodes[0].comes_to_follow(site.nodes[1].port());
}

#[test]
fn a_program_that_embeds_a_sentinel_is_told_of_each_primary() {
    let (site, dir) = (Deployment::start(2, ""), TempDir::new().unwrap());
    let (port, dir) = (site.nodes[0].port(), dir.path().display());
    let args = format!("--bind 127.0.0.1 --port 0 --dir {dir} --sentinel monitor main 127.0.0.1 {port} 2");
    let config = SentinelConfig::from_args(&args.split(' ').map(String::from).collect::<Vec<_>>());
    let embedded = Sentinel::start(&config.unwrap()).unwrap();
    let primary = embedded.observe("main").unwrap().primary();
    let is_at = |node: &Process| primary.borrow().as_ref().is_some_and(|address| address.port == node.port());
    eventually("it names the first", || is_at(&site.nodes[0]));
    assert_eq!(site.sentinels[0].run("SENTINEL FAILOVER main"), "+OK");
    eventually("it names the second", || is_at(&site.nodes[1]));
}
