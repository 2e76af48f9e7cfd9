//! What the commands of the `SCAN` family share: their options and the shape of their reply.

use super::{Outcome, SYNTAX, parse};
use crate::{
    collections::Pack,
    glob,
    keyspace::{Keyspace, Typed},
    resp::{Args, Replies, Words},
};

pub struct Scan<'a> {
    pub count: usize,
    pattern: Option<&'a [u8]>,
    /// `TYPE`, which only `SCAN` itself takes.
    pub kind: Option<&'a [u8]>,
}

pub fn cursor(word: &[u8]) -> Outcome<u64> {
    let text = std::str::from_utf8(word).unwrap_or("?");
    let signed = || text.parse::<i64>().map(|cursor| cursor as u64);
    text.parse()
        .or_else(|_| if text.is_empty() { Ok(0) } else { signed() })
        .map_err(|_| "ERR invalid cursor".into())
}

impl<'a> Scan<'a> {
    pub fn parse(mut options: Words<'a>, takes_type: bool) -> Outcome<Self> {
        let mut scan = Self { count: 10, pattern: None, kind: None };
        while let Some(option) = options.next() {
            let value = options.next().ok_or(SYNTAX)?;
            match parse::keyword(option).as_bytes() {
                b"count" => {
                    scan.count =
                        usize::try_from(parse::integer(value)?).ok().filter(|&n| n > 0).ok_or(SYNTAX)?
                }
                b"match" => scan.pattern = Some(value),
                b"type" if takes_type => scan.kind = Some(value),
                _ => return Err(SYNTAX.into()),
            }
        }
        Ok(scan)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches(pattern, name))
    }
}

/// Writes the next cursor and the header for `words` strings, which the caller then writes.
pub fn reply_head(reply: &mut Replies, cursor: u64, words: usize) {
    reply.array(2);
    reply.bulk_integer(cursor);
    reply.array(words);
}

/// Answers `key cursor [option…]`. `step` adds the words that it finds to a pack, and returns the next cursor.
pub fn collection<T: Typed>(
    keys: &mut Keyspace,
    args: Args<'_>,
    reply: &mut Replies,
    step: impl FnOnce(&T, u64, &Scan<'_>, &mut Pack) -> u64,
) -> Outcome {
    let (cursor, mut found) = (cursor(&args[2])?, Pack::default());
    let next = match keys.read(&args[1])? {
        Some(content) => step(content, cursor, &Scan::parse(args.from(3), false)?, &mut found),
        None => 0,
    };
    reply_head(reply, next, found.len());
    found.iter().for_each(|word| reply.bulk(word));
    Ok(())
}
