//! Tests that need other programs. A missing one fails the test.

mod clients;
mod cluster;
mod contents;
mod differential;
mod files;
mod payloads;
mod scripts;
mod sentinel;
mod table;
mod tls;

use std::{
    env,
    net::{SocketAddr, UdpSocket},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use crate::{
    harness::{Client, eventually},
    process::{copy_dir, reserve_port},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Redis7,
    Redis8,
    Valkey,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Redis7, Self::Redis8, Self::Valkey];

    /// The variable that names the program, where it is otherwise, and what its `INFO` says.
    fn facts(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Redis7 => ("REDIS_7_0", "/usr/bin/redis-server", "redis_version:7.0."),
            Self::Redis8 => ("REDIS_8_8", "../target/peers/redis/bin/redis-server", "redis_version:8.8."),
            Self::Valkey => ("VALKEY_9_1", "../target/peers/valkey/bin/valkey-server", "valkey_version:9.1."),
        }
    }
}

/// A real Redis or Valkey.
pub struct Redis {
    child: Child,
    address: SocketAddr,
    dir: TempDir,
    _reservation: UdpSocket,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(Kind::Redis7, "", None)
    }

    /// Starts it on a copy of `data`, and waits until it has loaded that.
    pub fn start_with(kind: Kind, arguments: &str, data: Option<&Path>) -> Self {
        let (variable, usual, version) = kind.facts();
        let usual = clients::here(usual);
        let program = env::var_os(variable).map_or(usual, PathBuf::from);
        let (dir, reservation) = (TempDir::new().unwrap(), reserve_port());
        let address = reservation.local_addr().unwrap();
        data.inspect(|data| copy_dir(data, dir.path()));
        let mut command = Command::new(&program);
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
        command.args(arguments.split_whitespace());
        let child = command.current_dir(dir.path()).stdout(Stdio::null()).spawn();
        let child =
            child.unwrap_or_else(|cause| panic!("this test needs {variable} or {program:?}: {cause}"));
        let mut redis = Self { child, address, dir, _reservation: reservation };
        eventually("Redis listens", || {
            let has_ended = redis.child.try_wait().unwrap().is_some();
            assert!(!has_ended, "{program:?} does not start with {arguments:?} on {data:?}");
            Client::connect(address).is_ok()
        });
        let mut client = redis.client();
        assert!(client.run("INFO server").text().contains(version), "{program:?} is not {version}");
        eventually("Redis has loaded its data", || client.info("loading") == "0");
        redis
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address).unwrap()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
