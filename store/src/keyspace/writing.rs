//! Setting and removing whole keys. The caller says [`Keyspace::changed`] afterwards.

use std::mem;

use super::{Class, Db, Entry, Keyspace, Typed};
use crate::collections::{Item, Millis, Place};

impl Keyspace {
    /// Sets a key, whatever it held.
    #[inline]
    pub fn put(&mut self, entry: Entry) {
        let found = self.visit(entry.key());
        self.put_at(found, entry);
    }

    /// Sets a key to a string, whatever it held.
    #[inline]
    pub fn put_text(&mut self, key: &[u8], text: &[u8], deadline: Option<Millis>) {
        let found = self.find(key);
        if let Ok(place) = found {
            let db = &mut self.dbs[self.selected];
            db.preserve(place);
            let entry = db.entries.at_mut(place);
            entry.set_clock(self.eviction.touched(entry.clock(), self.now));
            let before = entry.deadline();
            if entry.overwrite(text, deadline) {
                return db.move_deadline(place, before, deadline);
            }
        }
        self.put_at(found, Entry::string(key, text, deadline));
    }

    /// Makes a command's result the whole of a key, or deletes the key if the result is empty, and says so.
    pub fn store<T: Typed>(&mut self, key: &[u8], content: T, event: &'static str) {
        if content.is_spent() {
            self.delete(key);
        } else {
            self.put(Entry::boxed(key, content.into(), None));
            self.changed(T::KIND.into(), event, key);
        }
    }

    #[inline]
    pub(super) fn put_at(&mut self, found: Result<Place, Place>, mut entry: Entry) {
        let db = &mut self.dbs[self.selected];
        match found {
            Ok(place) => {
                entry.set_clock(db.entries.at(place).clock());
                let old = db.replace(place, entry);
                self.discard(old);
            }
            Err(place) => {
                entry.set_clock(self.eviction.fresh(self.now));
                self.effects.announce(self.selected, Class::New, "new", entry.key());
                db.insert(place, entry);
            }
        }
    }

    /// Removes a key and hands over its entry.
    pub fn take(&mut self, key: &[u8]) -> Option<Entry> {
        let place = self.find(key).ok()?;
        Some(self.dbs[self.selected].remove(place))
    }

    /// Deletes a key and says so, if it is there.
    pub fn delete(&mut self, key: &[u8]) -> bool {
        let Some(entry) = self.take(key) else { return false };
        self.discard(entry);
        self.changed(Class::Generic, "del", key);
        true
    }

    #[inline]
    pub(super) fn discard(&mut self, entry: Entry) {
        let bytes = entry.boxed_bytes();
        self.reclaimer.free(entry, bytes);
    }

    /// Gives a key another deadline, or none, if it is there.
    pub fn set_deadline(&mut self, key: &[u8], deadline: Option<Millis>) {
        let Ok(place) = self.visit(key) else { return };
        let db = &mut self.dbs[self.selected];
        db.preserve(place);
        let entry = db.entries.at_mut(place).move_to(key, deadline);
        // The old entry no longer has the value to count out.
        db.boxed_bytes -= entry.boxed_bytes();
        db.reweigh(key, entry.boxed_bytes(), 0);
        db.replace(place, entry);
    }

    /// Removes a key that nobody asked to remove.
    pub(super) fn drop_key(&mut self, place: Place, class: Class, event: &'static str) {
        let entry = self.dbs[self.selected].remove(place);
        self.effects.announce(self.selected, class, event, entry.key());
        self.effects.record(self.selected, [b"DEL", entry.key()]);
        self.discard(entry);
    }

    /// Empties a database. The caller tells those who follow its keys.
    pub fn flush(&mut self, db: usize) {
        let empty = Db::new(self.dbs[db].has_slots());
        let old = mem::replace(&mut self.dbs[db], empty);
        self.retire(old);
        self.effects.changes += 1;
    }

    /// Takes a snapshot's databases in place of its own, which must have been flushed.
    pub fn adopt(&mut self, dbs: Vec<Db>) {
        self.dbs.iter_mut().zip(dbs).for_each(|(own, db)| *own = db);
    }

    /// The caller tells those who follow their keys.
    pub fn swap(&mut self, one: usize, other: usize) {
        self.dbs.swap(one, other);
        self.effects.changes += 1;
    }
}
