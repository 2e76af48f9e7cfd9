//! A list: one pack while it is short, and then a deque of them.

use std::{collections::VecDeque, mem, sync::Arc};

use super::{Content, Pack, footprint, pack::same};

/// A chunk is no longer than this, unless it has a single item.
const CHUNK_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

#[derive(Clone)]
pub enum List {
    Packed(Pack),
    Chunked(Box<Chunks>),
}

#[derive(Clone, Default)]
pub struct Chunks {
    /// None is empty.
    packs: VecDeque<Arc<Pack>>,
    len: usize,
    pack_bytes: usize,
}

fn chunk_bytes(pack: &Pack) -> usize {
    footprint(size_of::<(Pack, [usize; 2])>()) + pack.heap_bytes()
}

impl Chunks {
    fn insert(&mut self, chunk: usize, pack: Pack) {
        self.len += pack.len();
        self.pack_bytes += chunk_bytes(&pack);
        self.packs.insert(chunk, Arc::new(pack));
    }

    fn remove(&mut self, chunk: usize) {
        let Some(pack) = self.packs.remove(chunk) else { return };
        self.len -= pack.len();
        self.pack_bytes -= chunk_bytes(&pack);
        if self.packs.capacity() > 4 * self.packs.len() + 4 {
            self.packs.shrink_to(2 * self.packs.len());
        }
    }
}

impl Default for List {
    fn default() -> Self {
        Self::Packed(Pack::default())
    }
}

impl List {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Packed(pack) => pack.len(),
            Self::Chunked(chunks) => chunks.len,
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        (0..self.chunks()).flat_map(|chunk| self.chunk(chunk).iter())
    }

    /// The items from this index on.
    #[inline]
    pub fn iter_from(&self, index: usize) -> impl Iterator<Item = &[u8]> {
        let (first, offset) = self.locate(index).unwrap_or((self.chunks(), 0));
        (first..self.chunks())
            .flat_map(move |chunk| self.chunk(chunk).after(if chunk == first { offset } else { 0 }))
    }

    /// The items from one end to the other.
    #[inline]
    pub fn walk(&self, from: End) -> impl Iterator<Item = &[u8]> {
        let mut items = self.iter();
        std::iter::from_fn(move || if from == End::Front { items.next() } else { items.next_back() })
    }

    #[inline]
    pub fn push(&mut self, end: End, item: &[u8]) {
        let (width, at_front) = (Pack::width(item.len()), end == End::Front);
        let push = |pack: &mut Pack| pack.insert(if at_front { 0 } else { pack.end() }, [item]);
        let has_room = |pack: &Pack| pack.len() == 0 || pack.end() + width <= CHUNK_BYTES;
        match self.outermost(end).filter(|&chunk| has_room(self.chunk(chunk))) {
            Some(chunk) => self.change(chunk, push),
            None => {
                // Room is set aside only where it is a small share of the list, and more such items would fit.
                let is_roomy = self.chunks() >= 4 && width <= CHUNK_BYTES / 8;
                let mut pack = Pack::with_room(if is_roomy { CHUNK_BYTES } else { 0 }, at_front);
                push(&mut pack);
                self.add_chunk(if at_front { 0 } else { self.chunks() }, pack);
            }
        }
    }

    /// Removes up to `count` items at one end.
    #[inline]
    pub fn trim(&mut self, end: End, count: usize) {
        let mut left = count.min(self.len());
        while let Some(chunk) = self.outermost(end).filter(|_| left > 0) {
            let len = self.chunk(chunk).len();
            let count = left.min(len);
            match self {
                Self::Chunked(chunks) if count == len => chunks.remove(chunk),
                _ => self.change(chunk, |pack| {
                    pack.remove(if end == End::Front { 0 } else { pack.offset(len - count) }, count);
                }),
            }
            left -= count;
        }
    }

    /// Replaces an item, and says whether there was one.
    pub fn set(&mut self, index: usize, item: &[u8]) -> bool {
        let Some((chunk, offset)) = self.locate(index) else { return false };
        self.change(chunk, |pack| pack.replace(offset, item));
        self.split_if_long(chunk);
        true
    }

    /// Adds an item so that it has this index, or else at the back.
    pub fn insert(&mut self, index: usize, item: &[u8]) {
        let Some((chunk, offset)) = self.locate(index) else { return self.push(End::Back, item) };
        self.change(chunk, |pack| pack.insert(offset, [item]));
        self.split_if_long(chunk);
    }

    /// Removes the `most` items equal to this one that are nearest to an end, and says how many there were.
    pub fn remove_equal(&mut self, item: &[u8], from: End, most: usize) -> usize {
        let mut removed = 0;
        // Counted from the far end, since chunks at the near one may vanish.
        for unseen in (0..self.chunks()).rev() {
            let chunk = if from == End::Back { unseen } else { self.chunks() - 1 - unseen };
            let equal = self.chunk(chunk).iter().filter(|other| same(other, item)).count();
            let count = equal.min(most - removed);
            if count > 0 {
                let (doomed, mut seen) =
                    (if from == End::Front { 0..count } else { equal - count..equal }, 0);
                let stays = |other: &&[u8]| {
                    !same(other, item) || {
                        seen += 1;
                        !doomed.contains(&(seen - 1))
                    }
                };
                self.change(chunk, |pack| *pack = pack.iter().filter(stays).collect());
                removed += count;
            }
            if removed == most {
                break;
            }
        }
        removed
    }

    #[inline]
    fn chunks(&self) -> usize {
        match self {
            Self::Packed(_) => 1,
            Self::Chunked(chunks) => chunks.packs.len(),
        }
    }

    #[inline]
    fn chunk(&self, chunk: usize) -> &Pack {
        match self {
            Self::Packed(pack) => pack,
            Self::Chunked(chunks) => &chunks.packs[chunk],
        }
    }

    #[inline]
    fn outermost(&self, end: End) -> Option<usize> {
        self.chunks().checked_sub(1).map(|last| if end == End::Front { 0 } else { last })
    }

    /// The chunk of an item and its offset there, found from the nearer end.
    #[inline]
    fn locate(&self, index: usize) -> Option<(usize, usize)> {
        let behind = self.len().checked_sub(index)?.checked_sub(1)?;
        let is_forward = index <= behind;
        let mut left = index.min(behind);
        for step in 0..self.chunks() {
            let chunk = if is_forward { step } else { self.chunks() - 1 - step };
            let pack = self.chunk(chunk);
            if left < pack.len() {
                return Some((chunk, pack.offset(if is_forward { left } else { pack.len() - 1 - left })));
            }
            left -= pack.len();
        }
        None
    }

    /// Changes a chunk and keeps the counts. It goes if that leaves it empty.
    #[inline]
    fn change<R>(&mut self, chunk: usize, change: impl FnOnce(&mut Pack) -> R) -> R {
        let chunks = match self {
            Self::Packed(pack) => return change(pack),
            Self::Chunked(chunks) => &mut **chunks,
        };
        let shared = &mut chunks.packs[chunk];
        chunks.len -= shared.len();
        chunks.pack_bytes -= shared.heap_bytes();
        let pack = Arc::make_mut(shared);
        let result = change(pack);
        chunks.len += pack.len();
        chunks.pack_bytes += pack.heap_bytes();
        if pack.len() == 0 {
            chunks.remove(chunk);
        }
        result
    }

    fn split_if_long(&mut self, chunk: usize) {
        if self.chunk(chunk).end() > CHUNK_BYTES && self.chunk(chunk).len() > 1 {
            let rest = self.change(chunk, Pack::halve);
            self.add_chunk(chunk + 1, rest);
            self.split_if_long(chunk + 1);
            self.split_if_long(chunk);
        }
    }

    fn add_chunk(&mut self, chunk: usize, pack: Pack) {
        match self {
            Self::Chunked(chunks) => chunks.insert(chunk, pack),
            Self::Packed(only) => {
                let mut chunks = Box::<Chunks>::default();
                chunks.insert(0, mem::take(only));
                chunks.insert(chunk, pack);
                *self = Self::Chunked(chunks);
            }
        }
    }
}

