//! The rows that no Redis takes part in.

use std::{
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;

use super::{
    clients::{Client, Value},
    compare::Contender,
    replay::{ERRORS, LOADS, Load, READS, STALE},
};
use crate::{
    report::{Check, Entry, Figures, Fold, Metric, P50, P99, Row, Target},
    rounds::{self, Best, Candidate},
    servers::LOCKD,
};

const NANOS: Metric = Metric::new("ns", "nanoseconds a hit", Fold::Median);
const MOKA: &str = "moka";

fn row(title: &str, headline: Metric, figures: Figures, checks: Vec<Check>) -> Row {
    let entry = Entry::single(LOCKD, figures);
    Row { title: title.into(), headline, entries: vec![entry], checks }
}

/// Both have the same 10,000 keys as text, a TTL and a bound in bytes. moka has its default hasher.
pub async fn local_hit(title: &str, base: &Load, rounds: usize, span: Duration) -> Result<Row> {
    let (server, _running) = Contender::lockd(true).start().await?;
    let replay = Load { clients: 1, ..base.over(10_000) }.connect(&server).await?;
    replay.run(None).await?;
    let Client::Lockd(ours) = &replay.clients[0] else { bail!("the client is not lockd's") };
    let keys: Vec<String> = (0..10_000).map(|key| key.to_string()).collect();
    let bare = moka::sync::Cache::builder()
        .max_capacity(64 << 20)
        .weigher(|_, _| 300)
        .time_to_live(base.ttl)
        .build();
    keys.iter().for_each(|key| bare.insert(key.clone(), Arc::new(Value::default())));
    let measure = async |&is_ours: &bool| {
        let (began, mut passes) = (Instant::now(), 0.0);
        while began.elapsed() < span {
            for key in &keys {
                black_box(match is_ours {
                    true => ours.get_or_load(key, async || Err("it has missed")).await?,
                    false => bare.get(key),
                });
            }
            passes += 1.0;
        }
        Ok([(NANOS, began.elapsed().as_nanos() as f64 / passes / keys.len() as f64)].into_iter().collect())
    };
    let candidates =
        [LOCKD, MOKA].map(|it| Candidate { contender: it.into(), setting: String::new(), plan: it == LOCKD });
    let entries = rounds::alternate(title, rounds, Best::Lowest(NANOS), &candidates, measure).await?;
    let mut row = Row { title: title.into(), headline: NANOS, entries, checks: Vec::new() };
    row.check_ratio(LOCKD, MOKA, Target::AtMost(1.2));
    Ok(row)
}

/// From the call of `invalidate` until the last of 8 other clients, which all had the old value, has read the new one.
pub async fn spread(title: &str, base: &Load, span: Duration) -> Result<Row> {
    let (server, _running) = Contender::lockd(true).start().await?;
    let mut replay = Load { clients: 9, ..base.over(1) }.connect(&server).await?;
    let (database, mut writer) = (Arc::new(replay.database.clone()), replay.clients.remove(0));
    let (mut times, began) = (Histogram::<u64>::new(3)?, Instant::now());
    // The first write finds no copies, and no connections either.
    for write in (0..).take_while(|&write| write < 2 || began.elapsed() < span) {
        let (version, sent) = (database.write(0), Instant::now());
        let readers = try_join_all(replay.clients.iter_mut().map(async |client| {
            while client.read(&database, 0).await? < Some(version) {
                tokio::time::sleep(Duration::from_micros(100)).await;
            }
            Ok(())
        }));
        let readers = async { readers.await.map(|_| sent.elapsed()) };
        let (_, took) = tokio::try_join!(writer.invalidate(0), readers)?;
        times.record_n(took.as_micros() as u64, u64::from(write > 0))?;
    }
    let [p50, p99] = [0.5, 0.99].map(|quantile| times.value_at_quantile(quantile) as f64);
    let checks = vec![Check::new(P99.label, Some(p99), Target::AtMost(5000.0))];
    Ok(row(title, P99, [(P50, p50), (P99, p99)].into_iter().collect(), checks))
}

/// Reads absent keys, and then each of the tenth as many that exist.
pub async fn absent(title: &str, base: &Load) -> Result<Row> {
    let (server, _running) = Contender::lockd(true).start().await?;
    let present = base.over(base.keys.len().div_ceil(10));
    let keys = (present.rows..present.rows + base.keys.len()).collect();
    let mut replay = Load { keys, ..present.clone() }.connect(&server).await?;
    replay.clients[0].guard(present.rows).await?;
    let figures = replay.run(None).await?;
    replay.load = present;
    let share = figures.get(LOADS).zip(figures.get(READS)).map(|(loads, reads)| 100.0 * loads / reads);
    let checks = vec![
        Check::new("percent that reach the database", share, Target::AtMost(1.2)),
        Check::new("present keys refused", replay.run(None).await?.get(STALE), Target::AtMost(0.0)),
        Check::new(ERRORS.label, figures.get(ERRORS), Target::AtMost(0.0)),
    ];
    Ok(row(title, LOADS, figures, checks))
}
