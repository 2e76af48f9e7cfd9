//! The ways in which commands spell an entry's id.

use crate::{collections::stream::Id, commands::Outcome};

const INVALID: &str = "ERR Invalid stream ID specified as stream command argument";
const LONGEST: usize = 127;

fn number(digits: &[u8]) -> Outcome<u64> {
    let number = std::str::from_utf8(digits.trim_ascii_start()).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| INVALID.into())
}

fn with_default(word: &[u8], sequence: u64) -> Outcome<Id> {
    match memchr::memchr(b'-', word) {
        _ if word.len() > LONGEST => Err(INVALID.into()),
        Some(dash) => Ok(Id { millis: number(&word[..dash])?, sequence: number(&word[dash + 1..])? }),
        None => Ok(Id { millis: number(word)?, sequence }),
    }
}

/// `millis-sequence`, or `millis` alone.
pub fn strict(word: &[u8]) -> Outcome<Id> {
    with_default(word, 0)
}

/// Also `-` and `+`. `sequence` completes an id that has none.
pub fn lenient(word: &[u8], sequence: u64) -> Outcome<Id> {
    match word {
        b"-" => Ok(Id::ZERO),
        b"+" => Ok(Id::MAX),
        _ => with_default(word, sequence),
    }
}

/// The first id of an interval. `(` excludes the one that it precedes.
pub fn start(word: &[u8]) -> Outcome<Id> {
    let Some(excluded) = word.strip_prefix(b"(") else { return lenient(word, 0) };
    Ok(strict(excluded)?.next().ok_or("ERR invalid start ID for the interval")?)
}

/// The last id of an interval.
pub fn end(word: &[u8]) -> Outcome<Id> {
    let Some(excluded) = word.strip_prefix(b"(") else { return lenient(word, u64::MAX) };
    Ok(with_default(excluded, u64::MAX)?.previous().ok_or("ERR invalid end ID for the interval")?)
}

/// The id that `XADD` asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Any,
    At(u64),
    Exactly(Id),
}

impl Wanted {
    pub fn parse(word: &[u8]) -> Outcome<Self> {
        word.strip_suffix(b"-*")
            .map_or_else(|| strict(word).map(Self::Exactly), |millis| number(millis).map(Self::At))
    }

    /// The id for the entry that follows `last`.
    #[inline]
    pub fn after(self, last: Id, now: u64) -> Outcome<Id> {
        let next = last
            .next()
            .ok_or("ERR The stream has exhausted the last possible ID, unable to add more items")?;
        match self {
            Self::Any => Ok(next.max(Id { millis: now, sequence: 0 })),
            Self::At(millis) if millis >= next.millis => Ok(next.max(Id { millis, sequence: 0 })),
            Self::Exactly(id) if id >= next => Ok(id),
            _ => {
                Err("ERR The ID specified in XADD is equal or smaller than the target stream top item".into())
            }
        }
    }
}
