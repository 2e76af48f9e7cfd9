//! Finds commands in a client's bytes without copying them.

use std::{mem, ops::Range};

use super::{Args, split_words};

/// The longest inline command or length line.
const MOST_LINE: usize = 64 << 10;
/// The longest argument.
pub const MOST_BULK: usize = 512 << 20;
const MOST_ARGS: i64 = i32::MAX as i64;
/// The most commands in a batch.
pub const BATCH: usize = 32;

/// Input that cannot be a command. The texts are Redis's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("Protocol error: invalid multibulk length")]
    ArrayLength,
    #[error("Protocol error: invalid bulk length")]
    BulkLength,
    #[error("Protocol error: expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("Protocol error: too big inline request")]
    LongLine,
    #[error("Protocol error: unbalanced quotes in request")]
    Quotes,
}

/// Finds a batch of commands at a time, so that their keys can be fetched from memory together.
#[derive(Default)]
pub struct Parser {
    words: Vec<Range<usize>>,
    /// Where each command of the batch ends, in `words` and in the input.
    ends: Vec<(usize, usize)>,
    /// The words that an unfinished command still lacks, and where the next begins. With these, a long
    /// command that arrives in pieces is read once.
    missing: usize,
    at: usize,
}

impl Parser {
    /// Finds the commands at the front of `input`, and says whether there are any. Until there are, each
    /// call must pass the same bytes and more. A blank line is a command of no words.
    ///
    /// A caller may stop after any command of the batch, and pass the rest of the input again.
    pub fn parse(&mut self, input: &mut [u8]) -> Result<bool, ProtocolError> {
        self.ends.clear();
        if self.missing == 0 {
            self.words.clear();
            self.words.shrink_to(4096);
            self.at = 0;
            // Its quotes are resolved in place, so it can be read only once, and so only first.
            if input.first().is_some_and(|&first| first != b'*') {
                return self.parse_inline(input);
            }
        }
        loop {
            match self.parse_array(input) {
                Ok(true) => self.ends.push((self.words.len(), self.at)),
                unfinished if self.ends.is_empty() => return unfinished,
                _ => break,
            }
            if self.ends.len() == BATCH {
                break;
            }
        }
        self.missing = 0;
        Ok(true)
    }

    /// The commands found, each with the length of the input up to its end.
    #[inline]
    pub fn batch<'a>(&'a self, input: &'a [u8]) -> impl ExactSizeIterator<Item = (Args<'a>, usize)> {
        let mut first = 0;
        self.ends.iter().map(move |&(last, end)| {
            (Args { input, words: &self.words[mem::replace(&mut first, last)..last] }, end)
        })
    }

    pub fn heap_bytes(&self) -> usize {
        self.words.capacity() * size_of::<Range<usize>>()
    }

    fn parse_inline(&mut self, input: &mut [u8]) -> Result<bool, ProtocolError> {
        let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MOST_LINE)]) else {
            return if input.len() < MOST_LINE { Ok(false) } else { Err(ProtocolError::LongLine) };
        };
        split_words(&mut input[..end], &mut self.words).map_err(|_| ProtocolError::Quotes)?;
        self.ends.push((self.words.len(), end + 1));
        Ok(true)
    }

    #[inline]
    fn parse_array(&mut self, input: &[u8]) -> Result<bool, ProtocolError> {
        if self.missing == 0 {
            let rest @ [b'*', ..] = &input[self.at..] else { return Ok(false) };
            let Some((count, length)) = length_line(rest, ProtocolError::ArrayLength)? else {
                return Ok(false);
            };
            if count > MOST_ARGS {
                return Err(ProtocolError::ArrayLength);
            }
            (self.missing, self.at) = (count.max(0) as usize, self.at + length);
        }
        while self.missing > 0 {
            let Some(word) = parse_bulk(&input[self.at..], MOST_BULK)? else { return Ok(false) };
            self.words.push(self.at + word.start..self.at + word.end);
            self.at += word.end + 2;
            self.missing -= 1;
        }
        Ok(true)
    }
}

