//! Unions, intersections and differences of sorted sets. A plain set takes part with scores of 1.

use super::write_members;
use crate::{
    collections::{Member, Packing, Set, SortedSet},
    commands::{Outcome, SYNTAX, parse},
    keyspace::{Entry, Keyspace, Typed, WrongType},
    resp::{Args, Replies, Words, parse_double},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Members,
    Count,
    Store,
}

/// One of its two sets is empty.
struct Source<'a> {
    sorted: &'a SortedSet,
    plain: &'a Set,
    weight: f64,
}

impl<'a> Source<'a> {
    fn of(entry: Option<&'a Entry>) -> Result<Self, WrongType> {
        let mut source = Self { sorted: SortedSet::empty(), plain: Set::empty(), weight: 1.0 };
        if let Some(entry) = entry {
            match entry.content() {
                Ok(sorted) => source.sorted = sorted,
                Err(WrongType) => source.plain = entry.content()?,
            }
        }
        Ok(source)
    }

    fn len(&self) -> usize {
        self.sorted.len() + self.plain.len()
    }

    /// The members, with their weighted scores.
    fn iter(&self) -> impl Iterator<Item = (Member<'a>, f64)> {
        let sorted = self.sorted.iter().map(|(member, score)| (Member::Stored(member), score));
        let all = sorted.chain(self.plain.iter().map(|member| (member, 1.0)));
        all.map(|(member, score)| (member, number_or_zero(score * self.weight)))
    }

    /// Weighted, and so possibly NaN.
    fn score(&self, member: Member<'_>) -> Option<f64> {
        let plain = || self.plain.contains(member.as_ref()).then_some(1.0);
        self.sorted.score(member.as_ref()).or_else(plain).map(|score| score * self.weight)
    }
}

fn number_or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

type Aggregate = fn(f64, f64) -> f64;

const SUM: Aggregate = |total, score| number_or_zero(total + score);

struct Options {
    aggregate: Aggregate,
    with_scores: bool,
    limit: usize,
}

impl Options {
    /// The weights go to `sources`.
    fn parse(
        mut words: Words<'_>,
        operation: Operation,
        output: Output,
        sources: &mut [Source<'_>],
    ) -> Outcome<Self> {
        let mut options = Self { aggregate: SUM, with_scores: false, limit: usize::MAX };
        let is_weighted = operation != Operation::Difference && output != Output::Count;
        while let Some(word) = words.next() {
            match parse::keyword(word).as_bytes() {
                b"weights" if is_weighted && words.len() >= sources.len() => {
                    for (source, word) in sources.iter_mut().zip(&mut words) {
                        source.weight = parse_double(word).ok_or("ERR weight value is not a float")?;
                    }
                }
                b"aggregate" if is_weighted => {
                    options.aggregate = match parse::keyword(words.next().ok_or(SYNTAX)?).as_bytes() {
                        b"sum" => SUM,
                        b"min" => |least, score| if score < least { score } else { least },
                        b"max" => |most, score| if score > most { score } else { most },
                        _ => return Err(SYNTAX.into()),
                    }
                }
                b"withscores" if output == Output::Members => options.with_scores = true,
                b"limit" if output == Output::Count => {
                    options.limit = parse::limit(words.next().ok_or(SYNTAX)?)?
                }
                _ => return Err(SYNTAX.into()),
            }
        }
        Ok(options)
    }
}

fn common<'a>(sources: &[Source<'a>], aggregate: Aggregate) -> impl Iterator<Item = (Member<'a>, f64)> {
    sources[0].iter().filter_map(move |(member, score)| {
        let add = |total, source: &Source<'_>| Some(aggregate(total, source.score(member)?));
        Some((member, sources[1..].iter().try_fold(score, add)?))
    })
}

/// The result is not packed, since that would lose the sign of a -0.
fn build(operation: Operation, sources: &[Source<'_>], aggregate: Aggregate) -> SortedSet {
    let (mut result, packing) = (SortedSet::Large(Box::default()), &Packing::default());
    let add = |(member, score): (Member<'_>, f64)| {
        result.update(member.as_ref(), packing, |old| Some(old.map_or(score, |old| aggregate(old, score))));
    };
    match operation {
        Operation::Union => sources.iter().flat_map(Source::iter).for_each(add),
        Operation::Intersection => common(sources, aggregate).for_each(add),
        Operation::Difference => {
            let is_own = |member| sources[1..].iter().all(|source| source.score(member).is_none());
            sources[0].iter().filter(|(member, _)| is_own(*member)).for_each(add);
        }
    }
    result
}

pub fn combine(
    keys: &mut Keyspace,
    args: Args<'_>,
    operation: Operation,
    output: Output,
    reply: &mut Replies,
) -> Outcome {
    let first = 2 + usize::from(output == Output::Store);
    let Ok(count @ 1..) = usize::try_from(parse::integer(&args[first - 1])?) else {
        let name = String::from_utf8_lossy(&args[0]).to_lowercase();
        return Err(format!("ERR at least 1 input key is needed for '{name}' command").into());
    };
    if count > args.len() - first {
        return Err(SYNTAX.into());
    }
    let (packing, names) = (keys.packing, args.slice(first..first + count).from(0));
    let mut sources = keys.get_all(names).map(Source::of).collect::<Result<Vec<_>, _>>()?;
    let options = Options::parse(args.from(first + count), operation, output, &mut sources)?;
    // The smallest leads an intersection. A union adds in the same order, to round as Redis does.
    if operation != Operation::Difference {
        sources.sort_by_key(Source::len);
    }
    let result = || build(operation, &sources, options.aggregate);
    match output {
        Output::Count => reply.count(common(&sources, SUM).take(options.limit).count()),
        Output::Members => write_members(result().iter(), options.with_scores, reply),
        Output::Store => {
            let event = match operation {
                Operation::Union => "zunionstore",
                Operation::Intersection => "zinterstore",
                Operation::Difference => "zdiffstore",
            };
            let result = result().packed(&packing);
            reply.count(result.len());
            keys.store(&args[1], result, event);
        }
    }
    Ok(())
}
