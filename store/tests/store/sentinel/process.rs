//! A server process that keeps its port and its directory through restarts.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    path::PathBuf,
    process::{Child, Command},
    thread,
};

use tempfile::TempDir;

use crate::harness::{Client, Reply, eventually};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_lockd-store");

/// Dropping it kills the process, and prints its log if the test is failing.
pub struct Server {
    pub port: u16,
    pub program: String,
    child: Option<Child>,
    is_sentinel: bool,
    root: TempDir,
    /// The UDP port of the same number keeps other tests off the TCP port while the server is down.
    _reservation: UdpSocket,
}

impl Server {
    /// Starts nothing yet.
    pub fn plan(is_sentinel: bool, directives: &str) -> Self {
        // Below the ephemeral ports, and at the start of a block as `lockd::testing` reserves them.
        let (port, _reservation) = std::iter::repeat_with(|| 10_000 + 8 * fastrand::u16(..2750))
            .find_map(|port| {
                let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
                TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok().map(|_| (port, reservation))
            })
            .unwrap();
        let root = TempDir::new().unwrap();
        let server = Self { port, program: PROGRAM.into(), child: None, is_sentinel, root, _reservation };
        server.configure(directives);
        server
    }

    pub fn node(directives: &str) -> Self {
        Self::plan(false, directives).started()
    }

    pub fn sentinel(directives: &str) -> Self {
        Self::plan(true, directives).started()
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Takes effect at the next start.
    pub fn configure(&self, directives: &str) {
        let own = format!("bind 127.0.0.1\nport {}\ndir {:?}", self.port, self.root.path().join("data"));
        fs::write(self.root.path().join("conf"), format!("{directives}\n{own}\n")).unwrap();
    }

    pub fn dir(&self) -> PathBuf {
        self.root.path().join("data")
    }

    #[cfg(feature = "outside")]
    pub fn conf(&self) -> String {
        fs::read_to_string(self.root.path().join("conf")).unwrap()
    }

    /// Kills it first if it runs.
    pub fn start(&mut self) {
        self.kill();
        fs::create_dir_all(self.root.path().join("data")).unwrap();
        let log = File::options().create(true).append(true).open(self.root.path().join("log")).unwrap();
        let mut command = Command::new(&self.program);
        command.arg(self.root.path().join("conf")).args(self.is_sentinel.then_some("--sentinel"));
        self.child = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        eventually("the server listens", || {
            assert!(self.child.as_mut().unwrap().try_wait().unwrap().is_none(), "the server has ended");
            self.ask("PING").is_some()
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Kills it, and deletes its data.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.root.path().join("data")).unwrap();
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address()).unwrap()
    }

    pub fn run(&self, command: &str) -> Reply {
        self.client().run(command)
    }

    /// As [`Self::run`], where the server may be down or hang up.
    pub fn ask(&self, command: &str) -> Option<Reply> {
        let mut client = Client::connect(self.address()).ok()?;
        client.write(&crate::harness::encode(command.split(' '))).ok()?;
        client.try_read().ok()
    }

    /// Waits until `command` is answered with `expected`.
    pub fn comes_to(&self, command: &str, expected: &str) {
        let what = format!("{} answers {command} with {expected}", self.port);
        eventually(&what, || self.ask(command).is_some_and(|reply| reply == expected));
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.root.path().join("log")).unwrap_or_default()
    }

    pub fn logs(&self, text: &str) {
        eventually(&format!("{} logs {text:?}", self.port), || self.log().contains(text));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- log of {}\n{}", self.port, self.log());
        }
    }
}
