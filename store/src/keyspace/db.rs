//! One numbered database: its entries, and the counts that must follow every change to them.

use super::{Entry, Slot, slots::Tenants, snapshot::Walk};
use crate::collections::{Dict, Item, Millis, Place};

#[derive(Default)]
pub struct Db {
    pub(super) entries: Dict<Entry>,
    /// How many entries have a deadline, and the sum of those.
    volatile: usize,
    deadlines: i128,
    pub(super) boxed_bytes: usize,
    /// An entry of the other phase is still to be visited by the walk.
    pub(super) phase: bool,
    pub(super) walk: Option<Box<Walk>>,
    /// By slot, or empty outside a cluster.
    tenants: Vec<Tenants>,
}

impl Db {
    pub fn new(has_slots: bool) -> Self {
        Self { tenants: vec![Tenants::default(); if has_slots { Slot::COUNT } else { 0 }], ..Self::default() }
    }

    pub fn has_slots(&self) -> bool {
        !self.tenants.is_empty()
    }

    pub fn tenants(&self, slot: Slot) -> Option<&Tenants> {
        self.tenants.get(slot.index())
    }

    pub fn keys_in(&self, slot: Slot) -> impl Iterator<Item = &[u8]> {
        let hashes = self.tenants(slot).into_iter().flat_map(|tenants| &tenants.keys);
        hashes.filter_map(|hash| self.entries.with_hash(*hash)).map(Item::key)
    }

    /// Counts a change in what a key takes.
    #[inline]
    pub(super) fn reweigh(&mut self, key: &[u8], before: usize, after: usize) -> Option<&mut Tenants> {
        let slot = self.has_slots().then(|| Slot::of(key))?;
        let tenants = &mut self.tenants[slot.index()];
        tenants.bytes = tenants.bytes + after - before;
        Some(tenants)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn volatile(&self) -> usize {
        self.volatile
    }

    pub fn mean_ttl(&self, now: Millis) -> Millis {
        self.deadlines.checked_div(self.volatile as i128).map_or(0, |mean| (mean as Millis - now).max(0))
    }

    /// Expired entries are among them until they are swept.
    pub fn entries(&self) -> &Dict<Entry> {
        &self.entries
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        self.entries.heap_bytes() + self.boxed_bytes
    }

    #[inline]
    pub(super) fn insert(&mut self, place: Place, mut entry: Entry) -> Place {
        entry.set_phase(self.phase);
        let deadline = entry.deadline();
        self.boxed_bytes += entry.boxed_bytes();
        if self.has_slots() {
            self.reweigh(entry.key(), 0, entry.heap_bytes())
                .into_iter()
                .for_each(|tenants| tenants.add(&entry));
        }
        let place = self.entries.insert_at(place, entry);
        self.move_deadline(place, None, deadline);
        place
    }

    #[inline]
    pub(super) fn replace(&mut self, place: Place, mut entry: Entry) -> Entry {
        self.preserve(place);
        entry.set_phase(self.phase);
        let deadline = entry.deadline();
        self.boxed_bytes += entry.boxed_bytes();
        let bytes = self.has_slots().then(|| entry.heap_bytes());
        let old = self.entries.replace_at(place, entry);
        bytes.map(|bytes| self.reweigh(old.key(), old.heap_bytes(), bytes));
        self.boxed_bytes -= old.boxed_bytes();
        self.move_deadline(place, old.deadline(), deadline);
        old
    }

    #[inline]
    pub(super) fn remove(&mut self, place: Place) -> Entry {
        self.preserve(place);
        let old = self.entries.remove_at(place);
        if self.has_slots() {
            self.reweigh(old.key(), old.heap_bytes(), 0).into_iter().for_each(|tenants| tenants.remove(&old));
        }
        self.boxed_bytes -= old.boxed_bytes();
        self.move_deadline(place, old.deadline(), None);
        old
    }

    #[inline]
    pub(super) fn move_deadline(&mut self, place: Place, from: Option<Millis>, to: Option<Millis>) {
        if let Some(from) = from {
            self.volatile -= 1;
            self.deadlines -= i128::from(from);
        }
        if let Some(to) = to {
            self.volatile += 1;
            self.deadlines += i128::from(to);
            self.entries.lower_floor(place, to.min(Millis::MAX - 1));
        }
    }
}
