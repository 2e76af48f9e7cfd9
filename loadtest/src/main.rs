//! Puts load on lockd, checks its answers meanwhile, and compares it with its peers.

#![forbid(unsafe_code)]

mod cache;
mod calls;
mod chaos;
mod follow;
mod http;
mod locks;
mod progress;
mod report;
mod rounds;
mod servers;
mod store;
mod threads;
mod trace;

use std::{ffi::OsString, process::ExitCode};

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Puts load on lockd, checks its answers meanwhile, and compares it with its peers.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Acquires and releases locks as fast as possible
    Locks(locks::Args),
    /// Reads through the cache, against a stand-in for a database
    Cache(cache::Args),
    /// Times one call at a time through each interface, on small and large inputs
    Calls(calls::Args),
    /// Measures `lockd follow` on PostgreSQL and MariaDB
    Follow(follow::Args),
    /// Harms three nodes under load, and checks every promise
    Chaos(chaos::Args),
    /// Gives lockd and each peer found on PATH the same work
    #[command(subcommand)]
    Compare(Comparison),
}

#[derive(Subcommand)]
enum Comparison {
    /// Against Redlock on Redis or Valkey, and etcd's Lock API
    Locks(locks::compare::Args),
    /// Against plain cache-aside on Redis, with and without a local cache in front
    Cache(cache::compare::Args),
    /// The store against Redis and Valkey
    Store(store::Args),
}

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    // `lockd run` starts this program again under that name.
    if let Some(at) = args.iter().take(2).position(|arg| arg == servers::NODE_SUBCOMMAND) {
        return lockd::cli::main(args.into_iter().skip(at));
    }
    let is_store = args.get(1).is_some_and(|first| first == servers::STORE_SUBCOMMAND);
    match if is_store { servers::be_store(&args[2..]) } else { run(Command::parse_from(args)) } {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("loadtest: {cause:#}");
            ExitCode::FAILURE
        }
    }
}

/// Catches signals, because it is dropping the work that kills its servers and deletes their files.
#[tokio::main(flavor = "current_thread")]
async fn run(command: Command) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let work = async {
        match command {
            Command::Locks(args) => locks::run(args).await,
            Command::Compare(Comparison::Locks(args)) => locks::compare::run(args).await,
            Command::Cache(args) => cache::run(args).await,
            Command::Calls(args) => calls::run(args).await,
            Command::Chaos(args) => chaos::run(args).await,
            Command::Follow(args) => follow::run(args).await,
            Command::Compare(Comparison::Cache(args)) => cache::compare::run(args).await,
            Command::Compare(Comparison::Store(args)) => store::run(args).await,
        }
    };
    tokio::select! {
        done = work => done,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}
