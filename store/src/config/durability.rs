//! The settings of persistence and of replication.

use std::{fmt, time::Duration};

use super::values::{Parsed, host, number};
use crate::{failover::Address, persistence::Fsync};

/// `save`: pairs of seconds and changes. A dump is due once both of a pair have been reached.
#[derive(Clone, PartialEq, Eq)]
pub struct SaveRules(pub Vec<(u64, u64)>);

impl SaveRules {
    pub fn parse(text: &str) -> Parsed<Self> {
        let numbers =
            text.split_whitespace().map(|word| number(word, 0..=i64::MAX)).collect::<Parsed<Vec<u64>>>();
        match numbers.as_deref().map(<[u64]>::as_chunks) {
            Ok((pairs, [])) => Ok(Self(pairs.iter().map(|&pair| pair.into()).collect())),
            _ => Err("Invalid save parameters".into()),
        }
    }
}

impl fmt::Display for SaveRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(|(seconds, changes)| format!("{seconds} {changes}"))
                .collect::<Vec<_>>()
                .join(" "),
        )
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Persistence {
    pub has_log: bool,
    pub fsync: Fsync,
    pub rewrite_percentage: u64,
    pub rewrite_min_size: usize,
    pub save: SaveRules,
    /// Whether a file has set `save`, so that its next line adds to the rules.
    pub has_save_line: bool,
    pub stops_on_dump_error: bool,
    pub dump_name: String,
    /// Where Redis has left its log, if it ran here before.
    pub redis_log_dir: String,
    pub redis_log_name: String,
}

impl Default for Persistence {
    fn default() -> Self {
        Self {
            has_log: true,
            fsync: Fsync::Always,
            rewrite_percentage: 100,
            rewrite_min_size: 64 << 20,
            save: SaveRules(vec![(3600, 1), (300, 100), (60, 10_000)]),
            has_save_line: false,
            stops_on_dump_error: true,
            dump_name: "dump.rdb".into(),
            redis_log_dir: "appendonlydir".into(),
            redis_log_name: "appendonly.aof".into(),
        }
    }
}

impl Persistence {
    pub fn is_rewrite_due(&self, base_bytes: u64, journal_bytes: u64) -> bool {
        self.rewrite_percentage > 0
            && base_bytes + journal_bytes > self.rewrite_min_size as u64
            && journal_bytes >= (base_bytes / 100).saturating_mul(self.rewrite_percentage).max(4096)
    }

    /// Whether what is acknowledged survives a power cut.
    pub fn is_durable(&self) -> bool {
        self.has_log && self.fsync == Fsync::Always
    }

    pub fn stops_on_error(&self) -> bool {
        self.stops_on_dump_error && !self.save.0.is_empty()
    }
}

/// Times are in seconds, but for `ack_timeout`.
#[derive(Clone, PartialEq, Eq)]
pub struct Replication {
    pub primary: Option<Address>,
    pub user: String,
    pub password: String,
    /// Whether a node without `primary` takes no role before an authority has given it one.
    pub expects_order: bool,
    pub is_synchronous: bool,
    /// In milliseconds.
    pub ack_timeout: u64,
    pub is_read_only: bool,
    pub serves_stale: bool,
    pub priority: u32,
    pub announce_host: String,
    pub announce_port: u16,
    pub backlog_size: usize,
    pub backlog_ttl: u64,
    pub timeout: u64,
    pub ping_period: u64,
    pub min_replicas: usize,
    pub max_lag: u64,
}

impl Default for Replication {
    fn default() -> Self {
        Self {
            primary: None,
            user: String::new(),
            password: String::new(),
            expects_order: false,
            is_synchronous: true,
            ack_timeout: 1000,
            is_read_only: true,
            serves_stale: true,
            priority: 100,
            announce_host: String::new(),
            announce_port: 0,
            backlog_size: 10 << 20,
            backlog_ttl: 3600,
            timeout: 60,
            ping_period: 10,
            min_replicas: 0,
            max_lag: 10,
        }
    }
}

impl Replication {
    /// Under an authority neither end of a link is ever quiet, so one that is has most likely broken.
    pub fn most_silence(&self, has_authority: bool) -> Duration {
        Duration::from_secs(if has_authority { self.timeout.min(5) } else { self.timeout })
    }

    /// How long replies wait for a silent replica.
    pub fn patience(&self) -> Duration {
        Duration::from_millis(self.ack_timeout)
    }
}

pub fn primary(text: &str) -> Parsed<Option<Address>> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [no, one] if no.eq_ignore_ascii_case("no") && one.eq_ignore_ascii_case("one") => Ok(None),
        [name, port] => Ok(Some(Address { host: host(name)?, port: number(port, 0..=u16::MAX.into())? })),
        _ => Err("it takes a host and a port, with a space between them".into()),
    }
}

pub fn show_primary(primary: &Option<Address>) -> String {
    primary.as_ref().map_or(String::new(), |Address { host, port }| format!("{host} {port}"))
}

pub fn file_name(text: &str) -> Parsed<String> {
    if text.is_empty() || text.contains('/') {
        Err("it must be a name within `dir`, not a path".into())
    } else {
        Ok(text.into())
    }
}
