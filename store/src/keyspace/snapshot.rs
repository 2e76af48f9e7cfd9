//! Visits every key as it was at one moment, while writes go on.
//!
//! **Guarantee.** Each key that was there at the start is visited once, with the value that it had then.
//!
//! **Mechanism.** An entry has one bit, which equals its database's unless the entry is still to be visited.
//! Starting flips the database's bit. A write to an entry that is still to be visited first sets a copy aside,
//! which for a large value shares its chunks. A database that is flushed is kept until it has been walked.
//!
//! **Limit.** A walk cannot be abandoned, since the bits must agree again before the next.

use std::ops::ControlFlow;

use super::{Db, Entry, Keyspace};
use crate::collections::{Item, Place};

/// A database's part in a walk.
pub struct Walk {
    /// Its number at the start.
    number: usize,
    unvisited: usize,
    table: usize,
    copies: Vec<Entry>,
}

impl Db {
    /// Call it before an entry changes or goes.
    #[inline]
    pub(super) fn preserve(&mut self, place: Place) {
        if let Some(walk) = &mut self.walk
            && self.entries.at(place).phase() != self.phase
        {
            let entry = self.entries.at_mut(place);
            entry.set_phase(self.phase);
            walk.copies.push(entry.clone());
            walk.unvisited -= 1;
        }
    }

    /// Visits what is left of one table. Merges move entries to tables that have been passed, so it goes round.
    fn walk_table(&mut self, mut visit: impl FnMut(usize, &Entry) -> ControlFlow<()>) {
        let Some(walk) = &mut self.walk else { return };
        walk.table %= self.entries.tables();
        self.entries.table(walk.table).for_each(|entry| entry.blob().prefetch());
        for entry in self.entries.table_mut(walk.table).filter(|entry| entry.phase() != self.phase) {
            entry.set_phase(self.phase);
            walk.unvisited -= 1;
            if visit(walk.number, entry).is_break() {
                return;
            }
        }
        walk.table += 1;
    }
}

impl Keyspace {
    /// The last walk must have ended.
    pub fn begin_walk(&mut self) {
        for (number, db) in self.dbs.iter_mut().enumerate().filter(|(_, db)| db.len() > 0) {
            db.phase = !db.phase;
            db.walk = Some(Box::new(Walk { number, unvisited: db.len(), table: 0, copies: Vec::new() }));
        }
    }

    /// Visits the copies that writes have set aside.
    pub fn walk_copies(&mut self, mut visit: impl FnMut(usize, &Entry)) {
        for walk in self.dbs.iter_mut().chain(&mut self.flushed).filter_map(|db| db.walk.as_mut()) {
            for entry in walk.copies.drain(..) {
                visit(walk.number, &entry);
                let bytes = entry.boxed_bytes();
                self.reclaimer.free(entry, bytes);
            }
        }
    }

    /// Visits some more entries, with their databases' numbers, and says whether the walk goes on.
    pub fn walk(&mut self, mut visit: impl FnMut(usize, &Entry) -> ControlFlow<()>) -> bool {
        let is_left = |db: &&mut Db| db.walk.as_ref().is_some_and(|walk| walk.unvisited > 0);
        if let Some(db) = self.flushed.iter_mut().chain(&mut self.dbs).find(is_left) {
            db.walk_table(visit);
            return true;
        }
        self.walk_copies(|db, entry| _ = visit(db, entry));
        self.dbs.iter_mut().for_each(|db| db.walk = None);
        for mut db in std::mem::take(&mut self.flushed) {
            db.walk = None;
            self.retire(db);
        }
        false
    }

    /// Frees a database that has been replaced, once no walk needs it.
    pub(super) fn retire(&mut self, db: Db) {
        if db.walk.is_some() {
            return self.flushed.push(db);
        }
        let bytes = db.heap_bytes();
        self.reclaimer.free(db, bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{collections::List, rdb};

    type Saved = (usize, Vec<u8>, Option<i64>, Vec<u8>);

    fn saved(db: usize, entry: &Entry) -> Saved {
        (db, entry.key().to_vec(), entry.deadline(), rdb::dump(entry))
    }

    fn write(keys: &mut Keyspace, random: &mut fastrand::Rng, is_growing: bool) {
        let (key, text) = (random.u32(..9000).to_string(), random.u32(..200).to_string());
        let (key, text) = (key.as_bytes(), text.as_bytes());
        keys.selected = random.usize(..2);
        match random.u32(..60_000) {
            0 => keys.flush(keys.selected),
            1..20 => keys.swap(0, 1),
            20..3000 => keys.set_deadline(key, Some(random.i64(1..1000))),
            3000..9000 => {
                if let Ok(mut list) = keys.edit_or_create::<List>(key) {
                    list.push(crate::collections::End::Back, text);
                    list.changed("");
                }
            }
            _ if is_growing => keys.put_text(key, text, None),
            _ => drop(keys.delete(key)),
        }
    }

    #[test]
    fn a_walk_sees_the_keys_as_they_were_at_its_start_whatever_is_written() {
        let (mut keys, mut random) = (Keyspace::new(2), fastrand::Rng::with_seed(1));
        for round in 0..12 {
            (0..20_000).for_each(|_| write(&mut keys, &mut random, round % 3 != 2));
            let dbs = keys.dbs().iter().enumerate();
            let mut expected: Vec<_> =
                dbs.flat_map(|(at, db)| db.entries().iter().map(move |entry| saved(at, entry))).collect();
            let mut seen = Vec::new();
            keys.begin_walk();
            while keys.walk(|db, entry| {
                seen.push(saved(db, entry));
                if seen.len() % 100 == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            }) {
                (0..2000).for_each(|_| write(&mut keys, &mut random, round % 2 == 0));
            }
            [&mut expected, &mut seen].into_iter().for_each(|list| list.sort());
            assert!(seen == expected, "round {round}");
        }
    }
}
