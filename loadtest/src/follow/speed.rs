//! How soon one change arrives, and how fast many do.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cache_sdk::Cache;
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use lockd::testing::Engine;
use tokio::time::{sleep, timeout};

use super::{Shop, faults::STALE};
use crate::{
    report::{Fold, Metric, Row, Target},
    servers::peak_bytes,
};

const P99: Metric = Metric::new("p99_ms", "p99 ms", Fold::Worst);
const ROWS_PER_S: Metric = Metric::new("rows_per_s", "rows/s", Fold::Median);
const MEMORY: Metric = Metric::new("follower_mb", "follower's peak MB", Fold::Worst);
const PRODUCTS: usize = 100_000;

/// What the cache has, or else `price`, which it then keeps.
async fn read(cache: &Cache<u64>, id: usize, price: u64) -> Result<u64> {
    Ok(cache.get_or_load(id, async move || anyhow::Ok(Some(price))).await?.map_or(0, |price| *price))
}

/// Counted from when the update is sent, so the database's commit is in it, and so is the load of the new value.
pub async fn latency(title: String, engine: Engine, span: Duration) -> Result<Row> {
    let shop = Shop::open(engine, PRODUCTS).await?;
    let (caches, mut sql) = (shop.caches(8).await?, shop.database.connect().await?);
    let (mut times, began) = (Histogram::<u64>::new(3)?, Instant::now());
    for id in (1..=PRODUCTS).take_while(|_| began.elapsed() < span) {
        try_join_all(caches.iter().map(|cache| read(cache, id, 0))).await?;
        let sent = Instant::now();
        sql.run(&format!("UPDATE products SET price = 1 WHERE id = {id}")).await?;
        let readers = caches.iter().map(async |cache| {
            while read(cache, id, 1).await? == 0 {
                sleep(Duration::from_micros(100)).await;
            }
            anyhow::Ok(())
        });
        timeout(Duration::from_secs(10), try_join_all(readers)).await??;
        times.record(sent.elapsed().as_micros() as u64)?;
    }
    let title = format!("{title}; {} commits, median {} µs", times.len(), times.value_at_quantile(0.5));
    Ok(Row::of_lockd(title, &[(P99, times.value_at_quantile(0.99) as f64 / 1e3, Target::AtMost(50.0))]))
}

/// Counted from the commit until the bookmark is past it, which is after both invalidations of every row.
pub async fn bulk(title: String, engine: Engine, rows: usize) -> Result<Row> {
    let shop = Shop::open(engine, rows).await?;
    let (cache, mut sql) = (shop.caches(1).await?.remove(0), shop.database.connect().await?);
    // The key 0 is no row's. It stays only if the rows are invalidated one by one.
    let sample = || (0..=rows).step_by(rows.div_ceil(1000));
    try_join_all(sample().map(|id| read(&cache, id, 0))).await?;
    sql.run("BEGIN; UPDATE products SET price = 1").await?;
    let began = Instant::now();
    sql.run("COMMIT").await?;
    shop.database.is_followed(&shop.client).await?;
    let pace = rows as f64 / began.elapsed().as_secs_f64();
    let prices = try_join_all(sample().map(|id| read(&cache, id, 1))).await?;
    ensure!(prices[0] == 0, "the whole namespace was invalidated");
    let stale = prices[1..].iter().filter(|price| **price == 0).count();
    let measured = [
        (ROWS_PER_S, pace, Target::AtLeast(50_000.0)),
        (MEMORY, peak_bytes(shop.followers[0].pid())? as f64 / 1e6, Target::AtMost(200.0)),
        (STALE, stale as f64, Target::AtMost(0.0)),
    ];
    Ok(Row::of_lockd(format!("{title}, of {rows} rows"), &measured))
}
