//! C1 and C6: how much reaches the database, and that reads go on without lockd.

use std::{collections::BTreeMap, time::Duration};

use super::{Check, Ledger, weather::Weather};
use crate::chaos::event::{Answer, CacheEvent, Harm};

/// The clients' limit, which is low so that a light load reaches it.
pub const MOST_LOADS: usize = 2;
/// The SDK gives its node 3.4 s of silence, and then each of three endpoints 1 s to answer.
const LONGEST_READ: Duration = Duration::from_secs(8);

/// The client of each load that is running.
#[derive(Default)]
pub struct Loads(BTreeMap<usize, usize>);

impl Loads {
    pub fn see(&mut self, event: &CacheEvent, weather: &Weather, ledger: &mut Ledger) {
        match *event {
            CacheEvent::LoadBegan { load, client, .. } => {
                self.0.insert(load, client);
                let running = self.0.values().filter(|&&other| other == client).count();
                if running >= MOST_LOADS {
                    let why = || format!("client {client} ran {running} loads at once");
                    ledger.judge(Check::LoadLimit, running == MOST_LOADS, why);
                }
            }
            CacheEvent::LoadEnded { load } => drop(self.0.remove(&load)),
            CacheEvent::Stampede { began, loads, bypasses: 0 }
                if weather.is_fair_since(began, |harm| harm == Harm::Chores) =>
            {
                ledger.judge_timing(Check::OneLoad, began, loads == 1, || {
                    format!("one miss made {loads} loads")
                });
            }
            CacheEvent::Read { client, began, ref answer, .. } => {
                // Claims end by the store's wall clock, so one whose owner was cut off can outlast a jump back.
                let harms = weather.harms_since(began).unwrap_or_default();
                if harms.is_empty() || harms.contains(&Harm::Clock) {
                    return;
                }
                let took = ledger.now - began;
                let is_alone = |at| weather.was_under(Harm::Client(client), at);
                let is_late = took > LONGEST_READ && is_alone(began) && is_alone(began + LONGEST_READ);
                let why = || format!("client {client} got {answer:?} after {took:?}");
                ledger.judge_timing(
                    Check::ReadsGoOn,
                    began,
                    !is_late && !matches!(answer, Answer::Refused(_)),
                    why,
                );
            }
            _ => {}
        }
    }
}
