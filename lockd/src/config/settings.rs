//! What users set, by flag, variable or file, in that order of precedence.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
};

use serde::Deserialize;

use super::address::{Address, List, Peer};

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The gRPC address. HTTP, RESP and, with --peers, Sentinel are on the next three ports [default: 127.0.0.1:7400]
    #[arg(long, env = "LOCKD_LISTEN", value_name = "HOST:PORT")]
    pub listen: Option<Address>,

    /// The data directory [default: lockd-data]
    #[arg(long, env = "LOCKD_DIR")]
    pub dir: Option<PathBuf>,

    /// All 3 or 5 nodes, this one included, the same on each. Add /RESP_PORT or /RESP_PORT/SENTINEL_PORT to one
    /// whose ports are set apart
    #[arg(long, env = "LOCKD_PEERS", value_name = "HOST:PORT,...")]
    pub peers: Option<List<Peer>>,

    /// Which of the peers this node is, when --listen does not say
    #[arg(long, env = "LOCKD_ADVERTISE", value_name = "HOST:PORT")]
    pub advertise: Option<Address>,

    /// The directory that `lockd credentials` has made. Without it, a node listens only on loopback
    #[arg(long, env = "LOCKD_CREDENTIALS", value_name = "DIR")]
    pub credentials: Option<PathBuf>,

    /// Use these 1, 3 or 5 lockd-store nodes as voters, and embed none
    #[arg(long, env = "LOCKD_VOTERS", value_name = "HOST:PORT,...")]
    pub voters: Option<List<Address>>,

    /// Keep the cache in this store instead of the embedded one: redis://[USER:PASSWORD@]HOST:PORT[/DB], rediss://…,
    /// redis+sentinel://[USER:PASSWORD@]HOST:PORT,.../NAME[/DB] or redis+cluster://HOST:PORT,... The same on each node
    #[arg(long, env = "LOCKD_CACHE", value_name = "URL", hide_env_values = true)]
    pub cache: Option<String>,

    /// A file with the password of that store
    #[arg(long, env = "LOCKD_CACHE_PASSWORD_FILE", value_name = "FILE")]
    #[serde(alias = "cache_password_file")]
    pub cache_password_file: Option<PathBuf>,

    /// A PEM file with the authority that has signed that store's certificate [default: the system's]
    #[arg(long, env = "LOCKD_CACHE_CA_FILE", value_name = "FILE")]
    #[serde(alias = "cache_ca_file")]
    pub cache_ca_file: Option<PathBuf>,

    /// What the names of the cache's keys begin with [default: lockd:]
    #[arg(long, env = "LOCKD_CACHE_PREFIX", value_name = "TEXT")]
    #[serde(alias = "cache_prefix")]
    pub cache_prefix: Option<String>,

    /// Past so many MiB, the embedded store evicts keys that have a TTL [default: 1024]
    #[arg(long, env = "LOCKD_CACHE_MEMORY_MIB", value_name = "N")]
    #[serde(alias = "cache_memory_mib")]
    pub cache_memory_mib: Option<NonZeroUsize>,

    /// How many gRPC and HTTP connections may be open [default: 32768, or half the limit on descriptors]
    #[arg(long, env = "LOCKD_MAX_CONNECTIONS", value_name = "N")]
    #[serde(alias = "max_connections")]
    pub max_connections: Option<NonZeroU32>,

    /// How many streams may be open [default: 65536]
    #[arg(long, env = "LOCKD_MAX_STREAMS", value_name = "N")]
    #[serde(alias = "max_streams")]
    pub max_streams: Option<NonZeroU32>,

    /// How many acquires may wait on this node [default: 1048576]
    #[arg(long, env = "LOCKD_MAX_WAITERS", value_name = "N")]
    #[serde(alias = "max_waiters")]
    pub max_waiters: Option<NonZeroU32>,

    /// How many names one owner may hold [default: 4194304]
    #[arg(long, env = "LOCKD_MAX_LEASES_PER_CLIENT", value_name = "N")]
    #[serde(alias = "max_leases_per_client")]
    pub max_leases_per_client: Option<NonZeroU32>,

    /// Sets the HTTP address apart
    #[arg(long, env = "LOCKD_HTTP_LISTEN", value_name = "HOST:PORT")]
    #[serde(alias = "http_listen")]
    pub http_listen: Option<Address>,

    /// Sets the RESP address apart
    #[arg(long, env = "LOCKD_RESP_LISTEN", value_name = "HOST:PORT")]
    #[serde(alias = "resp_listen")]
    pub resp_listen: Option<Address>,

    /// Sets the Sentinel address apart
    #[arg(long, env = "LOCKD_SENTINEL_LISTEN", value_name = "HOST:PORT")]
    #[serde(alias = "sentinel_listen")]
    pub sentinel_listen: Option<Address>,

    /// Threads for gRPC and HTTP; the store has its own [default: half the cores]
    #[arg(long, env = "LOCKD_THREADS", value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    /// The least severe messages to log [default: info]
    #[arg(long, env = "LOCKD_LOG", value_name = "LEVEL", ignore_case = true)]
    pub log: Option<Level>,

    /// How to write the log [default: text]
    #[arg(long, env = "LOCKD_LOG_FORMAT", value_name = "FORMAT")]
    #[serde(alias = "log_format")]
    pub log_format: Option<LogFormat>,

    /// A TOML file whose keys are the names of these flags
    #[arg(long, env = "LOCKD_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    pub config: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum, Deserialize)]
#[serde(try_from = "String")]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    /// One object a line
    Json,
}

impl TryFrom<String> for Level {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        clap::ValueEnum::from_str(&text, true)
            .map_err(|_| format!("{text:?} is not error, warn, info or debug"))
    }
}

impl Settings {
    /// Fills in what is unset from the `--config` file.
    pub fn with_file(self) -> anyhow::Result<Self> {
        let Some(path) = &self.config else { return Ok(self) };
        let file: Self = super::files::toml(path)?;
        Ok(Self {
            listen: self.listen.or(file.listen),
            dir: self.dir.or(file.dir),
            peers: self.peers.or(file.peers),
            advertise: self.advertise.or(file.advertise),
            voters: self.voters.or(file.voters),
            cache: self.cache.or(file.cache),
            cache_password_file: self.cache_password_file.or(file.cache_password_file),
            cache_ca_file: self.cache_ca_file.or(file.cache_ca_file),
            cache_prefix: self.cache_prefix.or(file.cache_prefix),
            cache_memory_mib: self.cache_memory_mib.or(file.cache_memory_mib),
            http_listen: self.http_listen.or(file.http_listen),
            resp_listen: self.resp_listen.or(file.resp_listen),
            sentinel_listen: self.sentinel_listen.or(file.sentinel_listen),
            threads: self.threads.or(file.threads),
            log: self.log.or(file.log),
            log_format: self.log_format.or(file.log_format),
            credentials: self.credentials.or(file.credentials),
            max_connections: self.max_connections.or(file.max_connections),
            max_streams: self.max_streams.or(file.max_streams),
            max_waiters: self.max_waiters.or(file.max_waiters),
            max_leases_per_client: self.max_leases_per_client.or(file.max_leases_per_client),
            config: None,
        })
    }
}
