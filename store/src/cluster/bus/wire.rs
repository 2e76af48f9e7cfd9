//! The bus's connections: frames of postcard, each after its length.

use std::{
    io,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    authority::{Channel, Seat, Server, Transport, encode},
    cluster::message::{Answer, GREETING, Request},
    failover::Address,
    socket::{ClientTls, Stream},
};

/// The longest frame, and the most that waits for one node.
pub const MOST_BYTES: usize = 64 << 20;
/// A connection whose packets vanish is given up after this, so that a new one can find the path healed.
const PATIENCE: Duration = Duration::from_secs(2);

pub fn frame(value: &impl Serialize) -> Bytes {
    let body = encode(value);
    [&(body.len() as u32).to_le_bytes()[..], &body].concat().into()
}

/// It takes memory only as the bytes come.
pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin), most: usize) -> io::Result<Vec<u8>> {
    let (length, mut frame) = (stream.read_u32_le().await? as usize, Vec::new());
    if length > most || stream.take(length as u64).read_to_end(&mut frame).await? < length {
        return Err(io::Error::other(
            "it does not speak this cluster's bus; is it lockd-store with cluster-enabled yes?",
        ));
    }
    Ok(frame)
}

/// Opens connections.
#[derive(Clone)]
pub struct Dialer {
    tls: ClientTls,
    pub password: Arc<Mutex<String>>,
    /// This end of the first connection, by which a node that listens everywhere learns its own address.
    pub local: Arc<Mutex<Option<IpAddr>>>,
}

impl Dialer {
    pub fn new(password: String, tls: ClientTls) -> Self {
        Self { tls, password: Arc::new(password.into()), local: Arc::default() }
    }

    async fn open(&self, address: &Address) -> io::Result<Stream> {
        let opening = async {
            let mut stream = Stream::connect(address, &self.tls).await?;
            #[cfg(target_os = "linux")]
            rustix::net::sockopt::set_tcp_user_timeout(stream.tcp(), PATIENCE.as_millis() as u32)?;
            let login = frame(&Request::Login(self.password.lock().clone()));
            stream.write_all(&[GREETING, &login, b"\r\n"].concat()).await?;
            if let Answer::Refused(cause) = answer(&mut stream).await? {
                return Err(io::Error::other(cause));
            }
            self.local.lock().get_or_insert(stream.tcp().local_addr()?.ip().to_canonical());
            Ok(stream)
        };
        timeout(PATIENCE, opening).await?
    }

    pub fn link(&self, address: Address) -> Link {
        Link { dialer: self.clone(), address, stream: None }
    }
}

async fn answer(stream: &mut Stream) -> io::Result<Answer> {
    Answer::decode(&read_frame(stream, MOST_BYTES).await?)
        .ok_or_else(|| io::Error::other("its answer is malformed"))
}

/// For requests that are answered. Its calls may be dropped at any moment.
pub struct Link {
    dialer: Dialer,
    pub address: Address,
    stream: Option<Stream>,
}

impl Link {
    pub async fn connect(&mut self) -> io::Result<()> {
        if self.stream.is_none() {
            self.stream = Some(self.dialer.open(&self.address).await?);
        }
        Ok(())
    }

    pub async fn ask(&mut self, request: &Request, patience: Duration) -> io::Result<Answer> {
        self.connect().await?;
        let mut stream = self.stream.take().ok_or(io::ErrorKind::NotConnected)?;
        let asking = async {
            stream.write_all(&frame(request)).await?;
            answer(&mut stream).await
        };
        let answer = timeout(patience, asking).await??;
        self.stream = Some(stream);
        Ok(answer)
    }
}

impl Transport for Dialer {
    type Channel = Link;

    fn channel(&self, _: Seat, server: &Server) -> Link {
        self.link(server.address.clone())
    }
}

impl Channel for Link {
    async fn call(&mut self, request: Vec<u8>) -> io::Result<Vec<u8>> {
        match self.ask(&Request::Raft(request), PATIENCE).await? {
            Answer::Raft(answer) => Ok(answer),
            other => Err(io::Error::other(format!("{other:?}"))),
        }
    }
}

/// Sends frames that are not answered, and drops those that it cannot. It ends when it is dropped.
pub struct Outbox {
    pub address: Address,
    frames: mpsc::UnboundedSender<Bytes>,
    waiting: Arc<AtomicUsize>,
}

impl Outbox {
    pub fn open(dialer: Dialer, address: Address) -> Self {
        let ((frames, mut queued), waiting) =
            (mpsc::unbounded_channel::<Bytes>(), Arc::<AtomicUsize>::default());
        let (mut link, counted) = (dialer.link(address.clone()), waiting.clone());
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queued.recv_many(&mut batch, 1024).await > 0 {
                let bytes = std::mem::take(&mut batch).concat();
                // Nothing is ever read here, so a connection that can be read has been closed.
                link.stream.take_if(|it| !it.is_quiet());
                let sending = async {
                    link.connect().await?;
                    link.stream.as_mut().ok_or(io::ErrorKind::NotConnected)?.write_all(&bytes).await
                };
                if sending.await.is_err() {
                    link.stream = None;
                    sleep(crate::cluster::TICK).await;
                }
                counted.fetch_sub(bytes.len(), Relaxed);
            }
        });
        Self { address, frames, waiting }
    }

    pub fn send(&self, frame: Bytes) {
        if self.waiting.load(Relaxed) < MOST_BYTES {
            self.waiting.fetch_add(frame.len(), Relaxed);
            let _ = self.frames.send(frame);
        }
    }
}
