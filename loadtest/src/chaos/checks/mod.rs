//! Judges a history, one event at a time and in bounded memory. Nothing here does I/O or reads a clock.
//!
//! A check of safety uses only what a client knew and when, so no delay can make it fail. A check of timing says
//! from when it relied on the machine being prompt, and its failure is excused if the machine was not.

mod cache;
mod catalogue;
mod leases;
mod ledger;
mod loads;
mod memory;
mod progress;
mod store;
#[cfg(test)]
mod tests;
mod waiting;
mod weather;

use std::time::Duration;

pub use cache::CLIENT_WITHOUT_TIER;
pub use catalogue::{Check, ELSEWHERE};
pub use ledger::{Ledger, Tally};
pub use loads::MOST_LOADS;
pub use store::SLOTS;
pub use weather::{PULSE, STALL};

use super::event::Event;

#[derive(Default)]
pub struct Checks {
    ledger: Ledger,
    weather: weather::Weather,
    leases: leases::Leases,
    waiting: waiting::Waiting,
    rows: cache::Rows,
    loads: loads::Loads,
    writes: store::Writes,
    memory: memory::Memory,
    pub progress: progress::Progress,
}

impl Checks {
    pub fn see(&mut self, at: Duration, event: &Event) {
        let Self { ledger, weather, .. } = self;
        ledger.now = at;
        weather.see(at, event);
        self.progress.see(event, ledger);
        match event {
            Event::Pulse => ledger.settle(weather.steady_from()),
            Event::Weighed { process, pid, bytes } => self.memory.see(*process, *pid, *bytes, ledger),
            Event::Lock(event) => {
                self.leases.see(event, ledger);
                self.waiting.see(event, weather, ledger);
            }
            Event::Cache(event) => {
                self.rows.see(event, ledger);
                self.loads.see(event, weather, ledger);
            }
            Event::Store(event) => self.writes.see(event, weather, ledger),
            Event::Struck(_) | Event::Healed | Event::Settled | Event::Crashed { .. } => {}
        }
    }

    pub fn finish(mut self) -> Ledger {
        self.memory.finish(&mut self.ledger);
        self.ledger
    }
}
