//! What the examples need around them: a lockd, a database, and more processes of themselves.

use std::{env, process::Command};

use anyhow::{Context, Result, bail};
use lockd::testing::{Node, Process};
use sqlx::{AnyPool, any::install_default_drivers};
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

/// The nodes that `LOCKD_ENDPOINTS` names, if it is set.
pub fn given_endpoints() -> Option<Vec<String>> {
    Some(env::var("LOCKD_ENDPOINTS").ok()?.split(',').map(String::from).collect())
}

/// The given endpoints, or else those of a new node, which runs until it is dropped.
pub async fn endpoints_or_node() -> (Vec<String>, Option<Node>) {
    if let Some(endpoints) = given_endpoints() {
        return (endpoints, None);
    }
    let node = Node::start().await;
    (vec![node.endpoint()], Some(node))
}

/// The given URL, or else that of a new SQLite file in `dir`.
pub fn url_or_sqlite(url: Option<String>, dir: &TempDir) -> String {
    url.unwrap_or_else(|| format!("sqlite://{}?mode=rwc", dir.path().join("example.db").display()))
}

/// Connects to SQLite or PostgreSQL. The examples' SQL is the same for both.
pub async fn open_database(url: &str) -> Result<AnyPool> {
    install_default_drivers();
    let database =
        AnyPool::connect(url).await.context("cannot open the database; give a postgres:// URL, or none")?;
    if url.starts_with("sqlite:") {
        // So that readers and the writer do not wait for each other.
        sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&database).await?;
    }
    Ok(database)
}

/// Runs this program again as `worker NAME ARGS…`, with its output in a file in `dir`.
pub fn spawn_worker(name: &str, args: &[&str], endpoints: &[String], dir: &TempDir) -> Result<Process> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["worker", name]).args(args).env("LOCKD_ENDPOINTS", endpoints.join(","));
    Ok(Process::spawn(&mut command, &dir.path().join(name))?)
}

/// Drops `work` at SIGINT or SIGTERM, which ends the processes that it has started and deletes its files.
pub async fn until_interrupted(work: impl Future<Output = Result<()>>) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        done = work => done,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}
