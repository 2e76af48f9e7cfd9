//! Redis's directives that the store does not act on.

/// Older names, as the part that differs from the present one.
pub const RENAMED: [(&str, &str); 3] =
    [("ziplist", "listpack"), ("slave", "replica"), ("lua-time-limit", "busy-reply-threshold")];

/// Those whose values are several words.
pub const LISTS: [&str; 9] = [
    "bind",
    "client-output-buffer-limit",
    "latency-tracking-info-percentiles",
    "oom-score-adj-values",
    "replicaof",
    "save",
    "shutdown-on-sigint",
    "shutdown-on-sigterm",
    "ignore-warnings",
];

/// Ignoring these would lose data or leave it open, so each may have only the value that asks for nothing.
pub const UNSUPPORTED: &[(&str, &str)] = &[
    ("aclfile", ""),
    ("cluster-replica-no-failover", "no"),
    ("loadmodule", ""),
    ("proto-max-bulk-len", "536870912"),
    ("rename-command", ""),
    ("supervised", "no"),
    ("tls-ca-cert-dir", ""),
    ("tls-ciphers", ""),
    ("tls-ciphersuites", ""),
    ("tls-client-key-file-pass", ""),
    ("tls-dh-params-file", ""),
    ("tls-key-file-pass", ""),
    ("tls-prefer-server-ciphers", "no"),
    ("tls-protocols", ""),
    ("tls-session-cache-size", "20480"),
    ("tls-session-cache-timeout", "300"),
    ("tls-session-caching", "yes"),
    ("unixsocket", ""),
    ("user", ""),
];

/// These tune Redis's internals, or matter only beside one of the above. Each has Redis's default.
pub const INERT: &str = "\
    acl-pubsub-default=resetchannels acllog-max-len=128 active-defrag-cycle-max=25 active-defrag-cycle-min=1 \
    active-defrag-ignore-bytes=104857600 active-defrag-max-scan-fields=1000 active-defrag-threshold-lower=10 \
    active-defrag-threshold-upper=100 active-expire-effort=1 activedefrag=no activerehashing=yes \
    always-show-logo=no aof-load-truncated=yes aof-rewrite-incremental-fsync=yes aof-timestamp-enabled=no \
    aof-use-rdb-preamble=yes aof_rewrite_cpulist= bgsave_cpulist= bind-source-addr= bio_cpulist= \
    cluster-allow-pubsubshard-when-down=yes \
    cluster-allow-replica-migration=yes cluster-announce-bus-port=0 cluster-announce-hostname= \
    cluster-config-file=nodes.conf \
    cluster-link-sendbuf-limit=0 cluster-migration-barrier=1 cluster-port=0 \
    cluster-preferred-endpoint-type=ip cluster-replica-validity-factor=10 \
    crash-log-enabled=yes crash-memcheck-enabled=yes disable-thp=yes \
    dynamic-hz=yes enable-debug-command=no enable-module-command=no enable-protected-configs=no hz=10 \
    ignore-warnings= io-threads=1 io-threads-do-reads=no jemalloc-bg-thread=yes latency-monitor-threshold=0 \
    latency-tracking=yes latency-tracking-info-percentiles= lazyfree-lazy-eviction=no \
    lazyfree-lazy-expire=no lazyfree-lazy-server-del=no lazyfree-lazy-user-del=no \
    lazyfree-lazy-user-flush=no list-compress-depth=0 list-max-listpack-size=-2 locale-collate= \
    maxmemory-eviction-tenacity=10 no-appendfsync-on-rewrite=no oom-score-adj=no oom-score-adj-values= \
    proc-title-template= propagation-error-behavior=ignore rdb-del-sync-files=no \
    rdb-save-incremental-fsync=yes rdbchecksum=yes rdbcompression=yes repl-disable-tcp-nodelay=no \
    repl-diskless-load=disabled repl-diskless-sync=yes repl-diskless-sync-delay=5 \
    repl-diskless-sync-max-replicas=0 replica-announced=yes replica-ignore-disk-write-errors=no \
    replica-ignore-maxmemory=yes replica-lazy-flush=no sanitize-dump-payload=no server_cpulist= \
    set-proc-title=yes shutdown-on-sigint=default shutdown-on-sigterm=default socket-mark-id=0 \
    syslog-enabled=no syslog-facility=local0 syslog-ident=redis tcp-backlog=511 unixsocketperm=0";

/// Each with its default.
pub fn inert() -> impl Iterator<Item = (&'static str, &'static str)> {
    INERT.split(' ').filter_map(|directive| directive.split_once('='))
}
