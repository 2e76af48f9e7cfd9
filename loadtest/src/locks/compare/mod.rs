//! `loadtest compare locks`: the same work for lockd and each peer, judged against lockd's targets.

mod faults;
mod keeping;
mod memory;
mod operating;
mod overload;
mod speed;

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use faults::Fault;

use super::tally::{ERRORS, LOST, VIOLATIONS};
use crate::{
    report::{Check, Entry, Figures, Metric, Output, Report, Row, Target},
    rounds::{self, Best, Candidate},
    servers::{Etcd, Redis},
    threads,
};

/// The tasks of every row that is about throughput.
const MANY_TASKS: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// Which rows to measure [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    rows: Vec<Work>,
    /// How often each contender runs in each setting
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// How long each run is measured. A fault lasts 4 seconds at least
    #[arg(long, default_value = "3", value_parser = rounds::seconds)]
    seconds: Duration,
    /// The numbers of client threads to try. Each contender is reported with its best
    #[arg(long, default_value = "1,2", value_delimiter = ',', value_parser = threads::count)]
    threads: Vec<NonZeroUsize>,
    /// How many locks the memory row holds. The guards row holds a tenth as many, for 40 times --seconds, and the idle
    /// row opens a hundredth as many connections
    #[arg(long, default_value = "1000000")]
    held: NonZeroUsize,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
enum Work {
    /// 3 nodes, 256 tasks, a name each, through the SDK
    ThreeNodes,
    /// The same on 1 node
    OneNode,
    /// 3 nodes, one task
    OneTask,
    /// 3 nodes, 64 tasks on one name, through one node and through all three
    OneName,
    /// 3 nodes, 256 tasks, through plain gRPC calls and through HTTP
    PlainCalls,
    /// Each of 3 nodes killed under load
    Kill,
    /// Each of 3 nodes frozen under load
    Freeze,
    /// Many locks held at once, then released
    Memory,
    /// Shared locks and semaphores beside the exclusive lock
    Kinds,
    /// 10,000 waiters on one name, beside 64
    LongQueue,
    /// How soon a new leader follows one that resigns or dies
    Leaders,
    /// Many guards kept by one client's watchdog
    Guards,
    /// Far more acquires than 3 nodes can serve, while leases are kept
    Overload,
    /// The time to a node's first grant, and its memory when idle
    Start,
    /// The memory of idle connections
    Idle,
    /// Tokens, scrapes and TLS, beside a node without
    Access,
}

/// What every row needs to know.
struct Bench {
    args: Args,
    redises: Vec<Redis>,
    etcd: Option<Etcd>,
}

/// Fails, after it has reported, if a contender broke exclusion or token order. A missed target is only shown.
pub async fn run(args: Args) -> Result<()> {
    args.output.prepare()?;
    let bench = Bench { args, redises: Redis::find(), etcd: Etcd::find() };
    let peers = bench.redises.iter().map(|redis| &redis.name).chain(bench.etcd.iter().map(|etcd| &etcd.name));
    let mut report = Report::begin(peers.cloned().collect(), bench.args.rounds.get(), bench.args.seconds)?;
    let rows = if bench.args.rows.is_empty() { Work::value_variants() } else { &bench.args.rows };
    for &work in rows {
        let row = match work {
            Work::ThreeNodes => speed::three_nodes(&bench).await,
            Work::OneNode => speed::one_node(&bench).await,
            Work::OneTask => speed::one_task(&bench).await,
            Work::OneName => speed::one_name(&bench).await,
            Work::PlainCalls => speed::plain_calls(&bench).await,
            Work::Kill => faults::row(&bench, Fault::Kill).await,
            Work::Freeze => faults::row(&bench, Fault::Freeze).await,
            Work::Kinds => speed::kinds(&bench).await,
            Work::LongQueue => speed::long_queue(&bench).await,
            Work::Leaders => keeping::leaders(&bench).await,
            Work::Guards => keeping::guards(&bench).await,
            Work::Overload => overload::row(&bench).await,
            Work::Start => operating::start(&bench).await,
            Work::Idle => operating::idle(&bench).await,
            Work::Access => operating::access(&bench).await,
            Work::Memory => memory::row(&bench).await,
        };
        report.add(work.to_possible_value().expect("no row is hidden").get_name(), row?)?;
    }
    report.finish(&bench.args.output)?;
    let violated =
        report.entries().any(|entry| entry.figures.get(VIOLATIONS).is_some_and(|count| count > 0.0));
    ensure!(!violated, "exclusion or token order was violated");
    Ok(())
}

impl Bench {
    /// A contender once for each number of threads. `detail` is what else sets these candidates apart.
    fn threadings<T>(
        &self,
        contender: &str,
        detail: &str,
        plan: impl Fn(NonZeroUsize) -> T,
    ) -> Vec<Candidate<T>> {
        let candidate = |&threads: &NonZeroUsize| Candidate {
            contender: contender.into(),
            setting: format!("{threads} thread{}{detail}", if threads.get() == 1 { "" } else { "s" }),
            plan: plan(threads),
        };
        self.args.threads.iter().map(candidate).collect()
    }

    /// Measures a row, and adds the check that all rows share.
    async fn measure<T>(
        &self,
        title: &str,
        best: Best,
        candidates: &[Candidate<T>],
        measure: impl AsyncFnMut(&T) -> Result<Figures>,
    ) -> Result<Row> {
        let entries = rounds::alternate(title, self.args.rounds.get(), best, candidates, measure).await?;
        let ours = entries.iter().filter(|entry| entry.is_ours());
        let trouble = ours.flat_map(|entry| [ERRORS, LOST, VIOLATIONS].map(|kind| entry.figures.get(kind)));
        let clean =
            Check::new("errors, lost leases and violations of lockd", trouble.sum(), Target::AtMost(0.0));
        Ok(Row { title: title.into(), headline: best.metric(), entries, checks: vec![clean] })
    }
}

/// The greatest value among lockd's entries.
fn our_worst(entries: &[Entry], metric: Metric) -> Option<f64> {
    entries
        .iter()
        .filter(|entry| entry.is_ours())
        .filter_map(|entry| entry.figures.get(metric))
        .reduce(f64::max)
}
