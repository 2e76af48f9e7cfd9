//! The row that holds many locks on three nodes, and watches their memory and journals grow and shrink.

use std::{fs, num::NonZeroUsize, time::Duration};

use anyhow::{Context, Result};
use cache_sdk::{Client, Error, LockGuard};
use futures_util::{StreamExt, TryStreamExt, stream};
use lockd::testing::{Cluster, poll_until};

use super::{Bench, our_worst};
use crate::{
    locks::{clients::WAIT, tally::Trouble},
    report::{Check, Figures, Fold, Metric, Row, Target, readable},
    rounds::{Best, Candidate},
    servers::{self, LOCKD},
    threads::Threads,
};

const BYTES_EACH: Metric = Metric::new("bytes_per_lock", "bytes a lock", Fold::Median);
const JOURNAL_EACH: Metric = Metric::new("journal_bytes_per_lock", "journal bytes a lock", Fold::Median);
const BASELINE: Metric = Metric::new("baseline_mib", "baseline MiB", Fold::Median);
const MEMORY_KEPT: Metric = Metric::new("memory_kept_mib", "MiB kept", Fold::Median);
const JOURNAL_KEPT: Metric = Metric::new("journal_kept_mib", "journal MiB kept", Fold::Median);

const NODES: usize = 3;
const MIB: f64 = (1 << 20) as f64;
/// What still counts as the baseline: buffers that have grown, and the allocator's spare pages.
const MEMORY_SLACK_MIB: f64 = 16.0;
const JOURNAL_SLACK_MIB: f64 = 1.0;
/// Outlasts the row, so that it measures holding and not renewing.
const TTL: Duration = Duration::from_secs(60 * 60);
const IN_FLIGHT: usize = 1024;

pub async fn row(bench: &Bench) -> Result<Row> {
    let locks = bench.args.held.get();
    let title = format!("{} locks held on 3 nodes, then released", readable(locks as f64));
    let candidates = [Candidate { contender: LOCKD.into(), setting: "the largest node".into(), plan: locks }];
    let measure = async |&locks: &usize| hold_and_release(locks).await;
    let mut row = bench.measure(&title, Best::Lowest(BYTES_EACH), &candidates, measure).await?;
    for (metric, most) in
        [(BYTES_EACH, 300.0), (MEMORY_KEPT, MEMORY_SLACK_MIB), (JOURNAL_KEPT, JOURNAL_SLACK_MIB)]
    {
        row.checks.push(Check::new(metric.label, our_worst(&row.entries, metric), Target::AtMost(most)));
    }
    Ok(row)
}

async fn hold_and_release(locks: usize) -> Result<Figures> {
    let (cluster, threads) = (servers::lockd(NODES).await?, Threads::start(NonZeroUsize::MIN)?);
    let endpoints = cluster.endpoints();
    let client = threads.run(async { Ok(Client::connect(endpoints).await?) }).await?;
    let baseline = sizes(&cluster)?;

    let guards = threads.run(acquire_all(client.clone(), locks)).await?;
    // A grant needs only two voters, and the third must have caught up before it is weighed.
    let all_hold = async || {
        let voters = client.status().await.ok()?.voters;
        voters.iter().all(|voter| voter.locks == locks as u64).then_some(())
    };
    poll_until(all_hold).await.context("a voter never came to hold every lock")?;
    let held = growth(&baseline, &sizes(&cluster)?);

    let trouble = threads.run(release_all(guards)).await?;
    trouble.explain();
    let shrunk = async || {
        let kept = growth(&baseline, &sizes(&cluster).ok()?);
        (kept.memory <= MEMORY_SLACK_MIB * MIB && kept.journal <= JOURNAL_SLACK_MIB * MIB).then_some(())
    };
    // If they never shrink, the figures show it.
    poll_until(shrunk).await;
    let kept = growth(&baseline, &sizes(&cluster)?);

    let figures = [
        (BYTES_EACH, held.memory / locks as f64),
        (JOURNAL_EACH, held.journal / locks as f64),
        (BASELINE, baseline.iter().map(|size| size.memory).fold(0.0, f64::max) / MIB),
        (MEMORY_KEPT, kept.memory / MIB),
        (JOURNAL_KEPT, kept.journal / MIB),
    ];
    Ok(figures.into_iter().chain(trouble.figures()).collect())
}

async fn acquire_all(client: Client, locks: usize) -> Result<Vec<LockGuard>> {
    let acquire = |n| {
        let client = client.clone();
        async move { client.lock(format!("order:{n:010}")).ttl(TTL).wait(WAIT).acquire().await }
    };
    Ok(stream::iter(0..locks).map(acquire).buffer_unordered(IN_FLIGHT).try_collect().await?)
}

async fn release_all(guards: Vec<LockGuard>) -> Result<Trouble> {
    let mut trouble = Trouble::default();
    let mut releases = stream::iter(guards).map(LockGuard::release).buffer_unordered(IN_FLIGHT);
    while let Some(released) = releases.next().await {
        match released {
            Ok(()) => {}
            Err(lost @ Error::Lost) => trouble.lost.record(lost),
            Err(cause) => trouble.errors.record(cause),
        }
    }
    Ok(trouble)
}

/// In bytes. The memory is all that a node's process has resident, so it counts the coordinator too.
#[derive(Clone, Copy, Default)]
struct Size {
    memory: f64,
    journal: f64,
}

fn sizes(cluster: &Cluster) -> Result<Vec<Size>> {
    let size = |node| {
        let journal =
            fs::metadata(cluster.dir(node).join("voter.journal")).context("cannot find the journal")?;
        Ok(Size { memory: servers::resident_bytes(cluster.pid(node))? as f64, journal: journal.len() as f64 })
    };
    (0..NODES).map(size).collect()
}

/// The most that any node has grown.
fn growth(before: &[Size], after: &[Size]) -> Size {
    before.iter().zip(after).fold(Size::default(), |most, (before, after)| Size {
        memory: most.memory.max(after.memory - before.memory),
        journal: most.journal.max(after.journal - before.journal),
    })
}
