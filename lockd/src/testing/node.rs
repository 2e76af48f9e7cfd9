//! One real node inside the test's own process.

use std::{net::SocketAddr, thread::JoinHandle};

use tempfile::TempDir;
use tokio::sync::oneshot;

use super::Ports;
use crate::{
    config::{Config, HTTP_OFFSET, Settings},
    node,
};

/// A node with its own voter, on free loopback ports and in a temporary directory. It runs on threads of
/// its own, so a test may block or pause its runtime. Dropping it stops it.
///
/// Its methods panic when they cannot do their job.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let mut node = lockd::testing::Node::start().await;
/// println!("connect to {}", node.endpoint());
/// node.stop(); // an outage
/// node.restart().await; // with the locks that it had
/// # }
/// ```
pub struct Node {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    ports: Ports,
    dir: TempDir,
}

impl Node {
    /// Starts a node, and waits until it can grant locks.
    pub async fn start() -> Self {
        let ports = Ports::reserve().expect("cannot reserve ports");
        let dir = TempDir::with_prefix("lockd-").expect("cannot make a temporary directory");
        let mut node = Self { running: None, ports, dir };
        node.restart().await;
        node
    }

    /// Its gRPC address, as clients take it.
    pub fn endpoint(&self) -> String {
        self.ports.address(0).to_string()
    }

    /// Its HTTP address.
    pub fn http(&self) -> SocketAddr {
        self.ports.address(HTTP_OFFSET)
    }

    /// Takes the node away as a crash would: its connections are cut, and no call under way is answered.
    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }

    /// Starts the node again, on the same ports and data, and waits until it can grant locks.
    pub async fn restart(&mut self) {
        self.stop();
        self.ports.wait_until_free().expect("the node's ports are in use");
        let (listen, dir) = (Some(self.ports.address(0).into()), Some(self.dir.path().into()));
        let settings = Settings { listen, dir, ..Settings::default() };
        let ((stop, stopped), (started, start)) = (oneshot::channel::<()>(), oneshot::channel());
        let run = async move {
            let node = async {
                let node = node::Node::start(&Config::new(&settings)?)?;
                node.ready().await.map(|()| node)
            };
            let node = node.await;
            let _ = started.send(node.as_ref().map(drop).map_err(|cause| format!("{cause:#}")));
            let _ = stopped.await;
        };
        let thread = std::thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("cannot start a runtime").block_on(run);
        });
        self.running = Some((stop, thread));
        if let Err(cause) = start.await.expect("the node's thread ended") {
            panic!("cannot start a node: {cause}");
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop();
    }
}
