//! `lockd follow`: invalidates the cache from a database's change log until a signal stops it.

use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};

use super::{
    endpoints::Endpoints,
    exit::{Failure, UNAVAILABLE, WRONG_SET_UP},
    logging,
};
use crate::{
    config::{Address, Level, LogFormat},
    follow::{Config, Follower, WrongSetUp},
};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A TOML file with the database's URL, and a rule for each table
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Serve /metrics here, whatever the file says
    #[arg(long, env = "LOCKD_METRICS_LISTEN", value_name = "HOST:PORT")]
    metrics_listen: Option<Address>,
    /// The least severe messages to log
    #[arg(long, env = "LOCKD_LOG", value_name = "LEVEL", ignore_case = true, default_value = "info")]
    log: Level,
    /// How to write the log
    #[arg(long, env = "LOCKD_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    endpoints: Endpoints,
}

pub(super) async fn main(args: Args) -> Result<u8, Failure> {
    let failure = |status, cause: anyhow::Error| Failure { status, message: format!("{cause:#}") };
    let mut config = Config::read(&args.config).map_err(|cause| failure(WRONG_SET_UP, cause))?;
    config.metrics_listen = args.metrics_listen.or(config.metrics_listen);
    logging::start(args.log, args.log_format);
    let listen = |kind| signal(kind).map_err(|cause| Failure::system("listen for signals", cause));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let client = args.endpoints.connect().await?;
    let follower = Follower::new(config, client.clone());
    tokio::select! {
        Err(cause) = follower.run() => {
            return Err(failure(if cause.is::<WrongSetUp>() { WRONG_SET_UP } else { UNAVAILABLE }, cause));
        }
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    // A successor then need not wait for this term to run out.
    let _ = client.flush().await;
    Ok(0)
}
