//! Gives a cluster, this store's or Redis's, one plain address. It keeps nothing but a copy of the map of slots.
//!
//! **Guarantee.** Replies come in the order of their commands, and the commands on one key run in that order. No write
//! runs twice: one whose node went away before it answered gets an error.
//!
//! **Mechanism.** What a client has sent so far is a `round`, which goes to the nodes side by side, over connections
//! that all clients share unless it may block. Whatever a node refuses or redirects has not run, and is sent again.
//!
//! **Limit.** Commands on different nodes run in any order, and one that is split is not atomic.

mod pipes;
mod plan;
mod round;
mod session;
mod topology;
mod upstream;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    io::DuplexStream,
    sync::{Notify, watch},
    task::JoinSet,
};

pub use self::topology::Seeds;
use self::{session::Session, topology::Topology};
pub use crate::link::Login;
use crate::{Config, StartError, access::Access, cluster::Listed, porch, socket::ClientTls};

/// Commands wait this much longer than a failover should take.
const GRACE: Duration = Duration::from_secs(5);

/// What the sessions on one cluster share.
struct Shared {
    topology: watch::Sender<Topology>,
    /// Asks for the topology to be read anew.
    doubt: Notify,
    pipes: pipes::Pipes,
    login: Login,
    tls: ClientTls,
    /// What clients must give.
    access: Access,
    /// How long a command that nodes refuse for now is tried again.
    patience: Duration,
    /// Whether a session ends rather than make another connection.
    is_pinned: bool,
}

/// A running proxy. It stops when it is dropped.
pub struct Proxy {
    address: SocketAddr,
    _tasks: JoinSet<()>,
}

impl Proxy {
    /// Starts to serve on the current Tokio runtime. It does not wait for the cluster.
    pub fn start(config: &Config) -> Result<Self, StartError> {
        let listeners = crate::server::listen(&mut config.clone());
        let listeners = listeners.map_err(|(address, cause)| StartError::Listen { address, cause })?;
        let login =
            Login { user: config.replication.user.clone(), password: config.bus_settings().own_password };
        let seeds = Seeds::new(config.cluster.seeds.clone(), login.clone()).with_tls(config.tls.cluster());
        let shared = Arc::new(Shared {
            topology: watch::Sender::default(),
            doubt: Notify::new(),
            pipes: Default::default(),
            login,
            tls: config.tls.cluster(),
            access: config.access.clone(),
            patience: Duration::from_millis(config.cluster.node_timeout) + GRACE,
            is_pinned: false,
        });
        let (address, mut tasks, config) =
            (listeners[0].tcp.local_addr()?, JoinSet::new(), Arc::new(config.clone()));
        tasks.spawn(topology::keep_current(seeds, shared.clone()));
        // Each client holds a weak reference, which counts them.
        let guests = Arc::new(());
        for listener in listeners {
            let (shared, config, guests) = (shared.clone(), config.clone(), guests.clone());
            tasks.spawn(porch::accept(listener, move |stream, address| {
                let (clients, guest) = (Arc::weak_count(&guests), Arc::downgrade(&guests));
                async move {
                    let _guest = guest;
                    let mut stream = porch::admit(&config, clients, stream, address).await?;
                    Session::new(shared).serve(&mut stream).await?;
                    porch::part(stream).await
                }
            }));
        }
        Ok(Self { address, _tasks: tasks })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// A proxy within this process, for one client. It connects to these primaries now and follows slots among them, but
/// closes the stream rather than connect again, so the client can know which runs of which servers it is talking to.
pub async fn pinned(primaries: &[Listed], login: Login) -> io::Result<DuplexStream> {
    let mut topology = Topology::default();
    topology.adopt(primaries);
    let (topology, doubt) = (watch::Sender::new(topology), Notify::new());
    let shared = Shared {
        topology,
        doubt,
        pipes: Default::default(),
        login,
        tls: None,
        access: Access::default(),
        patience: Duration::from_secs(1),
        is_pinned: true,
    };
    let (mut session, (near, mut far)) = (Session::new(Arc::new(shared)), tokio::io::duplex(1 << 18));
    session.connect_all().await?;
    tokio::spawn(async move { session.serve(&mut far).await });
    Ok(near)
}
