//! Makes each call at its smallest size.

use crate::{loadtest, succeed};

#[test]
fn every_interface_does_its_share_of_the_work() {
    let timings = succeed(&mut loadtest("calls --sizes 1 --seconds 0.1 --json"));
    let rows = timings.as_array().unwrap();
    let share = |interface| rows.iter().filter(|row| row["median_ms"][interface].is_number()).count();
    assert_eq!(["SDK", "gRPC", "HTTP", "RESP", "CLI", "CLI --json"].map(share), [13, 13, 7, 10, 2, 1]);
}
