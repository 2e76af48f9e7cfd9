//! Writes a ledger to the primary that a sentinel names, and reads it back, as a Redis client would.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use lockd_store::sentinel::EMBEDDED_NAME;
use redis::{AsyncConnectionConfig, RedisResult, Value, aio::MultiplexedConnection, cmd};

use super::Actor;
use crate::chaos::{
    CLIENTS, NODES,
    checks::SLOTS,
    event::StoreEvent,
    faults::{Doors, Service},
};

const KEY: &str = "ledger";
const PATIENCE: Duration = Duration::from_millis(1500);

/// A connection that waits so long for each answer, and never connects again or resends.
pub async fn connect(address: SocketAddr, patience: Duration) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(patience))
        .set_response_timeout(Some(patience));
    redis::Client::open(format!("redis://{address}"))?
        .get_multiplexed_async_connection_with_config(&config)
        .await
}

pub async fn write(actor: Actor, client: usize, doors: Doors) -> Result<Infallible> {
    let mut writer = Writer { actor, client, written: 0 };
    loop {
        let sentinel = doors.to(writer.actor.random.usize(..NODES), Service::Sentinel);
        if let Ok(mut primary) = find_primary(sentinel, &doors).await {
            // It stays until it is refused, so it goes on asking a primary that has been replaced.
            for turn in 0.. {
                let began = writer.actor.history.now();
                let event = if turn % 3 == 0 {
                    list(&mut primary, began).await
                } else {
                    writer.add(&mut primary, began).await
                };
                let has_failed = event.is_err();
                writer.actor.history.record(event.unwrap_or(StoreEvent::Failed { began }));
                if has_failed {
                    break;
                }
                writer.actor.pause(50..400).await;
            }
        }
        writer.actor.pause(100..200).await;
    }
}

async fn find_primary(sentinel: SocketAddr, doors: &Doors) -> Result<MultiplexedConnection> {
    let mut sentinel = connect(sentinel, PATIENCE).await?;
    let (_, port): (String, u16) =
        cmd("SENTINEL").arg(("GET-MASTER-ADDR-BY-NAME", EMBEDDED_NAME)).query_async(&mut sentinel).await?;
    Ok(connect(doors.to_store_at(port).context("the sentinel names no node")?, PATIENCE).await?)
}

struct Writer {
    actor: Actor,
    client: usize,
    written: usize,
}

impl Writer {
    async fn add(&mut self, primary: &mut MultiplexedConnection, began: Duration) -> Result<StoreEvent> {
        self.written += 1;
        let (client, number) = (self.client, self.written * CLIENTS + self.client);
        cmd("ZADD").arg((KEY, "GT", number, number % SLOTS)).exec_async(primary).await?;
        Ok(StoreEvent::Written { client, number, began })
    }
}

/// A replica may rightly be behind, so the node's role is read in the same transaction.
async fn list(primary: &mut MultiplexedConnection, began: Duration) -> Result<StoreEvent> {
    let mut both = redis::pipe();
    both.atomic().cmd("ROLE").cmd("ZRANGE").arg((KEY, 0, -1, "WITHSCORES"));
    let (role, slots): (Vec<Value>, Vec<(usize, usize)>) = both.query_async(primary).await?;
    ensure!(role.first() == Some(&Value::BulkString("master".into())), "it is not the primary");
    Ok(StoreEvent::Listed { began, numbers: slots.into_iter().map(|(_, number)| number).collect() })
}
