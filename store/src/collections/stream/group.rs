//! A consumer group: how far it has read, and which consumer has yet to acknowledge what.

use std::{collections::BTreeMap, sync::Arc};

use super::{Id, Log, id_map::IdMap};
use crate::collections::{Millis, footprint};

/// The last delivery of an entry that is pending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub consumer: Arc<[u8]>,
    pub at: Millis,
    pub count: i64,
}

impl Delivery {
    pub fn idle(&self, now: Millis) -> Millis {
        now.saturating_sub(self.at).max(0)
    }
}

#[derive(Clone, Default)]
pub struct Consumer {
    pub seen_at: Millis,
    pub pending: IdMap<()>,
}

/// Each pending entry is in the group's map and in that of exactly one consumer.
#[derive(Clone, Default)]
pub struct Group {
    pub last_delivered: Id,
    /// The position of `last_delivered` among all entries ever added, if it is known.
    pub entries_read: Option<i64>,
    pending: IdMap<Delivery>,
    consumers: BTreeMap<Arc<[u8]>, Consumer>,
    consumer_bytes: usize,
}

fn consumer_bytes(name: &[u8]) -> usize {
    footprint(name.len() + 16) + 2 * size_of::<Consumer>()
}

impl Group {
    pub fn new(last_delivered: Id, entries_read: Option<i64>) -> Self {
        Self { last_delivered, entries_read, ..Self::default() }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.consumer_bytes + self.pending.len() * (size_of::<(Id, Delivery)>() + size_of::<Id>())
    }

    pub fn pending(&self) -> &IdMap<Delivery> {
        &self.pending
    }

    pub fn consumers(&self) -> &BTreeMap<Arc<[u8]>, Consumer> {
        &self.consumers
    }

    /// One consumer's pending entries, from `start` on.
    pub fn pending_of(&self, name: &[u8], start: Id) -> impl Iterator<Item = (Id, &Delivery)> + use<'_> {
        let ids = self.consumers.get(name).into_iter().flat_map(move |consumer| consumer.pending.from(start));
        ids.filter_map(|(id, ())| Some((id, self.pending.get(id)?)))
    }

    /// Notes that a consumer was seen. Returns its shared name, and whether it is new.
    pub fn see(&mut self, name: &[u8], now: Millis) -> (Arc<[u8]>, bool) {
        let known = self.consumers.get_key_value(name).map(|(name, _)| Arc::clone(name));
        let is_new = known.is_none();
        if is_new {
            self.consumer_bytes += consumer_bytes(name);
        }
        let name = known.unwrap_or_else(|| name.into());
        self.consumers.entry(Arc::clone(&name)).or_default().seen_at = now;
        (name, is_new)
    }

    /// Returns how many entries it had pending, if it was there.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(name)?;
        self.consumer_bytes -= consumer_bytes(name);
        consumer.pending.from(Id::ZERO).for_each(|(id, ())| drop(self.pending.remove(id)));
        Some(consumer.pending.len())
    }

    /// Makes an entry pending for a consumer that [`Self::see`] has named, whoever had it.
    pub fn assign(&mut self, id: Id, delivery: Delivery) {
        let name = Arc::clone(&delivery.consumer);
        if let Some(earlier) = self.pending.insert(id, delivery) {
            self.disown(id, &earlier);
        }
        if let Some(consumer) = self.consumers.get_mut(&name) {
            consumer.pending.insert(id, ());
        }
    }

    /// Says whether the entry was pending.
    pub fn acknowledge(&mut self, id: Id) -> bool {
        self.pending.remove(id).map(|delivery| self.disown(id, &delivery)).is_some()
    }

    fn disown(&mut self, id: Id, delivery: &Delivery) {
        if let Some(consumer) = self.consumers.get_mut(&delivery.consumer) {
            consumer.pending.remove(id);
        }
    }

    /// Moves on to the next entry of the log.
    pub fn advance(&mut self, id: Id, log: &Log) {
        self.entries_read = match self.entries_read {
            Some(read) if !log.has_gap_from(id) => Some(read.saturating_add(1)),
            read if log.entries_added == 0 => read,
            _ => log.position_of(id),
        };
        self.last_delivered = id;
    }

    /// How many entries it has yet to read, if that can be told.
    pub fn lag(&self, log: &Log) -> Option<i64> {
        let counted =
            self.entries_read.filter(|_| log.entries_added > 0 && !log.has_gap_from(self.last_delivered));
        counted
            .or_else(|| log.position_of(self.last_delivered))
            .map(|read| log.entries_added.saturating_sub(read))
    }
}
