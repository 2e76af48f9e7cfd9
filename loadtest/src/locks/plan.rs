//! Says who is to do what work, connects the clients and sets them going.

use std::{fmt, net::SocketAddr, num::NonZeroUsize, time::Duration};

use anyhow::Result;
use tokio::{sync::oneshot, time::sleep};

use super::{
    clients::{EtcdLocker, GrpcLocker, HttpLocker, Locker, Patience, Redlock, SdkLocker, preference},
    load::Load,
    tally::Tally,
};
use crate::threads::Threads;

/// The ways to reach lockd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Via {
    /// cache-sdk: one batched stream, and a watchdog
    Sdk,
    /// Plain gRPC calls
    Grpc,
    /// HTTP/1.1, on the port after each endpoint's
    Http,
}

impl fmt::Display for Via {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sdk => "SDK",
            Self::Grpc => "gRPC",
            Self::Http => "HTTP",
        })
    }
}

/// The kinds of client.
#[derive(Clone, Copy)]
pub enum Protocol {
    Lockd(Via),
    Redlock(Patience),
    Etcd { retry_after: Option<Duration> },
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub protocol: Protocol,
    pub load: Load,
    pub tasks: usize,
    /// The tasks are shared out among so many clients. Each prefers the endpoint after the one before.
    pub clients: usize,
    pub threads: NonZeroUsize,
}

impl Plan {
    pub async fn run(self, endpoints: Vec<String>) -> Result<Tally> {
        self.run_with(endpoints, async {}).await
    }

    /// Also runs `meanwhile`, from the start of the measured time.
    pub async fn run_with(
        self,
        endpoints: Vec<String>,
        meanwhile: impl Future<Output = ()>,
    ) -> Result<Tally> {
        let (threads, (connected, on_connected)) = (Threads::start(self.threads)?, oneshot::channel());
        let meanwhile = async {
            if on_connected.await.is_ok() {
                sleep(self.load.warm_up()).await;
                meanwhile.await;
            }
        };
        tokio::join!(threads.run(self.dispatch(endpoints, connected)), meanwhile).0
    }

    async fn dispatch(self, endpoints: Vec<String>, connected: oneshot::Sender<()>) -> Result<Tally> {
        let shares = (0..self.clients).map(|client| Share {
            endpoints: preference(&endpoints, client),
            tasks: (client..self.tasks).step_by(self.clients).len(),
        });
        let shares: Vec<_> = shares.collect();
        match self.protocol {
            Protocol::Lockd(Via::Sdk) => {
                let connect = |it: Share| async move { SdkLocker::connect(&it.endpoints, it.tasks).await };
                self.drive(shares, connected, connect).await
            }
            Protocol::Lockd(Via::Grpc) => {
                let connect = |it: Share| async move { GrpcLocker::connect(&it.endpoints, it.tasks) };
                self.drive(shares, connected, connect).await
            }
            Protocol::Lockd(Via::Http) => {
                let connect = |it: Share| async move { HttpLocker::connect(&it.endpoints, it.tasks) };
                self.drive(shares, connected, connect).await
            }
            Protocol::Redlock(patience) => {
                let connect = |it: Share| async move {
                    let addresses = it.endpoints.iter().map(|endpoint| endpoint.parse::<SocketAddr>());
                    Redlock::connect(&addresses.collect::<Result<Vec<_>, _>>()?, it.tasks, patience).await
                };
                self.drive(shares, connected, connect).await
            }
            Protocol::Etcd { retry_after } => {
                let connect = |it: Share| async move {
                    EtcdLocker::connect(&it.endpoints, it.tasks, retry_after).await
                };
                self.drive(shares, connected, connect).await
            }
        }
    }

    async fn drive<L: Locker, F: Future<Output = Result<Vec<L>>>>(
        self,
        shares: Vec<Share>,
        connected: oneshot::Sender<()>,
        connect: impl Fn(Share) -> F,
    ) -> Result<Tally> {
        let mut clients = Vec::new();
        for share in shares {
            clients.push(connect(share).await?);
        }
        let _ = connected.send(());
        self.load.run(clients).await
    }
}

/// One client's part of the work.
struct Share {
    endpoints: Vec<String>,
    tasks: usize,
}
