//! Tests that need other programs. A missing one fails the test.

mod clients;
mod differential;
mod payloads;
mod scripts;
mod sentinel;
mod table;

use std::{
    net::{SocketAddr, TcpListener},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use crate::harness::{Client, eventually};

/// A real Redis 7.0: `REDIS_7_0`, or else Debian's.
pub struct Redis {
    child: Child,
    address: SocketAddr,
    _dir: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        let program = std::env::var("REDIS_7_0").unwrap_or_else(|_| "/usr/bin/redis-server".into());
        // Another test may take the port between the probe and the start.
        loop {
            let (dir, address) =
                (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
            let mut command = Command::new(&program);
            command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
            let child = command.current_dir(dir.path()).stdout(Stdio::null()).spawn();
            let child =
                child.unwrap_or_else(|cause| panic!("this test needs Redis 7.0 at {program}: {cause}"));
            let mut redis = Self { child, address, _dir: dir };
            eventually("Redis listens", || {
                Client::connect(address).is_ok() || redis.child.try_wait().unwrap().is_some()
            });
            if Client::connect(address)
                .is_ok_and(|mut client| client.info("process_id") == redis.child.id().to_string())
            {
                assert!(
                    redis.client().info("redis_version").starts_with("7.0."),
                    "{program} is not Redis 7.0"
                );
                return redis;
            }
        }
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
