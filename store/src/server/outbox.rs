//! What waits to be written to one client.

use std::{
    collections::VecDeque,
    io::{self, IoSlice, Write},
};

use bytes::{Buf, Bytes};

use crate::{clock::Moment, keyspace::Batch, resp::Replies};

const PIECES_PER_WRITE: usize = 64;

/// What follows `from`, counted from the connection's start, waits for a batch.
struct Hold {
    from: usize,
    batch: Batch,
    /// How many replies that is, if errors could take their places.
    replies: Option<usize>,
}

#[derive(Default)]
pub struct Outbox {
    holds: VecDeque<Hold>,
    sent: usize,
    /// Each after its share of the memory, since a long message is shared by all who get it.
    pieces: VecDeque<(usize, Bytes)>,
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
        self.len + self.tail.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn heap_bytes(&self) -> usize {
        self.shares + self.tail.heap_bytes()
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        !self.holds.is_empty()
    }

    /// Holds back all but the first `from` bytes that are here.
    pub fn hold(&mut self, from: usize, batch: Batch, replies: Option<usize>) {
        match self.holds.back_mut() {
            Some(last) if last.batch >= batch => last.replies = last.replies.zip(replies).map(|(a, b)| a + b),
            _ => self.holds.push_back(Hold { from: self.sent + from, batch, replies }),
        }
    }

    /// Says whether that has freed anything.
    pub fn release(&mut self, released: Batch) -> bool {
        let freed = self.holds.partition_point(|hold| hold.batch <= released);
        self.holds.drain(..freed).len() > 0
    }

    /// Drops what is held back, and says how many replies that was, if it can.
    pub fn take_back(&mut self) -> Option<usize> {
        let (mut kept, replies) = (self.free_len(), self.holds.drain(..).map(|hold| hold.replies).sum());
        self.seal();
        self.len = kept;
        self.pieces.retain_mut(|(_, piece)| {
            piece.truncate(kept);
            kept -= piece.len();
            !piece.is_empty()
        });
        self.shares = self.pieces.iter().map(|(share, _)| share).sum();
        replies
    }

    #[inline]
    fn free_len(&self) -> usize {
        self.holds.front().map_or(self.len(), |hold| hold.from - self.sent)
    }

    pub fn push_shared(&mut self, message: Bytes, receivers: usize) {
        self.seal();
        let share = message.len() / receivers.max(1);
        (self.len, self.shares) = (self.len + message.len(), self.shares + share);
        self.pieces.push_back((share, message));
    }

    /// Makes pieces of the tail.
    fn seal(&mut self) {
        let Self { pieces, len, shares, tail, .. } = self;
        if tail.len() > 0 {
            (*len, *shares) = (*len + tail.len(), *shares + tail.len());
            tail.take_pieces(|piece| pieces.push_back((piece.len(), piece)));
        }
    }

    /// Writes what the socket takes, and says how much that was.
    pub fn write_to(&mut self, socket: &mut impl Write) -> io::Result<usize> {
        let before = self.len();
        match self.write_all_to(socket) {
            Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => return Err(cause),
            _ => {}
        }
        // A buffer that only grows would be copied at each doubling.
        if self.tail.len() >= 64 << 10 {
            self.seal();
        }
        Ok(before - self.len())
    }

    fn write_all_to(&mut self, socket: &mut impl Write) -> io::Result<()> {
        // Most often there are a few short replies, whose buffer is used again.
        if self.len() == self.tail.bytes().len() && self.free_len() > 0 {
            let written = socket.write(&self.tail.bytes()[..self.free_len()])?;
            if written == self.len() {
                self.sent += written;
                self.tail.clear();
                return Ok(());
            }
            self.seal();
            self.advance(written);
        }
        while let mut free @ 1.. = self.free_len() {
            if self.len < free {
                self.seal();
            }
            let pieces = self.pieces.iter().take(PIECES_PER_WRITE).map(|(_, piece)| {
                let part = &piece[..piece.len().min(free)];
                free -= part.len();
                IoSlice::new(part)
            });
            let written = socket.write_vectored(&pieces.collect::<Vec<_>>())?;
            self.advance(written);
        }
        Ok(())
    }

    fn advance(&mut self, mut written: usize) {
        (self.len, self.sent) = (self.len - written, self.sent + written);
        while let Some((share, piece)) = self.pieces.front_mut() {
            if piece.len() > written {
                return piece.advance(written);
            }
            (written, self.shares) = (written - piece.len(), self.shares - *share);
            self.pieces.pop_front();
        }
    }

    /// Gives back the memory of an idle client.
    pub fn shrink(&mut self) {
        if self.is_empty() {
            *self = Self { tail: Replies::new(self.tail.protocol), ..Self::default() };
        }
    }
}
