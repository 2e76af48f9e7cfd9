//! The 32 bits with which an entry remembers its use.
//!
//! Under an LFU policy they are 24 bits of coarse time and a logarithmic count. Under any other they are
//! the time of the last use. Both wrap after months, which only makes a very idle key look less so.

use super::{Entry, Eviction, Keyspace};
use crate::collections::Millis;

/// The units of time, as shifts of milliseconds.
const FINE: u32 = 2;
const COARSE: u32 = 8;
/// A new key's count, which gives it time to be used again.
const FIRST_COUNT: u8 = 5;

fn counted(count: u8, now: Millis) -> u32 {
    ((now >> COARSE) as u32) << 8 | u32::from(count)
}

impl Eviction {
    #[inline]
    pub(super) fn fresh(&self, now: Millis) -> u32 {
        if self.policy.counts_uses() { counted(FIRST_COUNT, now) } else { (now >> FINE) as u32 }
    }

    #[inline]
    pub(super) fn touched(&self, clock: u32, now: Millis) -> u32 {
        if !self.policy.counts_uses() {
            return self.fresh(now);
        }
        let count = self.count(clock, now);
        let odds = u64::from(count.saturating_sub(FIRST_COUNT)) * u64::from(self.lfu_log_factor);
        counted(count.saturating_add((fastrand::u64(..=odds) == 0).into()), now)
    }

    /// The clock of a key that comes from elsewhere, if what the policy keeps is known.
    #[inline]
    pub(super) fn recalled(&self, idle: Option<Millis>, frequency: Option<u8>, now: Millis) -> Option<u32> {
        match self.policy.counts_uses() {
            true => frequency.map(|count| counted(count, now)),
            false => idle.map(|idle| self.fresh(now - idle.min(Millis::from(i32::MAX) << FINE))),
        }
    }

    pub(super) fn idle(&self, clock: u32, now: Millis) -> Millis {
        let (ticks, unit) = match self.policy.counts_uses() {
            true => (counted(0, now).wrapping_sub(clock & !0xff) >> 8, COARSE),
            false => (self.fresh(now).wrapping_sub(clock), FINE),
        };
        Millis::from(ticks) << unit
    }

    /// The count, less one for each period of decay that the key has been idle.
    pub(super) fn count(&self, clock: u32, now: Millis) -> u8 {
        let periods = self.idle(clock, now).checked_div(Millis::from(self.lfu_decay_time) * 60_000);
        (clock as u8).saturating_sub(periods.unwrap_or(0).min(255) as u8)
    }
}

impl Keyspace {
    pub fn idle_time(&self, entry: &Entry) -> Millis {
        self.eviction.idle(entry.clock(), self.now)
    }

    /// Means something only under an LFU policy.
    pub fn frequency(&self, entry: &Entry) -> u8 {
        self.eviction.count(entry.clock(), self.now)
    }

    /// Gives a restored key its past: whichever of the two the policy keeps.
    pub fn set_usage(&mut self, key: &[u8], idle: Option<Millis>, frequency: Option<u8>) {
        let clock = self.eviction.recalled(idle, frequency, self.now);
        if let Some((place, clock)) = self.find(key).ok().zip(clock) {
            self.dbs[self.selected].entries.at_mut(place).set_clock(clock);
        }
    }
}
