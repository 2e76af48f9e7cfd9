//! S2 and S3: acknowledged writes stay, and housekeeping holds nobody up.

use std::{collections::BTreeMap, time::Duration};

use super::{Check, Ledger, weather::Weather};
use crate::chaos::event::{Harm, StoreEvent};

/// A write can be missed until so many more have been made, which takes far longer than the next read.
pub const SLOTS: usize = 128;
const LONGEST_CALL: Duration = Duration::from_secs(1);

/// Each slot's greatest acknowledged write, and when that was acknowledged.
#[derive(Default)]
pub struct Writes(BTreeMap<usize, (usize, Duration)>);

impl Writes {
    pub fn see(&mut self, event: &StoreEvent, weather: &Weather, ledger: &mut Ledger) {
        let (StoreEvent::Written { began, .. }
        | StoreEvent::Listed { began, .. }
        | StoreEvent::Failed { began }) = *event;
        if weather.was_under(Harm::Chores, began) {
            let (took, has_failed) = (ledger.now - began, matches!(event, StoreEvent::Failed { .. }));
            let why = || format!("a call took {took:?} to {}", if has_failed { "fail" } else { "succeed" });
            ledger.judge_timing(Check::NoStall, began, !has_failed && took < LONGEST_CALL, why);
        }
        match *event {
            StoreEvent::Written { number, .. } => {
                let slot = self.0.entry(number % SLOTS).or_default();
                *slot = (number, ledger.now).max(*slot);
            }
            StoreEvent::Listed { ref numbers, .. } => {
                let found: BTreeMap<_, _> = numbers.iter().map(|number| (number % SLOTS, number)).collect();
                let mut due = self.0.iter().filter(|(_, (_, at))| *at < began).peekable();
                if due.peek().is_some() {
                    let lost = due.filter(|(slot, (number, _))| found.get(slot) < Some(&number));
                    let lost: Vec<_> = lost.map(|(_, (number, _))| number).collect();
                    let why = || format!("a read that began at {began:.3?} lacks the writes {lost:?}");
                    ledger.judge(Check::WritesKept, lost.is_empty(), why);
                }
            }
            StoreEvent::Failed { .. } => {}
        }
    }
}
