//! The rows about keeping keys: a snapshot under writes, a restart, and filling a replica.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use redis::InfoDict;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Bench, ask, check_against_peers,
    load::{Batches, Load, fill},
    ours,
    speed::{CONNECTIONS, PIPELINE},
    stalls::{self, PATIENCE},
    start,
    workloads::{Commands, get_and_set, key, set_key},
};
use crate::{
    report::{Check, Figures, Fold, Metric, Target, readable},
    rounds::Best,
    servers::{PeerNode, Redis, proportional_bytes},
};

const PEAK: Metric = Metric::new("peak_memory", "peak ÷ memory before", Fold::Median);
const PACE: Metric = Metric::new("keys_per_s", "keys a second", Fold::Median);
const TOOK: Metric = Metric::new("took_ms", "took, ms", Fold::Median);

/// The store compresses nothing, and the peers are faster without.
const PLAIN: (&str, &str) = ("rdbcompression", "no");

/// Waits until these fields of `INFO` have these values.
async fn await_info(node: &PeerNode, fields: &[(&str, &str)], every: Duration) -> Result<()> {
    let has_them = |info: InfoDict| {
        fields.iter().all(|(field, value)| info.get::<String>(field).as_deref() == Some(value))
    };
    let waiting = async {
        while !ask(node, "INFO").await.is_ok_and(has_them) {
            sleep(every).await;
        }
    };
    timeout(PATIENCE, waiting).await.with_context(|| format!("INFO never showed {fields:?}"))
}

pub async fn snapshots(bench: &mut Bench) -> Result<()> {
    let keys = bench.args.keys;
    let [_, writes] = get_and_set(keys);
    let Commands { count, command, expected } = &writes.load;
    let batches = Arc::new(Batches::new(*count, PIPELINE, command, expected));
    for (name, members) in [("snapshot", 0), ("snapshot-set", keys * 5 / 3)] {
        let set =
            if members > 0 { format!(" and a set of {}", readable(members as f64)) } else { String::new() };
        let title = format!("A snapshot of {} keys{set}, under writes", readable(keys as f64));
        let run = async |contender: &Redis| snapshot(contender, keys, members, &batches).await;
        let mut row = bench.measure(&title, "no log", Best::Lowest(PEAK), run).await?;
        row.checks.push(Check::new(PEAK.label, ours(&row, PEAK), Target::AtMost(1.15)));
        stalls::check(&mut row);
        bench.report.add(name, row)?;
    }
    Ok(())
}

async fn snapshot(contender: &Redis, keys: usize, members: usize, writes: &Arc<Batches>) -> Result<Figures> {
    let node = start(contender, &[&stalls::SLOW_LOG[..], &[PLAIN]].concat()).await?;
    fill(node.address(), keys, set_key, "+OK").await?;
    fill(node.address(), members, |n| format!("SADD set {}", key(n)), ":1\r\n").await?;
    let mut load = Load::start(node.address(), CONNECTIONS, writes).await?;
    sleep(Duration::from_secs(1)).await;
    let (before, mut peak) = (proportional_bytes(node.process.pid())?, 0);
    let saving = async {
        ask::<()>(&node, "BGSAVE").await?;
        let saved = [("rdb_bgsave_in_progress", "0"), ("rdb_last_bgsave_status", "ok")];
        let weighing = async {
            loop {
                let pid = node.process.pid();
                peak = peak.max(tokio::task::spawn_blocking(move || proportional_bytes(pid)).await??);
                sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            saved = await_info(&node, &saved, Duration::from_millis(20)) => saved,
            failed = weighing => failed,
        }
    };
    let stalls = stalls::watch(&node, saving).await?;
    ensure!(load.answered()? > 0, "nothing was written");
    Ok([(PEAK, peak.max(before) as f64 / before as f64)].into_iter().chain(stalls.iter()).collect())
}

fn pace(keys: usize, began: Instant) -> Figures {
    let took = began.elapsed().as_secs_f64();
    [(PACE, keys as f64 / took), (TOOK, 1e3 * took)].into_iter().collect()
}

pub async fn restarts(bench: &mut Bench) -> Result<()> {
    let keys = bench.args.keys;
    for (name, file, has_log) in [("restart-dump", "a dump", false), ("restart-log", "the log", true)] {
        let title = format!("A restart with {} keys, from {file}", readable(keys as f64));
        let run = async |contender: &Redis| restart(contender, keys, has_log).await;
        let setting = if has_log { "appendonly yes" } else { "no log" };
        let mut row = bench.measure(&title, setting, Best::Highest(PACE), run).await?;
        check_against_peers(&mut row, PACE, Target::AtLeast(2.0));
        bench.report.add(name, row)?;
    }
    Ok(())
}

/// The log has half of the keys in its base and half in its tail, which is as long as a tail gets by default.
async fn restart(contender: &Redis, keys: usize, has_log: bool) -> Result<Figures> {
    let log = [("appendonly", if has_log { "yes" } else { "no" }), ("appendfsync", "everysec")];
    let mut node =
        start(contender, &[&log[..], &[PLAIN, ("auto-aof-rewrite-percentage", "0")]].concat()).await?;
    fill(node.address(), keys / 2, set_key, "+OK").await?;
    if has_log {
        ask::<()>(&node, "BGREWRITEAOF").await?;
        await_info(&node, &[("aof_rewrite_in_progress", "0")], Duration::from_millis(20)).await?;
    }
    fill(node.address(), keys - keys / 2, |n| set_key(keys / 2 + n), "+OK").await?;
    if !has_log {
        ask::<()>(&node, "SAVE").await?;
    }
    node.process.terminate().await;
    let began = Instant::now();
    node.respawn(&[])?;
    await_info(&node, &[("loading", "0")], Duration::from_millis(5)).await?;
    let figures = pace(keys, began);
    ensure!(ask::<usize>(&node, "DBSIZE").await? == keys, "keys are missing");
    Ok(figures)
}

pub async fn full_sync(bench: &mut Bench) -> Result<()> {
    let keys = bench.args.keys;
    let run = async |contender: &Redis| {
        let directives = [PLAIN, ("repl-diskless-sync-delay", "0"), ("repl-diskless-load", "swapdb")];
        let (primary, replica) = (start(contender, &directives).await?, start(contender, &directives).await?);
        fill(primary.address(), keys, set_key, "+OK").await?;
        let began = Instant::now();
        ask::<()>(&replica, &format!("REPLICAOF {} {}", primary.address().ip(), primary.address().port()))
            .await?;
        await_info(&replica, &[("master_link_status", "up")], Duration::from_millis(5)).await?;
        let figures = pace(keys, began);
        ensure!(ask::<usize>(&replica, "DBSIZE").await? == keys, "keys are missing");
        Ok(figures)
    };
    let title = format!("A full sync of {} keys", readable(keys as f64));
    let mut row = bench.measure(&title, "diskless", Best::Highest(PACE), run).await?;
    check_against_peers(&mut row, PACE, Target::AtLeast(1.5));
    bench.report.add("sync", row)
}
