//! The store's wall clock, by which every node judges TTLs, known without asking for it each time.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use lockd_store::clock::Moment;

/// How far the store's clock is ahead of this node's boot clock, in microseconds.
#[derive(Default)]
pub struct Clock(AtomicI64);

fn micros(moment: Moment) -> i64 {
    (moment - Moment::default()).as_micros() as i64
}

impl Clock {
    /// In milliseconds since 1970.
    pub fn now(&self) -> u64 {
        ((micros(Moment::now()) + self.0.load(Relaxed)) / 1000).max(0) as u64
    }

    /// Takes an answer to `TIME`. The clock moves only as far as it must to agree, so a slow answer does no harm.
    pub fn correct(&self, asked: Moment, (seconds, fraction): (i64, i64), answered: Moment) {
        let time = seconds.saturating_mul(1_000_000).saturating_add(fraction);
        let lead = self.0.load(Relaxed).clamp(time - micros(answered), time - micros(asked));
        self.0.store(lead, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_slow_answer_leaves_the_clock_alone_and_a_jump_moves_it() {
        let (clock, at) = (Clock::default(), |seconds| Moment::default() + Duration::from_secs(seconds));
        let leads = [(10, 1010, 10), (20, 1024, 29), (30, 530, 30)].map(|(asked, time, answered)| {
            clock.correct(at(asked), (time, 0), at(answered));
            clock.0.load(Relaxed) / 1_000_000
        });
        assert_eq!(leads, [1000, 1000, 500]);
    }
}
