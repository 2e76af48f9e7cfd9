//! Sorted sets: the list of their commands, and those that work on single members or on the ends.

mod combining;
mod ranges;

use self::{
    combining::{Operation::*, Output, combine},
    ranges::{By, Form, count, range, remove_range},
};
use super::{
    Command, Keys, Outcome, SYNTAX,
    flags::*,
    parse,
    popping::{self, ALL_BUT_LAST, EndNames, Pop},
    sampling::Sample,
    scan,
};
use crate::{
    collections::{
        End::{self, Back, Front},
        Scored, SortedSet,
    },
    keyspace::{Edit, Keyspace},
    resp::{Args, DoubleText, Replies},
};

const READ: Flags = READONLY | FAST;
const GROW: Flags = WRITE | DENYOOM;
const WAIT: Flags = WRITE | BLOCKING | NOSCRIPT | FAST;
const SOURCES: Keys = Keys::Counted { at: 1, destination: false };
const STORED: Keys = Keys::Counted { at: 2, destination: true };
const ENDS: EndNames = [b"min", b"max"];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::data("bzmpop", -5, WRITE | BLOCKING, Keys::Counted { at: 2, destination: false }, |k, a, r| {
        zmpop(k, &Pop::many(a, true, ENDS)?, r)
    }),
    Command::data("bzpopmax", -3, WAIT, ALL_BUT_LAST, |k, a, r| bzpop(k, a, Back, r)),
    Command::data("bzpopmin", -3, WAIT, ALL_BUT_LAST, |k, a, r| bzpop(k, a, Front, r)),
    Command::data("zadd", -4, GROW | FAST, Keys::FIRST, |k, a, r| zadd(k, a, false, r)),
    Command::data("zcard", 2, READ, Keys::FIRST, zcard),
    Command::data("zcount", 4, READ, Keys::FIRST, |k, a, r| count(k, a, By::Score, r)),
    Command::data("zdiff", -3, READONLY, SOURCES, |k, a, r| combine(k, a, Difference, Output::Members, r)),
    Command::data("zdiffstore", -4, GROW, STORED, |k, a, r| combine(k, a, Difference, Output::Store, r)),
    Command::data("zincrby", 4, GROW | FAST, Keys::FIRST, |k, a, r| zadd(k, a, true, r)),
    Command::data("zinter", -3, READONLY, SOURCES, |k, a, r| combine(k, a, Intersection, Output::Members, r)),
    Command::data("zintercard", -3, READONLY, SOURCES, |k, a, r| combine(k, a, Intersection, Output::Count, r)),
    Command::data("zinterstore", -4, GROW, STORED, |k, a, r| combine(k, a, Intersection, Output::Store, r)),
    Command::data("zlexcount", 4, READ, Keys::FIRST, |k, a, r| count(k, a, By::Name, r)),
    Command::data("zmpop", -4, WRITE, SOURCES, |k, a, r| zmpop(k, &Pop::many(a, false, ENDS)?, r)),
    Command::data("zmscore", -3, READ, Keys::FIRST, zmscore),
    Command::data("zpopmax", -2, WRITE | FAST, Keys::FIRST, |k, a, r| zpop(k, a, Back, r)),
    Command::data("zpopmin", -2, WRITE | FAST, Keys::FIRST, |k, a, r| zpop(k, a, Front, r)),
    Command::data("zrandmember", -2, READONLY, Keys::FIRST, zrandmember),
    Command::data("zrange", -4, READONLY, Keys::FIRST, |k, a, r| range(k, a, Form::General, r)),
    Command::data("zrangebylex", -4, READONLY, Keys::FIRST, |k, a, r| range(k, a, Form::Up(By::Name), r)),
    Command::data("zrangebyscore", -4, READONLY, Keys::FIRST, |k, a, r| range(k, a, Form::Up(By::Score), r)),
    Command::data("zrangestore", -5, GROW, Keys::FIRST_TWO, |k, a, r| range(k, a, Form::Store, r)),
    Command::data("zrank", 3, READ, Keys::FIRST, |k, a, r| zrank(k, a, Front, r)),
    Command::data("zrem", -3, WRITE | FAST, Keys::FIRST, zrem),
    Command::data("zremrangebylex", 4, WRITE, Keys::FIRST, |k, a, r| remove_range(k, a, By::Name, r)),
    Command::data("zremrangebyrank", 4, WRITE, Keys::FIRST, |k, a, r| remove_range(k, a, By::Rank, r)),
    Command::data("zremrangebyscore", 4, WRITE, Keys::FIRST, |k, a, r| remove_range(k, a, By::Score, r)),
    Command::data("zrevrange", -4, READONLY, Keys::FIRST, |k, a, r| range(k, a, Form::Down(By::Rank), r)),
    Command::data("zrevrangebylex", -4, READONLY, Keys::FIRST, |k, a, r| range(k, a, Form::Down(By::Name), r)),
    Command::data("zrevrangebyscore", -4, READONLY, Keys::FIRST, |k, a, r| range(k, a, Form::Down(By::Score), r)),
    Command::data("zrevrank", 3, READ, Keys::FIRST, |k, a, r| zrank(k, a, Back, r)),
    Command::data("zscan", -3, READONLY, Keys::FIRST, zscan),
    Command::data("zscore", 3, READ, Keys::FIRST, zscore),
    Command::data("zunion", -3, READONLY, SOURCES, |k, a, r| combine(k, a, Union, Output::Members, r)),
    Command::data("zunionstore", -4, GROW, STORED, |k, a, r| combine(k, a, Union, Output::Store, r)),
];