/// Finds the payload of the bulk string at the front of `input`, once it and its line end are all there.
#[inline]
pub fn parse_bulk(input: &[u8], most: usize) -> Result<Option<Range<usize>>, ProtocolError> {
    match input.first() {
        None => return Ok(None),
        Some(b'$') => {}
        Some(&other) => return Err(ProtocolError::NotBulk(other)),
    }
    let Some((length, start)) = length_line(input, ProtocolError::BulkLength)? else { return Ok(None) };
    let length = usize::try_from(length).ok().filter(|&length| length <= most);
    let end = start + length.ok_or(ProtocolError::BulkLength)?;
    Ok((input.len() >= end + 2).then_some(start..end))
}

/// Reads a type byte, a number and a line end. Returns the number and the line's length.
#[inline]
fn length_line(input: &[u8], invalid: ProtocolError) -> Result<Option<(i64, usize)>, ProtocolError> {
    const LONGEST: usize = "*-9223372036854775808\r".len();
    match *input {
        [_, ones @ b'0'..=b'9', b'\r', _, ..] => return Ok(Some(((ones - b'0').into(), 4))),
        [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', _, ..] => {
            return Ok(Some((((tens - b'0') * 10 + (ones - b'0')).into(), 5)));
        }
        _ => {}
    }
    match input.iter().take(LONGEST).position(|&byte| byte == b'\r') {
        Some(end) if end + 1 < input.len() => {
            Ok(Some((parse_integer(&input[1..end]).ok_or(invalid)?, end + 2)))
        }
        None if input.len() >= LONGEST => Err(invalid),
        _ => Ok(None),
    }
}

/// Reads an integer in the one spelling that Redis accepts: no sign but `-`, no spaces, no leading zeros.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (digits, sign) = match text {
        [b'0'] => return Some(0),
        [b'-', digits @ ..] => (digits, -1),
        digits => (digits, 1),
    };
    digits.first().filter(|&&first| first != b'0')?;
    digits.iter().try_fold(0i64, |sum, digit| {
        let digit = digit.is_ascii_digit().then(|| i64::from(digit - b'0'))?;
        sum.checked_mul(10)?.checked_add(sign * digit)
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::resp::Replies;

    type Command = Vec<Vec<u8>>;

    /// Feeds the parser `piece` bytes at a time.
    fn parse_all(bytes: &[u8], piece: usize) -> Result<Vec<Command>, ProtocolError> {
        let (mut parser, mut input, mut commands) = (Parser::default(), Vec::new(), Vec::new());
        for piece in bytes.chunks(piece) {
            input.extend(piece);
            while parser.parse(&mut input)? {
                let mut length = 0;
                // Stopping short of the batch's end must lose nothing.
                for (args, end) in parser.batch(&input).take(3) {
                    commands.push(args.from(0).map(<[u8]>::to_vec).collect());
                    length = end;
                }
                input.drain(..length);
            }
        }
        Ok(commands)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn commands_come_back_whole_however_they_are_split(
            commands in vec(vec(vec(any::<u8>(), 0..20), 0..5), 0..5),
            piece in 1..40usize,
        ) {
            let mut bytes = Replies::default();
            for command in &commands {
                bytes.array(command.len());
                command.iter().for_each(|word| bytes.bulk(word));
            }
            prop_assert_eq!(parse_all(bytes.bytes(), piece), Ok(commands));
        }

        #[test]
        fn any_bytes_give_the_same_result_however_they_are_split(text in "[*$0-2a \"\\\\\r\n-]{0,40}") {
            prop_assert_eq!(parse_all(text.as_bytes(), 1), parse_all(text.as_bytes(), 64));
        }

        #[test]
        fn integers_are_read_only_in_their_one_spelling(text in "[+ -]?[0-9]{0,20}") {
            let expected = text.parse().ok().filter(|number: &i64| number.to_string() == text);
            prop_assert_eq!(parse_integer(text.as_bytes()), expected);
        }
    }

    #[test]
    fn lengths_past_the_limits_are_refused_before_their_data() {
        assert_eq!(parse_all(b"*1\r\n$536870913\r\n", 64), Err(ProtocolError::BulkLength));
        assert_eq!(parse_all(b"*1\r\n$-1\r\n", 64), Err(ProtocolError::BulkLength));
        assert_eq!(parse_all(b"*2147483648\r\n", 64), Err(ProtocolError::ArrayLength));
        assert_eq!(parse_all(b"*1\r\n*1\r\n", 64), Err(ProtocolError::NotBulk(b'*')));
        assert_eq!(parse_all(&[b'a'; MOST_LINE], 4096), Err(ProtocolError::LongLine));
    }
}
