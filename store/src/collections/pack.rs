//! Strings side by side in one byte vector: the form of every small collection, and the chunk of large ones.
//!
//! Each has its length before it and after it, so they can be walked from either end. Spare room may lie
//! at both ends, so neither moves the rest on a push or a pop. An *offset* is where an item begins, in bytes.

use super::{footprint, length_prefix};

#[derive(Clone, Default)]
pub struct Pack {
    bytes: Vec<u8>,
    /// What comes before this is spare.
    start: usize,
    len: usize,
}

/// The length at one end of an item, and how many bytes say it. A long one is mirrored at the far end.
#[inline]
fn read_length(first: u8, long: impl FnOnce() -> [u8; 4]) -> (usize, usize) {
    if first < u8::MAX { (first.into(), 1) } else { (u32::from_le_bytes(long()) as usize, 5) }
}

/// Equality for a search. Names tend to share their length and their beginning, so it tries the end first.
#[inline]
pub fn same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && one.last() == other.last() && one == other
}

impl Pack {
    /// Starts to load its first items.
    #[inline]
    pub fn prefetch(&self) {
        self.bytes[self.start..].iter().step_by(64).take(8).for_each(|byte| super::prefetch(byte));
    }

    /// An empty one that takes `room` bytes without growing, at its front or else at its back.
    pub fn with_room(room: usize, at_front: bool) -> Self {
        let (mut bytes, start) = (Vec::with_capacity(room), if at_front { room } else { 0 });
        bytes.resize(start, 0);
        Self { bytes, start, len: 0 }
    }

    /// How many bytes an item of this length takes.
    #[inline]
    pub fn width(len: usize) -> usize {
        len + 2 * length_prefix(len).1
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The offset after the last item.
    #[inline]
    pub fn end(&self) -> usize {
        self.bytes.len() - self.start
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        footprint(self.bytes.capacity())
    }

    #[inline]
    pub fn iter(&self) -> Items<'_> {
        self.after(0)
    }

