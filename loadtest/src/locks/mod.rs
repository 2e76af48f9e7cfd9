//! `loadtest locks`: one load on one deployment. A cycle is an acquire and its release.

pub mod checker;
pub mod clients;
pub mod compare;
pub mod kind;
mod load;
mod plan;
mod tally;

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use kind::Kind;
use load::{Load, Names};
use plan::{Plan, Protocol, Via};

use crate::{
    progress,
    report::{self, Output},
    rounds, servers,
};

#[derive(clap::Args)]
pub struct Args {
    /// The nodes' gRPC addresses. Without them, nodes are started for this run
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    endpoints: Vec<String>,
    /// How many nodes to start
    #[arg(long, default_value = "3", value_parser = nodes, conflicts_with = "endpoints")]
    nodes: usize,
    /// How many tasks acquire and release at once
    #[arg(long, default_value_t = 256, value_parser = RangedU64ValueParser::<usize>::new().range(1..=100_000))]
    tasks: usize,
    /// Which names the tasks lock
    #[arg(long, value_enum, default_value_t = Names::Own)]
    names: Names,
    /// Which kind of lock they take
    #[arg(long, value_enum, default_value_t = Kind::Exclusive)]
    kind: Kind,
    /// How many permits a semaphore has
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=i64::from(lockd_proto::MAX_PERMITS)))]
    permits: u32,
    /// How the tasks reach lockd
    #[arg(long, value_enum, default_value_t = Via::Sdk)]
    via: Via,
    /// How long to measure, after a short warm-up
    #[arg(long, default_value = "5", value_parser = rounds::seconds)]
    seconds: Duration,
    /// How many clients share the tasks. Each attaches to the next endpoint, and knows them all
    #[arg(long, default_value = "1")]
    clients: NonZeroUsize,
    /// How many threads run the tasks
    #[arg(long, default_value = "1", value_parser = crate::threads::count)]
    threads: NonZeroUsize,
    #[command(flatten)]
    output: Output,
}

fn nodes(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|nodes| [1, 3, 5].contains(nodes)).ok_or("expected 1, 3 or 5")
}

/// Fails, after it has reported, if a promise was broken or no cycle succeeded.
pub async fn run(args: Args) -> Result<()> {
    let Args { mut endpoints, tasks, names, via, clients, threads, output, .. } = args;
    ensure!(clients.get() <= tasks, "{clients} clients cannot share {tasks} tasks");
    ensure!(via == Via::Sdk || !args.kind.needs_sdk(), "this kind of load needs --via sdk");
    output.prepare()?;
    let cluster = if endpoints.is_empty() { Some(servers::lockd(args.nodes).await?) } else { None };
    endpoints.extend(cluster.iter().flat_map(|cluster| cluster.endpoints()));

    let load = Load { names, kind: args.kind, permits: args.permits, measured: args.seconds };
    let plan = Plan { protocol: Protocol::Lockd(via), load, tasks, clients: clients.get(), threads };
    let shared = if names == Names::One { "one name" } else { "a name each" };
    let title = format!("{tasks} tasks, {shared}, {via} to {}", endpoints.join(", "));
    let tally = progress::timed(title.clone(), load.warm_up() + load.measured, plan.run(endpoints)).await?;

    tally.trouble.explain();
    let figures = tally.figures();
    report::print_figures(&title, &figures)?;
    output.finish(&figures, &[tally.histogram()])?;
    ensure!(tally.trouble.violations.count == 0, "exclusion or token order was violated");
    ensure!(!tally.latency.is_empty(), "no cycle succeeded");
    Ok(())
}
