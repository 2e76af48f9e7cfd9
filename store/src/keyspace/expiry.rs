//! Removes expired keys that nobody reads.
//!
//! There is no index of deadlines, which would cost a third as much as a small key. Each table knows its
//! earliest deadline, and a sweep reads only the tables in which that has passed.

use super::{Class, Keyspace};
use crate::collections::{Item, Millis, Place};

/// A sweep may read this many live keys in a millisecond, which is about 2% of a core.
const READS_PER_MILLI: i64 = 1000;
const MOST_CREDIT: i64 = 200 * READS_PER_MILLI;
/// Each expired key pays for this many more, so that a wave of them is removed at full speed.
const READS_PER_EXPIRY: i64 = 50;

/// What becomes of a key whose deadline has passed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expiry {
    Remove,
    /// On a replica it looks gone, and stays until the primary removes it. No command may write.
    Hide,
    /// In a replay it is there, as it was for the command that is replayed.
    Ignore,
}

#[derive(Default)]
pub struct Sweep {
    db: usize,
    table: usize,
    /// How many keys it may still read.
    credit: i64,
    credited_at: Millis,
}

impl Keyspace {
    /// Whether a command that sets this deadline is to delete the key instead.
    pub fn has_passed(&self, deadline: Millis) -> bool {
        deadline <= self.now && self.expiry != Expiry::Ignore
    }

    #[cold]
    pub(super) fn find_expired(&mut self, key: &[u8], place: Place) -> Result<Place, Place> {
        match self.expiry {
            Expiry::Ignore => Ok(place),
            Expiry::Hide => Err(place),
            Expiry::Remove => {
                self.counts.expired += 1;
                self.drop_key(place, Class::Expired, "expired");
                self.db().entries.find(key)
            }
        }
    }

    /// Sweeps the next table that is due, and says whether to go on at once.
    pub fn sweep(&mut self) -> bool {
        let elapsed = (self.now - std::mem::replace(&mut self.sweep.credited_at, self.now)).clamp(0, 1000);
        self.sweep.credit = (self.sweep.credit + elapsed * READS_PER_MILLI).min(MOST_CREDIT);
        if self.sweep.credit <= 0 || self.expiry != Expiry::Remove {
            return false;
        }
        // One database comes up twice, for the tables before the cursor.
        for _ in 0..=self.dbs.len() {
            let (db, entries) = (self.sweep.db, &self.dbs[self.sweep.db].entries);
            if let Some(table) =
                (self.sweep.table..entries.tables()).find(|&table| entries.floor(table) < self.now)
            {
                self.sweep.table = table + 1;
                self.within(db, |keys| keys.sweep_table(table));
                return true;
            }
            (self.sweep.db, self.sweep.table) = ((db + 1) % self.dbs.len(), 0);
        }
        false
    }

    pub(super) fn sweep_table(&mut self, table: usize) {
        let entries = &mut self.dbs[self.selected].entries;
        let (mut expired, mut floor) = (Vec::new(), Millis::MAX);
        for entry in entries.table(table) {
            self.sweep.credit -= 1;
            match entry.deadline() {
                Some(_) if entry.has_expired(self.now) => expired.push(entry.key().to_vec()),
                Some(deadline) => floor = floor.min(deadline.min(Millis::MAX - 1)),
                None => {}
            }
        }
        entries.set_floor(table, floor);
        self.sweep.credit += expired.len() as i64 * READS_PER_EXPIRY;
        for key in expired {
            self.peek(&key);
        }
    }
}
