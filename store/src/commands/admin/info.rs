//! `INFO`. A field that would not be true here is left out.

use std::{
    fmt::{Display, Write},
    time::SystemTime,
};

use super::{
    ANY_TIME,
    durability::{persistence, replication},
};
use crate::{
    commands::{self, Command, Outcome},
    config::name_of,
    keyspace::Policy,
    resp::{Args, Replies},
    server::{Peer, REDIS_VERSION, Server, Topic},
};

pub const COMMANDS: &[Command] = &[Command::server("info", -1, ANY_TIME, info)];

type Section = fn(&Server, &mut Report);

const SECTIONS: [(&str, Section); 11] = [
    ("Server", about_server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Replication", replication),
    ("CPU", cpu),
    ("Commandstats", command_stats),
    ("Errorstats", error_stats),
    ("Cluster", |server, report| report.add("cluster_enabled", u8::from(server.cluster().is_ok()))),
    ("Keyspace", keyspace),
];

pub struct Report(String);

impl Report {
    pub fn add(&mut self, field: impl Display, value: impl Display) {
        let _ = write!(self.0, "{field}:{value}\r\n");
    }

    /// Adds it twice: exactly, and for people.
    fn bytes(&mut self, field: &str, bytes: usize) {
        self.add(field, bytes);
        let power = (bytes.max(1).ilog2() / 10).min(4);
        let (amount, unit) =
            (bytes as f64 / (1u64 << (10 * power)) as f64, ["B", "K", "M", "G", "T"][power as usize]);
        self.add(
            format_args!("{field}_human"),
            format_args!("{amount:.*}{unit}", if power == 0 { 0 } else { 2 }),
        );
    }
}

fn info(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let asked = |name: &str| args.from(1).any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let (all, default) = (asked("all") || asked("everything"), args.len() == 1 || asked("default"));
    let chosen = SECTIONS.iter().filter(|(name, _)| all || asked(name) || default && *name != "Commandstats");
    let sections = chosen.map(|(name, section)| {
        let mut report = Report(format!("# {name}\r\n"));
        section(server, &mut report);
        report.0
    });
    reply.text(sections.collect::<Vec<_>>().join("\r\n"));
    Ok(())
}

fn about_server(server: &Server, report: &mut Report) {
    let (uptime, system) = ((server.clock - server.stats.started).as_secs(), rustix::system::uname());
    let system = [system.sysname(), system.release(), system.machine()].map(|part| part.to_string_lossy());
    report.add("redis_version", REDIS_VERSION);
    report.add("lockd_version", env!("CARGO_PKG_VERSION"));
    report.add("redis_mode", server.mode());
    report.add("os", system.join(" "));
    report.add("arch_bits", usize::BITS);
    report.add("process_id", std::process::id());
    report.add("run_id", &server.run_id);
    report.add(
        "tcp_port",
        if server.config.has_plain_port() { server.config.port } else { server.config.own_port() },
    );
    report.add("server_time_usec", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
    report.add("uptime_in_seconds", uptime);
    report.add("uptime_in_days", uptime / 86_400);
    report.add("executable", std::env::current_exe().unwrap_or_default().display());
    report.add("config_file", server.config.file.clone().unwrap_or_default().display());
}

fn clients(server: &Server, report: &mut Report) {
    let clients = || server.clients.values();
    report.add("connected_clients", clients().filter(|client| client.peer != Some(Peer::Replica)).count());
    report.add("maxclients", server.config.max_clients);
    report
        .add("client_recent_max_input_buffer", clients().map(|client| client.input.len()).max().unwrap_or(0));
    report
        .add("client_recent_max_output_buffer", clients().map(|client| client.out.len()).max().unwrap_or(0));
    report.add(
        "blocked_clients",
        server.blocking.clients
            + clients().filter(|client| client.postponed.is_some() || client.is_awaiting).count(),
    );
    report.add("tracking_clients", server.tracker.clients);
    report.add("clients_in_timeout_table", server.blocking.with_deadline());
}

fn memory(server: &Server, report: &mut Report) {
    let (data, eviction) = (server.keys.used_bytes(), server.config.eviction);
    report.bytes("used_memory", data);
    if let Some(resident) = memory_stats::memory_stats() {
        report.bytes("used_memory_rss", resident.physical_mem);
        report.add(
            "mem_fragmentation_ratio",
            format_args!("{:.2}", resident.physical_mem as f64 / data.max(1) as f64),
        );
    }
    report.bytes("used_memory_peak", server.stats.peak_bytes.max(data));
    report.add("used_memory_dataset", data);
    let (scripting, libraries) = (&server.scripting, &server.scripting.libraries);
    report.bytes("used_memory_lua", scripting.lua_bytes());
    report.add("used_memory_functions", libraries.source_bytes());
    report.add("number_of_cached_scripts", scripting.cache.len());
    report.add("number_of_functions", libraries.function_count());
    report.add("number_of_libraries", libraries.iter().len());
    report.bytes("maxmemory", eviction.maxmemory);
    report.add("maxmemory_policy", name_of(&Policy::NAMES, &eviction.policy));
    report.add("mem_clients_normal", server.client_bytes);
    report.add("lazyfree_pending_objects", server.keys.reclaimer.pending());
    report.add("lazyfreed_objects", server.keys.reclaimer.freed());
}

fn stats(server: &Server, report: &mut Report) {
    let (stats, counts, [commands, input, output]) =
        (&server.stats, &server.keys.counts, server.stats.rates());
    report.add("total_connections_received", stats.connections);
    report.add("total_commands_processed", stats.total_commands());
    report.add("instantaneous_ops_per_sec", commands as u64);
    report.add("total_net_input_bytes", stats.input_bytes);
    report.add("total_net_output_bytes", stats.output_bytes);
    report.add("instantaneous_input_kbps", format_args!("{:.2}", input / 1024.0));
    report.add("instantaneous_output_kbps", format_args!("{:.2}", output / 1024.0));
    report.add("rejected_connections", stats.rejected_connections);
    let syncs =
        ["sync_full", "sync_partial_ok", "sync_partial_err"].into_iter().zip(server.replication.syncs);
    syncs.for_each(|(field, count)| report.add(field, count));
    report.add("expired_keys", counts.expired);
    report.add("evicted_keys", counts.evicted);
    report.add("evicted_clients", stats.evicted_clients);
    report.add("keyspace_hits", counts.hits);
    report.add("keyspace_misses", counts.misses);
    report.add("pubsub_channels", server.pubsub.of(Topic::Channel).len());
    report.add("pubsub_patterns", server.pubsub.of(Topic::Pattern).len());
    report.add("pubsubshard_channels", server.pubsub.of(Topic::Shard).len());
    report.add("tracking_total_keys", server.tracker.keys());
    report.add("total_error_replies", stats.total_errors);
    report.add("longest_turn_usec", stats.longest_turn.as_micros());
}

fn cpu(_: &Server, report: &mut Report) {
    if let Ok(usage) = nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_SELF) {
        for (field, time) in [("used_cpu_sys", usage.system_time()), ("used_cpu_user", usage.user_time())] {
            report.add(field, format_args!("{}.{:06}", time.tv_sec(), time.tv_usec()));
        }
    }
}

fn command_stats(server: &Server, report: &mut Report) {
    let used = commands::all()
        .iter()
        .zip(&server.stats.commands)
        .filter(|(_, stats)| stats.calls + stats.rejected > 0);
    for (command, stats) in used {
        let (calls, usec, each) =
            (stats.calls, stats.micros, stats.micros as f64 / stats.calls.max(1) as f64);
        report.add(
            format_args!("cmdstat_{}", command.name),
            format_args!(
                "calls={calls},usec={usec},usec_per_call={each:.2},rejected_calls={},failed_calls={}",
                stats.rejected, stats.failed
            ),
        );
    }
}

fn error_stats(server: &Server, report: &mut Report) {
    for (code, count) in &server.stats.errors {
        report.add(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn keyspace(server: &Server, report: &mut Report) {
    for (number, db) in server.keys.dbs().iter().enumerate().filter(|(_, db)| db.len() > 0) {
        let (keys, expires, mean) = (db.len(), db.volatile(), db.mean_ttl(server.keys.now));
        report.add(format_args!("db{number}"), format_args!("keys={keys},expires={expires},avg_ttl={mean}"));
    }
}
