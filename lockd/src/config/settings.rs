//! What users set, by flag, variable or file, in that order of precedence.

use std::{num::NonZeroUsize, path::PathBuf};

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
            config: None,
        })
    }
}
