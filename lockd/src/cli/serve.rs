//! `lockd serve`: runs a node until a signal stops it.

use std::{num::NonZeroUsize, process::ExitCode, thread};

use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};

use super::logging;
use crate::{
    config::{Config, Level, Settings},
    node::Node,
};

pub fn run(settings: Settings) -> anyhow::Result<ExitCode> {
    let settings = settings.with_file()?;
    let config = Config::new(&settings)?;
    logging::start(settings.log.unwrap_or(Level::Info), settings.log_format.unwrap_or_default());
    lockd_store::prepare_process();

    let half_the_cores = || thread::available_parallelism().map_or(1, |cores| cores.get() / 2);
    let runtime = match settings.threads.map_or_else(half_the_cores, NonZeroUsize::get) {
        0 | 1 => Builder::new_current_thread().enable_all().build()?,
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
    };
    let served = runtime.block_on(serve(&config));
    // A name lookup that hangs must not keep the process.
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

async fn serve(config: &Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut node = Node::start(config)?;
    let running = async {
        node.ready().await?;
        node.ended().await
    };
    let served = tokio::select! {
        failed = running => failed,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    tracing::info!("stopping");
    node.stop().await;
    served
}
