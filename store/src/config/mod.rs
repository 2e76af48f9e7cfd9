//! The store's settings, under the names of Redis's directives.

mod cluster;
mod directives;
mod durability;
mod file;
mod foreign;
mod tls;
mod values;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    path::PathBuf,
};

use tracing::level_filters::LevelFilter;

pub use self::file::ConfigError;
pub(crate) use self::file::{DEEPEST_INCLUDE, for_each_directive};
use self::{
    cluster::Cluster,
    directives::DIRECTIVES,
    durability::Replication,
    foreign::{RENAMED, UNSUPPORTED},
    tls::TlsSettings,
    values::{OutputLimits, Share},
};
pub(crate) use self::{
    durability::Persistence,
    values::{OutputLimit, host, name_of},
};
use crate::{
    Credentials,
    access::Access,
    collections::Packing,
    failover::Address,
    keyspace::{Eviction, Policy},
    server::Notifications,
};

/// How a store node runs.
#[derive(Clone, PartialEq, Eq)]
pub struct Config {
    /// Whether the program is to go into the background.
    pub daemonize: bool,
    /// Where the program logs, if not to standard error.
    pub logfile: String,
    /// The least severe messages that it logs.
    pub loglevel: LevelFilter,
    /// Where it writes its process id, if anywhere.
    pub pidfile: String,
    /// Addresses, with spaces between them. One after a `-` may be missing from this machine.
    pub(crate) bind: String,
    pub(crate) port: u16,
    pub(crate) dir: PathBuf,
    pub(crate) max_clients: usize,
    pub(crate) databases: usize,
    pub(crate) access: Access,
    pub(crate) tls: TlsSettings,
    /// In seconds.
    pub(crate) timeout: u64,
    pub(crate) tcp_keepalive: u64,
    pub(crate) shutdown_timeout: u64,
    pub(crate) persistence: Persistence,
    pub(crate) replication: Replication,
    pub(crate) cluster: Cluster,
    pub(crate) packing: Packing,
    pub(crate) eviction: Eviction,
    pub(crate) maxmemory_clients: Share,
    pub(crate) client_query_buffer_limit: usize,
    pub(crate) output_limits: OutputLimits,
    pub(crate) notifications: Notifications,
    pub(crate) tracking_table_max_keys: usize,
    /// In microseconds.
    pub(crate) slowlog_log_slower_than: i64,
    pub(crate) slowlog_max_len: usize,
    /// In milliseconds.
    pub(crate) busy_reply_threshold: u64,
    /// The most that all scripts and functions together may allocate.
    pub(crate) script_max_memory: usize,
    /// The directives that were given and have no effect.
    pub(crate) inert: BTreeMap<&'static str, String>,
    /// The file that was read, and the directives that `CONFIG SET` has changed since.
    pub(crate) file: Option<PathBuf>,
    pub(crate) changed: BTreeSet<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            daemonize: false,
            logfile: String::new(),
            loglevel: LevelFilter::INFO,
            pidfile: String::new(),
            bind: "127.0.0.1 -::1".into(),
            port: 6379,
            dir: ".".into(),
            max_clients: 10_000,
            databases: 16,
            access: Access { password: String::new(), is_protected: true },
            tls: TlsSettings::default(),
            timeout: 0,
            tcp_keepalive: 300,
            shutdown_timeout: 10,
            persistence: Persistence::default(),
            replication: Replication::default(),
            cluster: Cluster::default(),
            packing: Packing::default(),
            eviction: Eviction::default(),
            maxmemory_clients: Share::Bytes(0),
            client_query_buffer_limit: 1 << 30,
            output_limits: OutputLimits::default(),
            notifications: Notifications::default(),
            tracking_table_max_keys: 1_000_000,
            slowlog_log_slower_than: 10_000,
            slowlog_max_len: 128,
            busy_reply_threshold: 5000,
            script_max_memory: 1 << 30,
            inert: BTreeMap::new(),
            file: None,
            changed: BTreeSet::new(),
        }
    }
}

/// Why a directive was not set.
pub(crate) enum Refusal {
    Unknown,
    Unsupported(String),
    Value(String),
}

