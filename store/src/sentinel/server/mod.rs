//! A sentinel's port: one task for each connection, with bounded input and output.

mod commands;
mod describe;
mod pubsub;
mod sentinel;

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use self::pubsub::Subscriptions;
use super::registry::Registry;
use crate::{
    clock::Moment,
    link::MOST_MESSAGE,
    porch,
    resp::{Parser, Replies},
    socket::{Listener, Stream},
};

/// A client that takes no bytes for this long is dropped.
const WRITE_PATIENCE: Duration = Duration::from_secs(10);
const FLUSH_AT: usize = 64 << 10;

/// What `CLIENT LIST` shows of a connection.
struct Listed {
    address: SocketAddr,
    name: String,
    since: Moment,
}

pub struct Server {
    registry: Arc<Registry>,
    started_at: Moment,
    clients: Mutex<BTreeMap<u64, Listed>>,
    accepted: AtomicU64,
}

struct Session {
    server: Arc<Server>,
    id: u64,
    replies: Replies,
    subscriptions: Subscriptions,
    is_authenticated: bool,
    is_closing: bool,
}

impl Server {
    pub fn new(registry: Arc<Registry>) -> Self {
        Self { registry, started_at: Moment::now(), clients: Mutex::default(), accepted: AtomicU64::new(0) }
    }

    pub async fn accept(self: Arc<Self>, listener: Listener) {
        porch::accept(listener, |stream, address| self.admit(stream, address)).await;
    }

    async fn admit(self: Arc<Self>, stream: Stream, address: SocketAddr) -> io::Result<()> {
        let (config, clients) = (&self.registry.context.config.server, self.clients.lock().len());
        let is_open = config.access.is_open();
        let mut stream = porch::admit(config, clients, stream, address).await?;
        let id = self.accepted.fetch_add(1, Ordering::Relaxed) + 1;
        self.clients.lock().insert(id, Listed { address, name: String::new(), since: Moment::now() });
        let (replies, subscriptions) = Default::default();
        let mut session = Session {
            server: self,
            id,
            replies,
            subscriptions,
            is_authenticated: is_open,
            is_closing: false,
        };
        session.serve(&mut stream).await?;
        porch::part(stream).await
    }
}

impl Session {
    async fn serve(&mut self, stream: &mut Stream) -> io::Result<()> {
        let (mut input, mut parser) = (Vec::new(), Parser::default());
        while !self.is_closing {
            match parser.parse(&mut input) {
                Ok(true) => {
                    let mut taken = 0;
                    for (args, end) in parser.batch(&input) {
                        taken = end;
                        if args.len() > 0 && !self.is_closing {
                            self.run(&args.from(0).collect::<Vec<_>>()).await;
                        }
                        if self.replies.len() > FLUSH_AT {
                            self.flush(stream).await?;
                        }
                    }
                    input.drain(..taken);
                }
                Ok(false) if input.len() > MOST_MESSAGE => self.refuse("Protocol error: too big request"),
                Ok(false) => {
                    self.flush(stream).await?;
                    input.reserve(1024);
                    tokio::select! {
                        read = stream.read_buf(&mut input) => self.is_closing = read? == 0,
                        is_keeping_up = self.subscriptions.deliver(&mut self.replies) => {
                            self.is_closing = !is_keeping_up;
                        }
                    }
                }
                Err(cause) => self.refuse(&cause.to_string()),
            }
        }
        self.flush(stream).await
    }

    fn refuse(&mut self, cause: &str) {
        self.replies.error(format!("ERR {cause}"));
        self.is_closing = true;
    }

    async fn flush(&mut self, stream: &mut Stream) -> io::Result<()> {
        timeout(WRITE_PATIENCE, stream.write_all(self.replies.bytes())).await??;
        self.replies.clear();
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.server.clients.lock().remove(&self.id);
    }
}
