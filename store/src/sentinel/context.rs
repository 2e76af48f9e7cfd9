//! What all parts of one sentinel share: who it is, its files, and its events.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::{SentinelConfig, saved::Saved};
use crate::{
    authority::Server,
    failover::{Address, AuthorityId},
    link::Link,
};

/// A subscriber that falls this many events behind is dropped.
const MOST_UNREAD: usize = 1024;

/// A channel and its message.
pub type Notice = Arc<(&'static str, String)>;

pub struct Context {
    pub config: SentinelConfig,
    pub id: String,
    pub listeners: Vec<SocketAddr>,
    pub saved: Mutex<Saved>,
    pub notices: broadcast::Sender<Notice>,
    /// The authorities whose journals are open.
    open: Mutex<BTreeSet<AuthorityId>>,
    dir: PathBuf,
    host: OnceLock<String>,
}

impl Context {
    pub fn new(config: SentinelConfig, listeners: Vec<SocketAddr>, dir: PathBuf, saved: Saved) -> Self {
        Self {
            id: saved.memory().id.clone(),
            host: config.announce_ip.clone().map_or_else(OnceLock::new, OnceLock::from),
            config,
            listeners,
            saved: Mutex::new(saved),
            notices: broadcast::Sender::new(MOST_UNREAD),
            open: Mutex::default(),
            dir,
        }
    }

    /// To a node or another sentinel.
    pub fn link(&self, address: &Address) -> Link {
        Link::new(address.clone(), self.config.server.tls.replication())
    }

    pub fn journal_of(&self, authority: AuthorityId) -> PathBuf {
        self.dir.join(format!("authority-{authority}.journal"))
    }

    /// Fails while that authority's journal is open.
    pub fn claim(self: &Arc<Self>, authority: AuthorityId) -> Option<Claim> {
        let is_free = self.open.lock().insert(authority);
        is_free.then(|| Claim(self.clone(), authority))
    }

    /// Unless `announce-ip` says otherwise, others reach this sentinel where its first connection came from.
    pub fn learn_host(&self, local: IpAddr) {
        self.host.get_or_init(|| {
            let is_heard = self.listeners.iter().any(|at| at.ip().is_unspecified() || at.ip() == local);
            if is_heard { local } else { self.listeners[0].ip() }.to_string()
        });
    }

    /// This sentinel as the others know it, once it knows its address.
    pub fn own(&self) -> Option<Server> {
        let port = self.config.announce_port.unwrap_or(self.listeners[0].port());
        Some(Server { address: Address { host: self.host.get()?.clone(), port }, id: self.id.clone() })
    }

    /// Logs an event, and publishes it.
    pub fn announce(&self, channel: &'static str, message: String) {
        tracing::info!("{channel} {message}");
        let _ = self.notices.send(Arc::new((channel, message)));
    }
}

/// The sole right to one authority's journal.
pub struct Claim(Arc<Context>, AuthorityId);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.open.lock().remove(&self.1);
    }
}

/// Logs a lasting problem once, however often it is met.
#[derive(Default)]
pub struct Complaint(Option<String>);

impl Complaint {
    pub fn raise(&mut self, problem: String) {
        if self.0.as_ref() != Some(&problem) {
            tracing::warn!("{}", self.0.insert(problem));
        }
    }

    pub fn settle(&mut self) {
        self.0 = None;
    }
}
