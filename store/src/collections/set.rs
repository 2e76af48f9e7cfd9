//! A set: sorted integers or one pack while it is small, and then a dictionary.

use super::{Content, Dict, Item, Pack, Packing, Pair, integers::Integers, pack::same};
use crate::resp::parse_integer;

#[derive(Clone)]
pub enum Set {
    Integers(Integers),
    Packed(Pack),
    Large(Box<Dict<Pair>>),
}

/// A member's text. One set gives all its members in the same variant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Member<'a> {
    Stored(&'a [u8]),
    Digits([u8; 20], u8),
}

impl From<i64> for Member<'_> {
    fn from(number: i64) -> Self {
        let (mut buffer, mut digits) = (itoa::Buffer::new(), [0; 20]);
        let text = buffer.format(number).as_bytes();
        digits[..text.len()].copy_from_slice(text);
        Self::Digits(digits, text.len() as u8)
    }
}

impl AsRef<[u8]> for Member<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Stored(bytes) => bytes,
            Self::Digits(digits, len) => &digits[..usize::from(*len)],
        }
    }
}

impl Default for Set {
    fn default() -> Self {
        Self::Integers(Integers::default())
    }
}

/// The offset of a member.
#[inline]
fn find(pack: &Pack, member: &[u8]) -> Option<usize> {
    pack.find::<1>(|other| same(other, member)).map(|(_, offset, _)| offset)
}

impl Set {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Integers(integers) => integers.len(),
            Self::Packed(pack) => pack.len(),
            Self::Large(dict) => dict.len(),
        }
    }

    #[inline]
    pub fn contains(&self, member: &[u8]) -> bool {
        match self {
            Self::Integers(integers) => parse_integer(member).is_some_and(|it| integers.find(it).is_ok()),
            Self::Packed(pack) => find(pack, member).is_some(),
            Self::Large(dict) => dict.find(member).is_ok(),
        }
    }

    /// Adds a member, and says whether it is new.
    #[inline]
    pub fn insert(&mut self, member: &[u8], packing: &Packing) -> bool {
        let len = self.len();
        let packs = |member: &[u8]| {
            len < packing.set_max_listpack_entries && member.len() <= packing.set_max_listpack_value
        };
        match self {
            Self::Large(dict) => {
                let Err(place) = dict.find(member) else { return false };
                dict.insert_at(place, Pair::new(member, b""));
            }
            Self::Packed(pack) if find(pack, member).is_some() => return false,
            Self::Packed(pack) if packs(member) => pack.push(member),
            Self::Packed(_) => self.upgrade_with(member, false),
            Self::Integers(integers) => match parse_integer(member).map(|it| (it, integers.find(it))) {
                Some((_, Ok(_))) => return false,
                Some((number, Err(index))) if len < packing.set_max_intset_entries => {
                    integers.insert(index, number);
                }
                _ => self.upgrade_with(member, packs(member)),
            },
        }
        true
    }

    fn upgrade_with(&mut self, member: &[u8], to_pack: bool) {
        let members = self.iter().chain([Member::Stored(member)]);
        *self = if to_pack {
            Self::Packed(members.collect())
        } else {
            let mut dict = Box::<Dict<Pair>>::default();
            members.for_each(|member| drop(dict.insert(Pair::new(member.as_ref(), b""))));
            Self::Large(dict)
        };
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        match self {
            Self::Integers(integers) => {
                let index = parse_integer(member).and_then(|number| integers.find(number).ok());
                index.map(|index| integers.remove(index)).is_some()
            }
            Self::Packed(pack) => find(pack, member).map(|offset| pack.remove(offset, 1)).is_some(),
            Self::Large(dict) => dict.remove(member).is_some(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Member<'_>> {
        let (integers, packed, large) = match self {
            Self::Integers(integers) => (Some(integers.iter()), Default::default(), None),
            Self::Packed(pack) => (None, pack.iter(), None),
            Self::Large(dict) => (None, Default::default(), Some(dict.iter().map(Pair::key))),
        };
        let stored = packed.chain(large.into_iter().flatten()).map(Member::Stored);
        integers.into_iter().flatten().map(Member::from).chain(stored)
    }

    pub fn random(&self) -> Option<Member<'_>> {
        let index = || fastrand::usize(..self.len().max(1));
        match self {
            Self::Integers(integers) => integers.get(index()).map(Member::from),
            Self::Packed(pack) => pack.after(pack.offset(index())).next().map(Member::Stored),
            Self::Large(dict) => dict.random().map(|pair| Member::Stored(pair.key())),
        }
    }

    /// As [`Dict::scan`]. A small set is visited whole.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Member<'a>)) -> u64 {
        if let Self::Large(dict) = self {
            return dict.scan(cursor, count, |pair| visit(Member::Stored(pair.key())));
        }
        self.iter().for_each(visit);
        0
    }
}

impl Content for Set {
    #[inline]
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Integers(integers) => integers.heap_bytes(),
            Self::Packed(pack) => pack.heap_bytes(),
            Self::Large(dict) => dict.boxed_bytes(),
        }
    }

    #[inline]
    fn is_spent(&self) -> bool {
        self.len() == 0
    }

    /// Redis 7.0 has no name for a packed set.
    fn encoding(&self) -> &'static str {
        if matches!(self, Self::Integers(_)) { "intset" } else { "hashtable" }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn contents(set: &Set) -> BTreeSet<Vec<u8>> {
        set.iter().map(|member| member.as_ref().to_vec()).collect()
    }

    #[test]
    fn it_agrees_with_a_plain_set_in_every_form_and_gives_its_memory_back() {
        for (members, suffix) in [(80, ""), (2000, ""), (15, "x"), (2000, "x")] {
            let (mut set, mut model) = (Set::default(), BTreeSet::new());
            let mut random = fastrand::Rng::with_seed(1);
            for (inserts_in_10, scale, suffix) in [(9, 1, ""), (3, 1 << 16, suffix), (6, 1 << 50, "")] {
                let (clone, before) = (set.clone(), model.clone());
                for _ in 0..5000 {
                    let member = format!("{}{suffix}", random.i64(-members..members) * scale).into_bytes();
                    assert_eq!(set.contains(&member), model.contains(&member));
                    if random.u8(..10) < inserts_in_10 {
                        assert_eq!(set.insert(&member, &Packing::default()), model.insert(member));
                    } else {
                        assert_eq!(set.remove(&member), model.remove(&member));
                    }
                }
                assert_eq!(
                    (set.len(), contents(&set), contents(&clone)),
                    (model.len(), model.clone(), before)
                );
            }
            match &set {
                Set::Integers(integers) => assert!(members == 80 && integers.iter().is_sorted()),
                Set::Packed(_) => assert_eq!(members, 15),
                Set::Large(_) => assert_eq!(members, 2000),
            }
            assert!(model.iter().all(|member| set.remove(member)));
            assert!(set.is_spent() && set.heap_bytes() < 512, "{} bytes are left", set.heap_bytes());
        }
    }
}
