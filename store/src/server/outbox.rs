//! What waits to be written to one client.

use std::{
    collections::VecDeque,
    io::{self, IoSlice, Write},
};

use bytes::{Buf, Bytes};

use crate::{clock::Moment, resp::Replies};

const PIECES_PER_WRITE: usize = 64;

#[derive(Default)]
pub struct Outbox {
    /// Each with its share of the memory, since a long message is shared by all who get it.
    pieces: VecDeque<(Bytes, usize)>,
    /// The length and the memory of the pieces.
    len: usize,
    shares: usize,
    /// When the socket last took any of it.
    pub moved_at: Moment,
    /// It follows the pieces.
    pub tail: Replies,
}

impl Outbox {
    #[inline]
    pub fn len(&self) -> usize {
        self.len + self.tail.bytes().len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn heap_bytes(&self) -> usize {
        self.shares + self.tail.heap_bytes()
    }

    pub fn push_shared(&mut self, message: Bytes, receivers: usize) {
        self.seal(0);
        self.push(message.len() / receivers.max(1), message);
    }

    fn push(&mut self, share: usize, piece: Bytes) {
        (self.len, self.shares) = (self.len + piece.len(), self.shares + share);
        self.pieces.push_back((piece, share));
    }

    /// Makes a piece of the tail, less what has been `written` of it.
    fn seal(&mut self, written: usize) {
        if self.tail.bytes().len() > written {
            let mut bytes = self.tail.take_bytes();
            bytes.shrink_to_fit();
            self.push(bytes.len(), Bytes::from(bytes).slice(written..));
        }
        self.tail.clear();
    }

    /// Writes what the socket takes, and says how much that was.
    pub fn write_to(&mut self, socket: &mut impl Write) -> io::Result<usize> {
        let before = self.len();
        match self.write_all_to(socket) {
            Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => return Err(cause),
            _ => {}
        }
        // A buffer that only grows would be copied at each doubling.
        if self.tail.bytes().len() >= 64 << 10 {
            self.seal(0);
        }
        Ok(before - self.len())
    }

    fn write_all_to(&mut self, socket: &mut impl Write) -> io::Result<()> {
        if self.pieces.is_empty() && !self.is_empty() {
            let written = socket.write(self.tail.bytes())?;
            self.seal(written);
        }
        while !self.pieces.is_empty() {
            let pieces = self.pieces.iter().take(PIECES_PER_WRITE);
            let mut written =
                socket.write_vectored(&pieces.map(|(piece, _)| IoSlice::new(piece)).collect::<Vec<_>>())?;
            self.len -= written;
            while let Some((piece, share)) = self.pieces.front_mut() {
                if piece.len() > written {
                    piece.advance(written);
                    break;
                }
                (written, self.shares) = (written - piece.len(), self.shares - *share);
                self.pieces.pop_front();
            }
            if self.pieces.is_empty() {
                self.seal(0);
            }
        }
        Ok(())
    }

    /// Gives back the memory of an idle client.
    pub fn shrink(&mut self) {
        if self.is_empty() {
            *self = Self { tail: Replies::new(self.tail.protocol), ..Self::default() };
        }
    }
}
