//! Writes replies in the protocol version that the client chose.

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
}

impl Replies {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Empties the buffer, and gives back what a big reply made it grow by.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(64 << 10);
    }

    pub fn ok(&mut self) {
        self.status("OK");
    }

    pub fn status(&mut self, text: &'static str) {
        self.line(b'+', text.as_bytes());
    }

    /// `text` begins with the error's code. It may quote the client, so line ends become spaces.
    pub fn error(&mut self, text: &str) {
        self.line(b'-', text.replace(['\r', '\n'], " ").as_bytes());
    }

    pub fn integer(&mut self, value: i64) {
        self.number(b':', value);
    }

    pub fn bulk(&mut self, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        self.number(b'$', value.len());
        self.bytes.extend_from_slice(value);
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// Text for people, which a RESP3 client prints as it is.
    pub fn text(&mut self, text: &str) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => {
                self.number(b'=', text.len() + 4);
                self.bytes.extend(["txt:", text, "\r\n"].into_iter().flat_map(str::bytes));
            }
        }
    }

    pub fn null(&mut self) {
        match self.protocol {
            Protocol::Resp2 => self.number(b'$', -1),
            Protocol::Resp3 => self.line(b'_', b""),
        }
    }

    pub fn array(&mut self, len: usize) {
        self.number(b'*', len);
    }

    pub fn set(&mut self, len: usize) {
        self.number(if self.protocol == Protocol::Resp3 { b'~' } else { b'*' }, len);
    }

    pub fn map(&mut self, pairs: usize) {
        match self.protocol {
            Protocol::Resp2 => self.array(2 * pairs),
            Protocol::Resp3 => self.number(b'%', pairs),
        }
    }

    fn number(&mut self, kind: u8, value: impl itoa::Integer) {
        self.line(kind, itoa::Buffer::new().format(value).as_bytes());
    }

    fn line(&mut self, kind: u8, text: &[u8]) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(text);
        self.bytes.extend_from_slice(b"\r\n");
    }
}
