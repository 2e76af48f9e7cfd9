//! True time, the hosts' clocks, and the queue of events that drives a world.

use std::{collections::BTreeMap, time::Duration};

use lockd_store::clock::Moment;

/// True time, in microseconds.
pub type Time = u64;
pub const MS: Time = 1000;

/// Up to `most`, with every order of magnitude about as likely.
pub fn span(random: &mut fastrand::Rng, most: Time) -> Time {
    let scale = most >> random.u32(..7);
    random.u64(..=scale)
}

/// A host's boot clock. Any two differ in rate by just under 1%, at most.
#[derive(Clone, Copy)]
pub struct Clock {
    booted: Time,
    per_million: u64,
}

impl Clock {
    pub fn boot(now: Time, random: &mut fastrand::Rng) -> Self {
        Self { booted: now, per_million: [995_100, 1_000_000, 1_004_900][random.usize(..3)] }
    }

    pub fn read(self, now: Time) -> u64 {
        (now - self.booted) * self.per_million / 1_000_000
    }

    pub fn moment(self, now: Time) -> Moment {
        Moment::BOOT + Duration::from_micros(self.read(now))
    }

    /// The first true time at which it reads so much.
    pub fn when(self, reading: u64) -> Time {
        self.booted + (reading * 1_000_000).div_ceil(self.per_million)
    }

    pub fn when_moment(self, moment: Moment) -> Time {
        self.when((moment - Moment::BOOT).as_micros() as u64)
    }
}

/// What is going to happen to which host.
pub struct Agenda<H, E> {
    events: BTreeMap<(Time, u64), (H, E)>,
    scheduled: u64,
    paused_until: BTreeMap<H, Time>,
}

impl<H: Ord, E> Agenda<H, E> {
    pub fn new() -> Self {
        Self { events: BTreeMap::new(), scheduled: 0, paused_until: BTreeMap::new() }
    }

    pub fn add(&mut self, due: Time, host: H, event: E) {
        self.scheduled += 1;
        self.events.insert((due, self.scheduled), (host, event));
    }

    pub fn pause(&mut self, host: H, until: Time) {
        self.paused_until.entry(host).and_modify(|end| *end = until.max(*end)).or_insert(until);
    }

    /// The next event that is due by `end`.
    pub fn next(&mut self, end: Time) -> Option<(Time, H, E)> {
        loop {
            let next = self.events.first_entry().filter(|next| next.key().0 <= end)?;
            let ((due, order), (host, event)) = next.remove_entry();
            match self.paused_until.get(&host) {
                // Ahead of what comes later, and in its own order.
                Some(&until) if until > due => drop(self.events.insert((until, order), (host, event))),
                _ => return Some((due, host, event)),
            }
        }
    }
}
