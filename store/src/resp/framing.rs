//! Finds where replies end, for one who passes them on unread.

use std::io;

use super::parse_integer;

/// Remembers how far it has got, so that a long reply that arrives in pieces is read once.
#[derive(Default)]
pub struct Framer {
    at: usize,
    /// The values that the unfinished reply still lacks.
    missing: usize,
}

impl Framer {
    /// The length of the reply at the front of `input`. Until it is all there, each call must pass the same bytes and more.
    #[inline]
    pub fn frame(&mut self, input: &[u8]) -> io::Result<Option<usize>> {
        self.missing = self.missing.max(1);
        while self.missing > 0 {
            let rest = &input[self.at..];
            let Some(end) = rest.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
            let count = || {
                let count = rest.get(1..end.saturating_sub(1)).and_then(parse_integer);
                let count = count.filter(|count| (-1..=i64::from(u32::MAX)).contains(count));
                count.map(|count| usize::try_from(count).ok()).ok_or(io::ErrorKind::InvalidData)
            };
            let (payload, members) = match rest[0] {
                b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(' => (0, 0),
                b'$' | b'=' | b'!' => (count()?.map_or(0, |length| length + 2), 0),
                b'*' | b'~' => (0, count()?.unwrap_or(0)),
                b'%' => (0, 2 * count()?.unwrap_or(0)),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            };
            if rest.len() <= end + payload {
                return Ok(None);
            }
            self.at += end + 1 + payload;
            self.missing = (self.missing - 1).saturating_add(members);
        }
        Ok(Some(std::mem::take(&mut self.at)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_ends_where_it_ends_however_it_arrives() {
        for reply in
            ["+OK\r\n", "$-1\r\n", "*-1\r\n", "*0\r\n", "$2\r\n\r\n\r\n", "*2\r\n%1\r\n:1\r\n_\r\n$0\r\n\r\n"]
        {
            let (mut framer, input) = (Framer::default(), format!("{reply}:1\r\n"));
            assert!((0..reply.len()).all(|end| framer.frame(&input.as_bytes()[..end]).unwrap().is_none()));
            assert_eq!(framer.frame(input.as_bytes()).unwrap(), Some(reply.len()), "{reply:?}");
        }
        for bad in ["HTTP/1.1 400\r\n", "$x\r\n", "*-2\r\n", "\n", "$\n"] {
            assert!(Framer::default().frame(bad.as_bytes()).is_err(), "{bad:?}");
        }
    }
}
