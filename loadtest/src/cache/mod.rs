//! `loadtest cache`: one load on one deployment's cache.

mod clients;
pub mod compare;
mod database;
mod replay;
mod single;
mod storms;

use std::{num::NonZeroUsize, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};

use self::{
    clients::Server,
    replay::{Load, STALE},
};
use crate::{
    report::{self, Output},
    servers, threads, trace,
};

/// No process may serve an invalidated value for longer. It is apart from the SDK's own bound, which it checks.
pub const STALEST: Duration = Duration::from_secs(2);

/// What is read.
#[derive(clap::Args)]
struct Work {
    /// A file with one key a line, plain or *.gz. Without it, keys are drawn by Zipf's law
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// How many keys to draw from
    #[arg(long, default_value = "100000", conflicts_with = "trace")]
    keys: NonZeroUsize,
    /// How many to draw
    #[arg(long, default_value = "1000000", conflicts_with = "trace")]
    reads: NonZeroUsize,
    /// How many clients share the tasks, each with its own local tier
    #[arg(long, default_value = "4")]
    clients: NonZeroUsize,
    /// How many tasks read at once
    #[arg(long, default_value = "256")]
    tasks: NonZeroUsize,
}

impl Work {
    fn load(&self) -> Result<Load> {
        let keys: Arc<[usize]> = match &self.trace {
            Some(path) => {
                trace::read(path).with_context(|| format!("cannot read {}", path.display()))?.into()
            }
            None => replay::zipf(self.keys.get(), self.reads.get()),
        };
        let (clients, tasks) = (self.clients.get(), self.tasks.get());
        let (rows, ttl) = (keys.iter().max().map_or(0, |last| last + 1), Duration::from_secs(3600));
        let (latency, rest) = Default::default();
        Ok(Load {
            keys,
            rows,
            clients,
            threads: 1,
            tasks,
            has_local_tier: true,
            ttl,
            writes: 0.0,
            latency,
            rest,
        })
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// The nodes' gRPC addresses. Without them, a node is started for this run
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    endpoints: Vec<String>,
    #[command(flatten)]
    work: Work,
    /// How many threads the clients are spread over
    #[arg(long, default_value = "2", value_parser = threads::count)]
    threads: NonZeroUsize,
    /// How many of each hundred steps write their key and invalidate it, instead of reading it
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=100))]
    write_percent: u8,
    /// How long a query of the database takes
    #[arg(long, default_value_t = 0)]
    latency_ms: u16,
    #[command(flatten)]
    output: Output,
}

/// Fails, after it has reported, if a read was stale.
pub async fn run(
    Args { mut endpoints, work, threads, write_percent, latency_ms, output }: Args,
) -> Result<()> {
    output.prepare()?;
    let (writes, latency) = (f64::from(write_percent) / 100.0, Duration::from_millis(latency_ms.into()));
    let load = Load { writes, latency, threads: threads.get(), ..work.load()? };
    let cluster = if endpoints.is_empty() { Some(servers::lockd(1).await?) } else { None };
    endpoints.extend(cluster.iter().flat_map(|cluster| cluster.endpoints()));
    let title = format!(
        "{} distinct keys through {} clients of {}",
        load.distinct_keys(),
        load.clients,
        endpoints.join(", ")
    );
    let figures = load.connect(&Server::Lockd(endpoints)).await?.run(None).await?;
    report::print_figures(&title, &figures)?;
    output.finish(&figures, &[])?;
    ensure!(figures.get(STALE) == Some(0.0), "a read gave a value that had been invalidated");
    Ok(())
}
