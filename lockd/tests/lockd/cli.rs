//! `lockd run`, `lockd locks` and `lockd status` as real processes.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use cache_sdk::Client;
use lockd::testing::{Cluster, Node, PATIENCE, Process, Program, Relay, eventually};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    api::LOCKD,
    sdk::{connect, until_queued},
};

/// A job whose grandchild ignores SIGTERM and writes to `events`, for at most about a minute.
const STUBBORN: &str = "(trap '' TERM; i=0; while [ $((i+=1)) -lt 3000 ]; do echo tick >> events; sleep 0.02; done) & \
                        trap 'echo term >> events; exit 0' TERM; wait";

/// A node, a client of it, and a directory in which commands run.
pub struct Bench {
    node: Node,
    pub client: Client,
    dir: TempDir,
}

impl Bench {
    pub async fn start() -> Self {
        let node = Node::start().await;
        Self { client: connect([node.endpoint()]).await, node, dir: TempDir::new().expect("no directory") }
    }

    /// Runs `program` in the directory, with the node as its only endpoint.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Program::new(program).command();
        command.current_dir(&self.dir).env("LOCKD_ENDPOINTS", self.node.endpoint());
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        Process::spawn(command, &self.dir.path().join(format!("{}.log", fastrand::u64(..))))
            .expect("no process")
    }

    /// Runs a shell script under the lock `job`.
    fn run(&self, flags: &[&str], script: &str) -> Process {
        self.spawn(self.command(LOCKD).args(["run", "job"]).args(flags).args(["--", "sh", "-c", script]))
    }

    /// The exit status of `lockd`, and all that it printed.
    async fn lockd(&self, args: &[&str]) -> (Option<i32>, String) {
        let mut process = self.spawn(self.command(LOCKD).args(args));
        (process.exit().await.code(), process.log())
    }

    pub fn events(&self) -> String {
        fs::read_to_string(self.dir.path().join("events")).unwrap_or_default()
    }

    pub async fn until_event(&self, event: &str) {
        eventually(&format!("the job writes {event:?}"), async || self.events().contains(event)).await;
    }

    pub async fn is_free(&self) -> bool {
        self.client.inspect("job").await.is_ok_and(|lock| lock.holders.is_empty() && lock.waiters.is_empty())
    }

    /// Runs a successor, and checks that the job before it wrote nothing once that had begun.
    async fn assert_alone_afterwards(&self) {
        let mut successor = self.run(&[], "echo begin >> events; sleep 0.3; echo end >> events");
        assert!(successor.exit().await.success(), "{}", successor.log());
        assert!(self.events().ends_with("begin\nend\n"), "{}", self.events());
    }
}

#[tokio::test]
async fn run_gives_the_job_its_token_keeps_its_status_and_releases_the_lock() {
    let bench = Bench::start().await;
    let before = bench.client.lock("job").acquire().await.unwrap().token();
    bench.client.flush().await.unwrap();
    let mut run = bench.run(&[], "echo $LOCKD_FENCING_TOKEN; exit 7");
    assert_eq!(run.exit().await.code(), Some(7));
    assert!(run.log().trim().parse::<u64>().unwrap() > before.get());
    assert!(bench.is_free().await);

    assert_eq!(bench.run(&[], "kill -KILL $$").exit().await.code(), Some(137));
    let (status, said) = bench.lockd(&["run", "job", "--", "./no-such-program"]).await;
    assert!(status == Some(127) && said.contains("cannot run ./no-such-program"), "{said}");
    assert!(bench.is_free().await);
}

#[tokio::test]
async fn a_job_runs_for_longer_than_the_ttl() {
    let bench = Bench::start().await;
    let mut run = bench.run(&["--ttl", "3s"], "sleep 3.5");
    assert!(run.exit().await.success(), "{}", run.log());
}

#[tokio::test]
async fn a_busy_lock_a_missing_service_and_bad_input_each_have_their_status_and_cause() {
    let mut bench = Bench::start().await;
    let _guard = bench.client.lock("job").owner("the other host").acquire().await.unwrap();
    let other = Node::start().await;
    let mixed = format!("{},{}", bench.node.endpoint(), other.endpoint());
    for (flags, expected, cause) in [
        (["--wait", "0s"], 75, "held by \"the other host\""),
        (["--wait", "100ms"], 75, "held by \"the other host\""),
        (["--ttl", "0s"], 2, "the TTL is 0ns"),
        (["--ttl", "soon"], 2, "--ttl"),
        (["--endpoints", "127.0.0.1"], 2, "has no port"),
        (["--endpoints", &mixed], 2, "different deployments"),
    ] {
        let mut run = bench.run(&flags, "echo ran >> events");
        assert_eq!(run.exit().await.code(), Some(expected), "{}", run.log());
        assert!(run.log().contains(cause), "{}", run.log());
    }

    bench.node.stop();
    let run = ["run", "job", "--", "sh", "-c", "echo ran >> events"];
    let outcomes = tokio::join!(bench.lockd(&run), bench.lockd(&["locks"]), bench.lockd(&["status"]));
    for (status, said) in <[_; 3]>::from(outcomes) {
        assert!(status == Some(69) && said.contains(&bench.node.endpoint()), "{said}");
    }
    assert_eq!(bench.events(), "");
}

