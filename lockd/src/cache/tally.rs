//! What the cache counts, a batch at a time.

use lockd_proto::v1::{Entry, entry::State};
use tokio::time::Instant;

use super::{Cache, Result};
use crate::metrics::Latencies;

const RESULTS: [&str; 5] = ["hit", "absent", "guarded", "miss", "loading"];
const CALLS: [&str; 3] = ["read", "fill", "invalidate"];

#[derive(Clone, Copy)]
pub(super) enum Timed {
    Read,
    Fill,
    Invalidate,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    reads: [u64; RESULTS.len()],
    latencies: [Latencies; CALLS.len()],
    pub failures: u64,
}

impl Tally {
    pub fn reads(&self) -> impl Iterator<Item = (&'static str, u64)> {
        RESULTS.into_iter().zip(self.reads)
    }

    pub fn latencies(&self) -> impl Iterator<Item = (&'static str, &Latencies)> {
        CALLS.into_iter().zip(&self.latencies)
    }
}

impl Cache {
    pub fn tally(&self) -> Tally {
        self.0.tally.lock().clone()
    }

    pub(super) async fn timed<T>(
        &self,
        call: Timed,
        items: usize,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (began, outcome) = (Instant::now(), work.await);
        let mut tally = self.0.tally.lock();
        tally.latencies[call as usize].note(began.elapsed(), items as u64);
        tally.failures += if outcome.is_err() { items as u64 } else { 0 };
        outcome
    }

    pub(super) fn count_reads<'a>(&self, entries: impl Iterator<Item = &'a Entry>) {
        let mut tally = self.0.tally.lock();
        for entry in entries {
            tally.reads[match entry.state() {
                State::Found => 0,
                State::Absent => 1 + usize::from(entry.guarded),
                State::Loading => 4,
                _ => 3,
            }] += 1;
        }
    }
}
