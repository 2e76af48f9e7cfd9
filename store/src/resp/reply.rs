//! Writes replies in the protocol version that the client chose.

use bytes::Bytes;

use super::DoubleText;

/// A short command can name one long value many times, so only this bounds the memory that it asks for.
const MOST_REPLY: usize = 1 << 30;
/// A shorter string is quicker to copy than to share.
const LEAST_SHARED: usize = 4 << 10;

/// A version of RESP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// Encoded replies. An aggregate is its header followed by that many replies.
#[derive(Default)]
pub struct Replies {
    bytes: Vec<u8>,
    pub protocol: Protocol,
    /// Whether long strings may be left out of the bytes, to be sent from where they are.
    pub may_share: bool,
    /// Each such string after its place in the bytes, and their length together.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
}

impl Replies {
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, ..Self::default() }
    }

    /// With the strings that are shared.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.shared_len
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    /// Whether strings may have been left out, so that the bytes must not be sent.
    #[inline]
    pub fn is_overlong(&self) -> bool {
        self.len() > MOST_REPLY
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity() + self.shared_len
    }

    /// Empties the buffer, and gives back what a big reply made it grow by.
    pub fn clear(&mut self) {
        self.truncate(0);
        self.bytes.shrink_to(1 << 20);
    }

    /// Hands everything over, in order.
    pub fn take_pieces(&mut self, mut take: impl FnMut(Bytes)) {
        self.bytes.shrink_to_fit();
        let (bytes, mut from) = (Bytes::from(std::mem::take(&mut self.bytes)), 0);
        for (at, text) in self.shared.drain(..) {
            take(bytes.slice(std::mem::replace(&mut from, at)..at));
            take(text);
        }
        take(bytes.slice(from..));
        self.shared_len = 0;
    }

    /// Takes back all that was written since there were `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
        while let Some((_, text)) = self.shared.pop_if(|(at, _)| *at > len) {
            self.shared_len -= text.len();
        }
    }

    /// Appends replies that are encoded already.
    #[inline]
    pub fn raw(&mut self, encoded: &[u8]) {
        self.bytes.extend_from_slice(encoded);
    }

    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.one_line(b'+', text.as_ref());
    }

    /// `text` begins with the error's code.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.one_line(b'-', text.as_ref());
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        match usize::try_from(value) {
            Ok(count) => self.count(count),
            Err(_) => self.line(b':', itoa::Buffer::new().format(value).as_bytes()),
        }
    }

    /// An integer reply.
    #[inline]
    pub fn count(&mut self, count: usize) {
        self.header(b':', count);
    }

    pub fn count_or_null(&mut self, count: Option<usize>) {
        match count {
            Some(count) => self.count(count),
            None => self.null(),
        }
    }

    #[inline]
    pub fn bulk(&mut self, value: impl AsRef<[u8]>) {
        if self.is_overlong() {
            return;
        }
        let value = value.as_ref();
        self.bytes.reserve(value.len() + 16);
        self.header(b'$', value.len());
        self.raw(value);
        self.raw(b"\r\n");
    }

    /// As [`Self::bulk`], for a string whose clones share its bytes. It must not be within [`Self::counted`].
    pub fn shared_bulk(&mut self, value: &(impl AsRef<[u8]> + Clone + Send + 'static)) {
        let len = value.as_ref().len();
        if !self.may_share || len < LEAST_SHARED || self.is_overlong() {
            return self.bulk(value);
        }
        self.header(b'$', len);
        self.shared.push((self.bytes.len(), Bytes::from_owner(value.clone())));
        self.shared_len += len;
        self.raw(b"\r\n");
    }

    #[inline]
    pub fn bulk_or_null(&mut self, value: Option<impl AsRef<[u8]>>) {
        match value {
            Some(value) => self.bulk(value),
            None => self.null(),
        }
    }

    pub fn bulk_integer(&mut self, value: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(value));
    }

    /// An array of strings.
    pub fn bulks(&mut self, values: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) {
        let values = values.into_iter();
        self.array(values.len());
        values.for_each(|value| self.bulk(value));
    }

    #[inline]
    pub fn double(&mut self, value: f64) {
        self.decimal(DoubleText::new(value));
    }

    /// A double that is written out already.
    #[inline]
    pub fn decimal(&mut self, digits: impl AsRef<[u8]>) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(digits),
            Protocol::Resp3 => self.line(b',', digits.as_ref()),
        }
    }

    /// Text for people, which a RESP3 client prints as it is.
    pub fn text(&mut self, text: impl AsRef<[u8]>) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => {
                self.header(b'=', text.as_ref().len() + 4);
                [b"txt:", text.as_ref(), b"\r\n"].into_iter().for_each(|part| self.raw(part));
            }
        }
    }

    #[inline]
    pub fn null(&mut self) {
        self.raw(if self.is_resp3() { b"_\r\n" } else { b"$-1\r\n" });
    }

    pub fn null_array(&mut self) {
        self.raw(if self.is_resp3() { b"_\r\n" } else { b"*-1\r\n" });
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    pub fn set(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'~' } else { b'*' }, len);
    }

    pub fn map(&mut self, pairs: usize) {
        if self.is_resp3() { self.header(b'%', pairs) } else { self.array(2 * pairs) }
    }

    /// An array of pairs, which RESP2 flattens. Each begins with [`Self::pair`].
    pub fn pairs(&mut self, pairs: usize) {
        self.array(if self.is_resp3() { pairs } else { 2 * pairs });
    }

    #[inline]
    pub fn pair(&mut self) {
        if self.is_resp3() {
            self.array(2);
        }
    }

    /// A message that no command asked for.
    pub fn push(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'>' } else { b'*' }, len);
    }

    /// Writes an aggregate whose length is known only afterwards. `items` writes them and returns how many;
    /// `header` is [`Self::array`], [`Self::set`] or [`Self::map`].
    pub fn counted(&mut self, header: fn(&mut Self, usize), items: impl FnOnce(&mut Self) -> usize) {
        let start = self.bytes.len();
        let len = items(self);
        let end = self.bytes.len();
        header(self, len);
        let width = self.bytes.len() - end;
        self.bytes[start..].rotate_right(width);
    }

    #[inline]
    fn header(&mut self, kind: u8, number: usize) {
        let digit = |value: usize| b'0' + value as u8;
        match number {
            0..10 => self.raw(&[kind, digit(number), b'\r', b'\n']),
            10..100 => self.raw(&[kind, digit(number / 10), digit(number % 10), b'\r', b'\n']),
            _ => self.line(kind, itoa::Buffer::new().format(number).as_bytes()),
        }
    }

    /// The text may quote the client, so line ends become spaces.
    fn one_line(&mut self, kind: u8, text: &[u8]) {
        if self.is_overlong() {
            return;
        }
        self.bytes.push(kind);
        self.bytes.extend(text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
        self.raw(b"\r\n");
    }

    fn line(&mut self, kind: u8, text: &[u8]) {
        self.bytes.push(kind);
        self.raw(text);
        self.raw(b"\r\n");
    }
}
