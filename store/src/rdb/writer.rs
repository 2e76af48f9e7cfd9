//! Writes the lengths and strings of which everything else is made.

use crate::resp::parse_integer;

/// Nothing is compressed: a snapshot runs between commands, where time is dearer than disk.
pub trait Writer {
    fn put_length(&mut self, length: u64);
    fn put_string(&mut self, text: &[u8]);

    #[inline]
    fn put_count(&mut self, count: usize) {
        self.put_length(count as u64);
    }
}

impl Writer for Vec<u8> {
    #[inline]
    fn put_length(&mut self, length: u64) {
        match length {
            0..0x40 => self.push(length as u8),
            0x40..0x4000 => self.extend((length as u16 | 0x4000).to_be_bytes()),
            0x4000..=0xffff_ffff => self.extend([0x80].into_iter().chain((length as u32).to_be_bytes())),
            _ => self.extend([0x81].into_iter().chain(length.to_be_bytes())),
        }
    }

    #[inline]
    fn put_string(&mut self, text: &[u8]) {
        let number = if text.len() <= 11 { parse_integer(text) } else { None };
        if let Some(number) = number.and_then(|number| i32::try_from(number).ok()) {
            let doublings =
                u8::from(i8::try_from(number).is_err()) + u8::from(i16::try_from(number).is_err());
            self.push(0xc0 | doublings);
            self.extend_from_slice(&number.to_le_bytes()[..1 << doublings]);
        } else {
            self.put_count(text.len());
            self.extend_from_slice(text);
        }
    }
}
