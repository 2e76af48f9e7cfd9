//! Ranges of a sorted set, by rank, by score or by name: reading, storing, counting and removing them.

use std::ops::{Bound, Range};

use super::write_members;
use crate::{
    collections::{End, SortedSet},
    commands::{Outcome, SYNTAX, parse},
    keyspace::Keyspace,
    resp::{Args, Replies},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Name,
}

/// A place in the order of names, which falls between members.
#[derive(Clone, Copy)]
enum Cut<'a> {
    First,
    Before(&'a [u8]),
    After(&'a [u8]),
    Last,
}

impl<'a> Cut<'a> {
    fn parse(word: &'a [u8], is_end: bool) -> Outcome<Self> {
        match (word, is_end) {
            (b"-", _) => Ok(Self::First),
            (b"+", _) => Ok(Self::Last),
            ([b'[', name @ ..], false) | ([b'(', name @ ..], true) => Ok(Self::Before(name)),
            ([b'(' | b'[', name @ ..], _) => Ok(Self::After(name)),
            _ => Err("ERR min or max not valid string range item".into()),
        }
    }

    fn rank(self, set: &SortedSet) -> usize {
        match self {
            Self::First => 0,
            Self::Before(name) => set.count_while(|(member, _)| member < name),
            Self::After(name) => set.count_while(|(member, _)| member <= name),
            Self::Last => set.len(),
        }
    }
}

fn score_bound(word: &[u8]) -> Outcome<Bound<f64>> {
    let bound = match word {
        [b'(', number @ ..] => parse::lenient_double(number).map(Bound::Excluded),
        number => parse::lenient_double(number).map(Bound::Included),
    };
    bound.ok_or_else(|| "ERR min or max is not a float".into())
}

enum Span<'a> {
    Ranks(i64, i64),
    Scores(Bound<f64>, Bound<f64>),
    Names(Cut<'a>, Cut<'a>),
}

impl<'a> Span<'a> {
    #[inline]
    fn parse(by: By, low: &'a [u8], high: &'a [u8]) -> Outcome<Self> {
        Ok(match by {
            By::Rank => Self::Ranks(parse::integer(low)?, parse::integer(high)?),
            By::Score => Self::Scores(score_bound(low)?, score_bound(high)?),
            By::Name => Self::Names(Cut::parse(low, false)?, Cut::parse(high, true)?),
        })
    }

    #[inline]
    fn ranks(&self, set: &SortedSet) -> Range<usize> {
        match *self {
            Self::Ranks(start, stop) => parse::ranks(start, stop, set.len()),
            Self::Scores(low, high) => set.ranks_by_score((low, high)),
            Self::Names(low, high) => {
                let start = low.rank(set);
                start..high.rank(set).max(start)
            }
        }
    }
}

pub fn count(keys: &mut Keyspace, args: Args<'_>, by: By, reply: &mut Replies) -> Outcome {
    let span = Span::parse(by, &args[2], &args[3])?;
    reply.count(span.ranks(keys.read_or_empty(&args[1])?).len());
    Ok(())
}

pub fn remove_range(keys: &mut Keyspace, args: Args<'_>, by: By, reply: &mut Replies) -> Outcome {
    let span = Span::parse(by, &args[2], &args[3])?;
    let mut set = keys.edit_or_create::<SortedSet>(&args[1])?;
    let ranks = span.ranks(&set);
    let event = match by {
        By::Rank => "zremrangebyrank",
        By::Score => "zremrangebyscore",
        By::Name => "zremrangebylex",
    };
    reply.count(set.changed_if_any(ranks.len(), event));
    set.remove_ranks(ranks);
    Ok(())
}

/// Which command reads the range. The older ones fix what the others take as options.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    General,
    Store,
    Up(By),
    Down(By),
}

struct Query<'a> {
    span: Span<'a>,
    from: End,
    /// A negative offset selects nothing, and a negative limit everything.
    offset: i64,
    limit: i64,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// `words` begin with the two ends of the range.
    #[inline]
    fn parse(words: &'a Args<'_>, form: Form) -> Outcome<Self> {
        let (mut by, mut from) = match form {
            Form::General | Form::Store => (None, None),
            Form::Up(by) => (Some(by), Some(End::Front)),
            Form::Down(by) => (Some(by), Some(End::Back)),
        };
        let (mut options, mut offset, mut limit, mut with_scores) = (words.from(2), 0, -1, false);
        while let Some(option) = options.next() {
            match parse::keyword(option).as_bytes() {
                b"withscores" if form != Form::Store => with_scores = true,
                b"limit" => (offset, limit) = parse::window(&mut options)?,
                b"rev" if from.is_none() => from = Some(End::Back),
                b"bylex" if by.is_none() => by = Some(By::Name),
                b"byscore" if by.is_none() => by = Some(By::Score),
                _ => return Err(SYNTAX.into()),
            }
        }
        let (by, from) = (by.unwrap_or(By::Rank), from.unwrap_or(End::Front));
        if by == By::Rank && limit != -1 {
            return Err(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX"
                    .into(),
            );
        }
        if by == By::Name && with_scores {
            return Err("ERR syntax error, WITHSCORES not supported in combination with BYLEX".into());
        }
        let low = usize::from(from == End::Back && by != By::Rank);
        Ok(Self { span: Span::parse(by, &words[low], &words[1 - low])?, from, offset, limit, with_scores })
    }

    #[inline]
    fn ranks(&self, set: &SortedSet) -> Range<usize> {
        let all = self.span.ranks(set);
        if let Span::Ranks(..) = self.span {
            return if self.from == End::Front { all } else { set.len() - all.end..set.len() - all.start };
        }
        let at_most = |count: i64, most: usize| usize::try_from(count).map_or(most, |count| count.min(most));
        let skipped = at_most(self.offset, all.len());
        let len = at_most(self.limit, all.len() - skipped);
        let start = if self.from == End::Front { all.start + skipped } else { all.end - skipped - len };
        start..start + len
    }
}

pub fn range(keys: &mut Keyspace, args: Args<'_>, form: Form, reply: &mut Replies) -> Outcome {
    let source = 1 + usize::from(form == Form::Store);
    let words = args.slice(source + 1..args.len());
    let query = Query::parse(&words, form)?;
    let (packing, set) = (keys.packing, keys.read_or_empty::<SortedSet>(&args[source])?);
    let ranks = query.ranks(set);
    if form == Form::Store {
        let mut result = SortedSet::default();
        set.walk(ranks, query.from).for_each(|(member, score)| _ = result.insert(member, score, &packing));
        reply.count(result.len());
        keys.store(&args[1], result, "zrangestore");
    } else {
        write_members(set.walk(ranks, query.from), query.with_scores, reply);
    }
    Ok(())
}
