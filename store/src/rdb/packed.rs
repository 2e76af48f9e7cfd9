//! Reads the four ways in which Redis has packed a small collection into one string.

use super::{Error, Result, listpack::END, reader::signed};
use crate::collections::Member;

const DAMAGED: Error = Error::Corrupt("a packed collection does not match its header");
/// In a ziplist or a zipmap, a length that follows in four bytes.
const LONG: u8 = 0xfe;

#[derive(Clone, Copy)]
pub enum Format {
    Listpack,
    Ziplist,
    Zipmap,
    Intset,
}

pub struct Packed<'a> {
    format: Format,
    /// Without the header and the end mark.
    bytes: &'a [u8],
    /// How many items the header promises, if it can say.
    count: Option<usize>,
    taken: usize,
    /// Of an intset's numbers.
    width: usize,
}

impl<'a> Packed<'a> {
    pub fn open(format: Format, bytes: &'a [u8]) -> Result<Self> {
        let mut packed = Self { format, bytes, count: None, taken: 0, width: 0 };
        packed.read_header().ok_or(DAMAGED)?;
        Ok(packed)
    }

    fn read_header(&mut self) -> Option<()> {
        let size = self.bytes.len();
        self.count = match self.format {
            Format::Intset => {
                self.width = self.unsigned(4).filter(|width| matches!(width, 2 | 4 | 8))?;
                self.count = Some(self.unsigned(4)?);
                return Some(());
            }
            Format::Zipmap => {
                Some(self.unsigned(1)?).filter(|&pairs| pairs < LONG.into()).map(|pairs| 2 * pairs)
            }
            Format::Listpack | Format::Ziplist => {
                self.unsigned(4).filter(|&declared| declared == size)?;
                if matches!(self.format, Format::Ziplist) {
                    self.take(4)?;
                }
                Some(self.unsigned(2)?).filter(|&count| count < u16::MAX.into())
            }
        };
        self.bytes = self.bytes.strip_suffix(&[END])?;
        Some(())
    }

    /// `None` after the last.
    pub fn next(&mut self) -> Result<Option<Member<'a>>> {
        if self.bytes.is_empty() {
            return if self.count.is_none_or(|count| count == self.taken) { Ok(None) } else { Err(DAMAGED) };
        }
        self.taken += 1;
        let item = match self.format {
            Format::Listpack => self.listpack_item(),
            Format::Ziplist => self.ziplist_item(),
            Format::Zipmap => self.zipmap_item(),
            Format::Intset => self.integer(self.width),
        };
        item.map(Some).ok_or(DAMAGED)
    }

    /// An item that must be there.
    pub fn item(&mut self) -> Result<Member<'a>> {
        self.next()?.ok_or(Error::Corrupt("a packed collection ends too soon"))
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.bytes.split_off(..len)
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    fn unsigned(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn integer(&mut self, width: usize) -> Option<Member<'a>> {
        self.take(width).map(|bytes| signed(bytes).into())
    }

    fn text(&mut self, len: usize) -> Option<Member<'a>> {
        self.take(len).map(Member::Stored)
    }

    /// A length whose high bits were in the encoding.
    fn joined(&mut self, high: u8) -> Option<usize> {
        Some(u16::from_be_bytes([high, self.byte()?]).into())
    }

    fn short_or_long(&mut self) -> Option<usize> {
        match self.byte()? {
            END => None,
            LONG => self.unsigned(4),
            short => Some(short.into()),
        }
    }

    fn listpack_item(&mut self) -> Option<Member<'a>> {
        let before = self.bytes.len();
        let item = match self.byte()? {
            small @ 0..0x80 => Some(i64::from(small).into()),
            short @ 0x80..0xc0 => self.text((short & 0x3f).into()),
            high @ 0xc0..0xe0 => Some(((self.joined(high)? as i64) << 51 >> 51).into()),
            high @ 0xe0..0xf0 => self.joined(high & 0xf).and_then(|len| self.text(len)),
            0xf0 => self.unsigned(4).and_then(|len| self.text(len)),
            integer @ 0xf1..=0xf3 => self.integer(usize::from(integer & 3) + 1),
            0xf4 => self.integer(8),
            _ => None,
        }?;
        // Writers differ on whether the size has a leading zero where its width changes.
        let (size, mut written) = (before - self.bytes.len(), 0);
        while written < size {
            written = written << 7 | usize::from(self.byte()? & 0x7f);
        }
        (written == size).then_some(item)
    }

    fn ziplist_item(&mut self) -> Option<Member<'a>> {
        self.short_or_long()?;
        match self.byte()? {
            short @ 0..0x40 => self.text(short.into()),
            high @ 0x40..0x80 => self.joined(high & 0x3f).and_then(|len| self.text(len)),
            0x80 => self.unsigned(4).and_then(|len| self.text((len as u32).swap_bytes() as usize)),
            0xc0 => self.integer(2),
            0xd0 => self.integer(4),
            0xe0 => self.integer(8),
            0xf0 => self.integer(3),
            small @ 0xf1..0xfe => Some(i64::from(small - 0xf1).into()),
            0xfe => self.integer(1),
            _ => None,
        }
    }

    fn zipmap_item(&mut self) -> Option<Member<'a>> {
        let len = self.short_or_long()?;
        // A value has spare bytes after it.
        let spare = if self.taken.is_multiple_of(2) { self.unsigned(1)? } else { 0 };
        self.take(len + spare).map(|bytes| Member::Stored(&bytes[..len]))
    }
}
