//! `loadtest compare store`: the same work for the store, Redis and Valkey, judged against the store's targets.

mod cluster;
mod durable;
mod failover;
mod load;
mod memory;
mod speed;
mod stalls;
mod traces;
mod wire;
mod workloads;
mod writer;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{ValueEnum, builder::RangedU64ValueParser};
use redis::FromRedisValue;

use self::stalls::Strain;
use crate::{
    report::{Check, Figures, Metric, Output, Report, Row, Target},
    rounds::{self, Best, Candidate},
    servers::{PeerNode, Redis},
};

#[derive(clap::Args)]
pub struct Args {
    /// Which rows to measure [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    rows: Vec<Work>,
    /// Of the row `commands`, only the loads with this in their name, such as zadd
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// How often each contender runs
    #[arg(long, default_value = "3", value_parser = count(1))]
    rounds: usize,
    /// How long each run for speed is measured
    #[arg(long, default_value = "3", value_parser = rounds::seconds)]
    seconds: Duration,
    /// How many keys there are. Every other size is in proportion
    #[arg(long, default_value = "3000000", value_parser = count(3000))]
    keys: usize,
    /// A directory of traces for the row `hit-rate`: files named *.keys or *.keys.gz, one key a line
    #[arg(long, value_name = "DIR", required_if_eq("rows", "hit-rate"))]
    traces: Option<PathBuf>,
    /// How long the replay of a trace takes at least
    #[arg(long, default_value = "30", value_parser = rounds::seconds)]
    trace_seconds: Duration,
    /// How often the rows `failover` and `cluster-failover` kill the primary
    #[arg(long, default_value = "50", value_parser = count(1))]
    kills: usize,
    /// How often the row `failover` then cuts the primary off
    #[arg(long, default_value = "20", value_parser = count(0))]
    partitions: usize,
    #[command(flatten)]
    output: Output,
}

fn count(least: u64) -> RangedU64ValueParser<usize> {
    (least..=100_000_000).into()
}

#[derive(Clone, Copy, ValueEnum)]
enum Work {
    /// GET and SET, 50 connections, pipeline 32
    Pipelined,
    /// The same without a pipeline
    Unpipelined,
    /// Other commands, on small and large collections, and 16 KiB values
    Commands,
    /// Resident bytes a key, with and without a TTL
    Memory,
    /// The longest stall while growing to 10 times --keys
    Growth,
    /// The longest stall while a third of --keys expire at once
    Expiry,
    /// The longest stall while a set of five thirds of --keys is unlinked
    Unlink,
    /// Hit rate under allkeys-lru and allkeys-lfu, on --traces
    HitRate,
    /// SET with appendfsync always, with a pipeline and without
    Durable,
    /// Peak memory and the longest stall in a snapshot under writes
    Snapshot,
    /// A restart from a dump, and from the log
    Restart,
    /// Filling a new replica
    Sync,
    /// Acknowledged writes lost as sentinels replace primaries, and how soon writes resume
    Failover,
    /// Pipelined GET and SET on a cluster of 3 + 3 nodes, with a third of --keys
    Cluster,
    /// Pipelined GET on that cluster, direct and through the proxy
    Proxy,
    /// Moving a quarter of its slots under load
    Reshard,
    /// As `failover`, with kills in a cluster
    ClusterFailover,
}

/// What every row needs to know.
struct Bench {
    args: Args,
    /// The store comes first.
    contenders: Vec<Redis>,
    report: Report,
}

/// Fails if a server gives a wrong answer. A missed target is only shown.
pub async fn run(args: Args) -> Result<()> {
    args.output.prepare()?;
    let traces = args.traces.as_deref().map(traces::read_all).transpose()?.unwrap_or_default();
    let peers = Redis::find();
    let report =
        Report::begin(peers.iter().map(|peer| peer.name.clone()).collect(), args.rounds, args.seconds)?;
    let rows = if args.rows.is_empty() { Work::value_variants().into() } else { args.rows.clone() };
    let mut bench = Bench { args, contenders: [vec![Redis::ours()?], peers].concat(), report };
    for work in rows {
        match work {
            Work::Pipelined => speed::pipelined(&mut bench).await,
            Work::Unpipelined => speed::unpipelined(&mut bench).await,
            Work::Commands => speed::commands(&mut bench).await,
            Work::Memory => memory::rows(&mut bench).await,
            Work::Growth => stalls::row(&mut bench, Strain::Growth).await,
            Work::Expiry => stalls::row(&mut bench, Strain::Expiry).await,
            Work::Unlink => stalls::row(&mut bench, Strain::Unlink).await,
            Work::HitRate => traces::rows(&mut bench, &traces).await,
            Work::Durable => speed::durable(&mut bench).await,
            Work::Snapshot => durable::snapshots(&mut bench).await,
            Work::Restart => durable::restarts(&mut bench).await,
            Work::Sync => durable::full_sync(&mut bench).await,
            Work::Failover => failover::row(&mut bench).await,
            Work::Cluster => cluster::speed(&mut bench).await,
            Work::Proxy => cluster::proxy(&mut bench).await,
            Work::Reshard => cluster::reshard(&mut bench).await,
            Work::ClusterFailover => cluster::failover(&mut bench).await,
        }?;
    }
    bench.report.finish(&bench.args.output)
}

impl Bench {
    /// A row with no checks yet.
    async fn measure(
        &self,
        title: &str,
        setting: &str,
        best: Best,
        mut measure: impl AsyncFnMut(&Redis) -> Result<Figures>,
    ) -> Result<Row> {
        let candidate = |plan: &Redis| Candidate {
            contender: plan.name.clone(),
            setting: setting.into(),
            plan: plan.clone(),
        };
        let candidates: Vec<_> = self.contenders.iter().map(candidate).collect();
        let entries = rounds::alternate(title, self.args.rounds, best, &candidates, &mut measure).await?;
        Ok(Row { title: title.into(), headline: best.metric(), entries, checks: Vec::new() })
    }
}

const NO_PERSISTENCE: &str = "no persistence";

/// A fresh server, without persistence unless `directives` ask for it.
async fn start(contender: &Redis, directives: &[(&str, &str)]) -> Result<PeerNode> {
    let directives = [&[("save", ""), ("appendonly", "no")], directives].concat();
    Ok(contender.start(1, &directives).await?.remove(0))
}

/// Runs a command that is no part of the load. Spaces part its words.
async fn ask<T: FromRedisValue>(node: &PeerNode, command: &str) -> Result<T> {
    let mut words = redis::Cmd::new();
    words.arg(command.split(' ').collect::<Vec<_>>());
    Ok(words.query_async(&mut Redis::connect(node.address()).await?).await?)
}

fn ours(row: &Row, metric: Metric) -> Option<f64> {
    row.entries.iter().find(|entry| entry.is_ours())?.figures.get(metric)
}

/// Adds a check of the store's figure divided by the better peer's, and returns that ratio.
fn check_against_peers(row: &mut Row, metric: Metric, target: Target) -> Option<f64> {
    let theirs =
        row.entries.iter().filter(|entry| !entry.is_ours()).filter_map(|entry| entry.figures.get(metric));
    let best = theirs.reduce(if matches!(target, Target::AtLeast(_)) { f64::max } else { f64::min });
    let ratio = ours(row, metric).zip(best).map(|(ours, best)| ours / best);
    row.checks.push(Check::new(format!("{}: lockd ÷ the better peer", metric.label), ratio, target));
    ratio
}
