//! The rows that replay real cache requests against servers with too little memory for them.

use std::{collections::HashSet, fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until};

use super::{
    Bench, ask, check_against_peers, start,
    wire::{Connection, check, encode},
    workloads::key,
};
use crate::{
    progress,
    report::{Check, Figures, Fold, Metric, Row, Target},
    rounds::Best,
    servers::Redis,
};

const HITS: Metric = Metric::new("hit_percent", "hits, %", Fold::Median);
const KEYS_HELD: Metric = Metric::new("keys_held", "keys held", Fold::Median);

const POLICIES: [&str; 2] = ["allkeys-lru", "allkeys-lfu"];
/// So large that what a peer counts besides its data matters little, and just under an allocator's size class.
const VALUE_BYTES: usize = 4000;
/// `maxmemory` is this part of what all of a trace's values take.
const SHARE: usize = 4;
const LEAST_MEMORY: usize = 4 << 20;
const BATCH: usize = 64;

pub struct Trace {
    name: String,
    /// Keys are numbered in the order in which they first appear.
    reads: Vec<usize>,
    maxmemory: usize,
}

pub fn read_all(dir: &Path) -> Result<Vec<Trace>> {
    let mut traces = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))? {
        let path = entry?.path();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(name) = file.trim_end_matches(".gz").strip_suffix(".keys") {
            traces.push(read(name, &path).with_context(|| format!("cannot read {}", path.display()))?);
        }
    }
    ensure!(!traces.is_empty(), "{} has no file named *.keys or *.keys.gz", dir.display());
    traces.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(traces)
}

fn read(name: &str, path: &Path) -> Result<Trace> {
    let reads = crate::trace::read(path)?;
    let keys = reads.iter().max().map_or(0, |last| last + 1);
    Ok(Trace { name: name.into(), reads, maxmemory: (keys * VALUE_BYTES / SHARE).max(LEAST_MEMORY) })
}

/// Hit rates do not depend on having a core to oneself, so all the replays of a round run side by side.
pub async fn rows(bench: &mut Bench, traces: &[Trace]) -> Result<()> {
    if traces.is_empty() {
        let checks = vec![Check::new("hit rate, which needs --traces", None, Target::AtLeast(1.0))];
        let row = Row { title: "Hit rate".into(), headline: HITS, entries: Vec::new(), checks };
        return bench.report.add("hit-rate", row);
    }
    let cases: Vec<_> = traces.iter().flat_map(|trace| POLICIES.map(|policy| (trace, policy))).collect();
    let (span, mut runs) = (bench.args.trace_seconds, vec![Vec::new(); cases.len()]);
    for round in 1..=bench.args.rounds {
        let replays = cases.iter().map(|&(trace, policy)| {
            try_join_all(bench.contenders.iter().map(move |contender| replay(contender, trace, policy, span)))
        });
        let figures = progress::timed(format!("Traces, round {round}"), span, try_join_all(replays)).await?;
        runs.iter_mut().zip(figures).for_each(|(runs, figures)| runs.extend(figures));
    }
    for ((trace, policy), runs) in cases.into_iter().zip(runs) {
        let title = format!("{} under {policy} in {} MiB", trace.name, trace.maxmemory >> 20);
        let mut runs = runs.into_iter();
        let next = async |_: &Redis| runs.next().context("a replay is missing");
        let mut row = bench.measure(&title, super::NO_PERSISTENCE, Best::Highest(HITS), next).await?;
        check_against_peers(&mut row, HITS, Target::AtLeast(1.0));
        bench.report.add(&format!("hit-rate-{}-{policy}", trace.name), row)?;
    }
    Ok(())
}

/// Reads each key, and stores it if it was missing. It is paced, since the peers' LRU clock counts seconds.
async fn replay(contender: &Redis, trace: &Trace, policy: &str, span: Duration) -> Result<Figures> {
    let node = start(contender, &[("maxmemory", &trace.maxmemory.to_string()), ("maxmemory-policy", policy)])
        .await?;
    let (mut connection, began) = (Connection::open(node.address()).await?, Instant::now());
    let (value, found, mut misses) = ("v".repeat(VALUE_BYTES), format!(":{VALUE_BYTES}\r\n"), 0);
    for (batch, done) in trace.reads.chunks(BATCH).zip((0usize..).step_by(BATCH)) {
        let due = began + span.mul_f64(done as f64 / trace.reads.len() as f64);
        if due > Instant::now() {
            sleep_until(due).await;
        }
        let (mut reads, mut writes, mut missed, mut asked) =
            (Vec::new(), Vec::new(), HashSet::new(), batch.iter());
        batch.iter().for_each(|&number| encode(&format!("STRLEN {}", key(number)), &mut reads));
        let note = |reply: &[u8]| {
            let (Some(&number), b":0\r\n") = (asked.next(), reply) else { return check(reply, &found) };
            // Without a pipeline, a second read of the key would have found it.
            if missed.insert(number) {
                encode(&format!("SET {} {value}", key(number)), &mut writes);
            }
            Ok(())
        };
        connection.exchange(&reads, batch.len(), note).await?;
        connection.expect(&writes, missed.len(), "+OK").await?;
        misses += missed.len();
    }
    let hits = 100.0 * (1.0 - misses as f64 / trace.reads.len() as f64);
    Ok([(HITS, hits), (KEYS_HELD, ask(&node, "DBSIZE").await?)].into_iter().collect())
}
