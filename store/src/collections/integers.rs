//! A small set of integers, sorted, each in as few bytes as the widest needs.

use super::footprint;

#[derive(Clone, Default)]
pub struct Integers {
    bytes: Vec<u8>,
    /// Each takes `2 << shift` bytes.
    shift: u8,
}

#[inline]
fn decode<const WIDTH: usize>(bytes: &[u8; WIDTH]) -> i64 {
    let mut wide = [0; 8];
    wide[8 - WIDTH..].copy_from_slice(bytes);
    i64::from_le_bytes(wide) >> (64 - 8 * WIDTH)
}

impl Integers {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() >> (self.shift + 1)
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        footprint(self.bytes.capacity())
    }

    pub fn get(&self, index: usize) -> Option<i64> {
        match self.shift {
            0 => self.bytes.as_chunks().0.get(index).map(decode::<2>),
            1 => self.bytes.as_chunks().0.get(index).map(decode::<4>),
            _ => self.bytes.as_chunks().0.get(index).map(decode::<8>),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = i64> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    /// The index of a number, or else the one that it would have.
    #[inline]
    pub fn find(&self, number: i64) -> Result<usize, usize> {
        match self.shift {
            0 => self.bytes.as_chunks().0.binary_search_by_key(&number, decode::<2>),
            1 => self.bytes.as_chunks().0.binary_search_by_key(&number, decode::<4>),
            _ => self.bytes.as_chunks().0.binary_search_by_key(&number, decode::<8>),
        }
    }

    /// `index` must be the one that [`Self::find`] gave.
    pub fn insert(&mut self, index: usize, number: i64) {
        let shift = u8::from(i16::try_from(number).is_err()) + u8::from(i32::try_from(number).is_err());
        if shift > self.shift {
            let mut bytes = Vec::with_capacity(footprint((self.len() + 1) << (shift + 1)));
            bytes.extend(self.iter().flat_map(|old| old.to_le_bytes().into_iter().take(2 << shift)));
            *self = Self { bytes, shift };
        }
        let (width, end) = (2 << self.shift, self.bytes.len());
        self.bytes.reserve_exact(footprint(end + width) - end);
        self.bytes.extend_from_slice(&number.to_le_bytes()[..width]);
        self.bytes[index * width..].rotate_right(width);
    }

    pub fn remove(&mut self, index: usize) {
        let width = 2 << self.shift;
        self.bytes.drain(index * width..(index + 1) * width);
        if self.bytes.capacity() > 2 * self.bytes.len() + 64 {
            self.bytes.shrink_to(footprint(self.bytes.len()));
        }
    }
}
