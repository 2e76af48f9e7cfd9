//! Fills a database that nobody uses yet, as fast as entries can be read.

use std::mem;

use super::{Db, Entry, Eviction};
use crate::collections::{Dict, Hashed, Item, Millis};

/// So many entries have their slots fetched from memory together.
const BATCH: usize = 32;
/// A count is believed once one in so many of its entries has come, which bounds what a false one can cost.
const TRUST: usize = 32;

/// A key that came twice.
pub struct Repeated(pub Vec<u8>);

pub struct Filling {
    db: Db,
    waiting: Vec<(Hashed, Entry)>,
    /// A count that is not believed yet. Until it is, all entries wait.
    expected: usize,
}

impl Filling {
    pub fn new(has_slots: bool) -> Self {
        Self { db: Db::new(has_slots), waiting: Vec::new(), expected: 0 }
    }

    /// Says how many entries are to come. Room for them is made at once if the count `is_plausible`.
    pub fn expect(&mut self, count: usize, is_plausible: bool) {
        if self.db.len() == 0 {
            self.expected = count;
            if is_plausible {
                self.make_room();
            }
        }
    }

    fn make_room(&mut self) {
        self.db.entries = Dict::with_room(mem::take(&mut self.expected));
    }

    /// A repeated key may be noticed only some entries later.
    #[inline]
    pub fn add(&mut self, entry: Entry) -> Result<(), Repeated> {
        self.waiting.push((Hashed::of(entry.key()), entry));
        if self.waiting.len() < BATCH.max(self.expected / TRUST) { Ok(()) } else { self.insert_waiting() }
    }

    fn insert_waiting(&mut self) -> Result<(), Repeated> {
        if self.expected > 0 {
            self.make_room();
        }
        let mut waiting = self.waiting.drain(..);
        while waiting.len() > 0 {
            waiting.as_slice().iter().take(BATCH).for_each(|(hash, _)| self.db.entries.prefetch_slot(*hash));
            for (hash, entry) in waiting.by_ref().take(BATCH) {
                match self.db.entries.find_hashed(hash, entry.key()) {
                    Ok(_) => return Err(Repeated(entry.key().to_vec())),
                    Err(place) => self.db.insert(place, entry),
                };
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Db, Repeated> {
        self.expected = self.expected.min(self.waiting.len());
        self.insert_waiting()?;
        self.db.entries.trim();
        Ok(self.db)
    }
}

impl Eviction {
    /// Gives a loaded entry its past: whichever of the two the policy keeps, or else that of a new key.
    #[inline]
    pub fn stamp(&self, entry: &mut Entry, idle: Option<Millis>, frequency: Option<u8>, now: Millis) {
        entry.set_clock(self.recalled(idle, frequency, now).unwrap_or_else(|| self.fresh(now)));
    }
}