/// A directive's present name, in lower case.
pub(crate) fn canonical(name: &str) -> String {
    RENAMED.iter().fold(name.to_ascii_lowercase(), |name, (old, new)| name.replace(old, new))
}

/// A directive's present name and its older ones.
pub(crate) fn names(name: &str) -> impl Iterator<Item = String> {
    let older = RENAMED.iter().filter(move |(_, new)| {
        name.contains(new) && !name.starts_with("set-") && !name.contains("announced")
    });
    std::iter::once(name.into()).chain(older.map(move |(old, new)| name.replace(new, old)))
}

pub(crate) fn is_fixed(name: &str) -> bool {
    DIRECTIVES.iter().any(|directive| directive.name == name && !directive.is_live)
}

impl Config {
    /// For a node within another program. It has the log, takes no dumps beside that, and is quick to stop.
    pub fn new(listen: SocketAddr, dir: PathBuf) -> Self {
        let (bind, port) = (listen.ip().to_string(), listen.port());
        let mut config = Self { bind, port, dir, shutdown_timeout: 1, ..Self::default() };
        config.persistence.save.0.clear();
        config
    }

    /// Makes the node wait until an authority gives it a role, and tell its primary that it is at `own`.
    pub fn join_peers(&mut self, own: Address) {
        let replication = &mut self.replication;
        (replication.expects_order, replication.announce_host, replication.announce_port) =
            (true, own.host, own.port);
    }

    /// Has the node ask for these credentials, and give them to its peers. With TLS, it speaks nothing else.
    pub fn secure(&mut self, credentials: &Credentials) {
        (self.access.password, self.replication.password) =
            (credentials.secret.clone(), credentials.secret.clone());
        if let Some(tls) = &credentials.tls {
            self.use_only(tls.clone());
        }
    }

    /// Bounds the keys' memory. Past it, the least used of the keys that have a deadline are evicted, and
    /// last of all the strings that begin with `spared`.
    pub fn bound_memory(&mut self, bytes: usize, spared: &'static [u8]) {
        self.eviction.spared = Some(spared);
        (self.eviction.maxmemory, self.eviction.policy) = (bytes, Policy::VolatileLfu);
    }

    /// Whether replies wait for the disk and for the replicas in sync.
    pub(crate) fn keeps_acknowledged_writes(&self) -> bool {
        self.persistence.is_durable() && self.replication.is_synchronous
    }

    /// `name` must be [`canonical`].
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        if let Some(directive) = DIRECTIVES.iter().find(|directive| directive.name == name) {
            return (directive.set)(self, value).map_err(Refusal::Value);
        }
        if let Some((_, harmless)) = UNSUPPORTED.iter().find(|(known, _)| *known == name) {
            let is_same_size = values::memory(value, 0).is_ok_and(|bytes| bytes.to_string() == *harmless);
            if is_same_size || value.eq_ignore_ascii_case(harmless) {
                return Ok(());
            }
            return Err(Refusal::Unsupported(format!(
                "{name} is not supported, and ignoring it would not be safe; remove it, or set it to {harmless:?}"
            )));
        }
        let (name, _) = foreign::inert().find(|(known, _)| *known == name).ok_or(Refusal::Unknown)?;
        self.inert.insert(name, value.into());
        Ok(())
    }

    /// Every directive, under its present name.
    pub(crate) fn values(&self) -> impl Iterator<Item = (&'static str, String)> {
        let effective = DIRECTIVES.iter().map(|directive| (directive.name, (directive.get)(self)));
        let others = UNSUPPORTED.iter().copied().chain(foreign::inert());
        effective.chain(
            others.map(|(name, default)| (name, self.inert.get(name).map_or(default, String::as_str).into())),
        )
    }

    /// Logs the directives without effect that `before` did not have.
    pub(crate) fn log_inert(&self, before: &Self) {
        let names: Vec<&str> =
            self.inert.keys().copied().filter(|name| !before.inert.contains_key(name)).collect();
        if !names.is_empty() {
            tracing::info!("these directives have no effect here: {}", names.join(", "));
        }
    }
}
