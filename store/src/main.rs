//! `lockd-store`: one store node, started as `redis-server` is.

use std::{error::Error, io::IsTerminal, process::ExitCode};

use lockd_store::{Config, Store};
use tokio::signal::unix::{SignalKind, signal};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "\
Usage: lockd-store [FILE] [--port 6379] [--bind 127.0.0.1] [--dir .] [--maxclients 10000]

Runs one voter for `lockd serve --voters`. FILE holds the same directives, one a line.";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args: Vec<String> = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into()).collect();
    match args.first().map(String::as_str) {
        Some("-h" | "--help") => println!("{USAGE}"),
        Some("-v" | "--version") => println!("lockd-store {}", env!("CARGO_PKG_VERSION")),
        _ => {
            if let Err(cause) = serve(&args).await {
                eprintln!("lockd-store: {cause}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

async fn serve(args: &[String]) -> Result<(), Box<dyn Error>> {
    let config = Config::from_args(args)?;
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let store = Store::start(&config)?;
    tracing::info!(resp = %store.address(), dir = %config.dir.display(), "serving");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = store.stopped() => {}
    }
    tracing::info!("stopping");
    Ok(())
}
