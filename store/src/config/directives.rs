//! The directives that have an effect: how each is read and shown.

use tracing::level_filters::LevelFilter;

use super::{
    Config, cluster,
    durability::{SaveRules, file_name, primary, show_primary},
    tls::ClientCertificates,
    values::{Parsed, Share, host, memory, name_of, number, one_of, yes_or_no},
};
use crate::{keyspace::Policy, persistence::Fsync};

pub struct Directive {
    pub name: &'static str,
    /// Whether `CONFIG SET` may change it.
    pub is_live: bool,
    pub get: fn(&Config) -> String,
    pub set: fn(&mut Config, &str) -> Parsed<()>,
}

const LIVE: bool = true;
const FIXED: bool = false;
const INT: i64 = i32::MAX as i64;

const LEVELS: [(&str, LevelFilter); 5] = [
    ("debug", LevelFilter::TRACE),
    ("verbose", LevelFilter::DEBUG),
    ("notice", LevelFilter::INFO),
    ("warning", LevelFilter::WARN),
    ("nothing", LevelFilter::OFF),
];

fn text(text: &str) -> Parsed<String> {
    Ok(text.into())
}

fn count(text: &str) -> Parsed<usize> {
    number(text, 0..=i64::MAX)
}

fn bytes(text: &str) -> Parsed<usize> {
    memory(text, 0)
}

fn shown(flag: &bool) -> String {
    if *flag { "yes" } else { "no" }.into()
}

/// The name, whether it is live, the field, how to read it and, unless by `Display`, how to show it.
macro_rules! directive {
    ($name:literal, $is_live:expr, $($field:ident).+, $parse:expr) => {
        directive!($name, $is_live, $($field).+, $parse, ToString::to_string)
    };
    ($name:literal, $is_live:expr, $($field:ident).+, $parse:expr, $show:expr) => {
        Directive {
            name: $name,
            is_live: $is_live,
            get: |config| $show(&config.$($field).+),
            set: |config, text| $parse(text).map(|value| config.$($field).+ = value),
        }
    };
}

