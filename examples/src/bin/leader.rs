//! Of two workers, the elected one works. When it is killed, the other goes on where it stopped, in a higher term.
//!
//! Run it with `cargo run -p lockd-examples --bin leader [DATABASE_URL]`.

use std::{env, time::Duration};

use anyhow::{Context, Result, bail};
use cache_sdk::{Client, Leader, Token};
use lockd::testing::poll_until;
use lockd_examples::{
    endpoints_or_node, given_endpoints, open_database, spawn_worker, until_interrupted, url_or_sqlite,
};
use sqlx::AnyPool;

const ELECTION: &str = "batch-worker";
/// How long nobody works after the leader has died.
const TTL: Duration = Duration::from_secs(2);

const TABLE: &str = "
    DROP TABLE IF EXISTS leader_progress;
    CREATE TABLE leader_progress (batch BIGINT NOT NULL, term BIGINT NOT NULL);
    INSERT INTO leader_progress VALUES (0, 0)";

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    match &args[..] {
        [role, name, url] if role == "worker" => worker(name, url).await,
        [] | [_] => until_interrupted(story(args.first().cloned())).await,
        _ => bail!("usage: leader [DATABASE_URL]"),
    }
}

/// What each replica of a service would run.
async fn worker(name: &str, url: &str) -> Result<()> {
    let client = Client::connect(given_endpoints().context("LOCKD_ENDPOINTS is not set")?).await?;
    let (election, database) = (client.election(ELECTION).ttl(TTL), open_database(url).await?);
    loop {
        let leadership = election.campaign(name).await?;
        tokio::select! {
            deposed = work(name, &database, leadership.term()) => deposed?,
            () = leadership.lost() => {}
        }
        println!("{name}: leads no more, and stands again");
    }
}

/// The term is a fencing token: this returns once a later leader has written, even if `lost()` is late.
async fn work(name: &str, database: &AnyPool, term: Token) -> Result<()> {
    let next = "UPDATE leader_progress SET batch = batch + 1, term = $1 WHERE term <= $1 RETURNING batch";
    let term = i64::try_from(term.get())?;
    while let Some(batch) = sqlx::query_scalar::<_, i64>(next).bind(term).fetch_optional(database).await? {
        println!("{name}: takes batch {batch} in term {term}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

async fn story(url: Option<String>) -> Result<()> {
    let (dir, (endpoints, _node)) = (tempfile::tempdir()?, endpoints_or_node().await);
    let url = url_or_sqlite(url, &dir);
    sqlx::raw_sql(TABLE).execute(&open_database(&url).await?).await?;
    let election = Client::connect(&endpoints).await?.election(ELECTION);

    let mut workers = Vec::new();
    for name in ["ada", "ben"] {
        workers.push((name, spawn_worker(name, &[&url], &endpoints, &dir)?));
    }
    while !workers.is_empty() {
        let at_work = poll_until(async || {
            let Leader { value, term, .. } = election.leader().await.ok()??;
            let at = workers.iter().position(|(name, _)| *name == value)?;
            (workers[at].1.log().matches("takes batch").count() >= 3).then_some((at, term))
        });
        let Some((at, term)) = at_work.await else {
            bail!("nobody works. {}", workers.iter().map(|(_, worker)| worker.log()).collect::<String>());
        };
        let (name, mut worker) = workers.remove(at);
        worker.kill();
        println!("observer: {name} leads in term {term}\n{}observer: {name} is killed", worker.log());
    }
    Ok(())
}
