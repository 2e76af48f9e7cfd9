//! `lockd-store`: one store node, started as `redis-server` is.

use std::{
    env,
    error::Error,
    fs::{self, File},
    io::{self, IsTerminal},
    net::SocketAddr,
    os::unix::process::CommandExt,
    process::{Command, ExitCode, Stdio},
};

use lockd_store::{
    Config, Proxy, Store,
    sentinel::{Sentinel, SentinelConfig},
};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "\
Usage: lockd-store [redis.conf] [--port 6379] [--dir .] [--any-directive VALUE ...]
       lockd-store sentinel.conf --sentinel
       lockd-store --cluster-enabled yes --port 7000
       lockd-store --proxy 127.0.0.1:7000 --port 6379

Runs a Redis-compatible server, which is also a voter for `lockd serve --voters`; or a sentinel;
or a proxy that gives a cluster one plain address.";

enum Running {
    Store(Store),
    Sentinel(Sentinel),
    Proxy(Proxy),
}

impl Running {
    fn address(&self) -> SocketAddr {
        match self {
            Self::Store(store) => store.address(),
            Self::Sentinel(sentinel) => sentinel.address(),
            Self::Proxy(proxy) => proxy.address(),
        }
    }

    async fn stopped(&self) {
        match self {
            Self::Store(store) => store.stopped().await,
            Self::Sentinel(sentinel) => sentinel.stopped().await,
            Self::Proxy(_) => std::future::pending().await,
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args: Vec<String> = env::args_os().skip(1).map(|arg| arg.to_string_lossy().into()).collect();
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
    if args.iter().any(|arg| arg == "--sentinel") {
        let config = SentinelConfig::from_args(args)?;
        run(args, &config.server, || Ok(Running::Sentinel(Sentinel::start(&config)?))).await
    } else {
        let config = Config::from_args(args)?;
        run(args, &config, || match config.is_proxy() {
            true => Ok(Running::Proxy(Proxy::start(&config)?)),
            false => Ok(Running::Store(Store::start(&config)?)),
        })
        .await
    }
}

async fn run(
    args: &[String],
    config: &Config,
    start: impl FnOnce() -> Result<Running, Box<dyn Error>>,
) -> Result<(), Box<dyn Error>> {
    if config.daemonize {
        // What would stop the start must be said here, while somebody still listens.
        drop(start()?);
        let mut again = Command::new(env::current_exe()?);
        again.args(args).args(["--daemonize", "no"]).process_group(0);
        again.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        return Ok(());
    }
    start_logging(config)?;
    lockd_store::prepare_process();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let running = start()?;
    let has_pidfile = !config.pidfile.is_empty() && {
        let written = fs::write(&config.pidfile, format!("{}\n", std::process::id()));
        written.inspect_err(|cause| tracing::warn!("cannot write {}: {cause}", config.pidfile)).is_ok()
    };
    // Scripts that start Redis wait for these words.
    tracing::info!(resp = %running.address(), "Ready to accept connections");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = running.stopped() => {}
    }
    tracing::info!("stopping");
    if has_pidfile {
        let _ = fs::remove_file(&config.pidfile);
    }
    Ok(())
}

fn start_logging(config: &Config) -> Result<(), String> {
    // openraft logs every call to a sentinel that is down, and what matters of it is said in our own words.
    let filter = Targets::new().with_target("openraft", LevelFilter::OFF).with_default(config.loglevel);
    // On a full disk the complaint about a lost line would fail too, and that panics.
    let logger = tracing_subscriber::fmt()
        .log_internal_errors(false)
        .with_max_level(config.loglevel)
        .with_target(false);
    if config.logfile.is_empty() {
        logger.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).finish().with(filter).init();
    } else {
        let file = File::options().create(true).append(true).open(&config.logfile);
        let file = file.map_err(|cause| format!("cannot open the logfile {}: {cause}", config.logfile))?;
        logger.with_writer(file).with_ansi(false).finish().with(filter).init();
    }
    Ok(())
}
