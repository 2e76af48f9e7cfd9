//! Work that only one may do: the elected worker, and the cron job.

use crate::harness::{example, numbers_after, run, with_lockd};

pub fn a_successor_takes_over(url: Option<&str>) {
    let told = run(example(env!("CARGO_BIN_EXE_leader")).args(url));
    let terms = numbers_after("leads in term ", &told);
    assert!(matches!(terms[..], [first, second] if first < second), "{told}");
    for name in ["ada", "ben"] {
        assert!(told.contains(&format!("{name}: takes batch")), "{told}");
    }
    // The successor does not begin again. Only a batch that was not committed at the kill can come twice.
    let batches = numbers_after("takes batch ", &told);
    assert!(batches.len() >= 6 && batches.is_sorted(), "{told}");
}

#[test]
fn a_successor_goes_on_with_the_work_in_a_higher_term() {
    a_successor_takes_over(None);
}

#[test]
fn a_cron_job_that_fires_on_five_hosts_runs_once() {
    let told = run(&mut with_lockd(&["cron/five-hosts.sh"]));
    assert_eq!(numbers_after("exited with ", &told), [0; 5], "{told}");
    assert!(matches!(numbers_after("report: written on host-", &told)[..], [1..=3]), "{told}");
    assert!(matches!(numbers_after("with token ", &told)[..], [token] if token > 0), "{told}");
}
