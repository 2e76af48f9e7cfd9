//! A key and a value in one allocation: the item of large hashes, sets and sorted sets.

use super::{Blob, Item};

/// A first byte below this is a length. This one is followed by the length in four bytes.
const LONG: u8 = u8::MAX;

/// A length as it is written before its bytes, and how much of the array that takes.
#[inline]
pub fn length_prefix(len: usize) -> ([u8; 5], usize) {
    let [a, b, c, d] = (len as u32).to_le_bytes();
    if len < LONG.into() { ([a, 0, 0, 0, 0], 1) } else { ([LONG, a, b, c, d], 5) }
}

/// Splits bytes that begin with a [`length_prefix`] into those that it counts, and the rest.
#[inline]
pub fn split_prefixed(bytes: &[u8]) -> (&[u8], &[u8]) {
    match *bytes {
        [LONG, a, b, c, d, ref rest @ ..] => rest.split_at(u32::from_le_bytes([a, b, c, d]) as usize),
        _ => bytes[1..].split_at(bytes[0].into()),
    }
}

#[derive(Clone)]
pub struct Pair(Blob);

impl Pair {
    #[inline]
    pub fn new(key: &[u8], value: &[u8]) -> Self {
        let (prefix, width) = length_prefix(key.len());
        Self(Blob::concat([&prefix[..width], key, value]))
    }

    /// The key and the value.
    #[inline]
    pub fn parts(&self) -> (&[u8], &[u8]) {
        split_prefixed(self.0.bytes())
    }

    pub fn value_mut(&mut self) -> &mut [u8] {
        let start = self.0.bytes().len() - self.parts().1.len();
        &mut self.0.bytes_mut()[start..]
    }
}

impl Item for Pair {
    #[inline]
    fn key(&self) -> &[u8] {
        self.parts().0
    }

    #[inline]
    fn blob(&self) -> &Blob {
        &self.0
    }

    #[inline]
    fn set_tag(&mut self, tag: u16) {
        self.0.set_tag(tag);
    }
}