impl Content for List {
    #[inline]
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Packed(pack) => pack.heap_bytes(),
            Self::Chunked(chunks) => {
                footprint(size_of::<Chunks>()) + footprint(chunks.packs.capacity() * 8) + chunks.pack_bytes
            }
        }
    }

    #[inline]
    fn is_spent(&self) -> bool {
        self.len() == 0
    }

    fn encoding(&self) -> &'static str {
        "quicklist"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_deque_and_a_clone_stays_as_it_was() {
        for seed in 0..8 {
            let (mut list, mut model) = (List::default(), VecDeque::<Vec<u8>>::new());
            let mut random = fastrand::Rng::with_seed(seed);
            for pushes in [12, 1, 6, 0] {
                let (clone, before) = (list.clone(), model.clone());
                for _ in 0..2000 {
                    let len = if random.u8(..50) == 0 { [254, 255, 5000][random.usize(..3)] } else { 30 };
                    let item = vec![random.u8(250..); random.usize(..2) * len];
                    step(&mut list, &mut model, item, pushes, &mut random);
                    let index = random.usize(..model.len() + 2);
                    assert!(list.iter_from(index).take(3).eq(model.iter().skip(index).take(3)));
                    assert_eq!(list.len(), model.len());
                }
                assert!(list.iter().eq(&model) && list.walk(End::Back).eq(model.iter().rev()));
                assert!(clone.iter().eq(&before));
                if let List::Chunked(chunks) = &list {
                    assert_eq!(chunks.pack_bytes, chunks.packs.iter().map(|pack| chunk_bytes(pack)).sum());
                    assert!(chunks.packs.iter().all(|pack| pack.len() == 1 || pack.end() <= CHUNK_BYTES));
                }
            }
        }
    }

    fn step(
        list: &mut List,
        model: &mut VecDeque<Vec<u8>>,
        item: Vec<u8>,
        pushes: u8,
        random: &mut fastrand::Rng,
    ) {
        let (end, count) = (if random.bool() { End::Front } else { End::Back }, random.usize(..4));
        let index = random.usize(..=model.len());
        match random.u8(..4 + pushes) {
            0 => {
                list.trim(end, count);
                let count = count.min(model.len());
                model.drain(if end == End::Front { 0..count } else { model.len() - count..model.len() });
            }
            1 => assert_eq!(list.set(index, &item), model.get_mut(index).map(|old| *old = item).is_some()),
            2 => {
                list.insert(index, &item);
                model.insert(index, item);
            }
            3 => {
                let find = |model: &VecDeque<Vec<u8>>| match end {
                    End::Front => model.iter().position(|other| *other == item),
                    End::Back => model.iter().rposition(|other| *other == item),
                };
                let removed = (0..count).filter_map(|_| model.remove(find(model)?)).count();
                assert_eq!(list.remove_equal(&item, end, count), removed);
            }
            _ => {
                list.push(end, &item);
                model.insert(if end == End::Front { 0 } else { model.len() }, item);
            }
        }
    }
}
