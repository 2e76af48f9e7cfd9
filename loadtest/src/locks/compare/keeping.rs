//! The rows about leases that are kept for long: leaders, and a crowd of guards.

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use anyhow::Result;
use cache_sdk::Client;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use super::Bench;
use crate::{
    locks::tally::LOST,
    report::{Fold, Metric, Row, Target::AtMost, readable},
    servers::{self, cpu_time},
    threads::Threads,
};

const AFTER_RESIGNING: Metric = Metric::new("after_resigning_ms", "longest after resigning, ms", Fold::Worst);
const AFTER_DYING: Metric = Metric::new("after_dying_ms", "longest after dying, ms", Fold::Worst);
const CPU: Metric = Metric::new("cpu_percent", "% of a core, in all", Fold::Median);
const TTL: Duration = Duration::from_millis(500);

/// The successor is on another node. A leader dies with its runtime, right after its grant, when its lease has longest left.
pub async fn leaders(bench: &Bench) -> Result<Row> {
    let cluster = servers::lockd(3).await?;
    let successor = Client::connect([cluster.endpoint(1)]).await?.election("leader");
    let mut longest = [Duration::ZERO; 2];
    for turn in 0..10 * bench.args.rounds.get() {
        let (threads, endpoint, dies) =
            (Threads::start(NonZeroUsize::MIN)?, cluster.endpoint(0), turn % 5 == 0);
        let campaign = async {
            Ok(Client::connect([endpoint]).await?.election("leader").ttl(TTL).campaign("old").await?)
        };
        let old = threads.run(campaign).await?;
        let ending = async {
            sleep(Duration::from_millis(5)).await;
            let ended = Instant::now();
            if dies {
                drop(threads)
            } else {
                old.resign().await?
            }
            Ok(ended)
        };
        let following =
            async { Ok::<_, cache_sdk::Error>((successor.campaign("new").await?, Instant::now())) };
        let (ended, (new, began)) = tokio::try_join!(ending, following)?;
        longest[usize::from(dies)] = longest[usize::from(dies)].max(began - ended);
        new.resign().await?;
    }
    let [resigning, dying, most] = [longest[0], longest[1], TTL].map(|span| span.as_secs_f64() * 1e3);
    Ok(Row::of_lockd(
        format!("A new leader on 3 nodes, with a TTL of {TTL:?}"),
        &[(AFTER_RESIGNING, resigning, AtMost(20.0)), (AFTER_DYING, dying, AtMost(most + 100.0))],
    ))
}

/// The time is that of the three nodes and of this process.
pub async fn guards(bench: &Bench) -> Result<Row> {
    let (cluster, count, span) =
        (servers::lockd(3).await?, bench.args.held.get().div_ceil(10), 40 * bench.args.seconds);
    let client = Client::connect(cluster.endpoints()).await?;
    let acquires = stream::iter(0..count).map(|name| client.lock(format!("guard:{name}")).acquire());
    let guards: Vec<_> = acquires.buffer_unordered(64).try_collect().await?;
    let used = || {
        (0..3)
            .map(|node| cluster.pid(node))
            .chain([std::process::id()])
            .map(cpu_time)
            .sum::<Result<Duration>>()
    };
    let before = used()?;
    sleep(span).await;
    let (percent, lost) =
        (100.0 * (used()? - before).div_duration_f64(span), guards.iter().filter(|it| !it.is_held()).count());
    let title = format!("{} guards of one client, kept for {span:?}", readable(count as f64));
    Ok(Row::of_lockd(title, &[(CPU, percent, AtMost(15.0)), (LOST, lost as f64, AtMost(0.0))]))
}
