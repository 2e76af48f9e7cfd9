//! One worker of the shop. It has three defences:
//!
//! 1. The lock lets one worker at a time read the stock and write it back.
//! 2. The token stops a worker that believes it still has the lock.
//! 3. The unique key stops what neither can see: a second order of one buyer, rightly locked and fenced.

use std::time::Duration;

use anyhow::{Context, Result};
use cache_sdk::Client;
use lockd_examples::{given_endpoints, open_database};
use rustix::process::{Signal, getpid, kill_process};
use sqlx::{AnyPool, AssertSqlSafe};

use crate::SLEEPER;

const TTL: Duration = Duration::from_secs(2);
const PAYMENT: Duration = Duration::from_millis(20);

enum Outcome {
    Sold,
    SoldOut,
    Duplicate,
    /// A later holder of the lock has been here, and nothing was written.
    Stale,
}

struct Shop {
    database: AnyPool,
    checks_token: bool,
    pauses: bool,
}

pub async fn run(name: &str, url: &str, checks_token: bool) -> Result<()> {
    let client = Client::connect(given_endpoints().context("LOCKD_ENDPOINTS is not set")?).await?;
    let mut shop = Shop { database: open_database(url).await?, checks_token, pauses: name == SLEEPER };
    // The first buyer clicks twice.
    let buyers: &[u8] = if shop.pauses { &[1] } else { &[1, 1, 2, 3, 4, 5, 6, 7, 8] };

    for buyer in buyers.iter().map(|number| format!("{name}-{number}")) {
        let verdict = loop {
            let guard = client.lock("flash-sale").owner(name).ttl(TTL).wait(TTL * 10).acquire().await?;
            // Tokens are below 2^53, so they fit a BIGINT.
            let token = i64::try_from(guard.token().get())?;
            match shop.sell(&buyer, token).await? {
                Outcome::Sold => break "gets one",
                Outcome::SoldOut => break "is too late",
                Outcome::Duplicate => break "has one already, says the unique key",
                Outcome::Stale => println!("{name}: the database has refused token {token}; trying again"),
            }
        };
        println!("{name}: buyer {buyer} {verdict}");
    }
    // Dropped guards release in the background.
    Ok(client.flush().await?)
}

impl Shop {
    async fn sell(&mut self, buyer: &str, token: i64) -> Result<Outcome> {
        let check = if self.checks_token { "WHERE token <= $1" } else { "" };

        // The token goes in with the read. If it went in only with the write, an earlier holder could still
        // write between the two, and this worker would overwrite that sale.
        let mut reading = self.database.begin().await?;
        let read = format!("UPDATE flash_sale_stock SET token = $1 {check} RETURNING remaining");
        let remaining: Option<i64> =
            sqlx::query_scalar(AssertSqlSafe(read)).bind(token).fetch_optional(&mut *reading).await?;
        reading.commit().await?;
        let remaining = match remaining {
            None => return Ok(Outcome::Stale),
            Some(0) => return Ok(Outcome::SoldOut),
            Some(remaining) => remaining,
        };

        // Slow work, for which no transaction should stay open.
        tokio::time::sleep(PAYMENT).await;
        if std::mem::take(&mut self.pauses) {
            // As a long garbage collection would. Asking `is_held()` before this line would not have helped.
            kill_process(getpid(), Signal::STOP)?;
        }

        // Returning early rolls this back.
        let mut writing = self.database.begin().await?;
        let write = format!("UPDATE flash_sale_stock SET token = $1, remaining = $2 {check}");
        let write = sqlx::query(AssertSqlSafe(write)).bind(token).bind(remaining - 1);
        if write.execute(&mut *writing).await?.rows_affected() == 0 {
            return Ok(Outcome::Stale);
        }
        let order = sqlx::query("INSERT INTO flash_sale_orders VALUES ($1) ON CONFLICT (buyer) DO NOTHING");
        if order.bind(buyer).execute(&mut *writing).await?.rows_affected() == 0 {
            return Ok(Outcome::Duplicate);
        }
        writing.commit().await?;
        Ok(Outcome::Sold)
    }
}
