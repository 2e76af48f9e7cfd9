//! Starts and stops one store node: its directory, and the threads of its voter, its acceptor and its server.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    thread::{self, JoinHandle},
};

use tokio::sync::watch;

use crate::{
    Config,
    cluster::bus::{self, Bus},
    directory::{Directory, DirectoryError},
    journal::OpenError,
    server::{self, Cluster, Intercom, Server},
    voter::{door::Door, driver::Driver},
};

/// Why a node did not start. Its files are left as they were.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The data directory is in use or cannot be made.
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    /// The voter's journal cannot be read.
    #[error("{0}{advice}", advice = if matches!(.0, OpenError::Damaged { .. }) { DAMAGE_ADVICE } else { "" })]
    Journal(OpenError),
    /// The keys cannot be loaded.
    #[error("{0}")]
    Keys(String),
    /// The port is taken, or the address is not this machine's.
    #[error("cannot listen for RESP on {address}: {cause}")]
    Listen {
        /// What was asked for.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The system refused a thread or a descriptor.
    #[error("cannot start the store's threads: {0}")]
    Threads(#[from] io::Error),
    /// The node's place in its cluster cannot be read.
    #[error("{0}. If that file is damaged, move it away, and add the node to its cluster anew")]
    Cluster(OpenError),
}

const DAMAGE_ADVICE: &str = ". Move the file away and start again: a voter with peers copies their votes. \
    A lone voter forgets its locks, so first wait until every lease has expired";

/// Scripts recurse on it.
const SERVER_STACK: usize = 16 << 20;

/// How loading the keys has ended.
type Load = Arc<OnceLock<Result<(), String>>>;

/// Ends the wait for the keys even if the server's thread unwinds.
struct Loaded(Load);

impl Drop for Loaded {
    fn drop(&mut self) {
        let _ = self.0.set(Err("the server's thread has failed".into()));
    }
}

/// A running node. Dropping it stops the node, and waits until its journal is closed.
pub struct Store {
    address: SocketAddr,
    server: Intercom,
    /// Never sent to: it is closed when the server ends.
    running: watch::Receiver<()>,
    load: Load,
    threads: Vec<JoinHandle<()>>,
    _directory: Directory,
}

impl Store {
    /// Opens the data directory, and returns once the keys are loaded. The voter serves meanwhile.
    pub fn start(config: &Config) -> Result<Self, StartError> {
        let store = Self::launch(config)?;
        store.load.wait().clone().map_err(StartError::Keys)?;
        Ok(store)
    }

    /// As [`Self::start`], but returns once the voter serves. If the keys cannot be loaded, the node stops,
    /// and [`Self::failure`] says why.
    pub fn launch(config: &Config) -> Result<Self, StartError> {
        let directory = Directory::claim(&config.dir)?;
        let listen = |(address, cause)| StartError::Listen { address, cause };
        let mut config = config.clone();
        let listeners = server::listen(&mut config).map_err(listen)?;
        let address = listeners[0].tcp.local_addr().map_err(|cause| listen((config.bind.clone(), cause)))?;
        let (voter, door) = Driver::open(&config.dir).map_err(StartError::Journal)?;
        config.dir = std::path::absolute(&config.dir).unwrap_or(config.dir);
        config.log_inert(&Config::default());

        // The acceptor stops with the server, and the voter when both have dropped its door.
        let ((alive, running), (started, start), server_door) =
            (watch::channel(()), std::sync::mpsc::channel(), door.clone());
        let load = Arc::new(OnceLock::new());
        let loaded = Loaded(load.clone());
        let (bus_door, calls) = tokio::sync::mpsc::unbounded_channel();
        let bus_door = config.cluster.is_enabled.then_some(bus_door);
        let own_bus_door = bus_door.clone();
        let serve = move || {
            let (_alive, loaded) = (alive, loaded);
            match open(config, server_door, own_bus_door) {
                Ok((mut server, intercom, bus)) => {
                    let _ = started.send(Ok((intercom, bus)));
                    let outcome = server.load();
                    let is_loaded = outcome.is_ok();
                    let _ = loaded.0.set(outcome);
                    if is_loaded {
                        server.run();
                    }
                    // The process is about to end, or else has no hurry.
                    crate::persistence::close_elsewhere(server.into_keys());
                }
                Err(cause) => drop(started.send(Err(cause))),
            }
        };
        let threads = || {
            let serving =
                thread::Builder::new().name("store".into()).stack_size(SERVER_STACK).spawn(serve)?;
            let (server, bus) = start.recv().map_err(io::Error::other)??;
            let (intercom, mut ended, mut bus_ended) = (server.clone(), running.clone(), running.clone());
            let accept = async move {
                for listener in listeners {
                    tokio::spawn(server::accept(listener, intercom.clone(), door.clone(), bus_door.clone()));
                }
                let _ = ended.changed().await;
            };
            let mut threads = vec![serving, spawn("acceptor", accept)?, spawn("voter", voter.run())?];
            if let Some(bus) = bus {
                threads.push(spawn("bus", async move {
                    tokio::select! {
                        () = bus.run(calls) => {}
                        _ = bus_ended.changed() => {}
                    }
                })?);
            }
            Ok::<_, StartError>((server, threads))
        };
        let (server, threads) = threads()?;
        Ok(Self { address, server, running, load, threads, _directory: directory })
    }

    /// Why the keys could not be loaded, if that has failed.
    pub fn failure(&self) -> Option<StartError> {
        self.load.get()?.clone().err().map(StartError::Keys)
    }

    /// Waits until a client has stopped the node with `SHUTDOWN`.
    pub async fn stopped(&self) {
        let _ = self.running.clone().changed().await;
    }

    /// Where it listens for RESP.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.server.stop();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

fn open(
    config: Config,
    voter: Door,
    door: Option<bus::Door>,
) -> Result<(Server, Intercom, Option<Arc<Bus>>), StartError> {
    let (mut server, intercom) = Server::new(config, voter)?;
    let Some(door) = door else { return Ok((server, intercom, None)) };
    let (config, teller) = (&server.config, intercom.clone());
    let opened =
        Bus::open(config.dir.clone(), config.bus_settings(), Box::new(move |news| teller.tell(news)));
    let (bus, view) = opened.map_err(StartError::Cluster)?;
    server.cluster = Some(Box::new(Cluster::new(view, door)));
    Ok((server, intercom, Some(bus)))
}

pub(crate) fn spawn(
    name: &str,
    work: impl Future<Output = ()> + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(work))
}
