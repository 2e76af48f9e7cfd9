//! Random members of a hash, a set or a sorted set.

use std::{collections::HashSet, hash::Hash};

use super::{Outcome, SYNTAX, parse};
use crate::resp::{Args, MOST_BULK, Replies};

/// A negative count allows repeats, so only this bounds the work that it asks for.
const MOST_REPEATS: u64 = 1 << 24;
const OUT_OF_RANGE: &str = "ERR value is out of range";

/// `count` different members, or all if there are no more. `random` gives any one of the `len` in `all`.
pub fn distinct<M: Copy + Eq + Hash, V>(
    count: usize,
    len: usize,
    all: impl Iterator<Item = (M, V)>,
    random: impl FnMut() -> Option<(M, V)>,
) -> Vec<(M, V)> {
    if count <= len / 3 {
        let mut seen = HashSet::with_capacity_and_hasher(count, ahash::RandomState::new());
        return std::iter::from_fn(random).filter(|(member, _)| seen.insert(*member)).take(count).collect();
    }
    let mut chosen: Vec<_> = all.collect();
    while chosen.len() > count {
        chosen.swap_remove(fastrand::usize(..chosen.len()));
    }
    chosen
}

/// The words `count [WITH…]`.
pub struct Sample {
    count: i64,
    with_values: bool,
}

impl Sample {
    /// `None` if there is no count. `option` is the word that asks for values too.
    pub fn parse(args: Args<'_>, option: &[u8]) -> Outcome<Option<Self>> {
        let Some(count) = args.get(2).map(parse::negatable).transpose()? else { return Ok(None) };
        let with_values = args.len() > 3;
        if args.len() > 4 || (with_values && !args[3].eq_ignore_ascii_case(option)) {
            return Err(SYNTAX.into());
        }
        if with_values && count.abs() > i64::MAX / 2 {
            return Err(OUT_OF_RANGE.into());
        }
        Ok(Some(Self { count, with_values }))
    }

    /// Answers from a collection that is given as to [`distinct`].
    pub fn reply<M: Copy + Eq + Hash + AsRef<[u8]>, V: Copy>(
        &self,
        reply: &mut Replies,
        len: usize,
        all: impl Iterator<Item = (M, V)>,
        mut random: impl FnMut() -> Option<(M, V)>,
        write_value: impl Fn(&mut Replies, V),
    ) -> Outcome {
        let count = self.count.unsigned_abs() as usize;
        let head =
            |reply: &mut Replies, len| if self.with_values { reply.pairs(len) } else { reply.array(len) };
        let write = |reply: &mut Replies, (member, value): (M, V)| {
            if self.with_values {
                reply.pair();
                reply.bulk(member);
                write_value(reply, value);
            } else {
                reply.bulk(member);
            }
        };
        if self.count >= 0 || len == 0 {
            let chosen = distinct(count, len, all, random);
            head(reply, chosen.len());
            chosen.into_iter().for_each(|item| write(reply, item));
            return Ok(());
        }
        if count as u64 > MOST_REPEATS {
            return Err(OUT_OF_RANGE.into());
        }
        // A pick from a pack walks it, so many picks are quicker from a copy.
        let listed: Vec<_> = if count > len { all.collect() } else { Vec::new() };
        let most_bytes = reply.bytes().len() + MOST_BULK;
        head(reply, count);
        for item in std::iter::from_fn(|| fastrand::choice(&listed).copied().or_else(&mut random)).take(count)
        {
            if reply.bytes().len() > most_bytes {
                return Err(OUT_OF_RANGE.into());
            }
            write(reply, item);
        }
        Ok(())
    }
}
