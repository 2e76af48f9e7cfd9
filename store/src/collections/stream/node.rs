//! Consecutive entries of a stream, packed in one allocation.
//!
//! The bytes begin with the field names of the first entry. Each entry is then: flags, its time less the
//! first's, its sequence, its number of fields, the size of its words, and the words. One with the first's
//! names keeps only its values. A deleted entry is only marked.

use super::Id;
use crate::collections::{footprint, length_prefix, split_prefixed};

const DELETED: u8 = 1;
const SHARES_NAMES: u8 = 2;

#[derive(Clone)]
pub struct Node {
    bytes: Vec<u8>,
    names_len: usize,
    /// Every entry before this offset is deleted.
    start: usize,
    base_millis: u64,
    /// Of the last entry, deleted or not.
    pub last: Id,
    pub live: usize,
    /// Deleted entries included.
    pub added: usize,
}

/// An entry of a stream.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub id: Id,
    pub field_count: usize,
    shared_names: Option<&'a [u8]>,
    words: &'a [u8],
    offset: usize,
}

impl<'a> Record<'a> {
    /// Names with their values.
    #[inline]
    pub fn fields(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone {
        let (mut names, mut words) = (self.shared_names, self.words);
        (0..self.field_count)
            .map(move |_| (take_word(names.as_mut().unwrap_or(&mut words)), take_word(&mut words)))
    }
}

#[inline]
fn take_word<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let word;
    (word, *bytes) = split_prefixed(bytes);
    word
}

#[inline]
fn put_word(bytes: &mut Vec<u8>, word: &[u8]) {
    match length_prefix(word.len()) {
        ([short, ..], 1) => bytes.push(short),
        (long, _) => bytes.extend_from_slice(&long),
    }
    bytes.extend_from_slice(word);
}

#[inline]
fn take_number(bytes: &[u8], at: &mut usize) -> u64 {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = bytes[*at];
        *at += 1;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return number;
        }
        shift += 7;
    }
}

#[inline]
fn put_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

impl Node {
    /// An empty node, for a first entry with this id and these names.
    pub fn new<'a>(id: Id, names: impl Iterator<Item = &'a [u8]>, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        names.for_each(|name| put_word(&mut bytes, name));
        let names_len = bytes.len();
        Self { bytes, names_len, start: names_len, base_millis: id.millis, last: id, live: 0, added: 0 }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        footprint(size_of::<Self>() + 16) + footprint(self.bytes.capacity())
    }

    /// Gives back the room to grow, unless that is too little to be worth a copy.
    pub fn seal(&mut self) {
        if self.bytes.capacity() > self.bytes.len() + self.bytes.len() / 4 {
            self.bytes = self.bytes.clone();
        }
    }

    #[inline]
    pub fn push<'a>(&mut self, id: Id, fields: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone) {
        let size = |word: &[u8]| length_prefix(word.len()).1 + word.len();
        let (mut names, mut shares_names) = (&self.bytes[..self.names_len], true);
        let (mut count, mut names_size, mut values_size) = (0, 0, 0);
        for (name, value) in fields.clone() {
            shares_names = shares_names && !names.is_empty() && take_word(&mut names) == name;
            (count, names_size, values_size) =
                (count + 1, names_size + size(name), values_size + size(value));
        }
        let size = values_size + if shares_names { 0 } else { names_size };
        self.bytes.push(if shares_names { SHARES_NAMES } else { 0 });
        for number in [id.millis - self.base_millis, id.sequence, count, size as u64] {
            put_number(&mut self.bytes, number);
        }
        self.bytes.reserve(size);
        for (name, value) in fields {
            if !shares_names {
                put_word(&mut self.bytes, name);
            }
            put_word(&mut self.bytes, value);
        }
        (self.last, self.live, self.added) = (id, self.live + 1, self.added + 1);
    }

    /// The entries that are not deleted.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut at = self.start;
        std::iter::from_fn(move || {
            loop {
                let (offset, flags) = (at, *self.bytes.get(at)?);
                at += 1;
                let [millis, sequence, count, size] = [(); 4].map(|()| take_number(&self.bytes, &mut at));
                let words = &self.bytes[at..][..size as usize];
                at += words.len();
                if flags & DELETED == 0 {
                    let shared_names = (flags & SHARES_NAMES != 0).then(|| &self.bytes[..self.names_len]);
                    let id = Id { millis: self.base_millis + millis, sequence };
                    return Some(Record { id, field_count: count as usize, shared_names, words, offset });
                }
            }
        })
    }

    /// Says whether the entry was there.
    pub fn delete(&mut self, id: Id) -> bool {
        let found = self.records().enumerate().find(|(_, record)| record.id >= id);
        let Some((rank, Record { offset, .. })) = found.filter(|(_, record)| record.id == id) else {
            return false;
        };
        self.bytes[offset] |= DELETED;
        self.live -= 1;
        if rank == 0 {
            self.start = offset;
        }
        true
    }

    /// Deletes so many entries from the front. At least one must be left.
    pub fn delete_first(&mut self, count: usize) {
        let kept = self.records().nth(count).map(|record| record.offset);
        self.start = kept.expect("an entry is left");
        self.live -= count;
    }
}
