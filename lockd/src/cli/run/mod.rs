//! `lockd run`: runs a command while holding a lock.
//!
//! Three processes take part, each in a process group of its own. This one, the wrapper, holds the lease and
//! passes signals on. The job is the command and all that it starts. The guardian is told each new deadline
//! and ends the job before the last one, so the job cannot outlive the lease even if the wrapper is killed
//! or frozen.

mod group;
pub(super) mod guardian;
pub(super) mod launcher;
mod signals;
mod supervisor;
mod terminal;

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use cache_sdk::{Client, Error, LockGuard};
use tokio::time::timeout;

use self::{guardian::Guardian, signals::Signals};
use super::{endpoints::Endpoints, exit::Failure, output::tell};

pub(super) const EXIT_STATUSES: &str =
    "Exits with the command's status, or with 75 (lock busy), 76 (lock lost) or 69 (no service).";

/// How long a run that has failed waits for its release. No node may be in reach.
const HASTY_FLUSH: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The lock
    name: String,
    /// How long the lease lasts without a renewal
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    ttl: Duration,
    /// How long to wait for the lock; 0s tries once [default: without limit]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// Hold the lock together with other readers
    #[arg(long, conflicts_with = "permits")]
    shared: bool,
    /// Take one permit of a semaphore that has so many
    #[arg(long, value_name = "K")]
    permits: Option<u32>,
    /// Take this lock too, all or none. It may be given several times
    #[arg(long, value_name = "NAME", conflicts_with = "permits")]
    also: Vec<String>,
    /// For a cron job on many hosts: keep the lock for so long, even once the job has ended. It tries once, and exits
    /// with 0 if the lock is busy
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, conflicts_with_all = ["wait", "shared"])]
    hold_at_least: Option<Duration>,
    /// The label that others see [default: host:pid]
    #[arg(long, value_name = "LABEL")]
    owner: Option<String>,
    #[command(flatten)]
    endpoints: Endpoints,
    /// The command and its arguments. It gets the token in LOCKD_FENCING_TOKEN
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(super) async fn main(args: Args) -> Result<u8, Failure> {
    let client = args.endpoints.connect().await?;
    let result = hold_and_run(&client, &args).await;
    // By now the guard is dropped, or the acquire is cancelled.
    if result.is_err() {
        let _ = timeout(HASTY_FLUSH, client.flush()).await;
    } else if let Err(error) = client.flush().await {
        tell(&format!("the lock may stay held for up to {}: {error}", humantime::format_duration(args.ttl)));
    }
    result
}

async fn hold_and_run(client: &Client, args: &Args) -> Result<u8, Failure> {
    // Started first, so that its start takes nothing from the lease.
    let guardian = Guardian::start().map_err(|cause| Failure::system("start the guardian", cause))?;
    let mut signals = Signals::fatal()?;
    let guard = tokio::select! {
        biased;
        signal = signals.next() => return Ok(signals::exit_status(signal.as_raw())),
        guard = acquire(client, args) => match guard {
            Err(busy @ Error::Held { .. }) if args.hold_at_least.is_some() => {
                tell_a_person(&format!("skipped: {busy}"));
                return Ok(0);
            }
            guard => guard?,
        },
    };
    supervisor::supervise(guard, guardian, signals, args).await
}

/// Tries once before it waits, so that a wrong address does not look like a busy lock for ever.
async fn acquire(client: &Client, args: &Args) -> Result<LockGuard, Error> {
    let mut request = client
        .lock(&args.name)
        .also(&args.also)
        .ttl(args.ttl)
        .hold_at_least(args.hold_at_least.unwrap_or_default());
    request = match args.permits {
        Some(permits) => request.permits(permits),
        None if args.shared => request.shared(),
        None => request,
    };
    if let Some(owner) = &args.owner {
        request = request.owner(owner);
    }
    let started = Instant::now();
    let refusal = match request.clone().acquire().await {
        Err(error @ Error::Held { .. }) if args.hold_at_least.is_none() => error,
        Err(error @ Error::Unavailable(_)) if args.wait.is_some() => error,
        result => return result,
    };
    let wait = args.wait.map_or(Duration::MAX, |wait| wait.saturating_sub(started.elapsed()));
    if wait.is_zero() {
        return Err(refusal);
    }
    tell_a_person(&format!("waiting: {refusal}"));
    request.wait(wait).acquire().await
}

/// Under cron, any output becomes a mail.
fn tell_a_person(message: &str) {
    if io::stderr().is_terminal() {
        tell(message);
    }
}

/// Runs one of this program's hidden subcommands, in a new process group.
fn helper(subcommand: &str) -> io::Result<Command> {
    // The link still works after an upgrade has replaced the file.
    let link = PathBuf::from("/proc/self/exe");
    let mut command = Command::new(if link.exists() { link } else { std::env::current_exe()? });
    command.arg0("lockd").arg(subcommand).process_group(0);
    Ok(command)
}
