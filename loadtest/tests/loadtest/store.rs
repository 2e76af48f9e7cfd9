//! Runs the comparison of stores at a tiny size.

#![cfg(target_os = "linux")]

use serde_json::Value;

use crate::{loadtest, succeed};

/// The rows of the report. The one trace reads 100 keys 10 times each, and they all fit.
fn compare(rows: &str, has_peers: bool) -> Vec<Value> {
    let dir = tempfile::tempdir().unwrap();
    let trace: String = (0..1000).map(|read| format!("{}\n", read % 100)).collect();
    std::fs::write(dir.path().join("loop.keys"), trace).unwrap();
    let args = format!(
        "compare store {rows} --keys 3000 --rounds 1 --seconds 0.5 --trace-seconds 0.1 --kills 1 --partitions 1 --json --traces"
    );
    let mut command = loadtest(&args);
    command.arg(dir.path());
    if !has_peers {
        command.env("PATH", dir.path());
    }
    succeed(&mut command)["rows"].as_array().unwrap().clone()
}

#[test]
fn every_row_measures_the_store_and_none_claims_to_beat_a_missing_peer() {
    let rows = compare("--only=small", false);
    let row =
        |name: &str| rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no row {name}"));
    let figure = |name, key: &str| row(name)["entries"][0]["figures"][key].as_f64().unwrap();
    for name in ["pipelined-get", "unpipelined-set", "zrange-small"] {
        assert!(figure(name, "ops_per_cpu_s") > 0.0);
        assert_eq!(row(name)["checks"][0]["verdict"], "not_measured");
    }
    assert!(figure("memory-ttl", "bytes_per_key") > 0.0);
    for name in ["growth", "expiry", "unlink", "snapshot-set"] {
        assert!(figure(name, "longest_ping_ms") > 0.0 && figure(name, "longest_turn_ms") > 0.0);
    }
    for name in ["restart-dump", "restart-log", "sync"] {
        assert!(figure(name, "keys_per_s") > 0.0);
    }
    assert!(figure("durable-pipelined", "ops_per_s") > 0.0 && figure("failover", "acknowledged") > 0.0);
    assert_eq!([figure("failover", "lost"), figure("cluster-failover", "lost")], [0.0; 2]);
    assert!(["cluster-set", "proxy", "reshard"].iter().all(|name| figure(name, "ops_per_s") > 0.0));
    assert_eq!(figure("hit-rate-loop-allkeys-lru", "hit_percent"), 90.0);
}

#[cfg(feature = "outside")]
mod outside {
    #[test]
    fn a_peer_takes_the_same_script_and_trace() {
        for row in super::compare("--rows commands,hit-rate --only evalsha", true) {
            let is_compared = row["checks"][0]["measured"].is_number();
            assert!(
                is_compared || row["name"] == "commands",
                "this test needs a Redis or Valkey on PATH: {row}"
            );
        }
    }
}
