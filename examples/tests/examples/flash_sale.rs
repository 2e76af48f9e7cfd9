//! The flash sale, with its token check and without.

use crate::harness::{example, numbers_after, run};

/// Returns what was told, how many were sold, and how many there were.
fn sale(args: &[&str], url: Option<&str>) -> (String, u64, u64) {
    let told = run(example(env!("CARGO_BIN_EXE_flash-sale")).args(args).args(url));
    for fault in ["is paused", "killed one of three lockd nodes"] {
        assert!(told.contains(fault), "{told}");
    }
    let sold = numbers_after("sale: sold ", &told)[0];
    let stock = numbers_after(&format!("sale: sold {sold} of "), &told)[0];
    assert_eq!(told.matches("gets one").count() as u64, sold, "buyers and orders differ:\n{told}");
    (told, sold, stock)
}

pub fn sells_exactly_its_stock(url: Option<&str>) {
    let (told, sold, stock) = sale(&[], url);
    assert_eq!(sold, stock, "{told}");
    for line in ["sleeper: the database has refused token", "sleeper-1 is too late", "says the unique key"] {
        assert!(told.contains(line), "{told}");
    }
}

pub fn oversells_without_the_check(url: Option<&str>) {
    let (told, sold, stock) = sale(&["--no-token-check"], url);
    assert!(sold > stock && told.contains("sleeper-1 gets one") && told.contains("OVERSOLD"), "{told}");
}

#[test]
fn the_stock_is_sold_exactly_although_a_worker_is_paused_and_a_node_killed() {
    sells_exactly_its_stock(None);
}

#[test]
fn without_the_token_check_the_paused_worker_oversells() {
    oversells_without_the_check(None);
}
