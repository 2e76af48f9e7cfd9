//! A histogram whose buckets double.

use std::time::Duration;

const FIRST_BOUND_MICROS: u64 = 64;
/// The last bound is 67 s.
const BUCKETS: usize = 22;

#[derive(Clone, Copy, Debug, Default)]
pub struct Latencies {
    counts: [u64; BUCKETS],
    total_micros: u64,
}

impl Latencies {
    /// Notes `count` calls that have each taken so long.
    pub fn note(&mut self, took: Duration, count: u64) {
        let micros = took.as_micros() as u64;
        let bucket = micros.div_ceil(FIRST_BOUND_MICROS).next_power_of_two().ilog2() as usize;
        self.counts[bucket.min(BUCKETS - 1)] += count;
        self.total_micros += micros * count;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn total(&self) -> Duration {
        Duration::from_micros(self.total_micros)
    }

    /// Each bucket's upper bound in seconds, and how many are in it and in no earlier one.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds =
            (0..BUCKETS - 1).map(|bucket| (FIRST_BOUND_MICROS << bucket) as f64 / 1e6).chain([f64::MAX]);
        bounds.zip(self.counts).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_in_the_first_bucket_whose_bound_it_does_not_pass() {
        for micros in [0, 1, 64, 65, 128, 129, 1_000_000, 67_108_864, 67_108_865, 1 << 40] {
            let mut latencies = Latencies::default();
            latencies.note(Duration::from_micros(micros), 3);
            let first = latencies.buckets().into_iter().find(|(bound, _)| micros as f64 / 1e6 <= *bound);
            assert_eq!(first.unwrap().1, 3, "{micros}");
        }
    }
}
