//! Whether the cache agrees with the table after everything has been killed once.

use std::{cell::Cell, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use cache_sdk::{Cache, LoadError};
use futures_util::future::join_all;
use lockd::testing::{Engine, Sql};
use tokio::{sync::Mutex, time::sleep};

use super::Shop;
use crate::report::{Fold, Metric, Row, Target};

pub const STALE: Metric =
    Metric::new("stale_values", "cached values that differ from their rows", Fold::Total);
const COMPARED: Metric = Metric::new("compared", "cached values compared", Fold::Total);
const WRITES: Metric = Metric::new("writes", "writes", Fold::Total);
/// So many that most are written only once or twice, and a missed invalidation is not covered by a later one.
const PRODUCTS: usize = 5000;

/// A connection that is made anew after a failure.
#[derive(Clone)]
struct Link(Arc<(String, Mutex<Option<Sql>>)>);

impl Link {
    async fn run(&self, statement: &str) -> Result<Vec<String>> {
        let mut kept = self.0.1.lock().await;
        let mut sql = if let Some(sql) = kept.take() { sql } else { Sql::connect(&self.0.0).await? };
        let values = sql.run(statement).await?;
        *kept = Some(sql);
        Ok(values)
    }

    async fn read(self, cache: &Cache<u64>, id: usize) -> Result<Option<Arc<u64>>, LoadError> {
        let load = async move {
            let price = self.run(&format!("SELECT price FROM products WHERE id = {id}")).await?;
            anyhow::Ok(Some(price.concat().parse()?))
        };
        cache.get_or_load(id, || load).await
    }
}

pub async fn row(title: String, engine: Engine, pause: Duration) -> Result<Row> {
    let mut shop = Shop::open(engine, PRODUCTS).await?;
    let (caches, url) = (shop.caches(3).await?, shop.database.url());
    let (link, writes, is_over) =
        (|| Link(Arc::new((url.clone(), Mutex::default()))), Cell::new(0), Cell::new(false));
    let reading = join_all(caches.iter().map(async |cache| {
        let link = link();
        for id in (1..=PRODUCTS).cycle().take_while(|_| !is_over.get()) {
            if link.clone().read(cache, id).await.is_err() || id % 100 == 0 {
                sleep(Duration::from_millis(5)).await;
            }
        }
    }));
    let writing = async {
        let (link, mut random) = (link(), fastrand::Rng::with_seed(1));
        while !is_over.get() {
            let sql =
                format!("UPDATE products SET price = price + 1 WHERE id = {}", random.usize(1..=PRODUCTS));
            let is_written = link.run(&sql).await.is_ok();
            writes.update(|count| count + u32::from(is_written));
            sleep(Duration::from_millis(2)).await;
        }
    };
    let harming = async {
        sleep(pause).await;
        shop.followers[0].kill();
        sleep(pause).await;
        let restarted = shop.database.restart(&[]).await;
        // Each node in turn, so that the followers' own and the store's primary are among them.
        for node in 0..3 {
            sleep(pause / 2).await;
            shop.cluster.kill(node);
            sleep(pause / 2).await;
            shop.cluster.restart(node).await;
        }
        is_over.set(true);
        restarted
    };
    tokio::join!(reading, writing, harming).2?;
    shop.database.is_followed(&shop.client).await.with_context(|| shop.followers[1].log())?;

    let (prices, mut compared, mut stale) =
        (link().run("SELECT price FROM products ORDER BY id").await?, 0, 0);
    for cache in &caches {
        for (id, price) in (1..).zip(&prices) {
            if let Ok(cached) = cache.get_or_load(id, async || Err("it is not cached")).await {
                compared += 1;
                stale += u32::from(cached.map(|cached| cached.to_string()).as_ref() != Some(price));
            }
        }
    }
    let measured = [
        (STALE, stale.into(), Target::AtMost(0.0)),
        (COMPARED, compared.into(), Target::AtLeast(PRODUCTS as f64)),
        (WRITES, writes.get().into(), Target::AtLeast(100.0)),
    ];
    Ok(Row::of_lockd(title, &measured))
}
