//! Starts and stops one store node: its directory, its voter's thread and its server's thread.

use std::{
    io,
    net::{self, SocketAddr},
    sync::Arc,
    thread::{self, JoinHandle},
};

use tokio::{net::TcpListener, sync::oneshot};

use crate::{
    Config,
    directory::{Directory, DirectoryError},
    journal::OpenError,
    server::{self, Facts},
    voter::driver::Driver,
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
    /// The port is taken, or the address is not this machine's.
    #[error("cannot listen for RESP on {address}: {cause}")]
    Listen {
        /// What was asked for.
        address: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// The system refused a thread or a descriptor.
    #[error("cannot start the store's threads: {0}")]
    Threads(io::Error),
}

const DAMAGE_ADVICE: &str = ". Move the file away and start again: a voter with peers copies their votes. \
    A lone voter forgets its locks, so first wait until every lease has expired";

/// A running node. Dropping it stops the node, and waits until its journal is closed.
pub struct Store {
    address: SocketAddr,
    stop: Option<oneshot::Sender<()>>,
    threads: Vec<JoinHandle<()>>,
    _directory: Directory,
}

impl Store {
    /// Opens the data directory and starts to serve.
    pub fn start(config: &Config) -> Result<Self, StartError> {
        let directory = Directory::claim(&config.dir)?;
        let listen = |cause| StartError::Listen { address: config.listen, cause };
        let listener = net::TcpListener::bind(config.listen).map_err(listen)?;
        let address = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(listen)?;
        let (voter, door) = Driver::open(&config.dir).map_err(StartError::Journal)?;
        let facts = Arc::new(Facts::new(address.port(), config.max_clients, door));

        // The voter stops when the server's end drops the door.
        let (stop, stopped) = oneshot::channel();
        let serve = async move {
            let listener = TcpListener::from_std(listener).expect("a fresh runtime takes a listener");
            tokio::select! {
                () = server::accept(listener, facts) => {}
                _ = stopped => {}
            }
        };
        let threads = [spawn("store", serve), spawn("voter", voter.run())];
        let threads = threads.into_iter().collect::<io::Result<_>>().map_err(StartError::Threads)?;
        Ok(Self { address, stop: Some(stop), threads, _directory: directory })
    }

    /// Where it listens for RESP.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.stop = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

fn spawn(name: &str, work: impl Future<Output = ()> + Send + 'static) -> io::Result<JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(work))
}
