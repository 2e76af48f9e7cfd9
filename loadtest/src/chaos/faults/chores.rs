//! Gives the stores the housekeeping that must stall no client.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use redis::{Pipeline, cmd};

use crate::chaos::load::connect_to_store;

const BATCHES: usize = 20;
const BATCH: usize = 250;
const PATIENCE: Duration = Duration::from_secs(5);

/// Says what was done.
pub async fn run(stores: Vec<SocketAddr>) -> Result<String> {
    let (mut connections, mut primary) = (Vec::new(), None);
    for address in stores {
        let mut connection = connect_to_store(address, PATIENCE).await?;
        let about: String = cmd("INFO").arg("replication").query_async(&mut connection).await?;
        if about.contains("role:master") {
            primary = Some(connection.clone());
        }
        connections.push(connection);
    }
    let mut primary = primary.context("no store is the primary")?;
    let (seconds, _): (u64, u64) = cmd("TIME").query_async(&mut primary).await?;
    for batch in 0..BATCHES {
        let mut pipeline = Pipeline::new();
        for item in batch * BATCH..(batch + 1) * BATCH {
            pipeline.cmd("HSET").arg(("chores:big", item, item));
            pipeline.cmd("SET").arg((format!("chores:{item}"), item, "EXAT", seconds + 2));
        }
        pipeline.exec_async(&mut primary).await?;
        // Both snapshots are taken while the writes go on.
        for (_, snapshot) in
            [(BATCHES / 3, "BGSAVE"), (BATCHES - 2, "BGREWRITEAOF")].iter().filter(|it| it.0 == batch)
        {
            for connection in &mut connections {
                cmd(snapshot).exec_async(connection).await?;
            }
        }
    }
    let (fields, _): (usize, usize) = Pipeline::new()
        .cmd("HLEN")
        .arg("chores:big")
        .cmd("DEL")
        .arg("chores:big")
        .query_async(&mut primary)
        .await?;
    Ok(format!(
        "each store took two snapshots; {fields} fields were deleted, and as many keys set to expire at once"
    ))
}
