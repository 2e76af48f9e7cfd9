//! Reads the words that many commands share, with Redis's errors.

use std::{ops::Range, time::Duration};

use super::{NOT_FLOAT, NOT_INTEGER, Outcome, SYNTAX};
use crate::resp::{Words, parse_double, parse_integer};

/// An option's word in lower case, to match on. One too long to be an option matches nothing.
pub struct Keyword {
    bytes: [u8; 24],
    len: usize,
}

impl Keyword {
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

#[inline]
pub fn keyword(word: &[u8]) -> Keyword {
    let mut bytes = [0; 24];
    bytes.iter_mut().zip(word).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
    Keyword { bytes, len: word.len().min(bytes.len()) }
}

#[inline]
pub fn integer(word: &[u8]) -> Outcome<i64> {
    parse_integer(word).ok_or_else(|| NOT_INTEGER.into())
}

/// An integer from `least` up, with one error for all that can be wrong.
pub fn at_least(word: &[u8], least: usize, error: &'static str) -> Outcome<usize> {
    let number = parse_integer(word).and_then(|number| usize::try_from(number).ok());
    number.filter(|&number| number >= least).ok_or_else(|| error.into())
}

#[inline]
pub fn double(word: &[u8]) -> Outcome<f64> {
    parse_double(word).ok_or_else(|| NOT_FLOAT.into())
}

/// A double as C's `strtod` reads one: after any spaces, with nothing at all as 0, and too much as infinity.
pub fn lenient_double(word: &[u8]) -> Option<f64> {
    let text = word.split(|&byte| byte == 0).next().filter(|text| !text.is_empty()).unwrap_or(b"0");
    std::str::from_utf8(text.trim_ascii_start()).ok()?.parse().ok().filter(|number: &f64| !number.is_nan())
}

/// An integer whose sign says a direction or a mode, so that its opposite must be one too.
pub fn negatable(word: &[u8]) -> Outcome<i64> {
    match integer(word)? {
        i64::MIN => {
            Err(format!("ERR value is out of range, value must between {} and {}", -i64::MAX, i64::MAX)
                .into())
        }
        number => Ok(number),
    }
}

/// How many keys follow.
pub fn key_count(word: &[u8]) -> Outcome<usize> {
    at_least(word, 1, "ERR numkeys should be greater than 0")
}

/// The `LIMIT` of a count, where 0 is none.
pub fn limit(word: &[u8]) -> Outcome<usize> {
    at_least(word, 0, "ERR LIMIT can't be negative").map(|limit| if limit == 0 { usize::MAX } else { limit })
}

/// The offset and the count after the `LIMIT` of a range.
pub fn window(words: &mut Words<'_>) -> Outcome<(i64, i64)> {
    let (offset, count) = words.next().zip(words.next()).ok_or(SYNTAX)?;
    Ok((integer(offset)?, integer(count)?))
}

/// A blocking command's timeout in seconds. 0 is none.
pub fn timeout_seconds(word: &[u8]) -> Outcome<Option<Duration>> {
    let seconds = parse_double(word).ok_or("ERR timeout is not a float or out of range")?;
    timeout((seconds * 1000.0).ceil() as i64)
}

/// A timeout in whole milliseconds. 0 is none.
pub fn timeout_millis(word: &[u8]) -> Outcome<Option<Duration>> {
    timeout(parse_integer(word).ok_or("ERR timeout is not an integer or out of range")?)
}

fn timeout(millis: i64) -> Outcome<Option<Duration>> {
    match u64::try_from(millis) {
        Err(_) => Err("ERR timeout is negative".into()),
        Ok(_) if millis > i64::MAX - (1 << 42) => Err("ERR timeout is out of range".into()),
        Ok(millis) => Ok((millis > 0).then(|| Duration::from_millis(millis))),
    }
}

/// The positions from `start` to `stop`, both included, of `len` items. Negative ones count from the end.
#[inline]
pub fn ranks(start: i64, stop: i64, len: usize) -> Range<usize> {
    let from_end = |index: i64| if index < 0 { index + len as i64 } else { index };
    let (start, end) = (from_end(start).max(0), from_end(stop).saturating_add(1).min(len as i64));
    if start < end { start as usize..end as usize } else { 0..0 }
}

/// As [`ranks`], for the bytes or bits of a string, where an end before the start of it means its first.
pub fn offsets(start: i64, end: i64, len: usize) -> Range<usize> {
    if end < 0 && start < 0 && start > end { 0..0 } else { ranks(start, end.max(-(len as i64)), len) }
}
