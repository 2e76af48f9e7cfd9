//! A cluster's hash slots, and the index of a database's keys by slot.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use super::{Entry, FENCE_PREFIX};
use crate::collections::{Hashed, Item};

/// One of the 16,384 parts into which a cluster divides the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u16")]
pub struct Slot(u16);

impl Slot {
    /// How many there are.
    pub const COUNT: usize = 1 << 14;

    /// Only the part between the first braces counts, unless it is empty. A key's fence goes with the key.
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        let key = key.strip_prefix(FENCE_PREFIX).unwrap_or(key);
        let tag = memchr::memchr(b'{', key).and_then(|open| {
            let rest = &key[open + 1..];
            Some(&rest[..memchr::memchr(b'}', rest).filter(|&length| length > 0)?])
        });
        Self(crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % Self::COUNT as u16)
    }

    /// None if there is no such slot.
    pub fn new(number: impl TryInto<u16>) -> Option<Self> {
        number.try_into().ok().filter(|&number| usize::from(number) < Self::COUNT).map(Self)
    }

    /// Its number.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// This one, and all up to `last`.
    pub fn through(self, last: Self) -> impl Iterator<Item = Self> {
        (self.0..=last.0).map(Self)
    }

    /// All of them.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u16).map(Self)
    }
}

impl TryFrom<u16> for Slot {
    type Error = &'static str;

    fn try_from(number: u16) -> Result<Self, Self::Error> {
        Self::new(number).ok_or("there is no such slot")
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One slot's keys, each by the hash under which the database finds it.
#[derive(Clone, Default)]
pub struct Tenants {
    pub(super) keys: BTreeSet<Hashed>,
    pub bytes: usize,
}

impl Tenants {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        self.keys.insert(Hashed::of(entry.key()));
    }

    pub(super) fn remove(&mut self, entry: &Entry) {
        self.keys.remove(&Hashed::of(entry.key()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_the_crc16_of_the_key_or_of_its_tag() {
        let slot = |key: &str| Slot::of(key.as_bytes());
        assert_eq!([slot("123456789"), slot("foo")], [Slot(0x31c3), Slot(12182)]);
        assert_eq!(
            [slot("a{foo}b{c}"), slot("__fence__:foo"), slot("x{{foo}}")],
            [slot("foo"), slot("foo"), slot("{foo")]
        );
        assert_ne!(slot("{}{foo}"), slot("foo"));
    }
}
