//! Accepts connections, within the limit, and with TLS if the node has it.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use lockd_store::{HANDSHAKE_PATIENCE, Tls};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Sleep, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::Gateway;

/// A connection on which no request is let in keeps its place for so long.
const STRANGER_TIME: Duration = Duration::from_secs(60);
/// A peer that has vanished is probed after so long, and its place is free about as long after.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// A connection past the limit stays open for so long, in which its requests are told why they are refused.
const REFUSAL_TIME: Duration = Duration::from_secs(1);
/// Past so many of those, connections are closed without a word.
const MOST_REFUSED: usize = 256;

#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    pub is_past_limit: bool,
    /// Whether it has made a request that was let in.
    pub is_known: Arc<AtomicBool>,
}

trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

pub struct Connection {
    io: Pin<Box<dyn Io>>,
    pub peer: Peer,
    end: Option<Pin<Box<Sleep>>>,
    _place: OwnedSemaphorePermit,
}

pub struct Listener {
    pub socket: TcpListener,
    tls: Option<TlsAcceptor>,
    places: Arc<Semaphore>,
    refused: Arc<Semaphore>,
    handshakes: JoinSet<Option<Connection>>,
    stranger_time: Duration,
}

impl Listener {
    /// `protocol` is what TLS is to agree on.
    pub fn new(socket: TcpListener, gateway: &Gateway, tls: Option<&Tls>, protocol: &[u8]) -> Self {
        let tls = tls.map(|tls| {
            let mut config = (*tls.server).clone();
            config.alpn_protocols = vec![protocol.into()];
            TlsAcceptor::from(Arc::new(config))
        });
        let (places, refused) = (gateway.0.connections.clone(), Arc::new(Semaphore::new(MOST_REFUSED)));
        Self { socket, tls, places, refused, handshakes: JoinSet::new(), stranger_time: STRANGER_TIME }
    }

    pub async fn next(&mut self) -> Connection {
        loop {
            let arrival = tokio::select! {
                Some(Ok(shaken)) = self.handshakes.join_next() => shaken,
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, address)) => self.admit(stream, address),
                    Err(cause) => {
                        tracing::warn!("cannot accept a connection: {cause}");
                        // Most likely out of descriptors, which trying again at once would not help.
                        sleep(Duration::from_millis(100)).await;
                        None
                    }
                },
            };
            if let Some(connection) = arrival {
                return connection;
            }
        }
    }

    fn admit(&mut self, stream: TcpStream, address: SocketAddr) -> Option<Connection> {
        let place = self.places.clone().try_acquire_owned();
        let peer = Peer { address, is_past_limit: place.is_err(), is_known: Arc::default() };
        let place = place.or_else(|_| self.refused.clone().try_acquire_owned()).ok()?;
        stream.set_nodelay(true).ok()?;
        let probes = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 10);
        SockRef::from(&stream).set_tcp_keepalive(&probes).ok()?;
        let grace = if peer.is_past_limit { REFUSAL_TIME } else { self.stranger_time };
        let connection = move |io| Connection { io, peer, end: Some(Box::pin(sleep(grace))), _place: place };
        let Some(tls) = &self.tls else { return Some(connection(Box::pin(stream))) };
        let handshake = timeout(HANDSHAKE_PATIENCE, tls.accept(stream).into_fallible());
        self.handshakes.spawn(async move {
            match handshake.await.ok()? {
                Ok(stream) => Some(connection(Box::pin(stream))),
                Err((cause, _)) => {
                    tracing::debug!(from = %address, "a TLS handshake has failed: {cause}");
                    None
                }
            }
        });
        None
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.end.is_some() && self.peer.is_known.load(Relaxed) {
            self.end = None;
        } else if self.end.as_mut().is_some_and(|end| end.as_mut().poll(cx).is_ready()) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionRefused.into()));
        }
        self.io.as_mut().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.io.as_mut().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.io.as_mut().poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, time::Instant};

    use super::*;

    #[tokio::test]
    async fn only_a_connection_that_was_let_in_keeps_its_place() {
        let (socket, places) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Semaphore::new(2)));
        let (address, refused) = (socket.local_addr().unwrap(), Arc::new(Semaphore::new(0)));
        let stranger_time = Duration::from_millis(20);
        let mut listener =
            Listener { socket, tls: None, places, refused, handshakes: JoinSet::new(), stranger_time };
        let _clients =
            [TcpStream::connect(address).await.unwrap(), TcpStream::connect(address).await.unwrap()];
        let (began, mut stranger, mut known) = (Instant::now(), listener.next().await, listener.next().await);
        known.peer.is_known.store(true, Relaxed);
        assert!(stranger.read_u8().await.is_err() && began.elapsed() >= stranger_time);
        assert!(timeout(5 * stranger_time, known.read_u8()).await.is_err());
    }
}
