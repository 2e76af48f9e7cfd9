//! Starts lockd and its peers on loopback, each in a temporary directory.

mod etcd;
mod redis;
mod usage;

use std::{env, ffi::OsString, net::SocketAddr, path::PathBuf, process::Command};

use anyhow::{Context, Result};
pub use etcd::{Etcd, EtcdClient};
use lockd::testing::{Cluster, Ports, Process, Program};
use lockd_proto::WINDOW_BYTES;
use lockd_store::sentinel::{Sentinel, SentinelConfig};
pub use redis::Redis;
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};
pub use usage::{cpu_time, peak_bytes, proportional_bytes, resident_bytes};

/// What reports call lockd.
pub const LOCKD: &str = "lockd";

/// Given this first argument, the load test is `lockd`. Its nodes are thus always of its own build.
pub const NODE_SUBCOMMAND: &str = "lockd";

/// Given this one, it is `lockd-store`.
pub const STORE_SUBCOMMAND: &str = "lockd-store";

/// Serves until it is killed.
#[tokio::main(flavor = "current_thread")]
pub async fn be_store(args: &[OsString]) -> Result<()> {
    let args: Vec<String> = args.iter().map(|arg| arg.to_string_lossy().into()).collect();
    lockd_store::prepare_process();
    if args.iter().any(|arg| arg == "--sentinel") {
        Sentinel::start(&SentinelConfig::from_args(&args)?)?.stopped().await;
        return Ok(());
    }
    let config = lockd_store::Config::from_args(&args)?;
    if config.is_proxy() {
        let _proxy = lockd_store::Proxy::start(&config)?;
        return std::future::pending().await;
    }
    lockd_store::Store::start(&config)?.stopped().await;
    Ok(())
}

/// The `lockd` command.
pub fn program() -> Result<Program> {
    Ok(Program::new(env::current_exe()?).arg(NODE_SUBCOMMAND))
}

/// Starts lockd nodes with their default settings.
pub async fn lockd(nodes: usize) -> Result<Cluster> {
    let mut cluster = Cluster::plan(program()?, nodes)?;
    cluster.start_all().await.context("cannot start lockd")?;
    Ok(cluster)
}

/// A gRPC channel, set up the same for lockd and for a peer. It connects when first used.
pub fn channel(endpoint: &str) -> Result<Channel> {
    let parsed = Endpoint::from_shared(format!("http://{endpoint}"));
    let parsed = parsed.with_context(|| format!("the endpoint {endpoint:?} is not HOST:PORT"))?;
    let parsed = parsed.initial_stream_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
    Ok(parsed.tcp_nodelay(true).connect_lazy())
}

/// A running node of a peer. Dropping it kills the process and deletes its files.
pub struct PeerNode {
    pub process: Process,
    ports: Ports,
    command: Command,
    dir: TempDir,
}

impl PeerNode {
    fn spawn(mut command: Command, ports: Ports) -> Result<Self> {
        let dir = TempDir::with_prefix("lockd-peer-")?;
        let process = Process::spawn(command.current_dir(&dir), &dir.path().join("log"))?;
        Ok(Self { process, ports, command, dir })
    }

    /// Starts it again once it has ended, with these arguments after its own.
    pub fn respawn(&mut self, more: &[String]) -> Result<()> {
        let mut command = Command::new(self.command.get_program());
        command.args(self.command.get_args()).args(more).current_dir(&self.dir);
        self.process = Process::spawn(&mut command, &self.dir.path().join("log"))?;
        Ok(())
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.ports.address(0)
    }
}

/// Where clients connect to each of `nodes`.
pub fn endpoints(nodes: &[PeerNode]) -> Vec<String> {
    nodes.iter().map(|node| node.address().to_string()).collect()
}

/// Every program called `name` on PATH, in order, with what it answers to `--version`.
fn on_path(name: &str) -> Vec<(PathBuf, String)> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).filter_map(|dir| {
        let program = std::path::absolute(dir.join(name)).ok()?;
        let output = Command::new(&program).arg("--version").output().ok()?;
        Some((program, String::from_utf8(output.stdout).ok()?))
    });
    found.collect()
}
