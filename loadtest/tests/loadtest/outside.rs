//! The follower's loads, which need PostgreSQL and MariaDB.

use crate::{loadtest, succeed};

#[test]
fn no_cached_value_differs_from_its_row_after_a_large_transaction_or_after_kills_under_writes() {
    let report = succeed(&mut loadtest("follow --changed 20000 --seconds 1 --json"));
    let figures = |row: usize| &report["rows"][row]["entries"][0]["figures"];
    assert!((0..2).all(|row| figures(row)["p99_ms"].as_f64() > Some(0.0)), "{report}");
    assert!((2..6).all(|row| figures(row)["stale_values"] == 0), "{report}");
    assert!((4..6).all(|row| figures(row)["compared"].as_u64() > Some(0)), "{report}");
}
