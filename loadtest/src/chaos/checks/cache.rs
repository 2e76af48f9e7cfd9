//! C2 to C5: what each read gave, against what the database had and what had been invalidated before it began.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{Check, Ledger};
use crate::{
    cache::STALEST,
    chaos::event::{Answer, CacheEvent},
};

/// All that this client reads comes from the shared tier or from its loader.
pub const CLIENT_WITHOUT_TIER: usize = 2;
/// Reads count as cases for so long after a load was overtaken or has failed. A later one can still break the check.
const AFTERMATH: Duration = Duration::from_secs(1);
/// Forgetting older events can hide a breach, but cannot make one up.
const REMEMBERED: usize = 256;

struct Invalidation {
    at: Duration,
    client: usize,
    version: u64,
    is_everywhere: bool,
}

/// Whether an invalidation binds a read.
type Binds<'a> = &'a dyn Fn(&Invalidation) -> bool;

/// Things by their numbers, each with when it happened.
type Dated = VecDeque<(usize, Duration)>;

fn remember<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == REMEMBERED {
        queue.pop_front();
    }
    queue.push_back(item);
}

#[derive(Default)]
struct Row {
    last_deletion: Option<u64>,
    invalidations: VecDeque<Invalidation>,
    /// Loads of an old version that were still running when its invalidation returned.
    overtaken: Dated,
    /// Loads whose failure a reader has been given.
    failed: Dated,
}

#[derive(Default)]
pub struct Rows {
    rows: BTreeMap<usize, Row>,
    /// The key and the version of each load that is running.
    loading: BTreeMap<usize, (usize, u64)>,
    added: Dated,
}

impl Rows {
    pub fn see(&mut self, event: &CacheEvent, ledger: &mut Ledger) {
        let at = ledger.now;
        match *event {
            CacheEvent::Deleted { key, version } => {
                self.rows.entry(key).or_default().last_deletion = Some(version)
            }
            CacheEvent::LoadBegan { load, key, version, .. } => _ = self.loading.insert(load, (key, version)),
            CacheEvent::LoadEnded { load } => _ = self.loading.remove(&load),
            CacheEvent::Invalidated { client, key, version, is_everywhere } => {
                let row = self.rows.entry(key).or_default();
                remember(&mut row.invalidations, Invalidation { at, client, version, is_everywhere });
                for (&load, _) in self.loading.iter().filter(|(_, read)| read.0 == key && read.1 < version) {
                    remember(&mut row.overtaken, (load, at));
                }
            }
            CacheEvent::Read { client, key, began, ref answer } => {
                let what =
                    || format!("client {client} began to read key {key} at {began:.3?}, and got {answer:?}");
                self.rows.entry(key).or_default().read(client, began, answer, what, ledger);
            }
            CacheEvent::Added { row } => remember(&mut self.added, (row, at)),
            CacheEvent::Guarded { row, began, is_absent, is_guard_active } => {
                let was_added = self.added.iter().any(|&(added, at)| added == row && at < began);
                if was_added && (is_guard_active || is_absent) {
                    ledger.judge(Check::Guard, !is_absent, || {
                        format!("row {row} was absent after it was added")
                    });
                }
            }
            CacheEvent::Stampede { .. } => {}
        }
    }
}

impl Row {
    fn read(
        &mut self,
        client: usize,
        began: Duration,
        answer: &Answer,
        what: impl Fn() -> String,
        ledger: &mut Ledger,
    ) {
        let (found, failed) = match *answer {
            Answer::Found { load, .. } => (Some(load), None),
            Answer::Failed { load } => (None, Some(load)),
            Answer::Absent => (None, None),
            Answer::Refused(_) => return,
        };
        for (check, barred, taken) in
            [(Check::OvertakenLoad, &self.overtaken, found), (Check::FailureForgotten, &self.failed, failed)]
        {
            let mut earlier = barred.iter().filter(|(_, at)| *at < began);
            let is_taken = earlier.clone().any(|(load, _)| Some(*load) == taken);
            if is_taken || earlier.any(|(_, at)| began < *at + AFTERMATH) {
                ledger.judge(check, !is_taken, &what);
            }
        }
        if let Some(load) = failed {
            return remember(&mut self.failed, (load, ledger.now));
        }
        // Absence has no version, so it is taken for the latest that it could be.
        let version =
            if let Answer::Found { version, .. } = *answer { Some(version) } else { self.last_deletion };
        if self.last_deletion.is_none() {
            ledger.judge(Check::NotAbsent, version.is_some(), &what);
        }
        let Some(version) = version else { return };
        let binds_at_once = |it: &Invalidation| it.client == client || client == CLIENT_WITHOUT_TIER;
        let binds_all = |it: &Invalidation| it.is_everywhere || it.at + STALEST <= began;
        let rules: [(Check, Binds<'_>); 2] =
            [(Check::FreshAtOnce, &binds_at_once), (Check::FreshEverywhere, &binds_all)];
        for (check, binds) in rules {
            let binding = self.invalidations.iter().filter(|it| it.at < began && binds(it));
            if let Some(Invalidation { at, version: least, .. }) = binding.max_by_key(|it| it.version) {
                let why =
                    || format!("{}, though all before version {least} was invalidated by {at:.3?}", what());
                ledger.judge(check, version >= *least, why);
            }
        }
    }
}
