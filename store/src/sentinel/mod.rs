//! A Redis Sentinel whose decisions are kept by Raft.
//!
//! For each monitored name, a *watch* polls the nodes and the other sentinels, lets a
//! [`Judge`](crate::failover::Judge) decide, and keeps the record in an authority of its own. The *server*
//! answers clients, and carries the sentinels' calls to each other. All of it runs on one thread.

mod config;
mod context;
mod ledger;
mod monitor;
mod registry;
mod saved;
mod server;
mod watch;

use std::{
    io,
    net::SocketAddr,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

pub use self::{
    config::{EMBEDDED_NAME, Peer, SentinelConfig},
    watch::{NodeState, Observer, Role},
};
use self::{context::Context, registry::Registry, saved::Saved};
use crate::{
    directory::{Directory, DirectoryError},
    journal::OpenError,
    socket::Listener,
};

/// Why a sentinel did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Its directory is in use or cannot be made.
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    /// Its id and its saved settings cannot be read or written.
    #[error(transparent)]
    Saved(#[from] OpenError),
    /// The port is taken, or the address is not this machine's.
    #[error("cannot listen for Sentinel on {address}: {cause}")]
    Listen {
        /// What was asked for.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The system refused a thread or a descriptor.
    #[error("cannot start the sentinel's thread: {0}")]
    Threads(io::Error),
}

/// A running sentinel. Dropping it stops the sentinel, and waits until its journals are closed.
pub struct Sentinel {
    registry: Arc<Registry>,
    thread: Option<JoinHandle<()>>,
    _directory: Directory,
}

impl Sentinel {
    /// Starts to serve and to watch. It waits for no other process.
    pub fn start(config: &SentinelConfig) -> Result<Self, StartError> {
        let listen = |(address, cause)| StartError::Listen { address, cause };
        let mut config = config.clone();
        let listeners = crate::server::listen(&mut config.server).map_err(listen)?;
        let addresses =
            listeners.iter().map(|listener| listener.tcp.local_addr()).collect::<io::Result<Vec<_>>>();
        let addresses = addresses.map_err(|cause| listen((config.server.bind.clone(), cause)))?;
        // The stock file gives every sentinel of a host the same `dir`.
        let dir = config.server.dir.join(match config.fixed {
            Some(_) => "sentinel".into(),
            None => format!("lockd-sentinel-{}", addresses[0].port()),
        });
        let directory = Directory::claim(&dir)?;
        if config.fixed.is_none() {
            check_place(&dir).map_err(|cause| DirectoryError::Io { path: dir.clone(), cause })?;
        }
        let saved = open_saved(&dir, &config)?;
        let registry = Arc::new(Registry::new(Context::new(config, addresses, dir, saved)));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, shared) = (runtime.map_err(StartError::Threads)?, registry.clone());
        let thread = thread::Builder::new().name("sentinel".into()).spawn(move || {
            runtime.block_on(serve(shared, listeners));
            // A name lookup that hangs must not keep the process.
            runtime.shutdown_timeout(Duration::from_secs(1));
        });
        Ok(Self { registry, thread: Some(thread.map_err(StartError::Threads)?), _directory: directory })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.registry.context.listeners[0]
    }

    /// A view of a monitored name.
    pub fn observe(&self, name: &str) -> Option<Observer> {
        self.registry.get(name).ok().map(Observer)
    }

    /// Waits until a client has stopped the sentinel with `SHUTDOWN`.
    pub async fn stopped(&self) {
        let _ = self.registry.stop.subscribe().wait_for(|stop| *stop).await;
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        self.registry.stop.send_replace(true);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn check_place(dir: &Path) -> io::Result<()> {
    if dir.starts_with("/tmp") {
        // There, anybody could have made it first.
        if dir.symlink_metadata()?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        }
        tracing::warn!("votes are kept in {}, which a reboot may empty; set `dir`", dir.display());
    }
    Ok(())
}

fn open_saved(dir: &Path, config: &SentinelConfig) -> Result<Saved, OpenError> {
    let mut saved = Saved::open(dir)?;
    let changed = saved.change(|memory| {
        if let Some(id) = &config.id {
            memory.id = id.clone();
        } else if memory.id.is_empty() {
            memory.id = crate::random::random_name();
        }
        memory
            .amendments
            .retain(|name, amendment| amendment.configured.as_ref() == config.monitors.get(name));
    });
    changed.map(|()| saved).map_err(|cause| OpenError::io(dir, cause))
}

async fn serve(registry: Arc<Registry>, listeners: Vec<Listener>) {
    let server = Arc::new(server::Server::new(registry.clone()));
    for listener in listeners {
        tokio::spawn(server.clone().accept(listener));
    }
    for watch in registry.all() {
        tokio::spawn(watch.run());
    }
    let _ = registry.stop.subscribe().wait_for(|stop| *stop).await;
    for watch in registry.all() {
        watch.end();
        watch.close_group().await;
    }
}
