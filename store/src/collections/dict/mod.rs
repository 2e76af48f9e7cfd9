//! A hash table made of many small ones, for the keyspace and for large collections.
//!
//! **Guarantee.** No operation touches more than one or two small tables. A scan returns every item that
//! is there from its start to its end, however the tables change meanwhile.
//!
//! **Mechanism.** Each table has one range of hashes, named by their leading bits, and keeps its items in
//! the order of the next 16 bits, their *tag*. As the count grows, the tables split in turn (linear
//! hashing); as it falls, they merge. So all items are always in hash order, and a cursor is just a hash.
//!
//! **Limit.** After a merge a scan may return a few items again.

mod loading;
mod table;
#[cfg(test)]
mod tests;

use std::{
    hash::{BuildHasher, Hasher},
    mem,
    sync::LazyLock,
};

use self::table::Table;
use super::{Blob, footprint};

/// A table splits when there are more items than this for each, and so holds up to about twice as many.
const SPLIT_AT: usize = 1024;
const MERGE_AT: usize = 256;
/// A cursor is a hash without its last bits, so that clients which read it as a double keep it exactly.
const CURSOR_SHIFT: u32 = 16;

static HASHER: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);

/// What a [`Dict`] holds: one word that owns its key.
pub trait Item: Clone {
    fn key(&self) -> &[u8];
    fn blob(&self) -> &Blob;
    fn set_tag(&mut self, tag: u16);
}

/// The hash of a key, under this process's secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hashed(u64);

impl Hashed {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        let mut hasher = HASHER.build_hasher();
        hasher.write(key);
        Self(hasher.finish())
    }
}

/// Where an item is, or would go. It is void once an item is added or removed.
#[derive(Clone, Copy)]
pub struct Place {
    table: usize,
    slot: usize,
    tag: u16,
}

#[derive(Clone)]
pub struct Dict<T> {
    tables: Vec<Table<T>>,
    len: usize,
    heap_bytes: usize,
}

impl<T: Item> Default for Dict<T> {
    fn default() -> Self {
        let table = Table::of(Vec::new(), i64::MAX);
        Self { heap_bytes: table.heap_bytes(), tables: vec![table], len: 0 }
    }
}

#[inline]
fn tag_of(hash: u64, depth: u32) -> u16 {
    (hash << depth >> 48) as u16
}

