//! The id of a stream's entry.

/// Ordered by time, then by sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub millis: u64,
    pub sequence: u64,
}

impl Id {
    pub const ZERO: Self = Self { millis: 0, sequence: 0 };
    pub const MAX: Self = Self { millis: u64::MAX, sequence: u64::MAX };

    #[inline]
    pub fn next(self) -> Option<Self> {
        u128::from(self).checked_add(1).map(Self::from)
    }

    pub fn previous(self) -> Option<Self> {
        u128::from(self).checked_sub(1).map(Self::from)
    }

    #[inline]
    pub fn text(self) -> IdText {
        let (mut text, mut digits) = (IdText { bytes: [b'-'; 41], len: 0 }, itoa::Buffer::new());
        for (number, gap) in [(self.millis, 1), (self.sequence, 0)] {
            let digits = digits.format(number).as_bytes();
            text.bytes[text.len..][..digits.len()].copy_from_slice(digits);
            text.len += digits.len() + gap;
        }
        text
    }
}

impl From<Id> for u128 {
    #[inline]
    fn from(id: Id) -> Self {
        Self::from(id.millis) << 64 | Self::from(id.sequence)
    }
}

impl From<u128> for Id {
    #[inline]
    fn from(number: u128) -> Self {
        Self { millis: (number >> 64) as u64, sequence: number as u64 }
    }
}

/// An id as clients see it.
pub struct IdText {
    bytes: [u8; 41],
    len: usize,
}

impl AsRef<[u8]> for IdText {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