#[tokio::test]
async fn ctrl_c_while_queued_leaves_the_queue_before_it_exits() {
    let bench = Bench::start().await;
    let _guard = bench.client.lock("job").acquire().await.unwrap();
    let mut run = bench.run(&[], "echo ran >> events");
    until_queued(&bench.client, "job", 1).await;
    run.signal(Signal::INT);
    assert_eq!(run.exit().await.code(), Some(130));
    assert_eq!((bench.client.inspect("job").await.unwrap().waiters, bench.events()), (vec![], String::new()));
}

#[tokio::test]
async fn signals_reach_the_job_which_decides_the_status() {
    let bench = Bench::start().await;
    let script = "trap 'echo usr1 >> events' USR1; trap 'exit 3' TERM; echo ready >> events; \
                  i=0; while [ $((i+=1)) -lt 600 ]; do sleep 0.05; done";
    let mut run = bench.run(&[], script);
    bench.until_event("ready").await;
    run.signal(Signal::USR1);
    bench.until_event("usr1").await;
    assert_eq!(run.terminate().await.code(), Some(3));
    assert!(bench.is_free().await);
}

#[tokio::test]
async fn what_a_job_leaves_behind_is_ended_before_the_lock_is_released() {
    let bench = Bench::start().await;
    let script = STUBBORN.replace("; wait", "; until [ -s events ]; do sleep 0.01; done");
    let mut run = bench.run(&["--ttl", "4s"], &script);
    bench.until_event("tick").await;
    bench.assert_alone_afterwards().await;
    assert!(run.exit().await.success(), "{}", run.log());
}

#[tokio::test]
async fn when_its_packets_are_dropped_the_whole_job_ends_before_the_successor_begins() {
    let bench = Bench::start().await;
    let relay = Relay::start(bench.node.endpoint().parse().unwrap()).await.unwrap();
    let mut run = bench.run(&["--ttl", "3s", "--endpoints", &relay.endpoint()], STUBBORN);
    bench.until_event("tick").await;
    relay.partition();
    bench.assert_alone_afterwards().await;
    assert_eq!(run.exit().await.code(), Some(76));
    assert!(run.log().contains("lost the lock \"job\""), "{}", run.log());
    assert!(bench.events().contains("term"), "the job had no warning");
}

#[tokio::test]
async fn when_the_wrapper_is_killed_the_whole_job_ends_before_the_successor_begins() {
    let bench = Bench::start().await;
    let mut run = bench.run(&["--ttl", "3s"], STUBBORN);
    bench.until_event("tick").await;
    run.kill();
    bench.assert_alone_afterwards().await;
}

#[tokio::test]
async fn when_the_wrapper_is_frozen_the_whole_job_ends_before_the_successor_begins() {
    let bench = Bench::start().await;
    let mut run = bench.run(&["--ttl", "3s"], STUBBORN);
    bench.until_event("tick").await;
    run.freeze();
    bench.assert_alone_afterwards().await;
    run.thaw();
    assert_eq!(run.exit().await.code(), Some(76));
}

#[tokio::test]
async fn twenty_killed_waiters_do_not_delay_the_one_behind_them() {
    let bench = Bench::start().await;
    let guard = bench.client.lock("job").acquire().await.unwrap();
    let waiters: Vec<_> = (0..20).map(|_| bench.run(&["--ttl", "10m"], "echo ran >> events")).collect();
    until_queued(&bench.client, "job", 20).await;
    drop(waiters);

    let started = Instant::now();
    let (next, released) = tokio::join!(bench.client.lock("job").wait(PATIENCE).acquire(), guard.release());
    assert!(next.is_ok() && released.is_ok() && started.elapsed() < Duration::from_secs(5));
    assert_eq!(bench.events(), "");
}

