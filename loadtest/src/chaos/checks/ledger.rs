//! Counts the cases that each check has judged, and keeps the first that have failed.

use std::{collections::BTreeMap, mem, time::Duration};

use serde::Serialize;

use super::Check;

const MOST_KEPT_PER_CHECK: u64 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// Those that were broken are among them, and those that were excused are not.
    pub cases: u64,
    pub broken: u64,
    /// Failures of timing while the machine itself had stalled.
    pub excused: u64,
}

#[derive(Debug)]
pub struct Breach {
    pub check: Check,
    pub at: Duration,
    pub why: String,
}

#[derive(Default)]
pub struct Ledger {
    /// The time of the event that is being judged.
    pub now: Duration,
    pub breaches: Vec<Breach>,
    tallies: BTreeMap<Check, Tally>,
    /// Each with the time from which it needs a prompt machine.
    suspects: Vec<(Duration, Breach)>,
}

impl Ledger {
    pub fn tally(&self, check: Check) -> Tally {
        self.tallies.get(&check).copied().unwrap_or_default()
    }

    pub fn judge(&mut self, check: Check, is_kept: bool, why: impl FnOnce() -> String) {
        if is_kept {
            self.tallies.entry(check).or_default().cases += 1;
        } else {
            self.convict(Breach { check, at: self.now, why: why() });
        }
    }

    /// A failure waits for the next pulse, which tells whether the machine has been prompt `since` then.
    pub fn judge_timing(
        &mut self,
        check: Check,
        since: Duration,
        is_kept: bool,
        why: impl FnOnce() -> String,
    ) {
        if is_kept {
            self.judge(check, true, why);
        } else {
            self.suspects.push((since, Breach { check, at: self.now, why: why() }));
        }
    }

    pub fn settle(&mut self, steady_from: Duration) {
        for (since, breach) in mem::take(&mut self.suspects) {
            if since < steady_from {
                self.tallies.entry(breach.check).or_default().excused += 1;
            } else {
                self.convict(breach);
            }
        }
    }

    fn convict(&mut self, breach: Breach) {
        let tally = self.tallies.entry(breach.check).or_default();
        tally.cases += 1;
        tally.broken += 1;
        if tally.broken <= MOST_KEPT_PER_CHECK {
            self.breaches.push(breach);
        }
    }
}
