//! Finds commands in a client's bytes without copying them.

use std::ops::{Index, Range};

use super::split_words;

/// The longest inline command or length line.
const MOST_LINE: usize = 64 << 10;
/// The longest argument.
const MOST_BULK: usize = 512 << 20;
const MOST_ARGS: i64 = i32::MAX as i64;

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

/// The words of one command; the first is its name.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    input: &'a [u8],
    words: &'a [Range<usize>],
}

impl<'a> Args<'a> {
    pub fn len(self) -> usize {
        self.words.len()
    }

    pub fn get(self, at: usize) -> Option<&'a [u8]> {
        self.words.get(at).map(|word| &self.input[word.clone()])
    }

    /// The words from `first` on.
    pub fn from(self, first: usize) -> impl Iterator<Item = &'a [u8]> {
        self.words.iter().skip(first).map(|word| &self.input[word.clone()])
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    fn index(&self, at: usize) -> &[u8] {
        &self.input[self.words[at].clone()]
    }
}

/// Remembers how far it got, so that a command arriving in pieces is read once.
#[derive(Default)]
pub struct Parser {
    words: Vec<Range<usize>>,
    /// The words that the unfinished command still lacks, and where the next begins.
    missing: usize,
    at: usize,
}

impl Parser {
    /// Returns the command at the front of `input` and its length in bytes. Until then, each call must
    /// pass the same bytes and more. A blank line is a command of no words.
    pub fn parse<'a>(&'a mut self, input: &'a mut [u8]) -> Result<Option<(Args<'a>, usize)>, ProtocolError> {
        if self.missing == 0 {
            self.words.clear();
            self.words.shrink_to(1024);
            match input.first() {
                None => return Ok(None),
                Some(b'*') => {
                    let Some((count, end)) = length_line(input, ProtocolError::ArrayLength)? else {
                        return Ok(None);
                    };
                    if count > MOST_ARGS {
                        return Err(ProtocolError::ArrayLength);
                    }
                    (self.missing, self.at) = (count.max(0) as usize, end);
                }
                Some(_) => {
                    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MOST_LINE)]) else {
                        return if input.len() < MOST_LINE { Ok(None) } else { Err(ProtocolError::LongLine) };
                    };
                    split_words(&mut input[..end], &mut self.words).map_err(|_| ProtocolError::Quotes)?;
                    self.at = end + 1;
                }
            }
        }
        while self.missing > 0 {
            let Some(word) = parse_bulk(&input[self.at..], MOST_BULK)? else { return Ok(None) };
            self.words.push(self.at + word.start..self.at + word.end);
            self.at += word.end + 2;
            self.missing -= 1;
        }
        Ok(Some((Args { input, words: &self.words }, self.at)))
    }
}

/// Finds the payload of the bulk string at the front of `input`, once it and its line end are all there.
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
fn length_line(input: &[u8], invalid: ProtocolError) -> Result<Option<(i64, usize)>, ProtocolError> {
    const LONGEST: usize = "*-9223372036854775808\r".len();
    match input.iter().take(LONGEST).position(|&byte| byte == b'\r') {
        Some(end) if end + 1 < input.len() => {
            Ok(Some((parse_integer(&input[1..end]).ok_or(invalid)?, end + 2)))
        }
        None if input.len() >= LONGEST => Err(invalid),
        _ => Ok(None),
    }
}

/// Reads an integer in the one spelling that Redis accepts: no sign but `-`, no spaces, no leading zeros.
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
            while let Some((args, length)) = parser.parse(&mut input)? {
                commands.push(args.from(0).map(<[u8]>::to_vec).collect());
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
