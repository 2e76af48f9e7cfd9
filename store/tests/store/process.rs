//! The store as a program, which can be killed, frozen and started again at the same address.

use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, kill_process, prlimit, waitid};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::harness::{Client, Reply, encode, eventually};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_lockd-store");

/// A free port on a loopback address that nothing else uses, so that it stays free.
pub fn own_address() -> SocketAddr {
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    probe((host, 0).into()).unwrap()
}

/// The address, if it is free. The socket never listens: a child that another thread is starting holds it for a
/// moment longer, and would take the server's connections or its port.
fn probe(address: SocketAddr) -> io::Result<SocketAddr> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.local_addr()
}

/// A port of 127.0.0.1. The UDP port of the same number keeps other tests off it while its server is down.
pub fn reserve_port() -> UdpSocket {
    // Below the ephemeral ports, and at the start of a block as `lockd::testing` reserves them.
    let mut addresses = std::iter::repeat_with(|| (Ipv4Addr::LOCALHOST, 10_000 + 8 * fastrand::u16(..2750)));
    addresses.find_map(|at| UdpSocket::bind(at).ok().filter(|_| probe(at.into()).is_ok())).unwrap()
}

/// Dropping it kills the process, and prints its log if the test is failing.
pub struct Process {
    pub address: SocketAddr,
    pub program: String,
    /// As on the command line. `""` is an empty word.
    pub arguments: String,
    child: Option<Child>,
    home: TempDir,
    _reservation: Option<UdpSocket>,
}

impl Process {
    fn new(address: SocketAddr, arguments: &str, _reservation: Option<UdpSocket>) -> Self {
        let home = TempDir::new().unwrap();
        fs::create_dir(home.path().join("data")).unwrap();
        Self {
            address,
            program: PROGRAM.into(),
            arguments: arguments.into(),
            child: None,
            home,
            _reservation,
        }
    }

    /// One with a host of its own. Does not start it yet.
    pub fn plan(arguments: &str) -> Self {
        Self::new(own_address(), arguments, None)
    }

    /// One on 127.0.0.1, with a configuration file. Does not start it yet.
    pub fn plan_with_file(is_sentinel: bool, directives: &str) -> Self {
        let (reservation, arguments) = (reserve_port(), if is_sentinel { "--sentinel" } else { "" });
        let process = Self::new(reservation.local_addr().unwrap(), arguments, Some(reservation));
        process.configure(directives);
        process
    }

    pub fn start(arguments: &str) -> Self {
        Self::plan(arguments).started()
    }

    pub fn node(directives: &str) -> Self {
        Self::plan_with_file(false, directives).started()
    }

    pub fn sentinel(directives: &str) -> Self {
        Self::plan_with_file(true, directives).started()
    }

    pub fn started(mut self) -> Self {
        self.restart();
        self
    }

    /// Writes its file, which takes effect at the next start.
    pub fn configure(&self, directives: &str) {
        let own = format!("bind {}\nport {}\ndir {:?}", self.address.ip(), self.port(), self.dir());
        fs::write(self.file(), format!("{directives}\n{own}\n")).unwrap();
    }

    pub fn file(&self) -> PathBuf {
        self.home.path().join("conf")
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// What its last run has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    pub fn logs(&self, text: &str) {
        eventually(&format!("{} logs {text:?}", self.address), || self.log().contains(text));
    }

    /// The address as `REPLICAOF` takes it.
    pub fn words(&self) -> String {
        format!("{} {}", self.address.ip(), self.address.port())
    }

    /// Kills it if it runs, starts it, and says whether it has become ready instead of ending.
    pub fn try_restart(&mut self) -> bool {
        self.kill();
        let (host, port) = (self.address.ip().to_string(), self.port().to_string());
        let (mut command, has_file) = (Command::new("sh"), self.file().exists());
        // With the signal ignored, a write past the limit on file size fails as on a full disk.
        command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh", &self.program]);
        command.args(has_file.then(|| self.file()));
        command.args(self.arguments.split_whitespace().map(|word| word.trim_matches('"')));
        if !has_file {
            command.args(["--bind", &host, "--replica-announce-ip", &host, "--port", &port]);
        }
        let log = File::create(self.home.path().join("log")).unwrap();
        command.current_dir(self.dir()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut child = command.spawn().unwrap();
        // The second is what Redis's own sentinel says.
        let is_ready =
            || ["Ready to accept", "Sentinel ID is"].iter().any(|words| self.log().contains(words));
        eventually("it is ready or has ended", || is_ready() || child.try_wait().unwrap().is_some());
        let is_ready = is_ready();
        self.child = Some(child);
        is_ready
    }

    pub fn restart(&mut self) {
        assert!(self.try_restart(), "{}", self.log());
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address).unwrap()
    }

    pub fn run(&self, command: &str) -> Reply {
        self.client().run(command)
    }

    /// As [`Self::run`], where the server may be down or hang up.
    pub fn ask(&self, command: &str) -> Option<Reply> {
        let mut client = Client::connect(self.address).ok()?;
        client.write(&encode(command.split(' '))).ok()?;
        client.try_read().ok()
    }

    /// Waits until `command` is answered with `expected`.
    pub fn comes_to(&self, command: &str, expected: &str) {
        let what = format!("{} answers {command} with {expected}", self.address);
        eventually(&what, || self.ask(command).is_some_and(|reply| reply == expected));
    }

    fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
        // Its other threads run on until the one that got the signal has had a core.
        if signal == Signal::STOP {
            let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(self.pid()), stopped).unwrap();
        }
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
        fs::remove_dir_all(self.dir()).unwrap();
        fs::create_dir(self.dir()).unwrap();
    }

    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.child.take().unwrap().wait().unwrap().success());
    }

    pub fn set_disk_full(&self, is_full: bool) {
        prlimit(Some(self.pid()), Resource::Fsize, Rlimit { current: is_full.then_some(0), maximum: None })
            .unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.address, self.log());
        }
    }
}

pub fn copy_dir(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_dir(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}
