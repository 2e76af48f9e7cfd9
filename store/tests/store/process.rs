//! The store as a program, which can be killed, frozen and started again at the same address.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use tempfile::TempDir;

use crate::harness::{Client, eventually};

/// A free port on a loopback address that nothing else uses, so that it stays free.
pub fn own_address() -> SocketAddr {
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap()
}

pub struct Process {
    pub address: SocketAddr,
    /// As on the command line. `""` is an empty word.
    pub arguments: String,
    child: Option<Child>,
    home: TempDir,
}

impl Process {
    /// Does not start it yet.
    pub fn plan(arguments: &str) -> Self {
        let home = TempDir::new().unwrap();
        fs::create_dir(home.path().join("data")).unwrap();
        Self { address: own_address(), arguments: arguments.into(), child: None, home }
    }

    pub fn start(arguments: &str) -> Self {
        let mut process = Self::plan(arguments);
        process.restart();
        process
    }

    pub fn dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// What its last run has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    /// The address as `REPLICAOF` takes it.
    pub fn words(&self) -> String {
        format!("{} {}", self.address.ip(), self.address.port())
    }

    /// Kills it if it runs, starts it, and says whether it has become ready instead of ending.
    pub fn try_restart(&mut self) -> bool {
        self.kill();
        let (host, port) = (self.address.ip().to_string(), self.address.port().to_string());
        let mut command = Command::new("sh");
        // With the signal ignored, a write past the limit on file size fails as on a full disk.
        command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_lockd-store")]);
        command.args(self.arguments.split_whitespace().map(|word| word.trim_matches('"')));
        command
            .args(["--bind", &host, "--replica-announce-ip", &host, "--port", &port])
            .current_dir(self.dir());
        let mut child = command.stderr(File::create(self.home.path().join("log")).unwrap()).spawn().unwrap();
        let is_ready = || self.log().contains("Ready to accept");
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

    fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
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
            eprintln!(
                "--- {}\n{}",
                self.address,
                fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
            );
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