pub const DIRECTIVES: &[Directive] = &[
    directive!("appenddirname", FIXED, persistence.redis_log_dir, file_name),
    directive!("appendfilename", FIXED, persistence.redis_log_name, file_name),
    directive!("appendfsync", LIVE, persistence.fsync, |text| one_of(&Fsync::NAMES, text), |fsync| {
        name_of(&Fsync::NAMES, fsync)
    }),
    directive!("appendonly", LIVE, persistence.has_log, yes_or_no, shown),
    directive!("auto-aof-rewrite-min-size", LIVE, persistence.rewrite_min_size, bytes),
    directive!("auto-aof-rewrite-percentage", LIVE, persistence.rewrite_percentage, |text| number(
        text,
        0..=INT
    )),
    directive!("await-sentinels", FIXED, replication.expects_order, yes_or_no, shown),
    directive!("bind", FIXED, bind, text),
    directive!("busy-reply-threshold", LIVE, busy_reply_threshold, |text| number(text, 0..=i64::MAX)),
    Directive {
        name: "client-output-buffer-limit",
        is_live: LIVE,
        get: |config| config.output_limits.to_string(),
        set: |config, text| config.output_limits.with(text).map(|limits| config.output_limits = limits),
    },
    directive!("client-query-buffer-limit", LIVE, client_query_buffer_limit, |text| memory(text, 1 << 20)),
    directive!("cluster-allow-reads-when-down", LIVE, cluster.reads_when_down, yes_or_no, shown),
    directive!("cluster-announce-ip", LIVE, cluster.announce_host, host),
    directive!("cluster-announce-port", LIVE, cluster.announce_port, |text| number(text, 0..=65535)),
    directive!("cluster-announce-tls-port", LIVE, cluster.announce_tls_port, |text| number(text, 0..=65535)),
    directive!("cluster-enabled", FIXED, cluster.is_enabled, yes_or_no, shown),
    directive!("cluster-node-timeout", LIVE, cluster.node_timeout, |text| number(text, 300..=INT)),
    directive!("cluster-require-full-coverage", LIVE, cluster.needs_all_slots, yes_or_no, shown),
    directive!("daemonize", FIXED, daemonize, yes_or_no, shown),
    directive!("databases", FIXED, databases, |text| number(text, 1..=1 << 16)),
    directive!("dbfilename", FIXED, persistence.dump_name, file_name),
    directive!("dir", FIXED, dir, |path| text(path).map(Into::into), |dir: &std::path::Path| dir
        .display()
        .to_string()),
    directive!("hash-max-listpack-entries", LIVE, packing.hash_max_listpack_entries, count),
    directive!("hash-max-listpack-value", LIVE, packing.hash_max_listpack_value, bytes),
    directive!("hll-sparse-max-bytes", LIVE, packing.hll_sparse_max_bytes, bytes),
    directive!("lfu-decay-time", LIVE, eviction.lfu_decay_time, |text| number(text, 0..=INT)),
    directive!("lfu-log-factor", LIVE, eviction.lfu_log_factor, |text| number(text, 0..=INT)),
    directive!("logfile", FIXED, logfile, text),
    directive!("loglevel", FIXED, loglevel, |text| one_of(&LEVELS, text), |level| name_of(&LEVELS, level)),
    directive!("masterauth", LIVE, replication.password, text),
    directive!("masteruser", LIVE, replication.user, text),
    directive!("maxclients", LIVE, max_clients, |text| number(text, 1..=u32::MAX.into())),
    directive!("maxmemory", LIVE, eviction.maxmemory, bytes),
    directive!("maxmemory-clients", LIVE, maxmemory_clients, Share::parse),
    directive!("maxmemory-policy", LIVE, eviction.policy, |text| one_of(&Policy::NAMES, text), |policy| {
        name_of(&Policy::NAMES, policy)
    }),
    directive!("maxmemory-samples", LIVE, eviction.samples, |text| number(text, 1..=INT)),
    directive!("min-replicas-max-lag", LIVE, replication.max_lag, |text| number(text, 0..=INT)),
    directive!("min-replicas-to-write", LIVE, replication.min_replicas, count),
    directive!("notify-keyspace-events", LIVE, notifications, |text: &str| text
        .parse()
        .map_err(String::from)),
    directive!("pidfile", FIXED, pidfile, text),
    directive!("port", FIXED, port, |text| number(text, 0..=u16::MAX.into())),
    directive!("protected-mode", LIVE, access.is_protected, yes_or_no, shown),
    directive!("repl-ack-timeout", LIVE, replication.ack_timeout, |text| number(text, 500..=INT)),
    directive!("repl-backlog-size", LIVE, replication.backlog_size, |text| memory(text, 1)),
    directive!("repl-backlog-ttl", LIVE, replication.backlog_ttl, |text| number(text, 0..=INT)),
    directive!("repl-ping-replica-period", LIVE, replication.ping_period, |text| number(text, 1..=INT)),
    directive!("repl-synchronous", LIVE, replication.is_synchronous, yes_or_no, shown),
    directive!("repl-timeout", LIVE, replication.timeout, |text| number(text, 1..=INT)),
    directive!("replica-announce-ip", LIVE, replication.announce_host, host),
    directive!("replica-announce-port", LIVE, replication.announce_port, |text| number(
        text,
        0..=u16::MAX.into()
    )),
    directive!("replica-priority", LIVE, replication.priority, |text| number(text, 0..=INT)),
    directive!("replica-read-only", LIVE, replication.is_read_only, yes_or_no, shown),
    directive!("replica-serve-stale-data", LIVE, replication.serves_stale, yes_or_no, shown),
    directive!("replicaof", FIXED, replication.primary, primary, show_primary),
    directive!("proxy", FIXED, cluster.seeds, cluster::seeds, cluster::show_seeds),
    directive!("requirepass", LIVE, access.password, text),
    directive!("save", LIVE, persistence.save, SaveRules::parse),
    directive!("script-max-memory", FIXED, script_max_memory, |text| memory(text, 1 << 20)),
    directive!("set-max-intset-entries", LIVE, packing.set_max_intset_entries, count),
    directive!("set-max-listpack-entries", LIVE, packing.set_max_listpack_entries, count),
    directive!("set-max-listpack-value", LIVE, packing.set_max_listpack_value, bytes),
    directive!("shutdown-timeout", LIVE, shutdown_timeout, |text| number(text, 0..=INT)),
    directive!("slowlog-log-slower-than", LIVE, slowlog_log_slower_than, |text| number(text, -1..=i64::MAX)),
    directive!("slowlog-max-len", LIVE, slowlog_max_len, count),
    directive!("stop-writes-on-bgsave-error", LIVE, persistence.stops_on_dump_error, yes_or_no, shown),
    directive!("stream-node-max-bytes", LIVE, packing.stream_node_max_bytes, bytes),
    directive!("stream-node-max-entries", LIVE, packing.stream_node_max_entries, count),
    directive!("tcp-keepalive", LIVE, tcp_keepalive, |text| number(text, 0..=INT)),
    directive!("timeout", LIVE, timeout, |text| number(text, 0..=INT)),
    directive!(
        "tls-auth-clients",
        FIXED,
        tls.client_certificates,
        |text| one_of(&ClientCertificates::NAMES, text),
        |wanted| { name_of(&ClientCertificates::NAMES, wanted) }
    ),
    directive!("tls-ca-cert-file", FIXED, tls.ca_file, text),
    directive!("tls-cert-file", FIXED, tls.cert_file, text),
    directive!("tls-client-cert-file", FIXED, tls.client_cert_file, text),
    directive!("tls-client-key-file", FIXED, tls.client_key_file, text),
    directive!("tls-cluster", FIXED, tls.for_cluster, yes_or_no, shown),
    directive!("tls-key-file", FIXED, tls.key_file, text),
    Directive {
        name: "tls-port",
        is_live: FIXED,
        get: |config| config.tls.port.unwrap_or(0).to_string(),
        set: |config, text| number(text, 0..=65535).map(|port| config.tls.port = (port > 0).then_some(port)),
    },
    directive!("tls-replication", FIXED, tls.for_replication, yes_or_no, shown),
    directive!("tracking-table-max-keys", LIVE, tracking_table_max_keys, count),
    directive!("zset-max-listpack-entries", LIVE, packing.zset_max_listpack_entries, count),
    directive!("zset-max-listpack-value", LIVE, packing.zset_max_listpack_value, bytes),
];
