//! What lists and sorted sets share in popping: the words that ask for it, and the wait when nothing is there.

use std::time::Duration;

use super::{Block, Keys, NOT_POSITIVE, Outcome, SYNTAX, parse};
use crate::{
    collections::End,
    keyspace::{Edit, Keyspace, Typed},
    resp::{Args, Replies},
};

/// The keys of `BLPOP` and its like, which end with their timeout.
pub const ALL_BUT_LAST: Keys = Keys::Range { first: 1, last: -2, step: 1 };

/// What a family calls its front and its back.
pub type EndNames = [&'static [u8]; 2];

pub fn end(word: &[u8], names: EndNames) -> Outcome<End> {
    let is_front = word.eq_ignore_ascii_case(names[0]);
    if is_front || word.eq_ignore_ascii_case(names[1]) {
        Ok(if is_front { End::Front } else { End::Back })
    } else {
        Err(SYNTAX.into())
    }
}

/// The count of a pop from one key, if it has one.
#[inline]
pub fn count(args: Args<'_>) -> Outcome<Option<usize>> {
    if args.len() > 3 {
        return Err(SYNTAX.into());
    }
    args.get(2).map(|word| parse::at_least(word, 0, NOT_POSITIVE)).transpose()
}

/// A pop from the first of several keys that is there.
pub struct Pop<'a> {
    names: Args<'a>,
    pub end: End,
    pub count: usize,
    /// The timeout, if it may block.
    wait: Option<Option<Duration>>,
}

impl<'a> Pop<'a> {
    /// Reads `key… timeout`.
    pub fn one(args: Args<'a>, end: End) -> Outcome<Self> {
        let last = args.len() - 1;
        Ok(Self {
            names: args.slice(1..last),
            end,
            count: 1,
            wait: Some(parse::timeout_seconds(&args[last])?),
        })
    }

    /// Reads `[timeout] numkeys key… end [COUNT count]`.
    pub fn many(args: Args<'a>, blocks: bool, ends: EndNames) -> Outcome<Self> {
        let first = 2 + usize::from(blocks);
        let after = first + parse::key_count(&args[first - 1])?;
        let end = end(args.get(after).ok_or(SYNTAX)?, ends)?;
        let (mut options, mut count) = (args.from(after + 1), None);
        while let Some(option) = options.next() {
            let word = options.next().filter(|_| count.is_none() && option.eq_ignore_ascii_case(b"count"));
            count = Some(parse::at_least(word.ok_or(SYNTAX)?, 1, "ERR count should be greater than 0")?);
        }
        let wait = blocks.then(|| parse::timeout_seconds(&args[1])).transpose()?;
        Ok(Self { names: args.slice(first..after), end, count: count.unwrap_or(1), wait })
    }

    /// Has `pop` take from the first key that is there and answer, and records that as the command `plain`.
    pub fn run<T: Typed>(
        &self,
        keys: &mut Keyspace,
        reply: &mut Replies,
        plain: &str,
        pop: impl FnOnce(&mut Edit<'_, T>, &[u8], &mut Replies),
    ) -> Outcome {
        for name in self.names.from(0) {
            if let Some(mut content) = keys.edit::<T>(name)? {
                pop(&mut content, name, reply);
                content.record_as([
                    plain.as_bytes(),
                    name,
                    itoa::Buffer::new().format(self.count).as_bytes(),
                ]);
                return Ok(());
            }
        }
        if let Some(timeout) = self.wait {
            return Err(Block::on(self.names.from(0), T::KIND, timeout).into());
        }
        reply.null_array();
        Ok(())
    }
}
