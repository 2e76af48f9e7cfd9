//! A deployment of real `lockd serve` processes in a temporary directory.

use std::{
    ffi::{OsStr, OsString},
    fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    thread,
};

use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{Ports, Process};
use crate::config::{HTTP_OFFSET, RESP_OFFSET, SENTINEL_OFFSET};

/// How to run `lockd`: a path, and any arguments that come before the subcommand.
#[derive(Clone, Debug)]
pub struct Program {
    path: PathBuf,
    args: Vec<OsString>,
}

impl Program {
    /// The program at `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), args: Vec::new() }
    }

    /// Adds a leading argument.
    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// A command that runs it, untouched by the `LOCKD_*` variables of whoever runs the test.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.args);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LOCKD_"))
        {
            command.env_remove(name);
        }
        command
    }
}

impl From<&str> for Program {
    fn from(path: &str) -> Self {
        Self::new(path)
    }
}

struct Member {
    /// Declared first, so that it is gone before its ports are given up.
    process: Option<Process>,
    ports: Ports,
    dir: PathBuf,
    peers: Vec<String>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

/// Nodes, numbered from 0, that keep their ports and directories through restarts. Dropping it kills them,
/// and prints their logs if a test is failing.
///
/// Methods that return no `Result` panic when they cannot do their job.
///
/// ```no_run
/// # async fn test() {
/// let mut cluster = lockd::testing::Cluster::start("target/debug/lockd", 3).await;
/// cluster.kill(0);
/// cluster.restart(0).await;
/// # }
/// ```
pub struct Cluster {
    program: Program,
    members: Vec<Member>,
    _root: TempDir,
}

impl Cluster {
    /// Starts `nodes` nodes, and waits until each can grant locks.
    pub async fn start(program: impl Into<Program>, nodes: usize) -> Self {
        let mut cluster = or_panic(Self::plan(program, nodes));
        or_panic(cluster.start_all().await);
        cluster
    }

    /// Sets ports and directories aside, and starts nothing yet.
    pub fn plan(program: impl Into<Program>, nodes: usize) -> io::Result<Self> {
        let root = TempDir::with_prefix("lockd-")?;
        let member = |node| {
            let (ports, dir) = (Ports::reserve()?, root.path().join(format!("node-{node}")));
            Ok(Member { process: None, ports, dir, peers: Vec::new(), args: Vec::new(), env: Vec::new() })
        };
        let members = (0..nodes).map(member).collect::<io::Result<_>>()?;
        let mut cluster = Self { program: program.into(), members, _root: root };
        if nodes > 1 {
            cluster.set_peers(&cluster.endpoints());
        }
        Ok(cluster)
    }

    /// Sets every node's `--peers` from its next start. An empty list leaves the flag out.
    pub fn set_peers(&mut self, peers: &[String]) {
        self.members.iter_mut().for_each(|member| member.peers = peers.to_vec());
    }

    /// Sets a node's extra arguments from its next start.
    pub fn set_args(&mut self, node: usize, args: impl IntoIterator<Item = impl Into<OsString>>) {
        self.members[node].args = args.into_iter().map(Into::into).collect();
    }

    /// Sets a variable of a node from its next start.
    pub fn set_env(&mut self, node: usize, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        self.members[node].env.push((name.as_ref().into(), value.as_ref().into()));
    }

    /// Starts or restarts every node, and waits until each can grant locks.
    pub async fn start_all(&mut self) -> io::Result<()> {
        (0..self.members.len()).try_for_each(|node| self.spawn(node).map(drop))?;
        for node in 0..self.members.len() {
            self.try_ready(node).await?;
        }
        Ok(())
    }

