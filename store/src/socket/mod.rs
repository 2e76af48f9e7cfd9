//! Connections that are plain TCP or TLS: a [`Socket`] for threads and for the server's own poll, and a [`Stream`] for
//! tasks. Each turns into the other with its session, so a connection can pass from thread to thread.

mod session;
mod stream;

use std::{
    io::{self, IoSlice, Read, Write},
    net::{TcpListener, TcpStream, ToSocketAddrs},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::{
    buffer::spare_capacity,
    io::Errno,
    net::{RecvFlags, recv},
};
use rustls::{ClientConfig, ServerConfig};

pub use self::session::HANDSHAKE_PATIENCE;
use self::session::Session;
pub use self::stream::Stream;
use crate::failover::Address;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The TLS of the connections that a node makes, unless they are plain.
pub type ClientTls = Option<Arc<ClientConfig>>;

/// Shared only while a snapshot's thread writes to a replica.
type SharedSession = Arc<Mutex<Session>>;

pub struct Listener {
    pub tcp: TcpListener,
    pub tls: Option<Arc<ServerConfig>>,
}

/// After a write that would block, the next must offer the same bytes.
pub struct Socket {
    tcp: TcpStream,
    session: Option<SharedSession>,
}

impl From<TcpStream> for Socket {
    fn from(tcp: TcpStream) -> Self {
        Self { tcp, session: None }
    }
}

impl Socket {
    /// The socket blocks, and the caller is to set its timeouts.
    pub fn connect(address: &Address, tls: &ClientTls) -> io::Result<Self> {
        let mut outcome = Err(io::ErrorKind::NotFound.into());
        for address in (address.host.as_str(), address.port).to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let tcp = outcome?;
        tcp.set_nodelay(true)?;
        let Some(config) = tls else { return Ok(tcp.into()) };
        let (mut session, began) = (Session::connect(config.clone(), &address.host)?, Instant::now());
        while session.handshake_needs().is_some() {
            let left = HANDSHAKE_PATIENCE.checked_sub(began.elapsed()).ok_or_else(late_handshake)?;
            tcp.set_read_timeout(Some(left))?;
            tcp.set_write_timeout(Some(left))?;
            match session.step_handshake(&tcp) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Err(late_handshake()),
                outcome => outcome?,
            }
        }
        Ok(Self { tcp, session: Some(Arc::new(session.into())) })
    }

    /// For its addresses, options and readiness, not for its bytes.
    #[inline]
    pub fn tcp(&self) -> &TcpStream {
        &self.tcp
    }

    /// Only one of the two may write at a time.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { tcp: self.tcp.try_clone()?, session: self.session.clone() })
    }

    /// Reads into the spare capacity. Unless that is filled, nothing is left to read.
    #[inline]
    pub fn read_spare(&self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let Some(session) = &self.session else {
            return Ok(recv(&self.tcp, spare_capacity(bytes), RecvFlags::empty())?.0);
        };
        session.lock().read(&self.tcp, bytes.capacity() - bytes.len(), |more| bytes.extend_from_slice(more))
    }

    /// Whether the other end has neither closed it nor sent anything that is unread.
    pub fn is_quiet(&self) -> bool {
        recv(&self.tcp, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) == Err(Errno::AGAIN)
            && !self.has_unread()
    }

    /// Whether a read would give something that the kernel no longer has.
    pub fn has_unread(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.lock().unread().is_some())
    }

    /// Closes one that does not block, so that the last reply arrives.
    pub fn part(self) {
        self.session.inspect(|session| session.lock().announce_end(&self.tcp));
        // Closing with input unread would reset the connection.
        let _ = rustix::io::read(&self.tcp, &mut [0; 16 << 10]);
    }
}

fn late_handshake() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "the TLS handshake has taken too long")
}

impl Read for Socket {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &self.session else { return self.tcp.read(buffer) };
        session.lock().read(&self.tcp, buffer.len(), |bytes| drop(buffer.write(bytes)))
    }
}

impl Write for Socket {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &self.session {
            None => self.tcp.write(bytes),
            Some(session) => session.lock().write(&self.tcp, &[IoSlice::new(bytes)]),
        }
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        match &self.session {
            None => self.tcp.write_vectored(pieces),
            Some(session) => session.lock().write(&self.tcp, pieces),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