/// The options of `ZADD`.
#[derive(Default)]
struct Adding {
    only_new: bool,
    only_old: bool,
    only_greater: bool,
    only_less: bool,
    counts_changed: bool,
    increments: bool,
}

impl Adding {
    /// Takes a word, if it is an option.
    #[inline]
    fn take(&mut self, word: &[u8]) -> bool {
        if !word.first().is_some_and(u8::is_ascii_alphabetic) {
            return false;
        }
        match parse::keyword(word).as_bytes() {
            b"nx" => self.only_new = true,
            b"xx" => self.only_old = true,
            b"gt" => self.only_greater = true,
            b"lt" => self.only_less = true,
            b"ch" => self.counts_changed = true,
            b"incr" => self.increments = true,
            _ => return false,
        }
        true
    }

    #[inline]
    fn check(&self, words: usize) -> Outcome {
        let error = if words == 0 || words % 2 == 1 {
            SYNTAX
        } else if self.only_new && self.only_old {
            "ERR XX and NX options at the same time are not compatible"
        } else if u8::from(self.only_new) + u8::from(self.only_greater) + u8::from(self.only_less) > 1 {
            "ERR GT, LT, and/or NX options at the same time are not compatible"
        } else if self.increments && words > 2 {
            "ERR INCR option supports a single increment-element pair"
        } else {
            return Ok(());
        };
        Err(error.into())
    }

    /// The score that a member is to have, if any is to be set. It may be NaN.
    #[inline]
    fn decide(&self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else { return (!self.only_old).then_some(given) };
        let new = if self.increments { old + given } else { given };
        let is_barred = self.only_new || (self.only_greater && new <= old) || (self.only_less && new >= old);
        (!is_barred).then_some(new)
    }
}

fn zadd(keys: &mut Keyspace, args: Args<'_>, increments: bool, reply: &mut Replies) -> Outcome {
    let mut options = Adding { increments, ..Adding::default() };
    let first = 2 + args.from(2).take_while(|word| options.take(word)).count();
    options.check(args.len() - first)?;
    // Nothing may change if any score is bad. Reading all but the first twice spares a vector.
    let mut first_score = Some(parse::double(&args[first])?);
    args.from(first + 2).pairs().try_for_each(|(score, _)| parse::double(score).map(drop))?;

    let (packing, mut set) = (keys.packing, keys.edit_or_create::<SortedSet>(&args[1])?);
    let (mut added, mut changed, mut new) = (0, 0, None);
    for (score, member) in args.from(first).pairs() {
        let given = first_score.take().map_or_else(|| parse::double(score), Ok)?;
        let old = set.update(member, &packing, |old| {
            new = options.decide(old, given);
            new.filter(|&new| !new.is_nan() && Some(new) != old)
        });
        if new.is_some_and(f64::is_nan) {
            return Err("ERR resulting score is not a number (NaN)".into());
        }
        added += usize::from(new.is_some() && old.is_none());
        changed += usize::from(new.is_some() && new != old);
    }
    set.changed_if_any(changed, if options.increments { "zincr" } else { "zadd" });
    if options.increments {
        write_score(new, reply);
    } else {
        reply.count(if options.counts_changed { changed } else { added });
    }
    Ok(())
}

