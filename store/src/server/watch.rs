//! `WATCH`: notices that a key has changed before a transaction runs.

use std::{collections::BTreeMap, mem};

use super::{ClientKey, Server};
use crate::keyspace::{Class, Event};

#[derive(Default)]
pub struct Watch {
    /// Each with whether it was there when the watch began.
    keys: BTreeMap<(usize, Box<[u8]>), bool>,
    pub is_broken: bool,
}

impl Server {
    pub fn watch(&mut self, name: &[u8]) {
        let (db, exists) = (self.keys.selected, self.keys.view(name).is_some());
        let client = &mut self.clients[self.current];
        client.watch.keys.entry((db, name.into())).or_insert(exists);
        self.watchers[db].add(name, client.id, self.current);
    }

    pub fn unwatch(&mut self, key: ClientKey) {
        let client = &mut self.clients[key];
        for (db, name) in mem::take(&mut client.watch).keys.into_keys() {
            self.watchers[db].remove(&name, client.id);
        }
    }

    /// A key that has expired since has changed, though nothing may have removed it yet.
    pub fn is_watch_broken(&mut self) -> bool {
        let watch = &self.clients[self.current].watch;
        let mut existing = watch.keys.iter().filter(|(_, existed)| **existed);
        watch.is_broken
            || existing.any(|((db, name), _)| self.keys.within(*db, |keys| keys.view(name).is_none()))
    }

    pub(super) fn break_watches(&mut self, event: &Event) {
        for key in self.watchers[event.db].of(&event.key) {
            let watch = &mut self.clients[key].watch;
            let was_gone = || watch.keys.get(&(event.db, event.key.clone())) == Some(&false);
            watch.is_broken |= !(event.class == Class::Expired && was_gone());
        }
    }

    /// Breaks the watches in `db` on keys that are in any of `sources`, before those are flushed or swapped.
    pub fn break_watches_on_all(&mut self, db: usize, sources: &[usize]) {
        for name in self.watchers[db].names() {
            if sources.iter().any(|&source| self.keys.within(source, |keys| keys.view(name).is_some())) {
                self.watchers[db].of(name).for_each(|key| self.clients[key].watch.is_broken = true);
            }
        }
    }

    pub(super) fn has_watchers(&self) -> bool {
        self.watchers.iter().any(|watchers| !watchers.is_empty())
    }
}
