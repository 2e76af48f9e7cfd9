//! Sentinel with other people's clients, servers and files.

use std::{fs, process::Command};

use lockd_store::sentinel::SentinelConfig;

use super::clients::{here, installed, public};
use crate::{
    harness::eventually,
    process::{PROGRAM, Process},
    sentinel::deployment::{Deployment, field, monitor, replica_of},
};

fn stock(is_sentinel: bool, directives: &str) -> Process {
    let mut server = Process::plan_with_file(is_sentinel, directives);
    server.program = std::env::var("REDIS_7_0").unwrap_or_else(|_| "/usr/bin/redis-server".into());
    server.started()
}

/// The program writes, stops the primary, and writes again.
fn follows_a_failover(command: &mut Command) {
    let site = Deployment::start(2, "");
    let output =
        command.args(site.sentinels.iter().map(|sentinel| sentinel.port().to_string())).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(site.nodes[1].run("MGET before after"), "[1, 1]");
}

#[test]
fn redis_py_follows_a_failover() {
    let script = here("tests/clients/redis_py_sentinel.py");
    follows_a_failover(Command::new("python3").arg(script).env("PYTHONPATH", installed("python")));
}

#[test]
fn ioredis_follows_a_failover() {
    let script = here("tests/clients/ioredis_sentinel.js");
    follows_a_failover(Command::new("node").arg(script).env("NODE_PATH", installed("node_modules")));
}

#[test]
fn the_stock_file_loads() {
    let args = [public("data/conf/sentinel.conf").to_str().unwrap(), "--sentinel"].map(String::from);
    assert_eq!(SentinelConfig::from_args(&args).unwrap().server.pidfile, "/var/run/redis-sentinel.pid");
}

#[test]
fn redis_sentinel_fails_our_nodes_over_and_ours_takes_over_its_files() {
    let mut primary = Process::node("");
    let replica = Process::node(&replica_of(primary.port()));
    replica.comes_to_follow(primary.port());
    assert_eq!(primary.run("SET kept 1"), "+OK");
    replica.comes_to("GET kept", "1");
    let conf = monitor(primary.port()) + "sentinel failover-timeout main 3000";
    let mut sentinels: Vec<Process> = (0..3).map(|_| stock(true, &conf)).collect();
    for sentinel in &sentinels {
        sentinel.comes_to_say("num-other-sentinels", 2);
        sentinel.comes_to_say("num-slaves", 1);
    }
    primary.kill();
    sentinels.iter().for_each(|sentinel| sentinel.comes_to_say("port", replica.port()));
    replica.comes_to("INCR kept", ":2");

    let id = sentinels[0].run("SENTINEL MYID");
    assert!(fs::read_to_string(sentinels[0].file()).unwrap().contains("sentinel known-sentinel main"));
    sentinels.iter_mut().for_each(Process::kill);
    for sentinel in &mut sentinels {
        sentinel.program = PROGRAM.into();
        sentinel.restart();
    }
    let site = Deployment { nodes: vec![primary.started(), replica], sentinels };
    site.settle();
    site.comes_to_name(1);
    assert_eq!(site.sentinels[0].run("SENTINEL MYID"), id);
}

#[test]
fn a_stock_replica_is_pointed_at_the_new_primary_and_never_promoted() {
    let mut site = Deployment::start(2, "");
    let replica = stock(false, &(replica_of(site.nodes[0].port()) + "replica-priority 1"));
    site.sentinels.iter().for_each(|sentinel| sentinel.comes_to_say("num-slaves", 2));
    site.nodes[0].kill();
    site.nodes[1].comes_to("SET after 1", "+OK");
    replica.comes_to("GET after", "1");
}

#[test]
fn a_stock_primary_is_watched_and_not_failed_over() {
    let mut primary = stock(false, "");
    let [one, other] = [(); 2].map(|()| Process::sentinel(&monitor(primary.port())));
    one.logs("cannot be failed over");
    other.comes_to_say("num-other-sentinels", 1);
    assert!(one.run("SENTINEL FAILOVER main").text().contains("stock Redis"));
    primary.kill();
    one.logs("+odown master main");
}

#[test]
fn a_stock_sentinel_is_listed_and_has_no_vote() {
    let site = Deployment::start(1, "");
    let foreign = stock(true, &monitor(site.nodes[0].port()));
    foreign.comes_to_say("num-other-sentinels", 3);
    site.sentinels[0].logs("It has no vote");
    eventually("it is listed", || {
        let others = site.sentinels[0].run("SENTINEL SENTINELS main");
        others
            .items()
            .iter()
            .any(|it| [field(it, "port"), field(it, "voter")] == [&*foreign.port().to_string(), "0"])
    });
    assert_eq!(site.sentinels[0].says("num-voters"), "3");
}
