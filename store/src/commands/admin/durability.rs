//! The sections of `INFO` about persistence and replication.

use super::info::Report;
use crate::{
    failover::Duty,
    server::{Link, LogState, Role, Server, Stage},
};

fn status(has_failed: bool) -> &'static str {
    if has_failed { "err" } else { "ok" }
}

pub fn persistence(server: &Server, report: &mut Report) {
    let (saving, has_log) = (&server.saving, server.config.persistence.has_log);
    let is_starting = has_log && matches!(saving.log, LogState::Off | LogState::Starting);
    let is_waiting = matches!(server.replication.role, Role::Waiting);
    report.add("loading", u8::from(server.is_loading || is_waiting));
    report.add("rdb_changes_since_last_save", server.keys.effects.changes - saving.dumped.2);
    report.add("rdb_bgsave_in_progress", u8::from(saving.is_dumping()));
    report.add("rdb_last_save_time", saving.dumped.0);
    report.add("rdb_last_bgsave_status", status(saving.has_dump_failed));
    report.add("rdb_saves", saving.dumps);
    report.add("keeps_acknowledged_writes", u8::from(server.config.keeps_acknowledged_writes()));
    report.add("aof_enabled", u8::from(has_log));
    report.add("aof_rewrite_in_progress", u8::from(saving.is_rewriting() || is_starting));
    report.add("aof_rewrite_scheduled", u8::from(saving.wants_base));
    report.add("aof_last_bgrewrite_status", status(saving.has_base_failed));
    report.add("aof_rewrites", saving.bases);
    report.add("aof_last_write_status", status(matches!(saving.log, LogState::Failed(_))));
    if has_log {
        report.add("aof_current_size", saving.base_bytes + saving.journal_bytes);
        report.add("aof_base_size", saving.base_bytes);
    }
}

pub fn replication(server: &Server, report: &mut Report) {
    let (replication, settings) = (&server.replication, &server.config.replication);
    let history = &replication.history;
    report.add("role", if replication.upstream().is_some() { "slave" } else { "master" });
    if let Some(upstream) = replication.upstream() {
        report.add("master_host", &upstream.address.host);
        report.add("master_port", upstream.address.port);
        report.add("master_link_status", if upstream.is_up() { "up" } else { "down" });
        let heard =
            if let Link::Up(key) = upstream.link { Some(server.clients[key].input.read_at) } else { None };
        let age = |moment: Option<_>| moment.map_or(-1, |moment| (server.clock - moment).as_secs() as i64);
        report.add("master_last_io_seconds_ago", age(heard));
        report.add(
            "master_sync_in_progress",
            u8::from(matches!(&upstream.link, Link::Dialing(it) if it.is_loading())),
        );
        report.add("slave_repl_offset", history.offset);
        if !upstream.is_up() {
            report.add("master_link_down_since_seconds", age(upstream.down_since));
        }
        upstream
            .problem
            .iter()
            .for_each(|problem| report.add("master_link_error", problem.replace(['\r', '\n'], " ")));
        report.add("slave_priority", settings.priority);
        report.add("slave_read_only", u8::from(settings.is_read_only));
        report.add("replica_announced", 1);
    }
    report.add("connected_slaves", server.listed_replicas().count());
    if settings.min_replicas > 0 {
        report.add("min_slaves_good_slaves", server.good_replicas());
    }
    for (number, replica) in server.listed_replicas().enumerate() {
        let state = match replica.stage {
            Stage::Waiting => "wait_bgsave",
            Stage::Filling => "send_bulk",
            Stage::Online => "online",
        };
        let (address, offset, lag) =
            (&replica.address, replica.confirmed.unwrap_or(0), server.clock - replica.heard_at);
        report.add(
            format_args!("slave{number}"),
            format_args!(
                "ip={},port={},state={state},offset={offset},lag={}",
                address.host,
                address.port,
                lag.as_secs()
            ),
        );
    }
    report.add(
        "in_sync_replicas",
        server.listed_replicas().filter(|replica| server.is_in_sync(replica)).count(),
    );
    report.add(
        "master_failover_state",
        match replication.handover {
            None => "no-failover",
            Some(_) if server.is_primary() => "waiting-for-sync",
            Some(_) => "failover-in-progress",
        },
    );
    report.add("master_replid", &history.id);
    report.add("master_replid2", history.previous.as_ref().map_or("0".repeat(40), |(id, _)| id.clone()));
    report.add("master_repl_offset", history.offset);
    report.add("second_repl_offset", history.previous.as_ref().map_or(-1, |(_, end)| *end as i64 + 1));
    let kept = replication.backlog.as_ref().map(|backlog| backlog.len() as u64);
    report.add("repl_backlog_active", u8::from(kept.is_some()));
    report.add("repl_backlog_size", settings.backlog_size);
    report.add("repl_backlog_first_byte_offset", kept.map_or(0, |kept| history.offset - kept + 1));
    report.add("repl_backlog_histlen", kept.unwrap_or(0));
    report.add("data_id", replication.standing.data());
    if let Some(order) = replication.standing.order() {
        report.add("authority_id", order.authority);
        report.add("authority_epoch", order.record.epoch.0);
    }
    report.add("awaiting_authority", u8::from(replication.standing.duty() == Duty::Wait));
}
