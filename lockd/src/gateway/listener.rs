//! Accepts connections, within the limit, and with TLS if the node has it.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use lockd_store::Tls;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Sleep, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::Gateway;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// A connection past the limit stays open for so long, in which its requests are told why they are refused.
const REFUSAL_TIME: Duration = Duration::from_secs(1);
/// Past so many of those, connections are closed without a word.
const MOST_REFUSED: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    pub is_past_limit: bool,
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
        Self { socket, tls, places, refused, handshakes: JoinSet::new() }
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
        let peer = Peer { address, is_past_limit: place.is_err() };
        let place = place.or_else(|_| self.refused.clone().try_acquire_owned()).ok()?;
        stream.set_nodelay(true).ok()?;
        let connection = move |io| Connection {
            io,
            peer,
            end: peer.is_past_limit.then(|| Box::pin(sleep(REFUSAL_TIME))),
            _place: place,
        };
        let Some(tls) = &self.tls else { return Some(connection(Box::pin(stream))) };
        let handshake = timeout(HANDSHAKE_LIMIT, tls.accept(stream).into_fallible());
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
        if self.end.as_mut().is_some_and(|end| end.as_mut().poll(cx).is_ready()) {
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
