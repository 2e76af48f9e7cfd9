//! Splits a line into words as Redis does, for inline commands and configuration files.

use std::ops::Range;

/// A quote is not closed, or is followed by something other than a space.
#[derive(Debug, PartialEq, Eq)]
pub struct UnbalancedQuotes;

/// Appends the place of each word to `words`. Quotes and escapes are resolved in place.
pub fn split_words(line: &mut [u8], words: &mut Vec<Range<usize>>) -> Result<(), UnbalancedQuotes> {
    let mut read = 0;
    loop {
        while line.get(read).is_some_and(u8::is_ascii_whitespace) {
            read += 1;
        }
        if read == line.len() {
            return Ok(());
        }
        let (start, mut write, mut quote) = (read, read, None);
        loop {
            let (byte, width) = match (quote, &line[read..]) {
                (None, []) => break,
                (None, [space, ..]) if space.is_ascii_whitespace() => break,
                (None, [opening @ (b'"' | b'\''), ..]) => {
                    (quote, read) = (Some(*opening), read + 1);
                    continue;
                }
                (Some(_), []) => return Err(UnbalancedQuotes),
                (Some(quote), [closing, rest @ ..]) if *closing == quote => {
                    if rest.first().is_some_and(|next| !next.is_ascii_whitespace()) {
                        return Err(UnbalancedQuotes);
                    }
                    read += 1;
                    break;
                }
                (Some(b'"'), [b'\\', escape @ ..]) if !escape.is_empty() => unescape(escape),
                (Some(b'\''), [b'\\', b'\'', ..]) => (b'\'', 2),
                (_, [byte, ..]) => (*byte, 1),
            };
            line[write] = byte;
            (write, read) = (write + 1, read + width);
        }
        words.push(start..write);
    }
}

/// The byte that the text after a backslash stands for, and the escape's whole width.
fn unescape(escape: &[u8]) -> (u8, usize) {
    let digit = |at: usize| escape.get(at).and_then(|&byte| char::from(byte).to_digit(16));
    match (escape[0], digit(1), digit(2)) {
        (b'x', Some(high), Some(low)) => ((high * 16 + low) as u8, 4),
        (b'n', ..) => (b'\n', 2),
        (b'r', ..) => (b'\r', 2),
        (b't', ..) => (b'\t', 2),
        (b'b', ..) => (0x08, 2),
        (b'a', ..) => (0x07, 2),
        (other, ..) => (other, 2),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(line: &str) -> Result<Vec<String>, UnbalancedQuotes> {
        let (mut line, mut words) = (line.as_bytes().to_vec(), Vec::new());
        split_words(&mut line, &mut words)?;
        Ok(words.into_iter().map(|word| String::from_utf8_lossy(&line[word]).into_owned()).collect())
    }

    #[test]
    fn quotes_and_escapes_are_resolved() {
        let words = split(r#"  set "a b\x41\n" 'it\'s \n' "" x"y z"  "#).unwrap();
        assert_eq!(words, ["set", "a bA\n", r"it's \n", "", "xy z"]);
    }

    #[test]
    fn a_quote_must_close_at_the_end_of_a_word() {
        for line in [r#"a "b"#, "'a'b", r#""a\"#] {
            assert_eq!(split(line), Err(UnbalancedQuotes), "{line}");
        }
    }
}
