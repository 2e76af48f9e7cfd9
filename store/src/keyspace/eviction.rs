//! Keeps the data within `maxmemory`, by sampling keys and removing the least wanted.

use std::time::{Duration, Instant};

use super::{Class, Db, Entry, Keyspace};
use crate::collections::{Item, Millis};

/// The best candidates of earlier samples are kept, which comes close to a true order.
const POOL: usize = 16;
/// A key that begins with this has the token of a fenced key, and is never evicted.
pub const FENCE_PREFIX: &[u8] = b"__fence__:";
/// After so many samples with only such keys, there is taken to be nothing else.
const MOST_FRUITLESS: usize = 64;
/// One call evicts for this long at most.
const SLICE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    #[default]
    NoEviction,
    VolatileLru,
    VolatileLfu,
    VolatileTtl,
    VolatileRandom,
    AllKeysLru,
    AllKeysLfu,
    AllKeysRandom,
}

impl Policy {
    pub const NAMES: [(&'static str, Self); 8] = [
        ("volatile-lru", Self::VolatileLru),
        ("volatile-lfu", Self::VolatileLfu),
        ("volatile-random", Self::VolatileRandom),
        ("volatile-ttl", Self::VolatileTtl),
        ("allkeys-lru", Self::AllKeysLru),
        ("allkeys-lfu", Self::AllKeysLfu),
        ("allkeys-random", Self::AllKeysRandom),
        ("noeviction", Self::NoEviction),
    ];

    #[inline]
    pub fn counts_uses(self) -> bool {
        matches!(self, Self::VolatileLfu | Self::AllKeysLfu)
    }

    fn takes_any_key(self) -> bool {
        matches!(self, Self::AllKeysLru | Self::AllKeysLfu | Self::AllKeysRandom)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Eviction {
    /// 0 is no limit.
    pub maxmemory: usize,
    pub policy: Policy,
    pub samples: usize,
    pub lfu_log_factor: u32,
    /// In minutes.
    pub lfu_decay_time: u32,
    /// Strings that begin with this go only when there is nothing else at hand.
    pub spared: Option<&'static [u8]>,
}

impl Default for Eviction {
    fn default() -> Self {
        Self {
            maxmemory: 0,
            policy: Policy::default(),
            samples: 5,
            lfu_log_factor: 10,
            lfu_decay_time: 1,
            spared: None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Room {
    Enough,
    /// Eviction is under way, and must be called again.
    Coming,
    /// Nothing more can be evicted.
    None,
}

enum Sampled {
    /// Expired keys have gone instead.
    Expired,
    /// It has met only keys that are never evicted.
    Fences,
    Other,
}

struct Candidate {
    /// The highest goes first.
    rank: u64,
    db: usize,
    key: Vec<u8>,
    /// A key that has been used since it was sampled is no candidate.
    clock: u32,
}

/// In order of rank.
#[derive(Default)]
pub struct Pool(Vec<Candidate>);

impl Keyspace {
    #[inline]
    pub fn is_over_limit(&self) -> bool {
        self.eviction.maxmemory > 0 && self.used_bytes() > self.eviction.maxmemory
    }

    pub fn make_room(&mut self) -> Room {
        let mut began = None;
        for evicted in 1.. {
            if !self.is_over_limit() {
                break;
            }
            if !self.evict_one() {
                return Room::None;
            }
            if evicted % 16 == 0 && began.get_or_insert_with(Instant::now).elapsed() > SLICE {
                return Room::Coming;
            }
        }
        Room::Enough
    }

    fn evict_one(&mut self) -> bool {
        let policy = self.eviction.policy;
        let candidates = |db: &Db| if policy.takes_any_key() { db.len() } else { db.volatile() };
        let total: usize = self.dbs.iter().map(candidates).sum();
        if policy == Policy::NoEviction || total == 0 {
            return false;
        }
        let mut fruitless = 0;
        while fruitless < MOST_FRUITLESS {
            let mut pick = fastrand::usize(..total);
            let db = self
                .dbs
                .iter()
                .position(|db| pick.checked_sub(candidates(db)).map(|rest| pick = rest).is_none());
            match self.within(db.unwrap_or(0), Self::sample) {
                Sampled::Expired => return true,
                Sampled::Fences => fruitless += 1,
                Sampled::Other => {}
            }
            while let Some(Candidate { db, key, clock, .. }) = self.pool.0.pop() {
                let entries = &self.dbs[db].entries;
                if let Ok(place) = entries.find(&key)
                    && entries.at(place).clock() == clock
                    && (policy.takes_any_key() || entries.at(place).deadline().is_some())
                {
                    self.counts.evicted += 1;
                    self.within(db, |keys| keys.drop_key(place, Class::Evicted, "evicted"));
                    return true;
                }
            }
        }
        false
    }

    /// Adds some of the selected database's keys to the pool.
    fn sample(&mut self) -> Sampled {
        let Eviction { policy, samples, .. } = self.eviction;
        let entries = &self.dbs[self.selected].entries;
        // Neighbours in a table are as random as any keys, and cheaper to reach.
        let (first, tables) = (entries.random_table(), entries.tables());
        let may_have_some = |table: &usize| policy.takes_any_key() || entries.floor(*table) < Millis::MAX;
        let Some(table) = (first..tables).chain(0..first).find(may_have_some) else { return Sampled::Other };
        let is_random = matches!(policy, Policy::VolatileRandom | Policy::AllKeysRandom);
        let eligible = entries
            .table_from_anywhere(table)
            .filter(|entry| policy.takes_any_key() || entry.deadline().is_some());
        let (mut found, mut expired) = (false, None);
        let eligible =
            eligible.inspect(|_| found = true).filter(|entry| !entry.key().starts_with(FENCE_PREFIX));
        for entry in eligible.take(if is_random { 1 } else { 2 * samples }) {
            if entry.has_expired(self.now) {
                expired = Some(entry.key().to_vec());
                break;
            }
            self.pool.offer(self.eviction.rank(entry, self.now), self.selected, entry);
        }
        let before = self.counts.expired;
        match expired {
            Some(key) => drop(self.find(&key)),
            // That corrects the table's floor.
            None if !found => self.sweep_table(table),
            None => {}
        }
        match () {
            () if self.counts.expired > before => Sampled::Expired,
            () if found && self.pool.0.is_empty() => Sampled::Fences,
            () => Sampled::Other,
        }
    }
}

impl Eviction {
    /// It does not change as time passes, so that old and new candidates compare fairly.
    fn rank(&self, entry: &Entry, now: Millis) -> u64 {
        if self.spared.is_some_and(|mark| entry.text().is_some_and(|text| text.starts_with(mark))) {
            return 0;
        }
        let staleness = ((1 << 48) - (now - self.idle(entry.clock(), now)).max(0)) as u64;
        match self.policy {
            Policy::VolatileTtl => (Millis::MAX - entry.deadline().unwrap_or(0).max(0)) as u64,
            Policy::VolatileLfu | Policy::AllKeysLfu => {
                u64::from(!self.count(entry.clock(), now)) << 56 | staleness
            }
            Policy::VolatileLru | Policy::AllKeysLru => staleness,
            _ => u64::MAX,
        }
    }
}

impl Pool {
    fn offer(&mut self, rank: u64, db: usize, entry: &Entry) {
        let mut key = Vec::new();
        if self.0.len() == POOL {
            if rank <= self.0[0].rank {
                return;
            }
            key = self.0.remove(0).key;
        }
        entry.key().clone_into(&mut key);
        let at = self.0.partition_point(|candidate| candidate.rank < rank);
        self.0.insert(at, Candidate { rank, db, key, clock: entry.clock() });
    }
}
