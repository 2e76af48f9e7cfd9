//! What the coordinator counts.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;
use lockd_store::{clock::Moment, voter::Name};

use super::Coordinator;
use crate::{
    locks::{Call, Error, Outcome},
    metrics::Latencies,
};

const CALLS: [&str; 5] = ["acquire", "renew", "release", "revoke", "read"];
const OUTCOMES: [&str; 6] = ["ok", "held", "lost", "no_quorum", "limit", "invalid"];
/// Contention is counted for so many names at once. Each count halves this often, which makes room for others.
const MOST_CONTENDED: usize = 4096;
const HALF_LIFE: Duration = Duration::from_secs(10);
const MOST_SHOWN: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    outcomes: [[u64; OUTCOMES.len()]; CALLS.len()],
    latencies: [Latencies; CALLS.len()],
    pub waits: Latencies,
    /// These three are filled in only for a copy.
    pub under_way: u64,
    pub backlog: u64,
    /// How often each name has lately been found taken, most first.
    pub contended: Vec<(Name, u64)>,
}

impl Tally {
    pub(super) fn note(&mut self, call: &Call, outcome: &Outcome, mut took: Duration, has_queued: bool) {
        let call = match call {
            Call::Acquire(_) => 0,
            Call::Renew { .. } => 1,
            Call::Release { .. } | Call::Abandon { .. } => 2,
            Call::Revoke { .. } => 3,
            Call::Check { .. } | Call::Inspect { .. } | Call::List { .. } => 4,
        };
        self.outcomes[call][match outcome {
            Outcome::Held(_) => 1,
            Outcome::Lost { .. } => 2,
            Outcome::Failed(Error::NoQuorum(_) | Error::Stopping) => 3,
            Outcome::Failed(Error::Limit(_)) => 4,
            Outcome::Failed(_) => 5,
            _ => 0,
        }] += 1;
        match outcome {
            Outcome::Granted(grant) if has_queued => {
                self.waits.note(grant.waited, 1);
                took -= grant.waited;
            }
            _ if has_queued => return,
            _ => {}
        }
        self.latencies[call].note(took, 1);
    }

    /// Each kind of call with each outcome, and how often it has had that.
    pub fn outcomes(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        let of_call = |(call, counts): (_, [u64; 6])| {
            OUTCOMES.into_iter().zip(counts).map(move |(it, n)| (call, it, n))
        };
        CALLS.into_iter().zip(self.outcomes).flat_map(of_call)
    }

    pub fn latencies(&self) -> impl Iterator<Item = (&'static str, &Latencies)> {
        CALLS.into_iter().zip(&self.latencies)
    }
}

#[derive(Default)]
pub(super) struct Contention {
    counts: HashMap<Name, u64>,
    halved_at: Moment,
}

impl Contention {
    pub fn note(&mut self, name: &Name) {
        if let Some(count) = self.counts.get_mut(name) {
            *count += 1;
        } else if self.counts.len() < MOST_CONTENDED {
            self.counts.insert(name.clone(), 1);
        }
    }

    pub fn fade(&mut self, now: Moment) {
        if now - self.halved_at >= HALF_LIFE {
            self.halved_at = now;
            self.counts.retain(|_, count| {
                *count /= 2;
                *count > 0
            });
        }
    }
}

impl Coordinator {
    pub fn tally(&self) -> Tally {
        let mut contended: Vec<_> =
            self.contention.counts.iter().map(|(name, count)| (name.clone(), *count)).collect();
        contended.sort_unstable_by_key(|(name, count)| (Reverse(*count), name.clone()));
        contended.truncate(MOST_SHOWN);
        Tally {
            under_way: self.calls.len() as u64,
            backlog: self.backlog.len() as u64,
            contended,
            ..self.tally.clone()
        }
    }
}
