//! Writes a listpack, the only form that the format has for a stream's entries.
//!
//! After its size and count, each item is an encoding, the data, and the size of those two for a reader that
//! goes backwards.

const HEADER: usize = 6;
pub const END: u8 = 0xff;

pub struct Listpack {
    bytes: Vec<u8>,
    /// Stays at its greatest value, which means "too many to say".
    count: u16,
}

impl Listpack {
    pub fn new() -> Self {
        Self { bytes: vec![0; HEADER], count: 0 }
    }

    pub fn integer(&mut self, number: i64) {
        let bytes = number.to_le_bytes();
        match number {
            0..0x80 => self.item(&bytes[..1], &[]),
            -0x1000..0x1000 => self.item(&[0xc0 | bytes[1] & 0x1f], &bytes[..1]),
            -0x8000_0000..0x8000_0000 => self.item(&[0xf3], &bytes[..4]),
            _ => self.item(&[0xf4], &bytes),
        }
    }

    pub fn string(&mut self, text: &[u8]) {
        let [a, b, c, d] = (text.len() as u32).to_le_bytes();
        match text.len() {
            0..0x40 => self.item(&[0x80 | a], text),
            0x40..0x1000 => self.item(&[0xe0 | b, a], text),
            _ => self.item(&[0xf0, a, b, c, d], text),
        }
    }

    fn item(&mut self, encoding: &[u8], data: &[u8]) {
        self.bytes.extend_from_slice(encoding);
        self.bytes.extend_from_slice(data);
        let size = encoding.len() + data.len();
        // Redis moves to the next width one size early, and checks that others do.
        let width = 1 + [128, 16_383, 2_097_151, 268_435_455].iter().filter(|&&least| size >= least).count();
        let digit = |at: usize| (size >> (7 * at)) as u8 & 0x7f | if at + 1 < width { 0x80 } else { 0 };
        self.bytes.extend((0..width).rev().map(digit));
        self.count = self.count.saturating_add(1);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push(END);
        let size = self.bytes.len() as u32;
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..HEADER].copy_from_slice(&self.count.to_le_bytes());
        self.bytes
    }
}