    #[inline]
    pub fn after(&self, offset: usize) -> Items<'_> {
        Items(&self.bytes[self.start + offset..])
    }

    #[inline]
    pub fn before(&self, offset: usize) -> Items<'_> {
        Items(&self.bytes[self.start..][..offset])
    }

    /// The offset of the item with this index, or the end.
    #[inline]
    pub fn offset(&self, index: usize) -> usize {
        let mut items = self.iter();
        if index <= self.len / 2 {
            items.by_ref().take(index).for_each(drop);
            self.end() - items.0.len()
        } else {
            items.by_ref().rev().take(self.len.saturating_sub(index)).for_each(drop);
            items.0.len()
        }
    }

    /// The index, the offset and the bytes of the first item that is wanted, of those at every `STEP`th index.
    #[inline]
    pub fn find<const STEP: usize>(&self, wanted: impl Fn(&[u8]) -> bool) -> Option<(usize, usize, &[u8])> {
        let (mut items, mut index) = (self.iter(), 0);
        loop {
            let (left, item) = (items.0.len(), items.next()?);
            if wanted(item) {
                return Some((index, self.end() - left, item));
            }
            items.by_ref().take(STEP - 1).for_each(drop);
            index += STEP;
        }
    }

    #[inline]
    pub fn push(&mut self, item: &[u8]) {
        self.insert(self.end(), [item]);
    }

    /// Adds one item, given in parts.
    #[inline]
    pub fn insert<const N: usize>(&mut self, offset: usize, parts: [&[u8]; N]) {
        let len = parts.iter().map(|part| part.len()).sum();
        let (prefix, edge) = length_prefix(len);
        let gap = self.open(offset, len + 2 * edge);
        if edge == 1 {
            (gap[0], gap[len + 1]) = (prefix[0], prefix[0]);
        } else {
            gap[..edge].copy_from_slice(&prefix);
            gap[edge + len..].copy_from_slice(&prefix);
            gap[edge + len..].reverse();
        }
        parts.iter().fold(edge, |at, part| {
            gap[at..at + part.len()].copy_from_slice(part);
            at + part.len()
        });
        self.len += 1;
    }

    #[inline]
    fn open(&mut self, offset: usize, width: usize) -> &mut [u8] {
        if offset == 0 && (self.len > 0 || self.start >= width) {
            if self.start < width {
                self.reallocate(width, true);
            }
            self.start -= width;
        } else {
            if self.bytes.capacity() - self.bytes.len() < width {
                self.reallocate(width, false);
            }
            let (at, end) = (self.start + offset, self.bytes.len());
            self.bytes.resize(end + width, 0);
            if at < end {
                self.bytes.copy_within(at..end, at + width);
            }
        }
        &mut self.bytes[self.start + offset..][..width]
    }

    /// Moves to the tightest allocation with `room` at one end and a little to spare. The other end keeps
    /// some of what it had, or pushes at alternate ends would each come here.
    fn reallocate(&mut self, room: usize, at_front: bool) {
        let size = self.end();
        let capacity = footprint(size + room + (size / 16).min(256));
        let spare = capacity - size - room;
        let start = if at_front {
            room + spare - (self.bytes.capacity() - self.bytes.len()).min(spare / 2)
        } else {
            self.start.min(spare / 2)
        };
        let mut bytes = Vec::with_capacity(capacity);
        bytes.resize(start, 0);
        bytes.extend_from_slice(self.iter().0);
        (self.bytes, self.start) = (bytes, start);
    }

    /// Removes `count` items, which must be there.
    #[inline]
    pub fn remove(&mut self, offset: usize, count: usize) {
        let width: usize = self.after(offset).take(count).map(|item| Self::width(item.len())).sum();
        if offset == 0 {
            self.start += width;
        } else {
            self.bytes.drain(self.start + offset..self.start + offset + width);
        }
        self.len -= count;
        if self.len > 0 && self.bytes.capacity() > 3 * self.end() + 64 {
            self.reallocate(0, false);
        }
    }

    #[inline]
    pub fn replace(&mut self, offset: usize, item: &[u8]) {
        if self.after(offset).next().is_some_and(|old| old.len() == item.len()) {
            let at = self.start + offset + length_prefix(item.len()).1;
            self.bytes[at..at + item.len()].copy_from_slice(item);
        } else {
            self.remove(offset, 1);
            self.insert(offset, [item]);
        }
    }

    /// Keeps the first half of the items, and returns the rest.
    pub fn halve(&mut self) -> Self {
        let (kept, mut rest) = (self.len / 2, Self::default());
        let offset = self.offset(kept);
        rest.extend(self.after(offset), self.len - kept);
        self.bytes.truncate(self.start + offset);
        self.len = kept;
        self.reallocate(0, false);
        rest
    }

    pub fn append(&mut self, other: &Self) {
        self.extend(other.iter(), other.len);
    }

    fn extend(&mut self, items: Items<'_>, count: usize) {
        self.open(self.end(), items.0.len()).copy_from_slice(items.0);
        self.len += count;
    }
}

impl<W: AsRef<[u8]>> FromIterator<W> for Pack {
    fn from_iter<I: IntoIterator<Item = W>>(items: I) -> Self {
        let mut pack = Self::default();
        items.into_iter().for_each(|item| pack.push(item.as_ref()));
        pack
    }
}

#[derive(Clone, Default)]
pub struct Items<'a>(&'a [u8]);

impl<'a> Iterator for Items<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let bytes = self.0;
        let (len, edge) = read_length(*bytes.first()?, || [1, 2, 3, 4].map(|at| bytes[at]));
        self.0 = &bytes[len + 2 * edge..];
        Some(&bytes[edge..edge + len])
    }
}

impl DoubleEndedIterator for Items<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let (bytes, end) = (self.0, self.0.len());
        let (len, edge) = read_length(*bytes.last()?, || [2, 3, 4, 5].map(|back| bytes[end - back]));
        self.0 = &bytes[..end - len - 2 * edge];
        Some(&bytes[end - len - edge..end - edge])
    }
}
