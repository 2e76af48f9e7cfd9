//! A sorted set: one pack while it is small, and then a dictionary of scores beside a counted tree.
//!
//! Every kind of range is first turned into ranks, which is all that reading and removing need.

mod leaf;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::{Bound, Range, RangeBounds};

pub use self::leaf::Scored;
use self::tree::Tree;
use super::{Content, Dict, End, Pack, Packing, Pair, footprint, pack::Items};

#[derive(Clone)]
pub enum SortedSet {
    Packed(Pack),
    Large(Box<Indexed>),
}

#[derive(Clone, Default)]
pub struct Indexed {
    scores: Dict<Pair>,
    order: Tree,
}

#[inline]
fn scored(pair: &Pair) -> Scored<'_> {
    let (member, score) = pair.parts();
    (member, leaf::decode(score).1)
}

impl Indexed {
    #[inline]
    fn update(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) -> Option<f64> {
        let found = self.scores.find(member);
        let old = found.ok().map(|place| scored(self.scores.at(place)).1);
        let Some(score) = decide(old).filter(|score| Some(score.to_bits()) != old.map(f64::to_bits)) else {
            return old;
        };
        match found {
            Ok(place) => self.scores.at_mut(place).value_mut().copy_from_slice(&score.to_ne_bytes()),
            Err(place) => _ = self.scores.insert_at(place, Pair::new(member, &score.to_ne_bytes())),
        }
        old.inspect(|&old| self.order.remove((member, old)));
        self.order.insert((member, score));
        old
    }
}

impl Default for SortedSet {
    fn default() -> Self {
        Self::Packed(Pack::default())
    }
}

