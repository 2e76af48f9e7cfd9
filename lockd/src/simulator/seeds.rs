//! Runs a simulation under many seeds, on all cores, or replays one.

use std::{env, panic, thread};

/// `run` takes a seed and whether to print every event, and counts what it achieved. Returns the number of seeds
/// and the sum of those counts, except after a replay.
pub fn run_all(test: &str, usual: u64, run: fn(u64, bool) -> usize) -> Option<(u64, usize)> {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    if let Some(seed) = number("SIM_SEED") {
        run(seed, true);
        return None;
    }
    let seeds = number("SIM_SEEDS").unwrap_or(usual);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |first: usize| {
        let counts = (first as u64..seeds).step_by(threads).map(|seed| {
            panic::catch_unwind(|| run(seed, false))
                .unwrap_or_else(|_| panic!("replay with: SIM_SEED={seed} cargo test -p lockd --lib {test}"))
        });
        counts.sum::<usize>()
    };
    thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        Some((seeds, shares.into_iter().map(|share| share.join().unwrap()).sum()))
    })
}
