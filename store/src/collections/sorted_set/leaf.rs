//! A pack of scored members in order: a whole small sorted set, or one leaf of a large one's tree.

use crate::collections::{Pack, pack::same};

/// A member and its score, which is never NaN.
pub type Scored<'a> = (&'a [u8], f64);

#[inline]
pub fn precedes(one: Scored<'_>, other: Scored<'_>) -> bool {
    one.1 < other.1 || (one.1 == other.1 && one.0 < other.0)
}

#[inline]
pub fn decode(item: &[u8]) -> Scored<'_> {
    let (score, member) = item.split_first_chunk().expect("an item begins with its score");
    (member, f64::from_ne_bytes(*score))
}

/// The index, the offset and the score of a member.
#[inline]
pub fn find(pack: &Pack, member: &[u8]) -> Option<(usize, usize, f64)> {
    let (index, offset, item) = pack.find::<1>(|item| same(decode(item).0, member))?;
    Some((index, offset, decode(item).1))
}

/// The index and the offset of the first member that is not `below`, or of the end.
#[inline]
pub fn partition(pack: &Pack, below: impl Fn(Scored<'_>) -> bool) -> (usize, usize) {
    // Scores are often times or counts, which arrive in order.
    let is_all = pack.iter().next_back().is_none_or(|last| below(decode(last)));
    let first = if is_all { None } else { pack.find::<1>(|item| !below(decode(item))) };
    first.map_or((pack.len(), pack.end()), |(index, offset, _)| (index, offset))
}

#[inline]
pub fn insert(pack: &mut Pack, new: Scored<'_>) {
    let (_, offset) = partition(pack, |other| precedes(other, new));
    pack.insert(offset, [&new.1.to_ne_bytes(), new.0]);
}