    /// Starts a node, after killing it if it runs, and does not wait for it.
    pub fn spawn(&mut self, node: usize) -> io::Result<&mut Process> {
        let mut command = self.program.command();
        command.args(["serve", "--listen", &self.endpoint(node), "--dir"]).arg(self.dir(node));
        let member = &mut self.members[node];
        if !member.peers.is_empty() {
            command.args(["--peers", &member.peers.join(",")]);
        }
        command.args(&member.args).envs(member.env.iter().cloned());
        member.process = None;
        Ok(member.process.insert(Process::spawn(&mut command, &member.dir.with_extension("log"))?))
    }

    /// Starts a node, after killing it if it runs, and waits until it can grant locks.
    pub async fn restart(&mut self, node: usize) {
        or_panic(self.spawn(node));
        self.ready(node).await;
    }

    /// Waits until a node can grant locks.
    pub async fn ready(&mut self, node: usize) {
        or_panic(self.try_ready(node).await);
    }

    async fn try_ready(&mut self, node: usize) -> io::Result<()> {
        let http = self.http(node);
        self.process(node).ready(async || answers_ready(http).await.unwrap_or(false)).await
    }

    /// Every node's gRPC address.
    pub fn endpoints(&self) -> Vec<String> {
        (0..self.members.len()).map(|node| self.endpoint(node)).collect()
    }

    /// A node's gRPC address, as clients and `--peers` take it.
    pub fn endpoint(&self, node: usize) -> String {
        self.grpc(node).to_string()
    }

    /// A node's gRPC address.
    pub fn grpc(&self, node: usize) -> SocketAddr {
        self.members[node].ports.address(0)
    }

    /// A node's HTTP address.
    pub fn http(&self, node: usize) -> SocketAddr {
        self.members[node].ports.address(HTTP_OFFSET)
    }

    /// A node's RESP address.
    pub fn resp(&self, node: usize) -> SocketAddr {
        self.members[node].ports.address(RESP_OFFSET)
    }

    /// A node's Sentinel address.
    pub fn sentinel(&self, node: usize) -> SocketAddr {
        self.members[node].ports.address(SENTINEL_OFFSET)
    }

    /// A node's data directory.
    pub fn dir(&self, node: usize) -> &Path {
        &self.members[node].dir
    }

    /// A node's latest process.
    pub fn process(&mut self, node: usize) -> &mut Process {
        self.members[node].process.as_mut().expect("the node was never started")
    }

    /// The id of a node's latest process.
    pub fn pid(&self, node: usize) -> u32 {
        self.members[node].process.as_ref().expect("the node was never started").pid()
    }

    /// All that a node has logged, in all its lives.
    pub fn log(&self, node: usize) -> String {
        self.members[node].process.as_ref().map(Process::log).unwrap_or_default()
    }

    /// Kills a node with SIGKILL.
    pub fn kill(&mut self, node: usize) {
        self.process(node).kill();
    }

    /// Stops a node with SIGTERM, and waits for it to end.
    pub async fn stop(&mut self, node: usize) -> ExitStatus {
        self.process(node).terminate().await
    }

    /// Stops a node's threads, and leaves its sockets open.
    pub fn freeze(&mut self, node: usize) {
        self.process(node).freeze();
    }

    /// Lets a frozen node go on.
    pub fn thaw(&mut self, node: usize) {
        self.process(node).thaw();
    }

    /// Kills a node and deletes its data directory.
    pub fn wipe(&mut self, node: usize) {
        self.kill(node);
        or_panic(fs::remove_dir_all(self.dir(node)));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            (0..self.members.len()).for_each(|node| eprintln!("--- log of node {node}\n{}", self.log(node)));
        }
    }
}

async fn answers_ready(http: SocketAddr) -> io::Result<bool> {
    let mut stream = TcpStream::connect(http).await?;
    let request = format!("GET /readyz HTTP/1.1\r\nHost: {http}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut response = Vec::new();
    stream.read_to_end(&mut response).await?;
    Ok(response.starts_with(b"HTTP/1.1 200"))
}

/// Unlike `expect`, this keeps the line breaks of a log.
fn or_panic<T>(result: io::Result<T>) -> T {
    result.unwrap_or_else(|cause| panic!("{cause}"))
}
