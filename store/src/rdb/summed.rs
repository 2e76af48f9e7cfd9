//! Counts and checksums the bytes that are read, a buffer at a time.

use std::io::{self, BufRead, Read};

use crc_fast::Digest;

/// It leaves what it has read in the input's buffer until that is used up, or until [`Self::sum`].
pub struct Summed<'a, R> {
    input: &'a mut R,
    digest: Digest,
    /// The bytes that the digest has had.
    summed: u64,
    /// How much of the input's buffer has been read, and its length.
    taken: usize,
    buffered: usize,
}

impl<'a, R: BufRead> Summed<'a, R> {
    pub fn new(input: &'a mut R) -> Self {
        Self { input, digest: super::digest(), summed: 0, taken: 0, buffered: 0 }
    }

    pub fn offset(&self) -> u64 {
        self.summed + self.taken as u64
    }

    /// The checksum of all that was read. The input is left just after that.
    pub fn sum(&mut self) -> io::Result<u64> {
        if self.taken > 0 {
            self.digest.update(&self.input.fill_buf()?[..self.taken]);
            self.input.consume(self.taken);
        }
        (self.summed, self.taken, self.buffered) = (self.offset(), 0, 0);
        Ok(self.digest.finalize())
    }

    #[cold]
    fn refill(&mut self) -> io::Result<()> {
        self.sum()?;
        self.buffered = loop {
            match self.input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                filled => break filled?.len(),
            }
        };
        Ok(())
    }
}

impl<R: BufRead> BufRead for Summed<'_, R> {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.taken == self.buffered {
            self.refill()?;
            if self.buffered == 0 {
                return Ok(&[]);
            }
        }
        Ok(&self.input.fill_buf()?[self.taken..self.buffered])
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        self.taken += count;
    }
}

impl<R: BufRead> Read for Summed<'_, R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(bytes)?;
        self.consume(count);
        Ok(count)
    }

    #[inline]
    fn read_exact(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let Some(ready) = self.fill_buf()?.get(..bytes.len()) else {
            return Read::take(self, bytes.len() as u64).read_exact(bytes);
        };
        bytes.copy_from_slice(ready);
        self.consume(bytes.len());
        Ok(())
    }
}
