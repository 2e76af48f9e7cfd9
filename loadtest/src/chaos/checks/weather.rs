//! Knows which faults were at work when, and when the machine itself was slow.

use std::{ops::Range, time::Duration};

use crate::chaos::event::{Event, Harm};

/// The pause between pulses.
pub const PULSE: Duration = Duration::from_millis(100);
/// A longer gap between two is a stall. A call waits for a processor about ten times as often as a pulse does,
/// so shorter delays than this cannot add up to any limit that is checked.
pub const STALL: Duration = Duration::from_millis(140);
/// A stall may set off a failover, so it is felt for three times its length afterwards, and at most for this long.
const LONGEST_ECHO: Duration = Duration::from_secs(5);
/// How long clients get to find their way back once the nodes have settled.
const CLEARING: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Weather {
    last_pulse: Duration,
    steady_from: Duration,
    /// Those of the latest faults, from when the first began until all were healed.
    harms: Vec<Harm>,
    struck: Range<Duration>,
    /// When the calm before those faults began, and when the one after them does.
    earlier_calm: Duration,
    calm: Duration,
}

impl Weather {
    pub fn see(&mut self, at: Duration, event: &Event) {
        match event {
            Event::Pulse => {
                let gap = at - std::mem::replace(&mut self.last_pulse, at);
                if gap > STALL {
                    self.steady_from = self.steady_from.max(at + LONGEST_ECHO.min(3 * gap));
                }
            }
            Event::Struck(harm) if self.struck.contains(&at) => self.harms.push(*harm),
            Event::Struck(harm) => {
                (self.harms, self.struck) = (vec![*harm], at..Duration::MAX);
                (self.earlier_calm, self.calm) = (self.calm, Duration::MAX);
            }
            Event::Healed => self.struck.end = self.struck.end.min(at),
            Event::Settled => self.calm = at + CLEARING,
            _ => {}
        }
    }

    /// From when the machine has been prompt, as of the last pulse.
    pub fn steady_from(&self) -> Duration {
        self.steady_from
    }

    /// All that may have been felt from `began` until now. None if that reaches back beyond the latest faults.
    pub fn harms_since(&self, began: Duration) -> Option<&[Harm]> {
        if began >= self.calm { Some(&[]) } else { (began >= self.earlier_calm).then_some(&self.harms) }
    }

    /// Whether nothing but harms that `is_harmless` has been felt since `began`.
    pub fn is_fair_since(&self, began: Duration, is_harmless: impl Fn(Harm) -> bool) -> bool {
        self.harms_since(began).is_some_and(|harms| harms.iter().copied().all(is_harmless))
    }

    /// Whether `harm` came first among the latest faults, and was at work at that time.
    pub fn was_under(&self, harm: Harm, at: Duration) -> bool {
        self.struck.contains(&at) && self.harms.first() == Some(&harm)
    }
}