impl<T: Item> Dict<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The tables and the items' blobs.
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes + self.tables.capacity() * size_of::<Table<T>>()
    }

    /// As [`Self::heap_bytes`], for one that is in a box of its own.
    pub fn boxed_bytes(&self) -> usize {
        footprint(size_of::<Self>()) + self.heap_bytes()
    }

    /// The table of a hash, and how many leading bits all its hashes share.
    #[inline]
    fn locate(&self, hash: u64) -> (usize, u32) {
        let level = self.tables.len().ilog2();
        let deep = hash.reverse_bits() as usize & ((2 << level) - 1);
        let is_split = (deep | 1 << level) < self.tables.len();
        (if is_split { deep } else { deep & !(1 << level) }, level + u32::from(is_split))
    }

    /// The place of `key`, or else the place for it.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Result<Place, Place> {
        self.find_hashed(Hashed::of(key), key)
    }

    /// As [`Self::find`], for a key whose hash is known.
    #[inline]
    pub fn find_hashed(&self, Hashed(hash): Hashed, key: &[u8]) -> Result<Place, Place> {
        let (table, depth) = self.locate(hash);
        let tag = tag_of(hash, depth);
        let place = |slot| Place { table, slot, tag };
        self.tables[table].find(tag, key).map(place).map_err(place)
    }

    #[inline]
    pub fn at(&self, place: Place) -> &T {
        self.tables[place.table].slots()[place.slot].as_ref().expect("the place was found to be full")
    }

    /// The item's key and size must stay as they are.
    #[inline]
    pub fn at_mut(&mut self, place: Place) -> &mut T {
        self.tables[place.table].slots_mut()[place.slot].as_mut().expect("the place was found to be full")
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&T> {
        self.find(key).ok().map(|place| self.at(place))
    }

    /// The item whose key has this hash.
    pub fn with_hash(&self, hashed: Hashed) -> Option<&T> {
        let (table, depth) = self.locate(hashed.0);
        let (table, tag) = (&self.tables[table], tag_of(hashed.0, depth));
        let alike = table.slots()[table.seek(tag)..].iter().map_while(Option::as_ref);
        alike.take_while(|item| item.blob().tag() == tag).find(|item| Hashed::of(item.key()) == hashed)
    }

    /// Adds an item, or replaces and returns the one with its key.
    #[inline]
    pub fn insert(&mut self, item: T) -> Option<T> {
        match self.find(item.key()) {
            Ok(place) => Some(self.replace_at(place, item)),
            Err(place) => {
                self.insert_at(place, item);
                None
            }
        }
    }

    #[inline]
    pub fn remove(&mut self, key: &[u8]) -> Option<T> {
        self.find(key).ok().map(|place| self.remove_at(place))
    }

    /// `item` must have the key of the one that it replaces.
    #[inline]
    pub fn replace_at(&mut self, place: Place, mut item: T) -> T {
        item.set_tag(place.tag);
        self.heap_bytes += item.blob().heap_bytes();
        let old = mem::replace(self.at_mut(place), item);
        self.heap_bytes -= old.blob().heap_bytes();
        old
    }

    /// `place` must be the one that [`Self::find`] gave for the item's key. Returns where it is now.
    #[inline]
    pub fn insert_at(&mut self, mut place: Place, mut item: T) -> Place {
        if self.len >= self.tables.len() * SPLIT_AT {
            self.split();
            let (Ok(moved) | Err(moved)) = self.find(item.key());
            place = moved;
        }
        item.set_tag(place.tag);
        self.len += 1;
        self.heap_bytes += item.blob().heap_bytes();
        Place { slot: self.resizing(place.table, |table| table.insert(place.slot, item)), ..place }
    }

    #[inline]
    pub fn remove_at(&mut self, place: Place) -> T {
        let item = self.resizing(place.table, |table| table.remove(place.slot));
        self.len -= 1;
        self.heap_bytes -= item.blob().heap_bytes();
        if self.tables.len() > 1 && self.len < self.tables.len() * MERGE_AT {
            self.merge();
        }
        item
    }

    #[inline]
    fn resizing<R>(&mut self, table: usize, change: impl FnOnce(&mut Table<T>) -> R) -> R {
        let table = &mut self.tables[table];
        self.heap_bytes -= table.heap_bytes();
        let result = change(table);
        self.heap_bytes += table.heap_bytes();
        result
    }

    #[cold]
    fn split(&mut self) {
        let level = self.tables.len().ilog2();
        let index = self.tables.len() - (1 << level);
        let (items, floor) = (self.tables[index].take_all(), self.tables[index].floor);
        items.iter().for_each(|item| item.blob().prefetch());
        let mut halves = [Vec::new(), Vec::new()];
        for mut item in items {
            let Hashed(hash) = Hashed::of(item.key());
            item.set_tag(tag_of(hash, level + 1));
            halves[(hash << level >> 63) as usize].push(item);
        }
        let [low, high] = halves.map(|mut items| {
            items.sort_by_key(|item| item.blob().tag());
            Table::of(items, floor)
        });
        self.resizing(index, |table| *table = low);
        self.heap_bytes += high.heap_bytes();
        self.tables.push(high);
    }

    #[cold]
    fn merge(&mut self) {
        let Some(mut high) = self.tables.pop() else { return };
        self.tables.shrink_to(2 * self.tables.len());
        self.heap_bytes -= high.heap_bytes();
        self.resizing(self.tables.len() - (1 << self.tables.len().ilog2()), |low| {
            let mut items = Vec::with_capacity(low.len + high.len);
            for (half, bit) in [(low.take_all(), 0), (high.take_all(), 1 << 15)] {
                items.extend(half.into_iter().map(|mut item| {
                    item.set_tag(bit | item.blob().tag() >> 1);
                    item
                }));
            }
            *low = Table::of(items, low.floor.min(high.floor));
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.tables.len()).flat_map(|table| self.table(table))
    }

    /// Visits about `count` items, and at least one if any is left. A scan starts and ends at cursor 0.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a T)) -> u64 {
        let (mut hash, mut visited) = (cursor << CURSOR_SHIFT, 0);
        loop {
            let (table, depth) = self.locate(hash);
            let (table, within) = (&self.tables[table], u64::MAX >> depth);
            let mut last = None;
            for item in table.slots()[table.seek(tag_of(hash, depth))..].iter().flatten() {
                let tag = item.blob().tag();
                if last.replace(tag) != Some(tag) && visited >= count.max(1) {
                    return (hash & !within | u64::from(tag) << 48 >> depth) >> CURSOR_SHIFT;
                }
                visit(item);
                visited += 1;
            }
            let Some(next) = (hash | within).checked_add(1) else { return 0 };
            hash = next;
        }
    }

    /// Any item, each about as likely as another.
    pub fn random(&self) -> Option<&T> {
        if self.len == 0 {
            return None;
        }
        loop {
            let table = &self.tables[self.random_table()];
            for _ in 0..8 {
                if let Some(item) = &table.slots()[fastrand::usize(..table.slots().len())] {
                    return Some(item);
                }
            }
        }
    }

    /// Starts to load the slot of a hash. Call [`Self::prefetch_item`] once it may have arrived.
    #[inline]
    pub fn prefetch_slot(&self, Hashed(hash): Hashed) {
        let (table, depth) = self.locate(hash);
        self.tables[table].prefetch_slot(tag_of(hash, depth));
    }

    /// Returns the item that most likely has this hash, which is then on its way too.
    #[inline]
    pub fn prefetch_item(&self, Hashed(hash): Hashed) -> Option<&T> {
        let (table, depth) = self.locate(hash);
        let (table, tag) = (&self.tables[table], tag_of(hash, depth));
        let item = table.slots().get(table.seek(tag))?.as_ref().filter(|item| item.blob().tag() == tag);
        item.inspect(|item| item.blob().prefetch())
    }
}

