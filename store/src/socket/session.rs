//! TLS over a socket, made to behave as the socket itself would. Its users then need not know which they have.
//!
//! **Guarantee.** Bytes that a write has counted are with the kernel, so nothing is ever flushed. A read that does not
//! fill its buffer has emptied the socket, so an edge-triggered poll reports whatever comes next.
//!
//! **Mechanism.** A write encrypts some bytes once, and says that it would block until the socket has taken all their
//! records. Only then does it count them.
//!
//! **Limit.** After a write that would block, the next must offer the same bytes, as with OpenSSL.

use std::{
    io::{self, BufRead, IoSlice, Read, Write},
    net::Shutdown,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use rustix::net::{RecvFlags, recv};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};
use socket2::SockRef;
use tokio::io::Interest;

/// A TLS handshake that takes longer is given up, on every port and at either end.
pub const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Session {
    tls: Connection,
    /// How many bytes are encrypted, and not counted yet.
    uncounted: usize,
}

/// Notes whether a read has emptied the socket, which saves the call that would only say so.
struct Source<'a> {
    socket: BorrowedFd<'a>,
    flags: RecvFlags,
    is_empty: bool,
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (count, _) = rustix::io::retry_on_intr(|| recv(self.socket, &mut *buffer, self.flags))?;
        self.is_empty = count < buffer.len();
        Ok(count)
    }
}

impl<'a> Source<'a> {
    fn new(socket: &'a impl AsFd) -> Self {
        Self { socket: socket.as_fd(), flags: RecvFlags::empty(), is_empty: false }
    }
}

fn failure(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("TLS has failed: {cause}"))
}

impl Session {
    pub fn accept(config: Arc<ServerConfig>) -> io::Result<Self> {
        Ok(Self { tls: ServerConnection::new(config).map_err(failure)?.into(), uncounted: 0 })
    }

    pub fn connect(config: Arc<ClientConfig>, host: &str) -> io::Result<Self> {
        let name = host.to_owned().try_into().map_err(failure)?;
        Ok(Self { tls: ClientConnection::new(config, name).map_err(failure)?.into(), uncounted: 0 })
    }

    /// What the handshake's next step needs of the socket, if there is one.
    pub fn handshake_needs(&self) -> Option<Interest> {
        match self.tls.wants_write() {
            true => Some(Interest::WRITABLE),
            false => self.tls.is_handshaking().then_some(Interest::READABLE),
        }
    }

    pub fn step_handshake(&mut self, socket: &impl AsFd) -> io::Result<()> {
        if self.tls.wants_write() {
            return self.send_records(socket);
        }
        match self.receive_records(&mut Source::new(socket))? {
            0 => Err(failure("the other end closed the connection during the handshake")),
            _ => Ok(()),
        }
    }

    fn send_records(&mut self, socket: &impl AsFd) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(&mut &*SockRef::from(socket))?;
        }
        Ok(())
    }

    fn receive_records(&mut self, source: &mut Source<'_>) -> io::Result<usize> {
        let count = self.tls.read_tls(source)?;
        self.tls.process_new_packets().map_err(|cause| {
            // The alert says why. The shutdown wakes a reader that has bytes to return before this error.
            let _ = self.send_records(&source.socket);
            let _ = SockRef::from(&source.socket).shutdown(Shutdown::Both);
            failure(cause)
        })?;
        Ok(count)
    }

    /// What is decrypted and unread, or `None` if more must come first. It is empty at the end.
    pub fn unread(&mut self) -> Option<&[u8]> {
        match self.tls.reader().into_first_chunk() {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => None,
            // Few clients announce the end, and all that is spoken here shows by itself if it is cut short.
            outcome => Some(outcome.unwrap_or_default()),
        }
    }

    /// Receives until there is something [`Self::unread`].
    pub fn fill(&mut self, socket: &impl AsFd) -> io::Result<()> {
        while self.unread().is_none() {
            self.receive_records(&mut Source::new(socket))?;
        }
        Ok(())
    }

    /// Gives `take` up to `most` bytes, and says how many. It blocks, if the socket does, only for the first.
    pub fn read(
        &mut self,
        socket: &impl AsFd,
        most: usize,
        mut take: impl FnMut(&[u8]),
    ) -> io::Result<usize> {
        let (mut source, mut count) = (Source::new(socket), 0);
        while count < most {
            match self.unread() {
                Some([]) => break,
                Some(bytes) => {
                    let length = bytes.len().min(most - count);
                    take(&bytes[..length]);
                    self.tls.reader().consume(length);
                    (count, source.flags) = (count + length, RecvFlags::DONTWAIT);
                }
                None if count > 0 && source.is_empty => break,
                None => match self.receive_records(&mut source) {
                    // The next read meets the error again.
                    Err(_) if count > 0 => break,
                    outcome => _ = outcome?,
                },
            }
        }
        Ok(count)
    }

    pub fn write(&mut self, socket: &impl AsFd, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.uncounted == 0 {
            self.send_records(socket)?;
            self.uncounted = self.tls.writer().write_vectored(pieces)?;
        }
        self.send_records(socket)?;
        let count = self.uncounted.min(pieces.iter().map(|piece| piece.len()).sum());
        self.uncounted -= count;
        Ok(count)
    }

    /// Tells the other end that nothing has been cut off, if the socket takes that at once.
    pub fn announce_end(&mut self, socket: &impl AsFd) {
        self.tls.send_close_notify();
        let _ = self.send_records(socket);
    }
}