#[tokio::test]
async fn a_waiter_that_was_frozen_through_its_turn_never_runs_its_job() {
    let bench = Bench::start().await;
    let guard = bench.client.lock("job").acquire().await.unwrap();
    let mut frozen = bench.run(&["--ttl", "1s"], "echo ran >> events");
    until_queued(&bench.client, "job", 1).await;
    frozen.freeze();
    guard.release().await.unwrap();
    let _next = bench.client.lock("job").wait(PATIENCE).acquire().await.unwrap();
    frozen.thaw();
    assert_eq!((frozen.exit().await.code(), bench.events()), (Some(76), String::new()));
}

#[tokio::test]
async fn locks_lists_holders_and_waiters_and_keeps_their_escapes_off_the_terminal() {
    let bench = Bench::start().await;
    let owner = "red\u{1b}[31m";
    let guard = bench.client.lock("order:1").owner(owner).acquire().await.unwrap();
    let _other = bench.client.lock("stock:1").acquire().await.unwrap();
    let _waiter = tokio::spawn(bench.client.lock("order:1").owner("next").wait_forever().acquire());
    until_queued(&bench.client, "order:1", 1).await;

    let (status, table) = bench.lockd(&["locks"]).await;
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!((status, rows.len()), (Some(0), 3), "{table}");
    assert_eq!(rows[1][..3], ["order:1", r"red\u{1b}[31m", &guard.token().to_string()]);
    assert_eq!((rows[1][4], rows[2][0]), ("1", "stock:1"));

    let json: Value = serde_json::from_str(&bench.lockd(&["locks", "order:", "--json"]).await.1).unwrap();
    let [lock] = &json["locks"].as_array().unwrap()[..] else { panic!("{json}") };
    assert_eq!((&lock["holders"][0]["owner"], &lock["waiters"][0]["owner"]), (&owner.into(), &"next".into()));
    assert_eq!(lock["holders"][0]["token"], guard.token().get());
}

#[tokio::test]
async fn status_shows_each_voter_and_fails_without_a_majority() {
    let (bench, mut cluster) = tokio::join!(Bench::start(), Cluster::start(LOCKD, 3));
    let endpoints = cluster.endpoints().join(",");
    cluster.kill(0);
    eventually("the table shows one voter down and two up", async || {
        let (status, table) = bench.lockd(&["status", "--endpoints", &endpoints]).await;
        let voters = table.split("STORE").next().unwrap_or_default();
        let count =
            |state| voters.lines().filter(|line| line.split_whitespace().nth(1) == Some(state)).count();
        status == Some(0) && (count("unreachable"), count("voting")) == (1, 2)
    })
    .await;

    cluster.kill(1);
    eventually("the JSON says that the node is not ready", async || {
        let (status, json) = bench.lockd(&["status", "--json", "--endpoints", &endpoints]).await;
        let json: Value = serde_json::from_str(&json).unwrap_or_default();
        status == Some(69) && json["ready"] == false && json["voters"][2]["state"] == "voting"
    })
    .await;
}

#[tokio::test]
async fn a_cron_job_that_five_hosts_fire_at_different_times_runs_once_and_all_exit_with_0() {
    let bench = Bench::start().await;
    for _ in 0..2 {
        for mut host in [(); 5].map(|()| bench.run(&["--hold-at-least", "10m"], "echo ran >> events")) {
            assert_eq!((host.exit().await.code(), host.log()), (Some(0), String::new()));
        }
    }
    assert_eq!(bench.events(), "ran\n");
    assert!(bench.lockd(&["locks"]).await.1.contains("minimum hold"));
    assert!(bench.lockd(&["revoke", "job"]).await.1.contains("REVOKED"));
    assert_eq!(bench.run(&["--wait", "0s"], "true").exit().await.code(), Some(0));
}

#[tokio::test]
async fn jobs_share_a_lock_or_its_permits_and_a_revocation_ends_them() {
    let bench = Bench::start().await;
    let watch = bench.spawn(bench.command(LOCKD).args(["watch", "job", "--json"]));
    for (flags, third) in [(&["--shared"][..], 0), (&["--permits", "2"], 75)] {
        let jobs = [(); 2].map(|()| bench.run(flags, "sleep 60"));
        eventually("both hold", async || bench.client.inspect("job").await.unwrap().holders.len() == 2).await;
        assert_eq!(bench.run(&[flags, &["--wait", "0s"]].concat(), "true").exit().await.code(), Some(third));
        eventually("it is seen", async || watch.log().contains(&flags[0][2..])).await;
        assert_eq!(bench.lockd(&["revoke", "job", "--json"]).await.0, Some(0));
        for mut job in jobs {
            assert!(job.exit().await.code() == Some(76) && job.log().contains("revoked"), "{}", job.log());
        }
        eventually("they have let go", async || {
            bench.client.inspect("job").await.unwrap().holders.is_empty()
        })
        .await;
    }
}
