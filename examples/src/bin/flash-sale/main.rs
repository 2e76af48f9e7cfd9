//! A flash sale sells exactly its stock, although a worker is paused past its lease and a lockd node is killed.
//!
//! Run it with `cargo run -p lockd-examples --bin flash-sale -- [--no-token-check] [DATABASE_URL]`. Without the
//! check, the paused worker sells what is no longer there. This file stages the faults; `worker.rs` is the shop.

mod worker;

use std::{env, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use lockd::testing::{Cluster, Process, Program};
use lockd_examples::{given_endpoints, open_database, spawn_worker, until_interrupted, url_or_sqlite};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use sqlx::AnyPool;

const STOCK: i64 = 20;
const NO_TOKEN_CHECK: &str = "--no-token-check";
/// The worker that is paused.
const SLEEPER: &str = "sleeper";

const TABLES: &str = "
    DROP TABLE IF EXISTS flash_sale_stock;
    DROP TABLE IF EXISTS flash_sale_orders;
    CREATE TABLE flash_sale_stock (remaining BIGINT NOT NULL, token BIGINT NOT NULL);
    CREATE TABLE flash_sale_orders (buyer TEXT NOT NULL UNIQUE)";

fn main() -> Result<ExitCode> {
    if env::args().nth(1).as_deref() == Some("lockd") {
        return Ok(lockd::cli::main(env::args_os().skip(1)));
    }
    let (flags, args): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|arg| arg == NO_TOKEN_CHECK);
    let (runtime, checks_token) = (tokio::runtime::Runtime::new()?, flags.is_empty());
    match &args[..] {
        [role, name, url] if role == "worker" => runtime.block_on(worker::run(name, url, checks_token))?,
        [] | [_] => runtime.block_on(until_interrupted(sale(args.first().cloned(), checks_token)))?,
        _ => bail!("usage: flash-sale [{NO_TOKEN_CHECK}] [DATABASE_URL]"),
    }
    Ok(ExitCode::SUCCESS)
}

async fn sale(url: Option<String>, checks_token: bool) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let url = url_or_sqlite(url, &dir);
    let database = open_database(&url).await?;
    sqlx::raw_sql(TABLES).execute(&database).await?;
    sqlx::query("INSERT INTO flash_sale_stock VALUES ($1, 0)").bind(STOCK).execute(&database).await?;

    let (endpoints, mut cluster) = match given_endpoints() {
        Some(endpoints) => (endpoints, None),
        None => {
            let cluster = Cluster::start(Program::new(env::current_exe()?).arg("lockd"), 3).await;
            (cluster.endpoints(), Some(cluster))
        }
    };
    let args: &[&str] = if checks_token { &[&url] } else { &[&url, NO_TOKEN_CHECK] };
    let spawn = |name| spawn_worker(name, args, &endpoints, &dir);

    let mut sleeper = spawn(SLEEPER)?;
    let pid = Pid::from_raw(sleeper.pid().try_into()?).context("the worker has no process id")?;
    let stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
    sleeper.ready(async || matches!(waitid(WaitId::Pid(pid), stopped), Ok(Some(_)))).await?;
    println!("sale: {SLEEPER} has the lock, has read the stock, and is paused before it can write");

    let mut others = [spawn("north")?, spawn("south")?, spawn("west")?];
    if let Some(cluster) = &mut cluster {
        sleeper.ready(async || sold(&database).await.is_ok_and(|sold| sold > 0)).await?;
        // Every worker is connected to the first node of the list.
        cluster.kill(0);
        println!("sale: killed one of three lockd nodes, with {} sold", sold(&database).await?);
    }
    for worker in &mut others {
        finish(worker).await?;
    }

    println!("sale: {SLEEPER} wakes, long after its lease");
    sleeper.thaw();
    finish(&mut sleeper).await?;

    let sold = sold(&database).await?;
    println!("sale: sold {sold} of {STOCK}{}", if sold > STOCK { ", which is OVERSOLD" } else { "" });
    Ok(())
}

async fn sold(database: &AnyPool) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT count(*) FROM flash_sale_orders").fetch_one(database).await
}

async fn finish(worker: &mut Process) -> Result<()> {
    let status = worker.exit().await;
    print!("{}", worker.log());
    ensure!(status.success(), "a worker has ended with {status}");
    Ok(())
}
