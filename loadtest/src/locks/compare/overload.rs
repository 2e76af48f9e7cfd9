//! The row in which far more is asked of three nodes than they can serve.

use std::{
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use cache_sdk::Client;
use futures_util::{StreamExt, future::try_join_all, stream};
use lockd::testing::PATIENCE;
use lockd_proto::{
    MAX_BATCH,
    v1::{AcquireRequest, Request, Requests, locks_client::LocksClient, reply::Outcome, request::Call},
};
use tokio::time::{sleep, timeout};

use super::Bench;
use crate::{
    locks::tally::LOST,
    report::{Fold, Metric, Row, Target, readable},
    servers::{self, peak_bytes},
    threads::Threads,
};

const ASKED: Metric = Metric::new("asked_over_granted", "acquires sent ÷ granted", Fold::Median);
const MEMORY: Metric = Metric::new("peak_mb", "largest node's peak MB", Fold::Worst);
const NORMAL: Metric = Metric::new("normal_after_ms", "normal again after, ms", Fold::Worst);
const STREAMS: usize = 12;
const HELD: usize = 1000;
const TTL: Duration = Duration::from_secs(3);
/// Ten cycles in a row that are each this quick count as normal.
const QUICK: Duration = Duration::from_millis(20);

/// Sends acquires of new names as fast as the node reads them, and never waits for an answer. They expire by themselves.
async fn flood(endpoint: String, stream: usize, counts: Arc<[AtomicU64; 2]>) -> Result<()> {
    let sent = counts.clone();
    let batches = stream::iter((0u64..).step_by(MAX_BATCH)).map(move |first| {
        sent[0].fetch_add(MAX_BATCH as u64, Relaxed);
        let acquire = |id| {
            let acquire =
                AcquireRequest { name: format!("{stream}:{id}"), ttl_ms: Some(100), ..Default::default() };
            Request { id, call: Some(Call::Acquire(acquire)) }
        };
        Requests { requests: (first..).take(MAX_BATCH).map(acquire).collect() }
    });
    let mut replies = LocksClient::new(servers::channel(&endpoint)?).batch(batches).await?.into_inner();
    while let Some(batch) = replies.message().await? {
        let granted = batch.replies.iter().filter(|reply| matches!(reply.outcome, Some(Outcome::Granted(_))));
        counts[1].fetch_add(granted.count() as u64, Relaxed);
    }
    Ok(())
}

/// It lasts for ten times `--seconds`. Meanwhile another client keeps leases with a short TTL.
pub async fn row(bench: &Bench) -> Result<Row> {
    let (cluster, span, counts) =
        (servers::lockd(3).await?, 10 * bench.args.seconds, Arc::<[AtomicU64; 2]>::default());
    let client = Client::connect(cluster.endpoints()).await?;
    let guards =
        try_join_all((0..HELD).map(|name| client.lock(format!("kept:{name}")).ttl(TTL).acquire())).await?;

    let threads = Threads::start(NonZeroUsize::MIN)?;
    let floods: Vec<_> = (0..STREAMS).map(|it| flood(cluster.endpoint(it % 3), it, counts.clone())).collect();
    threads.run(async move { timeout(span, try_join_all(floods)).await.unwrap_or(Ok(Vec::new())) }).await?;
    drop(threads);

    let (ended, mut quick) = (Instant::now(), 0);
    while quick < 10 {
        ensure!(ended.elapsed() < PATIENCE, "it is not normal again after {PATIENCE:?}");
        let (began, cycle) =
            (Instant::now(), async { client.lock("probe").acquire().await?.release().await });
        quick = if cycle.await.is_ok() && began.elapsed() < QUICK { quick + 1 } else { 0 };
    }
    let normal_after = ended.elapsed();
    sleep(TTL.min(span)).await;
    let peak =
        (0..3).map(|node| peak_bytes(cluster.pid(node))).collect::<Result<Vec<_>>>()?.into_iter().max();
    let [sent, granted] = [0, 1].map(|which| counts[which].load(Relaxed) as f64);
    let measured = [
        (NORMAL, normal_after.as_secs_f64() * 1e3, Target::AtMost(2000.0)),
        (LOST, guards.iter().filter(|guard| !guard.is_held()).count() as f64, Target::AtMost(0.0)),
        (MEMORY, peak.unwrap_or(0) as f64 / 1e6, Target::AtMost(500.0)),
        (ASKED, sent / granted, Target::AtLeast(10.0)),
    ];
    let pace = readable(sent / span.as_secs_f64());
    Ok(Row::of_lockd(
        format!("3 nodes under {pace} acquires a second for {span:?}, with {HELD} leases kept"),
        &measured,
    ))
}
