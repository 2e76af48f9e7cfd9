//! The loads on locks.

use serde_json::Value;

use crate::{last_line, loadtest, succeed};

fn assert_clean_work(figures: &Value) {
    assert!(figures["cycles_per_s"].as_f64().unwrap() > 0.0, "{figures}");
    assert!(figures["p50_us"].as_u64().unwrap() <= figures["p99_us"].as_u64().unwrap(), "{figures}");
    assert!(figures["longest_gap_ms"].as_f64().unwrap() > 0.0, "{figures}");
    for trouble in ["errors", "lost_leases", "violations"] {
        assert_eq!(figures[trouble], 0, "{figures}");
    }
}

#[test]
fn tasks_take_turns_on_three_nodes_of_its_own_by_every_route() {
    let dir = tempfile::tempdir().unwrap();
    for via in ["sdk", "grpc", "http"] {
        let chart = dir.path().join(via);
        let args = format!("locks --via {via} --tasks 6 --clients 3 --names one --seconds 1 --json --svg");
        assert_clean_work(&succeed(loadtest(&args).arg(&chart)));
        assert!(std::fs::read_to_string(chart).unwrap().contains("Cycles by latency"));
    }
}

#[test]
fn every_kind_of_lock_keeps_its_invariant() {
    let plain =
        ["read-write --via http", "semaphore --permits 3 --via grpc", "several --via http", "minimum-hold"];
    for kind in
        ["shared", "read-write", "semaphore --permits 3", "several", "reentrant", "election", "revoked"]
            .iter()
            .chain(&plain)
    {
        let args = format!("locks --kind {kind} --tasks 9 --clients 3 --names one --seconds 0.6 --json");
        assert_clean_work(&succeed(&mut loadtest(&args)));
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "CPU time is read from /proc")]
fn leaders_and_a_crowd_of_guards_are_measured() {
    let report = succeed(&mut loadtest(
        "compare locks --rows leaders,guards --held 2000 --rounds 1 --seconds 0.1 --json",
    ));
    assert!(report["rows"][0]["entries"][0]["figures"]["after_dying_ms"].as_f64().unwrap() > 0.0);
    assert_eq!(report["rows"][1]["entries"][0]["figures"]["lost_leases"], 0);
}

#[test]
fn a_service_that_is_down_gives_errors_and_a_failing_status() {
    let ports = lockd::testing::Ports::reserve().unwrap();
    let args = format!("locks --endpoints {} --via grpc --tasks 2 --seconds 0.2 --json", ports.address(0));
    let output = loadtest(&args).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(last_line(&output)["errors"].as_u64().unwrap() > 0);
    assert!(String::from_utf8_lossy(&output.stderr).contains("no cycle succeeded"));
}

#[test]
fn a_target_against_a_missing_peer_is_not_called_met() {
    let args = "compare locks --rows one-node --rounds 1 --threads 1 --seconds 1 --json";
    let report = succeed(loadtest(args).env("PATH", tempfile::tempdir().unwrap().path()));
    let speed = &report["rows"][0];
    assert_clean_work(&speed["entries"][0]["figures"]);
    assert_eq!([&speed["checks"][0]["verdict"], &speed["checks"][1]["verdict"]], ["met", "not_measured"]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "resident memory is read from /proc")]
fn the_memory_of_held_locks_is_measured() {
    let args = "compare locks --rows memory --held 2000 --rounds 1 --threads 1 --seconds 1 --json";
    let report = succeed(loadtest(args).env("PATH", tempfile::tempdir().unwrap().path()));
    let memory = &report["rows"][0];
    assert!(memory["entries"][0]["figures"]["bytes_per_lock"].as_f64().unwrap() > 0.0, "{memory}");
}

#[cfg(feature = "outside")]
mod outside {
    use super::*;

    #[test]
    fn redis_and_etcd_do_the_same_work_as_lockd() {
        let args = "compare locks --rows one-task --rounds 1 --threads 1 --seconds 1 --json";
        let report = succeed(&mut loadtest(args));
        let (checks, entries) =
            (&report["rows"][0]["checks"], report["rows"][0]["entries"].as_array().unwrap());
        assert!(checks[1]["measured"].is_number(), "this test needs redis-server or valkey-server on PATH");
        let is_etcd = |entry: &Value| entry["contender"].as_str().unwrap().starts_with("etcd");
        assert!(entries.iter().any(is_etcd), "this test needs etcd on PATH");
        entries.iter().for_each(|entry| assert_clean_work(&entry["figures"]));
    }
}
