//! Runs chaos briefly. Only what holds on a machine of any speed is asserted.

#![cfg(target_os = "linux")]

use std::fs;

use crate::{loadtest, succeed};

#[test]
fn a_partition_takes_effect_breaks_no_promise_and_is_reported() {
    let dir = tempfile::tempdir().unwrap();
    let run = succeed(loadtest("chaos --seconds 1 --faults partition --keep kept --json").current_dir(&dir));
    assert_eq!(["violations", "faults", "faults_without_proof"].map(|key| &run[key]), [0, 1, 0], "{run}");
    for check in ["exclusion", "token_order", "recovery"] {
        assert!(run["checks"][check]["cases"].as_u64().unwrap() > 0, "{check} judged nothing: {run}");
    }
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    assert!(read("chaos-1.html").contains("bytes were withheld"));
    assert_eq!(run["events"], read("kept/history.txt").lines().count());
}
