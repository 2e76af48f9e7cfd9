//! Tests that need outside programs: `faketime`, `redis-server`, PostgreSQL, MariaDB, Chromium and `promtool`. Run them with
//! `--features outside`.

mod dashboard;
mod follow;

use std::{
    ffi::OsString,
    fs,
    process::Command,
    time::{Duration, Instant, SystemTime},
};

use lockd::testing::{Cluster, Ports, Process, Program, eventually};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    api::{Http, LOCKD, all_vote, formed, status_shows},
    startup::plan_with_voters,
};

pub const HOUR: i64 = 3600;

fn output_of(program: &str, args: &[&str]) -> String {
    let output = Command::new(program).args(args).output();
    let output = output.unwrap_or_else(|cause| panic!("this test needs {program} on PATH: {cause}"));
    assert!(output.status.success(), "{program} does not work: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// A wall clock that can be moved under a running process. Its monotonic and boot clocks stay true.
pub struct WallClock(TempDir);

impl WallClock {
    pub fn new() -> Self {
        let clock = Self(TempDir::new().unwrap());
        clock.set(0);
        clock
    }

    /// The variables that put a process under this clock.
    pub fn env(&self) -> [(&'static str, OsString); 4] {
        [
            ("LD_PRELOAD", output_of("faketime", &["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).into()),
            ("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset").into()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }

    /// Renames the file into place, because a reader may come at any moment.
    pub fn set(&self, offset_s: i64) {
        fs::write(self.0.path().join("next"), format!("{offset_s:+}\n")).unwrap();
        fs::rename(self.0.path().join("next"), self.0.path().join("offset")).unwrap();
    }
}

/// Whether a time since 1970 is about `offset_s` from the true time.
pub fn is_offset_by(seconds: i64, offset_s: i64) -> bool {
    (seconds - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 - offset_s).abs() < HOUR / 4
}

#[tokio::test]
async fn leases_last_their_ttl_and_tokens_rise_when_a_nodes_wall_clock_jumps() {
    // Among three, the others could outvote a voter that went wrong. A lone one has nobody to hide behind.
    for nodes in [1, 3] {
        let (clock, mut cluster) = (WallClock::new(), Cluster::plan(LOCKD, nodes).unwrap());
        clock.env().into_iter().for_each(|(name, value)| cluster.set_env(0, name, value));
        cluster.start_all().await.unwrap();
        all_vote(&cluster).await;
        let (jumping, last) = (Http(cluster.http(0)), Http(cluster.http(nodes - 1)));

        let mut highest = 0;
        for offset in [HOUR, -HOUR] {
            let sent = Instant::now();
            let before = last.acquire("job", json!({ "ttl_ms": 1000, "wait_ms": 10_000 })).await.granted();
            clock.set(offset);
            let after = jumping.take("job").await;
            assert!(sent.elapsed() >= before.valid, "the lease ended early");
            assert!(highest < before.token && before.token < after.token);
            // Tokens follow the fastest clock so far, which shows that this one did move.
            assert!(is_offset_by(after.token as i64 / 1_000_000, HOUR), "{after:?}");
            jumping.release("job", &after).await.ok();
            highest = after.token;
        }
        // Only the journal now keeps tokens above a clock that is two hours behind them.
        cluster.start_all().await.unwrap();
        assert!(jumping.take("job").await.token > highest);
    }
}

#[tokio::test]
async fn a_holder_keeps_its_lease_when_its_wall_clock_jumps() {
    const TTL: Duration = Duration::from_secs(3);
    let (clock, cluster, dir) = (WallClock::new(), formed(1).await, TempDir::new().unwrap());
    // The job shares the wrapper's clock, and reports it. It ends at the latest when its directory goes.
    let job = "while [ ! -e done ]; do date +%s > next && mv next now || exit 1; sleep 0.1; done";
    let mut command = Program::new(LOCKD).command();
    command.args(["run", "job", "--ttl", "3s", "--endpoints", &cluster.endpoint(0), "--", "sh", "-c", job]);
    let mut holder =
        Process::spawn(command.envs(clock.env()).current_dir(&dir), &dir.path().join("log")).unwrap();
    let sees = |offset| {
        let now = fs::read_to_string(dir.path().join("now"));
        now.is_ok_and(|now| is_offset_by(now.trim().parse().unwrap(), offset))
    };
    holder.ready(async || sees(0)).await.unwrap();
    let http = Http(cluster.http(0));
    let token = http.inspect("job").await["holders"][0]["token"].as_u64().unwrap();

    for offset in [HOUR, -HOUR] {
        clock.set(offset);
        eventually("the holder's clock has jumped", async || sees(offset)).await;
        let rival = http.acquire("job", json!({ "wait_ms": TTL.as_millis() })).await;
        assert_eq!(rival.refused(409, "held", "held")["holders"][0]["token"], token);
    }
    fs::write(dir.path().join("done"), "").unwrap();
    assert!(holder.exit().await.success(), "{}", holder.log());
    assert!(http.take("job").await.token > token);
}

#[tokio::test]
async fn stock_redis_is_refused_as_a_voter() {
    output_of("redis-server", &["--version"]);
    let (ports, dir) = (Ports::reserve().unwrap(), TempDir::new().unwrap());
    let mut command = Command::new("redis-server");
    command.args(["--bind", "127.0.0.1", "--save", "", "--port", &ports.address(0).port().to_string()]);
    let _redis = Process::spawn(command.current_dir(&dir), &dir.path().join("log")).unwrap();

    let mut cluster = plan_with_voters(1, &[ports.address(0).to_string()]);
    cluster.spawn(0).unwrap();
    status_shows(cluster.grpc(0), "the cause is named", |status| status.problem.contains("stock Redis"))
        .await;
    Http(cluster.http(0)).acquire("job", json!({})).await.refused(503, "no_quorum", "stock Redis");
    eventually("the log names the cause", async || cluster.log(0).contains("stock Redis")).await;
}
