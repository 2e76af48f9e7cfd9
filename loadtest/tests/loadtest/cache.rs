//! Runs the cache's loads at a tiny size.

use serde_json::Value;

use crate::{loadtest, succeed};

fn last_line(args: &str) -> Value {
    let dir = tempfile::tempdir().unwrap();
    let trace: String = (0..5000).map(|read| format!("key {}\r\n", read % 300)).collect();
    std::fs::write(dir.path().join("loop.keys"), trace + "\r\n").unwrap();
    succeed(loadtest(args).args(["--trace", "loop.keys", "--json"]).current_dir(&dir))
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
        let report = super::last_line("compare cache --rounds 1 --seconds 0.3 --threads 2 --svg chart.svg");
        for row in report["rows"].as_array().unwrap() {
            assert!(
                row["entries"][0]["figures"]["stale_reads"].as_u64().is_none_or(|count| count == 0),
                "{row}"
            );
            let is_measured = |check: &serde_json::Value| check["measured"].is_number();
            assert!(
                row["checks"].as_array().unwrap().iter().all(is_measured),
                "this test needs a Redis on PATH: {row}"
            );
        }
    }
}
