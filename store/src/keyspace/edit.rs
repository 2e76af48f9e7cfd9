//! Changing a value in place.

use std::{
    mem,
    ops::{Deref, DerefMut},
};

use super::{Class, Entry, Keyspace, Kind, Typed, Value, WrongType};
use crate::collections::{Packing, Place};

/// A value that is out of its key to be changed. Dropping this puts it back, or deletes the key if the
/// value is spent. A value that was created for the edit is kept only if [`Self::changed`] was called.
pub struct Edit<'a, T: Typed> {
    keys: &'a mut Keyspace,
    key: &'a [u8],
    found: Result<Place, Place>,
    content: T,
    bytes_before: usize,
    is_changed: bool,
}

impl Keyspace {
    /// Opens a key, if it is there. `Text` opens any string.
    #[inline]
    pub fn edit<'a, T: Typed>(&'a mut self, key: &'a [u8]) -> Result<Option<Edit<'a, T>>, WrongType> {
        let found = self.visit(key);
        found.is_ok().then(|| self.open(key, found)).transpose()
    }

    /// Opens a key, with an empty value if it is not there.
    #[inline]
    pub fn edit_or_create<'a, T: Typed>(&'a mut self, key: &'a [u8]) -> Result<Edit<'a, T>, WrongType> {
        let found = self.visit(key);
        self.open(key, found)
    }

    #[inline]
    fn open<'a, T: Typed>(
        &'a mut self,
        key: &'a [u8],
        found: Result<Place, Place>,
    ) -> Result<Edit<'a, T>, WrongType> {
        let content = match found {
            Ok(place) => {
                self.dbs[self.selected].preserve(place);
                let entry = self.db().entries.at(place);
                if T::KIND == Kind::String
                    && let (None, Some(text)) = (entry.value(), entry.text())
                {
                    self.put_at(
                        found,
                        Entry::boxed(key, Value::String(text.to_vec().into()), entry.deadline()),
                    );
                }
                mem::take(self.content_at(place).ok_or(WrongType)?)
            }
            Err(_) => T::default(),
        };
        Ok(Edit { keys: self, key, found, bytes_before: content.heap_bytes(), content, is_changed: false })
    }

    #[inline]
    fn content_at<T: Typed>(&mut self, place: Place) -> Option<&mut T> {
        self.dbs[self.selected].entries.at_mut(place).value_mut().and_then(T::of_mut)
    }
}

impl<T: Typed> Edit<'_, T> {
    /// Says that the value has changed. `event` is the name of its notification, or empty for none.
    #[inline]
    pub fn changed(&mut self, event: &'static str) {
        if !mem::replace(&mut self.is_changed, true) && self.is_new() {
            self.keys.effects.announce(self.keys.selected, Class::New, "new", self.key);
        }
        self.keys.changed(T::KIND.into(), event, self.key);
    }

    /// As [`Self::changed`], unless the count of changes is 0. Returns the count.
    #[inline]
    pub fn changed_if_any(&mut self, count: usize, event: &'static str) -> usize {
        if count > 0 {
            self.changed(event);
        }
        count
    }

    pub fn is_new(&self) -> bool {
        self.found.is_err()
    }

    pub fn packing(&self) -> Packing {
        self.keys.packing
    }

    /// As [`Keyspace::record_as`].
    #[inline]
    pub fn record_as<'w>(&mut self, words: impl IntoIterator<Item = &'w [u8]>) {
        self.keys.record_as(words);
    }
}

impl<T: Typed> Drop for Edit<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let (keys, content) = (&mut *self.keys, mem::take(&mut self.content));
        let (bytes, is_spent) = (content.heap_bytes(), content.is_spent());
        match self.found {
            Ok(place) => {
                *keys.content_at(place).expect("the edit has had the keyspace to itself") = content;
                let db = &mut keys.dbs[keys.selected];
                db.boxed_bytes = db.boxed_bytes + bytes - self.bytes_before;
                db.reweigh(self.key, self.bytes_before, bytes);
                if is_spent {
                    keys.delete(self.key);
                }
            }
            Err(place) if self.is_changed && !is_spent => {
                let mut entry = Entry::boxed(self.key, content.into(), None);
                entry.set_clock(keys.eviction.fresh(keys.now));
                keys.dbs[keys.selected].insert(place, entry);
            }
            Err(_) => {}
        }
    }
}

impl<T: Typed> Deref for Edit<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.content
    }
}

impl<T: Typed> DerefMut for Edit<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.content
    }
}
