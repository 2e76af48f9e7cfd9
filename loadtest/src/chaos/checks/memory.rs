//! Judges each life of a process by itself, since a restart would hide a leak.
//!
//! The first third of a life is its warm-up. The median of the last third is compared with that of the second.

use std::{collections::BTreeMap, mem};

use super::{Check, Ledger};

const FEWEST_SAMPLES: usize = 30;
/// The replication backlog and the stream of invalidations are bounded, but a light load takes minutes to fill them.
const ALLOWANCE: u64 = 8 << 20;

/// The id and the samples of each process.
#[derive(Default)]
pub struct Memory(BTreeMap<usize, (u32, Vec<u64>)>);

impl Memory {
    pub fn see(&mut self, process: usize, pid: u32, bytes: u64, ledger: &mut Ledger) {
        let (known, samples) = self.0.entry(process).or_default();
        if mem::replace(known, pid) != pid {
            judge(process, mem::take(samples), ledger);
        }
        samples.push(bytes);
    }

    pub fn finish(self, ledger: &mut Ledger) {
        self.0.into_iter().for_each(|(process, (_, samples))| judge(process, samples, ledger));
    }
}

fn judge(process: usize, mut samples: Vec<u64>, ledger: &mut Ledger) {
    if samples.len() < FEWEST_SAMPLES {
        return;
    }
    let third = samples.len() / 3;
    let [middle, last] =
        [1, 2].map(|part| *samples[part * third..][..third].select_nth_unstable(third / 2).1);
    let why = || format!("process {process} grew from {} to {} KiB", middle >> 10, last >> 10);
    ledger.judge(Check::FlatMemory, last <= middle + ALLOWANCE, why);
}
