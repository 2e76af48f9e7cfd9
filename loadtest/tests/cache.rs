//! Runs the cache's loads at a tiny size. Speed is not judged here.

#![cfg(test)]

use std::process::Command;

use serde_json::Value;

fn last_line(args: &str) -> Value {
    let dir = tempfile::tempdir().unwrap();
    let trace: String = (0..5000).map(|read| format!("key {}\r\n", read % 300)).collect();
    std::fs::write(dir.path().join("loop.keys"), trace + "\r\n").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_loadtest"));
    let output = command
        .args(args.split(' '))
        .args(["--trace", "loop.keys", "--json"])
        .current_dir(&dir)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_str(str::from_utf8(&output.stdout).unwrap().lines().last().unwrap()).unwrap()
}

#[test]
fn a_trace_loads_each_key_once_and_writes_leave_no_stale_read() {
    let figures = last_line("cache");
    assert_eq!(["reads", "loads", "errors"].map(|key| figures[key].as_u64().unwrap()), [5000, 300, 0]);
    let figures = last_line("cache --write-percent 10 --latency-ms 1");
    assert!(figures["loads"].as_u64().unwrap() > 300 && figures["stale_reads"] == 0);
}

#[cfg(feature = "outside")]
mod outside {
    #[test]
    fn plain_cache_aside_takes_the_same_work() {
        for row in super::last_line("compare cache --rounds 1 --seconds 0.3")["rows"].as_array().unwrap() {
            let pace = row["entries"][1]["figures"]["reads_per_s"].as_f64();
            assert!(pace > Some(0.0), "this test needs a Redis or Valkey on PATH: {row}");
        }
    }
}
