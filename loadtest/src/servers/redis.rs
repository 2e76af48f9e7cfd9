//! Finds and starts Redis and Valkey, and the store, which is started as they are.

use std::{env, net::SocketAddr, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use lockd::testing::Ports;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, aio::MultiplexedConnection, io::tcp::TcpSettings};

use super::{LOCKD, PeerNode, STORE_SUBCOMMAND, on_path};

/// An installed Redis or Valkey, or the store.
#[derive(Clone)]
pub struct Redis {
    program: PathBuf,
    subcommand: Option<&'static str>,
    /// Such as "Valkey 9.1.0".
    pub name: String,
}

impl Redis {
    /// The store, of the load test's own build.
    pub fn ours() -> Result<Self> {
        Ok(Self { program: env::current_exe()?, subcommand: Some(STORE_SUBCOMMAND), name: LOCKD.into() })
    }

    /// The first Redis and the first Valkey on PATH. Valkey also installs itself as `redis-server`.
    pub fn find() -> Vec<Self> {
        let programs = [on_path("redis-server"), on_path("valkey-server")].concat();
        let first = |product: &str| {
            programs.iter().find_map(|(program, banner)| {
                let version = banner.strip_prefix(product)?.strip_prefix(" server v=")?.split(' ').next()?;
                Some(Self {
                    program: program.clone(),
                    subcommand: None,
                    name: format!("{product} {version}"),
                })
            })
        };
        ["Redis", "Valkey"].into_iter().filter_map(first).collect()
    }

    /// Starts independent servers, with these directives.
    pub async fn start(&self, nodes: usize, directives: &[(&str, &str)]) -> Result<Vec<PeerNode>> {
        let mut started = Vec::new();
        for _ in 0..nodes {
            let (ports, mut command) = (Ports::reserve()?, Command::new(&self.program));
            let address = ports.address(0);
            command.args(self.subcommand);
            command.args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
            if directives.contains(&("cluster-enabled", "yes")) {
                command.args(["--cluster-port", &ports.address(1).port().to_string()]);
            }
            for (name, value) in directives {
                command.arg(format!("--{name}")).arg(value);
            }
            started.push(self.launch(command, ports).await?);
        }
        Ok(started)
    }

    /// `settings` are lines of its file.
    pub async fn start_sentinel(&self, settings: &str) -> Result<PeerNode> {
        let (ports, mut command) = (Ports::reserve()?, Command::new("/bin/sh"));
        let file = format!("bind {}\nport {}\n{settings}", ports.address(0).ip(), ports.address(0).port());
        // A sentinel needs a file that it can rewrite, in the directory that it is about to be given.
        command.args(["-c", r#"printf %s "$0" >sentinel.conf && exec "$@" sentinel.conf --sentinel"#, &file]);
        command.arg(&self.program).args(self.subcommand);
        self.launch(command, ports).await
    }

    async fn launch(&self, command: Command, ports: Ports) -> Result<PeerNode> {
        let (address, mut node) = (ports.address(0), PeerNode::spawn(command, ports)?);
        let ready = node.process.ready(async || ping(address).await.is_ok()).await;
        ready.with_context(|| format!("cannot start {}", self.name))?;
        Ok(node)
    }

    pub fn is_ours(&self) -> bool {
        self.subcommand.is_some()
    }

    /// A multiplexed connection, without the defaults of redis-rs that would slow a busy one: Nagle's
    /// algorithm, a queue of 50 commands, a flush every 8 KiB and a timer for each reply.
    pub async fn connect(address: SocketAddr) -> Result<MultiplexedConnection> {
        let info = format!("redis://{address}").into_connection_info()?;
        let client = redis::Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
        let config = AsyncConnectionConfig::new()
            .set_pipeline_buffer_size(1 << 14)
            .set_write_backpressure_boundary(1 << 18)
            .set_response_timeout(None);
        Ok(client.get_multiplexed_async_connection_with_config(&config).await?)
    }
}

async fn ping(address: SocketAddr) -> Result<()> {
    Ok(redis::cmd("PING").exec_async(&mut Redis::connect(address).await?).await?)
}