impl SortedSet {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Packed(pack) => pack.len(),
            Self::Large(large) => large.scores.len(),
        }
    }

    #[inline]
    pub fn score(&self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Packed(pack) => leaf::find(pack, member).map(|(_, _, score)| score),
            Self::Large(large) => large.scores.get(member).map(|pair| scored(pair).1),
        }
    }

    pub fn rank(&self, member: &[u8]) -> Option<usize> {
        let own = (member, self.score(member)?);
        Some(self.count_while(|other| leaf::precedes(other, own)))
    }

    /// Gives a member a score, which must not be NaN, and returns the one that it had.
    pub fn insert(&mut self, member: &[u8], score: f64, packing: &Packing) -> Option<f64> {
        self.update(member, packing, |_| Some(score))
    }

    /// As [`Self::insert`], with the score that `decide` makes of the old one. `None` changes nothing.
    #[inline]
    pub fn update(
        &mut self,
        member: &[u8],
        packing: &Packing,
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Option<f64> {
        let pack = match self {
            Self::Packed(pack) => pack,
            Self::Large(large) => return large.update(member, decide),
        };
        let found = leaf::find(pack, member);
        let old = found.map(|(_, _, score)| score);
        let Some(score) = decide(old).filter(|score| Some(score.to_bits()) != old.map(f64::to_bits)) else {
            return old;
        };
        if let Some((_, offset, _)) = found {
            pack.remove(offset, 1);
        } else if pack.len() >= packing.zset_max_listpack_entries
            || member.len() > packing.zset_max_listpack_value
        {
            let mut large = Box::<Indexed>::default();
            for (member, score) in self.iter().chain([(member, score)]) {
                large.update(member, |_| Some(score));
            }
            *self = Self::Large(large);
            return None;
        }
        // Adding 0 turns -0 into 0, as a listpack does.
        leaf::insert(pack, (member, score + 0.0));
        old
    }

    /// The same set, packed if it is small enough.
    pub fn packed(self, packing: &Packing) -> Self {
        let is_short = |(member, _): Scored<'_>| member.len() <= packing.zset_max_listpack_value;
        if self.len() > packing.zset_max_listpack_entries || !self.iter().all(is_short) {
            return self;
        }
        let mut packed = Self::default();
        self.iter().for_each(|(member, score)| _ = packed.insert(member, score, packing));
        packed
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        match self {
            Self::Packed(pack) => leaf::find(pack, member).map(|(_, at, _)| pack.remove(at, 1)).is_some(),
            Self::Large(large) => {
                large.scores.remove(member).map(|pair| large.order.remove(scored(&pair))).is_some()
            }
        }
    }

    /// The ranks must be there.
    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        match self {
            Self::Packed(pack) => pack.remove(pack.offset(ranks.start), ranks.len()),
            Self::Large(large) => {
                for _ in ranks.clone() {
                    let (pack, index) = large.order.leaf_at(ranks.start);
                    let first = pack.after(pack.offset(index)).next().map(leaf::decode);
                    if let Some(pair) = first.and_then(|(member, _)| large.scores.remove(member)) {
                        large.order.remove(scored(&pair));
                    }
                }
            }
        }
    }

    /// How many members are `below`, which must hold of all up to some point and of none after it.
    pub fn count_while(&self, below: impl Fn(Scored<'_>) -> bool) -> usize {
        match self {
            Self::Packed(pack) => leaf::partition(pack, below).0,
            Self::Large(large) => large.order.count_while(below),
        }
    }

    /// The ranks of the members with these scores.
    pub fn ranks_by_score(&self, scores: impl RangeBounds<f64>) -> Range<usize> {
        let start = match scores.start_bound() {
            Bound::Included(&least) => self.count_while(|(_, score)| score < least),
            Bound::Excluded(&floor) => self.count_while(|(_, score)| score <= floor),
            Bound::Unbounded => 0,
        };
        let end = match scores.end_bound() {
            Bound::Included(&most) => self.count_while(|(_, score)| score <= most),
            Bound::Excluded(&ceiling) => self.count_while(|(_, score)| score < ceiling),
            Bound::Unbounded => self.len(),
        };
        start..end.max(start)
    }

    /// The members with these ranks, which must be there.
    #[inline]
    pub fn range(&self, ranks: Range<usize>) -> Members<'_> {
        Members { set: self, ranks, front: Items::default(), back: Items::default() }
    }

    /// As [`Self::range`], from either end.
    #[inline]
    pub fn walk(&self, ranks: Range<usize>, from: End) -> impl ExactSizeIterator<Item = Scored<'_>> {
        let mut members = self.range(ranks.clone());
        ranks.map(move |_| {
            let next = if from == End::Front { members.next() } else { members.next_back() };
            next.expect("there is a member for each rank")
        })
    }

    pub fn iter(&self) -> Members<'_> {
        self.range(0..self.len())
    }

    pub fn random(&self) -> Option<Scored<'_>> {
        self.range(fastrand::usize(..self.len().max(1))..self.len()).next()
    }

    /// As [`Dict::scan`]. A packed set is visited whole.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Scored<'a>)) -> u64 {
        if let Self::Large(large) = self {
            return large.scores.scan(cursor, count, |pair| visit(scored(pair)));
        }
        self.iter().for_each(visit);
        0
    }

    fn leaf_at(&self, rank: usize) -> (&Pack, usize) {
        match self {
            Self::Packed(pack) => (pack, rank),
            Self::Large(large) => large.order.leaf_at(rank),
        }
    }
}

/// Members and their scores, in order.
pub struct Members<'a> {
    set: &'a SortedSet,
    ranks: Range<usize>,
    /// What is left of the leaf at each end.
    front: Items<'a>,
    back: Items<'a>,
}

impl<'a> Iterator for Members<'a> {
    type Item = Scored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Scored<'a>> {
        let rank = self.ranks.next()?;
        let item = self.front.next().or_else(|| {
            let (pack, index) = self.set.leaf_at(rank);
            self.front = pack.after(pack.offset(index));
            self.front.next()
        });
        item.map(leaf::decode)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }
}

impl DoubleEndedIterator for Members<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next_back()?;
        let item = self.back.next_back().or_else(|| {
            let (pack, index) = self.set.leaf_at(rank);
            self.back = pack.before(pack.offset(index + 1));
            self.back.next_back()
        });
        item.map(leaf::decode)
    }
}

impl ExactSizeIterator for Members<'_> {}

impl Content for SortedSet {
    #[inline]
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Packed(pack) => pack.heap_bytes(),
            Self::Large(large) => {
                footprint(size_of::<Indexed>()) + large.scores.heap_bytes() + large.order.heap_bytes()
            }
        }
    }

    #[inline]
    fn is_spent(&self) -> bool {
        self.len() == 0
    }

    fn encoding(&self) -> &'static str {
        if matches!(self, Self::Packed(_)) { "listpack" } else { "skiplist" }
    }
}
