//! A connection on a Tokio runtime.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
    time::timeout,
};

use super::{ClientTls, HANDSHAKE_PATIENCE, Session, SharedSession, Socket, late_handshake};
use crate::failover::Address;

/// It needs no flush. After a write that is dropped unfinished, it must not be written to again.
pub struct Stream {
    tcp: TcpStream,
    session: Option<SharedSession>,
}

impl Stream {
    pub async fn connect(address: &Address, tls: &ClientTls) -> io::Result<Self> {
        let tcp = TcpStream::connect((address.host.as_str(), address.port)).await?;
        Self::open(tcp, tls.clone().map(|config| Session::connect(config, &address.host)).transpose()?).await
    }

    pub async fn accept(tcp: TcpStream, tls: Option<Arc<ServerConfig>>) -> io::Result<Self> {
        Self::open(tcp, tls.map(Session::accept).transpose()?).await
    }

    fn open(tcp: TcpStream, session: Option<Session>) -> impl Future<Output = io::Result<Self>> {
        // On the heap, it does not make every task of a plain connection larger.
        let session = session.map(|session| SharedSession::new(session.into()));
        async {
            tcp.set_nodelay(true)?;
            if let Some(session) = &session {
                let needs = || session.lock().handshake_needs();
                let handshake = async {
                    while let Some(interest) = needs() {
                        tcp.async_io(interest, || session.lock().step_handshake(&tcp)).await?;
                    }
                    io::Result::Ok(())
                };
                timeout(HANDSHAKE_PATIENCE, handshake).await.map_err(|_| late_handshake())??;
            }
            Ok(Self { tcp, session })
        }
    }

    /// The socket must not block.
    pub fn from_socket(Socket { tcp, session }: Socket) -> io::Result<Self> {
        Ok(Self { tcp: TcpStream::from_std(tcp)?, session })
    }

    pub fn into_socket(self) -> io::Result<Socket> {
        Ok(Socket { tcp: self.tcp.into_std()?, session: self.session })
    }

    /// For its addresses and options, not for its bytes.
    pub fn tcp(&self) -> &TcpStream {
        &self.tcp
    }

    /// Copies the first bytes to come, and leaves them to be read.
    pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &self.session else { return self.tcp.peek(buffer).await };
        if session.lock().unread().is_none() {
            self.tcp.async_io(Interest::READABLE, || session.lock().fill(&self.tcp)).await?;
        }
        io::Read::read(&mut session.lock().unread().unwrap_or_default(), buffer)
    }

    /// Whether the other end has neither closed it nor sent anything. If it has, a byte may be lost.
    pub fn is_quiet(&self) -> bool {
        let outcome = match &self.session {
            None => self.tcp.try_read(&mut [0]).map(drop),
            Some(session) if session.lock().unread().is_some() => Ok(()),
            Some(session) => self.tcp.try_io(Interest::READABLE, || session.lock().fill(&self.tcp)),
        };
        outcome.is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock)
    }

    /// Does `work` whenever the socket is ready, until it would not block.
    fn poll_io(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut work: impl FnMut() -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            match interest.is_readable() {
                true => ready!(self.tcp.poll_read_ready(cx))?,
                false => ready!(self.tcp.poll_write_ready(cx))?,
            }
            match self.tcp.try_io(interest, &mut work) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
        }
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Some(session) = &self.session else { return Pin::new(&mut self.tcp).poll_read(cx, buffer) };
        let mut read = || session.lock().read(&self.tcp, buffer.remaining(), |bytes| buffer.put_slice(bytes));
        // The socket says nothing of what has been taken from it already.
        let has_unread = session.lock().unread().is_some();
        if has_unread { Poll::Ready(read()) } else { self.poll_io(cx, Interest::READABLE, read) }.map_ok(drop)
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Some(session) = &self.session else { return Pin::new(&mut self.tcp).poll_write(cx, bytes) };
        self.poll_io(cx, Interest::WRITABLE, || session.lock().write(&self.tcp, &[IoSlice::new(bytes)]))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.session.iter().for_each(|session| session.lock().announce_end(&self.tcp));
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}
