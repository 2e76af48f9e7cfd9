//! Commands that repeat the writes exactly, at any later time and on any copy of the data.

#[derive(Default)]
pub struct Records {
    bytes: Vec<u8>,
    db: Option<usize>,
    /// Whether any of them changes data.
    is_durable: bool,
    /// Where the running command's records begin, and how many there are.
    unit: (usize, usize),
}

#[inline]
fn put_header(bytes: &mut Vec<u8>, kind: u8, number: usize) {
    if number < 10 {
        return bytes.extend_from_slice(&[kind, b'0' + number as u8, b'\r', b'\n']);
    }
    bytes.push(kind);
    bytes.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    bytes.extend_from_slice(b"\r\n");
}

impl Records {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_durable(&self) -> bool {
        self.is_durable
    }

    #[inline]
    pub(super) fn append<'a>(&mut self, db: usize, words: impl IntoIterator<Item = &'a [u8]>) {
        if self.db.replace(db) != Some(db) {
            self.encode([b"SELECT", itoa::Buffer::new().format(db).as_bytes()]);
        }
        self.is_durable = true;
        self.append_passing(words);
    }

    /// Adds a command that only replicas need.
    #[inline]
    pub fn append_passing<'a>(&mut self, words: impl IntoIterator<Item = &'a [u8]>) {
        self.unit.1 += 1;
        self.encode(words);
    }

    #[inline]
    fn encode<'a>(&mut self, words: impl IntoIterator<Item = &'a [u8]>) {
        let (bytes, mut count) = (&mut self.bytes, 0);
        let digit = bytes.len() + 1;
        put_header(bytes, b'*', 0);
        for word in words {
            put_header(bytes, b'$', word.len());
            bytes.extend_from_slice(word);
            bytes.extend_from_slice(b"\r\n");
            count += 1;
        }
        match count {
            0..10 => bytes[digit] += count as u8,
            _ => drop(bytes.splice(digit..=digit, itoa::Buffer::new().format::<usize>(count).bytes())),
        }
    }

    /// What is recorded from here to [`Self::end_unit`] is applied whole or not at all.
    #[inline]
    pub fn begin_unit(&mut self) {
        self.unit = (self.bytes.len(), 0);
    }

    #[inline]
    pub fn end_unit(&mut self) {
        if let (start, 2..) = self.unit {
            self.bytes.splice(start..start, *b"*1\r\n$5\r\nMULTI\r\n");
            self.encode([&b"EXEC"[..]]);
        }
        self.begin_unit();
    }

    /// Lets a reader begin at the next record.
    pub fn forget_db(&mut self) {
        self.db = None;
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(1 << 20);
        (self.is_durable, self.unit) = (false, (0, 0));
    }
}
