//! One small hash table: linear probing, with the items kept in the order of their tags.
//!
//! The order lets a miss stop early, a scan resume anywhere, and a resize run in one pass. Any capacity
//! will do, so it grows by the allocator's steps of a quarter or less, and stays 70 to 87% full.

use triomphe::Arc;

use super::Item;
use crate::collections::{blob::prefetch, footprint};

/// The count in front of the slots. With no weak count beside it, a write needs no atomic exchange.
const HEADER_WORDS: usize = 1;

#[derive(Clone)]
pub struct Table<T> {
    slots: Arc<[Option<T>]>,
    pub len: usize,
    /// Tags are spread over so many slots. The rest take what overflows from the last of them.
    homes: usize,
    pub floor: i64,
}

fn homes_of(capacity: usize) -> usize {
    capacity - (capacity / 8).min(32)
}

fn next_capacity(capacity: usize) -> usize {
    footprint((capacity + HEADER_WORDS + 1) * 8) / 8 - HEADER_WORDS
}

#[inline]
fn home(tag: u16, homes: usize) -> usize {
    (usize::from(tag) * homes) >> 16
}

impl<T: Item> Table<T> {
    /// A table of `items`, which are in tag order, with room for one more.
    pub fn of(items: Vec<T>, floor: i64) -> Self {
        let fits = |capacity: usize| {
            let homes = homes_of(capacity);
            let end = items.iter().fold(0, |next, item| home(item.blob().tag(), homes).max(next) + 1);
            items.len() < homes * 7 / 8 && end < capacity
        };
        let mut capacity = next_capacity(items.len() * 8 / 7 + 4);
        while !fits(capacity) {
            capacity = next_capacity(capacity);
        }
        let (len, homes) = (items.len(), homes_of(capacity));
        let mut table = Self { slots: (0..capacity).map(|_| None).collect(), len, homes, floor };
        let (slots, mut next) = (table.slots_mut(), 0);
        for item in items {
            let at = home(item.blob().tag(), homes).max(next);
            (slots[at], next) = (Some(item), at + 1);
        }
        table
    }

    /// An empty table that will most likely take `count` items as it is.
    pub fn with_room(count: usize) -> Self {
        let mut capacity = next_capacity(count * 8 / 7 + 4);
        while count >= homes_of(capacity) * 7 / 8 {
            capacity = next_capacity(capacity);
        }
        Self {
            slots: (0..capacity).map(|_| None).collect(),
            len: 0,
            homes: homes_of(capacity),
            floor: i64::MAX,
        }
    }

    #[inline]
    pub fn slots(&self) -> &[Option<T>] {
        &self.slots
    }

    #[inline]
    pub fn slots_mut(&mut self) -> &mut [Option<T>] {
        if !self.slots.is_unique() {
            self.slots = self.slots.iter().cloned().collect();
        }
        Arc::get_mut(&mut self.slots).expect("the slots have just been made this table's own")
    }

    pub fn heap_bytes(&self) -> usize {
        (self.slots.len() + HEADER_WORDS) * 8
    }

    pub fn take_all(&mut self) -> Vec<T> {
        let mut items = Vec::with_capacity(self.len + 1);
        items.extend(self.slots_mut().iter_mut().filter_map(Option::take));
        items
    }

    /// The first slot that is empty or has this tag or a later one. All later tags come after it.
    #[inline]
    pub fn seek(&self, tag: u16) -> usize {
        let home = home(tag, self.homes);
        let earlier = |slot: &&Option<T>| slot.as_ref().is_some_and(|item| item.blob().tag() < tag);
        home + self.slots[home..].iter().take_while(earlier).count()
    }

    /// The slot of `key`, or else the one where it belongs.
    #[inline]
    pub fn find(&self, tag: u16, key: &[u8]) -> Result<usize, usize> {
        let mut at = self.seek(tag);
        while let Some(Some(item)) = self.slots.get(at)
            && item.blob().tag() == tag
        {
            if item.key() == key {
                return Ok(at);
            }
            at += 1;
        }
        Err(at)
    }

    #[inline]
    pub fn prefetch_slot(&self, tag: u16) {
        let home = self.slots().as_ptr().wrapping_add(home(tag, self.homes));
        // Any write looks at the count first.
        prefetch(self.slots().as_ptr().wrapping_sub(HEADER_WORDS));
        prefetch(home);
        prefetch(home.wrapping_add(6));
    }

    /// Puts a tagged item at or near `at`, where it belongs, and returns its slot.
    #[inline]
    pub fn insert(&mut self, at: usize, item: T) -> usize {
        let gap = self.slots[at..].iter().position(Option::is_none);
        let Some(gap) = gap.filter(|_| self.len < self.homes * 7 / 8) else {
            return self.grow_and_insert(item);
        };
        let run = &mut self.slots_mut()[at..=at + gap];
        run.rotate_right(1);
        run[0] = Some(item);
        self.len += 1;
        at
    }

    #[cold]
    fn grow_and_insert(&mut self, item: T) -> usize {
        let (mut items, tag) = (self.take_all(), item.blob().tag());
        items.insert(items.partition_point(|other| other.blob().tag() < tag), item);
        *self = Self::of(items, self.floor);
        self.seek(tag)
    }

    #[inline]
    pub fn remove(&mut self, at: usize) -> T {
        let homes = self.homes;
        let slots = self.slots_mut();
        let displaced = |(slot, at): &(&Option<T>, usize)| {
            slot.as_ref().is_some_and(|item| home(item.blob().tag(), homes) < *at)
        };
        let run = slots[at + 1..].iter().zip(at + 1..).take_while(displaced).count();
        let item = slots[at].take().expect("the slot was found to be full");
        slots[at..=at + run].rotate_left(1);
        self.len -= 1;
        // Removing in scan order leaves items so crowded that no smaller table fits, so it is not tried each time.
        if self.len.is_power_of_two() && self.slots.len() > 16 && self.len < self.homes / 3 {
            *self = Self::of(self.take_all(), self.floor);
        }
        item
    }
}
