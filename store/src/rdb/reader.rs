//! Reads the lengths and strings of which everything else is made.

use std::io::{self, BufRead};

use super::{Error, Result, ensure};

/// Redis makes no longer string or packed collection unless its limits are raised.
const LONGEST_STRING: u64 = 1 << 30;

pub struct Reader<R> {
    pub input: R,
}

/// What begins a string.
enum Prefix {
    Length(u64),
    Integer { width: usize },
    Compressed,
}

/// A little-endian integer of up to eight bytes.
pub(super) fn signed(bytes: &[u8]) -> i64 {
    let sign = bytes.last().map_or(0, |&top| i64::from(top as i8) >> 8);
    bytes.iter().rfold(sign, |number, &byte| number << 8 | i64::from(byte))
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input }
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    fn prefix(&mut self) -> Result<Prefix> {
        Ok(match self.byte()? {
            short @ 0..0x40 => Prefix::Length(short.into()),
            high @ 0x40..0x80 => Prefix::Length(u16::from_be_bytes([high & 0x3f, self.byte()?]).into()),
            0x80 => Prefix::Length(u32::from_be_bytes(self.array()?).into()),
            0x81 => Prefix::Length(u64::from_be_bytes(self.array()?)),
            integer @ 0xc0..=0xc2 => Prefix::Integer { width: 1 << (integer & 3) },
            0xc3 => Prefix::Compressed,
            _ => return Err(Error::Corrupt("an unknown kind of length")),
        })
    }

    #[inline]
    pub fn length(&mut self) -> Result<u64> {
        let Prefix::Length(length) = self.prefix()? else {
            return Err(Error::Corrupt("a string for a length"));
        };
        Ok(length)
    }

    /// Reads a string into `buffer`, in place of what that held.
    #[inline]
    pub fn string<'b>(&mut self, buffer: &'b mut Vec<u8>) -> Result<&'b [u8]> {
        buffer.clear();
        match self.prefix()? {
            Prefix::Length(len) => self.append(len, buffer)?,
            Prefix::Integer { width } => {
                let bytes = &mut [0; 4][..width];
                self.input.read_exact(bytes)?;
                buffer.extend_from_slice(itoa::Buffer::new().format(signed(bytes)).as_bytes());
            }
            Prefix::Compressed => {
                let (compressed_len, len, mut compressed) = (self.length()?, self.length()?, Vec::new());
                self.append(compressed_len, &mut compressed)?;
                let expanded = (len <= LONGEST_STRING).then(|| expand(&compressed, len as usize, buffer));
                expanded
                    .flatten()
                    .ok_or(Error::Corrupt("a compressed string does not expand to its length"))?;
            }
        }
        Ok(buffer)
    }

    #[inline]
    pub(super) fn append(&mut self, len: u64, buffer: &mut Vec<u8>) -> Result {
        ensure(len <= LONGEST_STRING, "a string of over 1 GiB")?;
        let mut left = len as usize;
        while left > 0 {
            let ready = self.input.fill_buf()?;
            let taken = ready.len().min(left);
            if taken == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            buffer.extend_from_slice(&ready[..taken]);
            self.input.consume(taken);
            left -= taken;
        }
        Ok(())
    }
}

/// LZF: runs of literal bytes, and copies of what is written already. It stops as soon as it has passed `len`.
fn expand(mut input: &[u8], len: usize, output: &mut Vec<u8>) -> Option<()> {
    while output.len() <= len
        && let Some(&control) = input.split_off_first()
    {
        let (mut run, low) = (usize::from(control >> 5), usize::from(control & 0x1f));
        if run == 0 {
            output.extend_from_slice(input.split_off(..=low)?);
            continue;
        }
        if run == 7 {
            run += usize::from(*input.split_off_first()?);
        }
        let start = output.len().checked_sub((low << 8 | usize::from(*input.split_off_first()?)) + 1)?;
        let end = output.len() + run + 2;
        // A copy may overlap its own result.
        while output.len() < end {
            output.extend_from_within(start..output.len().min(start + end - output.len()));
        }
    }
    (output.len() == len).then_some(())
}
