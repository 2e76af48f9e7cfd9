//! Looking keys up.

use super::{Class, Entry, Expiry, Keyspace, Typed, WrongType};
use crate::collections::Place;

impl Keyspace {
    /// The place of a live key, or else the place for it.
    #[inline]
    pub(super) fn find(&mut self, key: &[u8]) -> Result<Place, Place> {
        self.effects.pending.read(key);
        let entries = &self.db().entries;
        match entries.find(key) {
            Ok(place) if entries.at(place).has_expired(self.now) => self.find_expired(key, place),
            found => found,
        }
    }

    /// As [`Self::find`], and counts as a use of the key.
    #[inline]
    pub(super) fn visit(&mut self, key: &[u8]) -> Result<Place, Place> {
        let place = self.find(key)?;
        let entries = &mut self.dbs[self.selected].entries;
        let clock = entries.at(place).clock();
        let touched = self.eviction.touched(clock, self.now);
        if touched != clock {
            entries.at_mut(place).set_clock(touched);
        }
        Ok(place)
    }

    /// Looks a key up for a command that reads it.
    #[inline]
    pub fn get(&mut self, key: &[u8]) -> Option<&Entry> {
        let found = self.visit(key);
        self.count(key, found)
    }

    /// As [`Self::get`], for a command that reads only facts about the key, and does not count as its use.
    pub fn inspect(&mut self, key: &[u8]) -> Option<&Entry> {
        let found = self.find(key);
        self.count(key, found)
    }

    #[inline]
    fn count(&mut self, key: &[u8], found: Result<Place, Place>) -> Option<&Entry> {
        let Ok(place) = found else {
            self.counts.misses += 1;
            self.effects.announce(self.selected, Class::Miss, "keymiss", key);
            return None;
        };
        self.counts.hits += 1;
        Some(self.db().entries.at(place))
    }

    /// Looks a key up for a command that may write it. It is neither a hit nor a miss.
    #[inline]
    pub fn peek(&mut self, key: &[u8]) -> Option<&Entry> {
        self.find(key).ok().map(|place| self.db().entries.at(place))
    }

    /// Looks a key up with no effect at all, so that several can be borrowed at once. A command first
    /// calls [`Self::get`] on each.
    pub fn view(&self, key: &[u8]) -> Option<&Entry> {
        self.db()
            .entries
            .get(key)
            .filter(|entry| !entry.has_expired(self.now) || self.expiry == Expiry::Ignore)
    }

    /// Reads a string.
    #[inline]
    pub fn text(&mut self, key: &[u8]) -> Result<Option<&[u8]>, WrongType> {
        self.get(key).map(|entry| entry.text().ok_or(WrongType)).transpose()
    }

    /// Reads a collection.
    #[inline]
    pub fn read<T: Typed>(&mut self, key: &[u8]) -> Result<Option<&T>, WrongType> {
        self.get(key).map(Entry::content).transpose()
    }

    /// Reads a collection, for a command to which a missing one is an empty one.
    #[inline]
    pub fn read_or_empty<T: Typed>(&mut self, key: &[u8]) -> Result<&T, WrongType> {
        Ok(self.read(key)?.unwrap_or_else(|| T::empty()))
    }

    /// As [`Self::get`], for several keys that are needed at once.
    pub fn get_all<'k>(
        &mut self,
        keys: impl Iterator<Item = &'k [u8]> + Clone,
    ) -> impl Iterator<Item = Option<&Entry>> {
        keys.clone().for_each(|key| _ = self.get(key));
        keys.map(|key| self.view(key))
    }
}

impl Entry {
    /// The collection that it holds. For a string, use [`Self::text`].
    #[inline]
    pub fn content<T: Typed>(&self) -> Result<&T, WrongType> {
        self.value().and_then(T::of).ok_or(WrongType)
    }
}
