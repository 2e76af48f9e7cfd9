//! L5 and L6: who waits behind whom, and that nobody waits for a lost node.

use std::{collections::BTreeMap, time::Duration};

use super::{Check, Ledger, leases::conflict, weather::Weather};
use crate::{
    chaos::event::{Harm, LockEvent, Names},
    locks::checker::Role,
};

/// Arrivals that are closer than this have no order. A delay so long would show as a stall.
const MESSAGE_DELAY: Duration = Duration::from_millis(300);
/// Half of what the stores' failover takes.
const LONGEST_PROBE: Duration = Duration::from_millis(500);

struct Waiter {
    wants: (Names, Role),
    asked: Duration,
    until: Duration,
}

#[derive(Default)]
pub struct Waiting(BTreeMap<usize, Waiter>);

impl Waiting {
    pub fn see(&mut self, event: &LockEvent, weather: &Weather, ledger: &mut Ledger) {
        match *event {
            LockEvent::Asked { lease, names, role, until } => {
                self.0.insert(lease, Waiter { wants: (names, role), asked: ledger.now, until });
            }
            LockEvent::Granted { lease, .. } => self.serve(lease, weather, ledger),
            LockEvent::LetGo { lease } => drop(self.0.remove(&lease)),
            LockEvent::Probed { node, began, is_granted } if has_lost_another(node, began, weather) => {
                let took = ledger.now - began;
                let why =
                    || format!("node {node} took {took:?} to {}", if is_granted { "grant" } else { "fail" });
                ledger.judge_timing(Check::NoPause, began, is_granted && took <= LONGEST_PROBE, why);
            }
            _ => {}
        }
    }

    /// Each rival that is left waiting, and came clearly earlier or later, is a case.
    fn serve(&mut self, lease: usize, weather: &Weather, ledger: &mut Ledger) {
        let Some(served) = self.0.remove(&lease) else { return };
        for (other, rival) in &self.0 {
            let (since, apart) = (served.asked.min(rival.asked), served.asked.abs_diff(rival.asked));
            if conflict(served.wants, rival.wants)
                && apart >= MESSAGE_DELAY
                && ledger.now + MESSAGE_DELAY < rival.until
                && weather.is_fair_since(since, |harm| matches!(harm, Harm::Clock | Harm::Chores))
            {
                let names = served.wants.0;
                let why = || {
                    format!("on {names:?}, lease {lease} passed lease {other}, which came {apart:?} earlier")
                };
                ledger.judge_timing(Check::ArrivalOrder, since, served.asked < rival.asked, why);
            }
        }
    }
}

/// Whether exactly one node has been harmed since `began`, and not this one.
fn has_lost_another(node: usize, began: Duration, weather: &Weather) -> bool {
    let harms = weather.harms_since(began).unwrap_or_default();
    let mut harms = harms.iter().filter(|harm| **harm != Harm::Clock);
    matches!((harms.next(), harms.next()), (Some(&Harm::Node(lost)), None) if lost != node)
}