fn zrem(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let mut set = keys.edit_or_create::<SortedSet>(&args[1])?;
    let removed = args.from(2).filter(|member| set.remove(member)).count();
    reply.count(set.changed_if_any(removed, "zrem"));
    Ok(())
}

fn zcard(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(keys.read(&args[1])?.map_or(0, SortedSet::len));
    Ok(())
}

fn write_score(score: Option<f64>, reply: &mut Replies) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

fn zscore(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    write_score(keys.read_or_empty::<SortedSet>(&args[1])?.score(&args[2]), reply);
    Ok(())
}

fn zmscore(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let set = keys.read_or_empty::<SortedSet>(&args[1])?;
    reply.array(args.len() - 2);
    args.from(2).for_each(|member| write_score(set.score(member), reply));
    Ok(())
}

fn zrank(keys: &mut Keyspace, args: Args<'_>, from: End, reply: &mut Replies) -> Outcome {
    let set = keys.read_or_empty::<SortedSet>(&args[1])?;
    reply.count_or_null(
        set.rank(&args[2]).map(|rank| if from == Front { rank } else { set.len() - 1 - rank }),
    );
    Ok(())
}

fn zrandmember(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let sample = Sample::parse(args, b"withscores")?;
    let set = keys.read_or_empty::<SortedSet>(&args[1])?;
    if let Some(sample) = sample {
        return sample.reply(reply, set.len(), set.iter().rev(), || set.random(), Replies::double);
    }
    reply.bulk_or_null(set.random().map(|(member, _)| member));
    Ok(())
}

fn zscan(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    scan::collection(keys, args, reply, |set: &SortedSet, cursor, options, found| {
        set.scan(cursor, options.count, |(member, score)| {
            if options.matches(member) {
                found.push(member);
                found.push(DoubleText::new(score).as_ref());
            }
        })
    })
}

#[inline]
fn write_scored((member, score): Scored<'_>, reply: &mut Replies) {
    reply.bulk(member);
    reply.double(score);
}

#[inline]
fn write_members<'a>(
    members: impl ExactSizeIterator<Item = Scored<'a>>,
    with_scores: bool,
    reply: &mut Replies,
) {
    if !with_scores {
        return reply.bulks(members.map(|(member, _)| member));
    }
    reply.pairs(members.len());
    for scored in members {
        reply.pair();
        write_scored(scored, reply);
    }
}

/// The name of the command, and of its event.
fn pop_name(end: End) -> &'static str {
    if end == Front { "zpopmin" } else { "zpopmax" }
}

/// Pops `count` members, which must be there. With `nested`, each is written in an array of its own.
fn pop_into(set: &mut Edit<'_, SortedSet>, end: End, count: usize, nested: bool, reply: &mut Replies) {
    let ranks = if end == Front { 0..count } else { set.len() - count..set.len() };
    for scored in set.walk(ranks.clone(), end) {
        if nested {
            reply.array(2);
        }
        write_scored(scored, reply);
    }
    set.remove_ranks(ranks);
    set.changed_if_any(count, pop_name(end));
}

fn zpop(keys: &mut Keyspace, args: Args<'_>, end: End, reply: &mut Replies) -> Outcome {
    let count = popping::count(args)?;
    let mut set = keys.edit_or_create::<SortedSet>(&args[1])?;
    let (taken, nested) = (count.unwrap_or(1).min(set.len()), count.is_some() && reply.is_resp3());
    reply.array(if nested { taken } else { 2 * taken });
    pop_into(&mut set, end, taken, nested, reply);
    Ok(())
}

fn bzpop(keys: &mut Keyspace, args: Args<'_>, end: End, reply: &mut Replies) -> Outcome {
    Pop::one(args, end)?.run(keys, reply, pop_name(end), |set, name, reply| {
        reply.array(3);
        reply.bulk(name);
        pop_into(set, end, 1, false, reply);
    })
}

fn zmpop(keys: &mut Keyspace, pop: &Pop<'_>, reply: &mut Replies) -> Outcome {
    pop.run::<SortedSet>(keys, reply, pop_name(pop.end), |set, name, reply| {
        let taken = pop.count.min(set.len());
        reply.array(2);
        reply.bulk(name);
        reply.array(taken);
        pop_into(set, pop.end, taken, true, reply);
    })
}
