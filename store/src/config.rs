//! The store's settings, read as `redis-server` reads its own: a file, then `--directive value` arguments.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    str::FromStr,
};

use crate::{
    keyspace::{Eviction, Packing},
    resp::split_words,
    server::Notifications,
};

/// How a store node runs. The fields have the names of Redis's directives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The RESP address: `bind` and `port`.
    pub listen: SocketAddr,
    /// The data directory: `dir`.
    pub dir: PathBuf,
    pub(crate) max_clients: usize,
    pub(crate) databases: usize,
    pub(crate) requirepass: String,
    pub(crate) protected_mode: bool,
    pub(crate) timeout: u64,
    pub(crate) tcp_keepalive: u64,
    pub(crate) packing: Packing,
    pub(crate) eviction: Eviction,
    pub(crate) maxmemory_clients: Share,
    pub(crate) client_query_buffer_limit: usize,
    pub(crate) output_limits: OutputLimits,
    pub(crate) notifications: Notifications,
    pub(crate) tracking_table_max_keys: usize,
    pub(crate) slowlog_log_slower_than: i64,
    pub(crate) slowlog_max_len: usize,
    /// In milliseconds.
    pub(crate) busy_reply_threshold: u64,
    /// The most that all scripts and functions together may allocate.
    pub(crate) script_max_memory: usize,
}

/// An amount of memory, or a part of `maxmemory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Bytes(usize),
    Percent(usize),
}

impl Share {
    pub fn of(self, maxmemory: usize) -> usize {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => maxmemory / 100 * percent,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub soft_seconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 6379).into(),
            dir: ".".into(),
            max_clients: 10_000,
            databases: 16,
            requirepass: String::new(),
            protected_mode: true,
            timeout: 0,
            tcp_keepalive: 300,
            packing: Packing::default(),
            eviction: Eviction::default(),
            maxmemory_clients: Share::Bytes(0),
            client_query_buffer_limit: 1 << 30,
            output_limits: OutputLimits {
                normal: OutputLimit::default(),
                replica: OutputLimit { hard: 256 << 20, soft: 64 << 20, soft_seconds: 60 },
                pubsub: OutputLimit { hard: 32 << 20, soft: 8 << 20, soft_seconds: 60 },
            },
            notifications: Notifications::default(),
            tracking_table_max_keys: 1_000_000,
            slowlog_log_slower_than: 10_000,
            slowlog_max_len: 128,
            busy_reply_threshold: 5000,
            script_max_memory: 1 << 30,
        }
    }
}

/// Why settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The file cannot be read.
    #[error("cannot read {0}: {1}")]
    Read(String, io::Error),
    /// The line or argument named first is wrong, for the reason named second.
    #[error("{0}: {1}")]
    Directive(String, String),
}

impl Config {
    /// The defaults, at this address and in this directory.
    pub fn new(listen: SocketAddr, dir: PathBuf) -> Self {
        Self { listen, dir, ..Self::default() }
    }

    /// Reads the arguments that follow the program's name.
    pub fn from_args(args: &[String]) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        let mut groups = args.chunk_by(|_, next| !next.starts_with("--")).peekable();
        match groups.next_if(|group| !group[0].starts_with("--")) {
            Some([path]) => config.read_file(path)?,
            Some([_, extra, ..]) => {
                return Err(ConfigError::Directive(extra.clone(), "expected a --directive".into()));
            }
            _ => {}
        }
        for group in groups {
            let set = config.set(&group[0][2..], &group[1..]);
            set.map_err(|cause| ConfigError::Directive(group[0].clone(), cause))?;
        }
        Ok(config)
    }

    fn read_file(&mut self, path: &str) -> Result<(), ConfigError> {
        let text = fs::read_to_string(path).map_err(|cause| ConfigError::Read(path.into(), cause))?;
        for (line, number) in text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
            if !line.starts_with('#') {
                let read = self.read_line(line);
                read.map_err(|cause| ConfigError::Directive(format!("{path}, line {number}"), cause))?;
            }
        }
        Ok(())
    }

    fn read_line(&mut self, line: &str) -> Result<(), String> {
        let (mut line, mut places) = (line.as_bytes().to_vec(), Vec::new());
        split_words(&mut line, &mut places).map_err(|_| "unbalanced quotes")?;
        let words: Vec<String> =
            places.into_iter().map(|at| String::from_utf8_lossy(&line[at]).into()).collect();
        words.split_first().map_or(Ok(()), |(name, values)| self.set(name, values))
    }

    fn set(&mut self, name: &str, values: &[String]) -> Result<(), String> {
        match name.to_ascii_lowercase().as_str() {
            "bind" => self.listen.set_ip(one(values, "one IP address")?),
            "port" => self.listen.set_port(one(values, "a port number")?),
            "dir" => self.dir = one(values, "one path")?,
            "maxclients" => self.max_clients = one(values, "a number")?,
            _ => return Err(format!("unknown directive {name:?}; known are bind, port, dir and maxclients")),
        }
        Ok(())
    }
}

fn one<T: FromStr>(values: &[String], expected: &str) -> Result<T, String> {
    let parsed = if let [value] = values { value.parse().ok() } else { None };
    parsed.ok_or_else(|| format!("expected {expected}, found {:?}", values.join(" ")))
}
