//! Demands that no node ends by itself, and that everything works again after healing.

use std::collections::BTreeSet;

use super::{Check, Ledger};
use crate::chaos::{
    CLIENTS,
    event::{Event, LockEvent, Work},
};

/// Patience is counted in pulses, so it is 30 s on a prompt machine and grows on a slow one.
const MOST_PULSES: u32 = 300;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Debt {
    Settling,
    Work(Work, usize),
    Grant(&'static str),
}

#[derive(Default)]
pub struct Progress {
    names: BTreeSet<&'static str>,
    owed: BTreeSet<Debt>,
    pulses: u32,
    has_crashed: bool,
    is_stuck: bool,
}

impl Progress {
    /// Whether all that was demanded after the last healing has happened.
    pub fn has_recovered(&self) -> bool {
        self.owed.is_empty() && !self.is_stuck
    }

    /// Whether patience has run out. Further faults would then go beyond what the promises assume.
    pub fn is_stuck(&self) -> bool {
        self.is_stuck
    }

    pub fn see(&mut self, event: &Event, ledger: &mut Ledger) {
        let was_owed = !self.owed.is_empty();
        if let Some((work, client)) = event.work() {
            self.owed.remove(&Debt::Work(work, client));
        }
        match *event {
            Event::Healed => {
                let of_client = |client| Work::ALL.map(|work| Debt::Work(work, client));
                self.owed.extend((0..CLIENTS).flat_map(of_client).chain([Debt::Settling]));
                self.owed.extend(self.names.iter().copied().map(Debt::Grant));
                self.pulses = 0;
            }
            Event::Settled => drop(self.owed.remove(&Debt::Settling)),
            Event::Lock(LockEvent::Granted { names, .. }) => {
                self.names.extend(names);
                names.iter().for_each(|name| _ = self.owed.remove(&Debt::Grant(name)));
            }
            Event::Crashed { node, ref status } => {
                self.has_crashed = true;
                ledger.judge(Check::NoCrash, false, || format!("node {node} ended with {status}"));
            }
            Event::Pulse if was_owed => {
                self.pulses += 1;
                self.is_stuck = self.pulses > MOST_PULSES;
            }
            _ => {}
        }
        if was_owed && (self.owed.is_empty() || self.is_stuck) {
            let owed = std::mem::take(&mut self.owed);
            ledger.judge(Check::Recovery, owed.is_empty(), || format!("still missing: {owed:?}"));
            if !std::mem::take(&mut self.has_crashed) {
                ledger.judge(Check::NoCrash, true, String::new);
            }
        }
    }
}