/// Work a table at a time. Each table has a *floor*: a number for the owner's use, which stays a lower
/// bound through splits and merges. The keyspace keeps the earliest deadline there.
impl<T: Item> Dict<T> {
    pub fn tables(&self) -> usize {
        self.tables.len()
    }

    /// A table, with a chance in proportion to its size.
    pub fn random_table(&self) -> usize {
        self.locate(fastrand::u64(..)).0
    }

    pub fn table(&self, table: usize) -> impl Iterator<Item = &T> {
        let slots = self.tables[table].slots();
        let ahead = slots.iter().skip(16).map(Option::as_ref).chain(std::iter::repeat(None));
        slots.iter().zip(ahead).filter_map(|(slot, ahead)| {
            ahead.inspect(|item| item.blob().prefetch());
            slot.as_ref()
        })
    }

    /// The items' keys and sizes must stay as they are.
    pub fn table_mut(&mut self, table: usize) -> impl Iterator<Item = &mut T> {
        self.tables[table].slots_mut().iter_mut().flatten()
    }

    /// A table's items, from a random one round to the one before it.
    pub fn table_from_anywhere(&self, table: usize) -> impl Iterator<Item = &T> {
        let slots = self.tables[table].slots();
        let (front, back) = slots.split_at(fastrand::usize(..slots.len()));
        back.iter().chain(front).flatten()
    }

    pub fn floor(&self, table: usize) -> i64 {
        self.tables[table].floor
    }

    pub fn set_floor(&mut self, table: usize, floor: i64) {
        self.tables[table].floor = floor;
    }

    #[inline]
    pub fn lower_floor(&mut self, place: Place, to: i64) {
        let floor = &mut self.tables[place.table].floor;
        *floor = to.min(*floor);
    }
}
