//! One node: its store, its sentinel, its coordinator and its two servers, started and stopped in order.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::Context;
use futures_util::future::OptionFuture;
use lockd_store::{
    Store,
    sentinel::{EMBEDDED_NAME, Sentinel},
};
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use crate::{
    cache::{Cache, Target},
    config::Config,
    gateway::{Gateway, Listener},
    grpc,
    http::{self, Hosts},
    locks::Locks,
};

/// How long a stopping node waits for its last answers to be taken.
const FAREWELL: Duration = Duration::from_secs(2);
const BACKLOG: u32 = 4096;

pub struct Node {
    locks: Locks,
    stop: CancellationToken,
    tasks: JoinSet<anyhow::Result<()>>,
    /// Work that has no end of its own.
    _upkeep: JoinSet<()>,
    sentinel: Option<Sentinel>,
    store: Option<Store>,
}

impl Node {
    /// Starts to serve, on the current runtime. The node is ready once it has reached its voters.
    pub fn start(config: &Config) -> anyhow::Result<Self> {
        let (grpc, http) = (listen("gRPC", config.grpc)?, listen("HTTP", config.http)?);
        // Locks do not wait for the keys to load.
        let store = config.store.as_ref().map(Store::launch).transpose()?;
        let own = store.as_ref().map(|store| match &config.own_host {
            Some(host) => format!("{host}:{}", store.address().port()),
            None => reachable(store.address()).to_string(),
        });
        let sentinel = config.sentinel.as_ref().map(Sentinel::start).transpose()?;
        let stores = sentinel.as_ref().and_then(|sentinel| sentinel.observe(EMBEDDED_NAME));
        let (access, tls) = (&config.access, config.access.between_nodes.tls.as_ref());
        tracing::info!(
            grpc = %grpc.local_addr()?,
            http = %http.local_addr()?,
            resp = own,
            sentinel = sentinel.as_ref().map(|sentinel| sentinel.address().to_string()),
            tls = tls.is_some(),
            "listening"
        );
        if tls.is_none() && !config.grpc.ip().is_loopback() {
            tracing::warn!("there is no TLS, so the network sees the tokens and the secret");
        }

        let voters =
            config.voters.iter().filter_map(|voter| voter.as_ref().map(ToString::to_string).or(own.clone()));
        let (locks, coordinator) = Locks::new(voters.collect(), &access.between_nodes, config.limits);
        let embedded = own
            .as_ref()
            .map(|own| Target::embedded(own, stores.clone(), access))
            .transpose()
            .map_err(anyhow::Error::msg)?;
        let (cache, connecting) =
            Cache::new(config.cache.clone().or(embedded), &config.cache_prefix, locks.clone());
        let hosts = if config.http.ip().is_loopback() {
            Hosts::Only(config.host_names.clone().into())
        } else {
            Hosts::Any
        };
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        tasks.spawn(async {
            coordinator.await;
            Ok(())
        });
        let mut upkeep = JoinSet::new();
        upkeep.spawn(connecting);
        let gateway = Gateway::new(locks.clone(), cache, stores, access.tokens.clone(), config.limits);
        tasks.spawn(grpc::serve(Listener::new(grpc, &gateway, tls, b"h2"), gateway.clone(), stop.clone()));
        tasks.spawn(http::serve(
            Listener::new(http, &gateway, tls, b"http/1.1"),
            gateway,
            hosts,
            stop.clone(),
        ));
        Ok(Self { locks, stop, tasks, _upkeep: upkeep, sentinel, store })
    }

    /// Waits until the node can grant locks. Fails if its voters show that its settings are wrong.
    pub async fn ready(&self) -> anyhow::Result<()> {
        let mut health = self.locks.health();
        let fatal =
            |health: &crate::locks::Health| health.problem.clone().filter(|problem| problem.is_in_settings());
        let health = tokio::select! {
            health = health.wait_for(|health| health.ready || fatal(health).is_some()) => health?,
            Some(ended) = OptionFuture::from(self.store.as_ref().map(store_ended)) => return ended,
        };
        fatal(&health).filter(|_| !health.ready).map_or(Ok(()), |problem| Err(problem.into()))
    }

    /// Returns if a client has sent `SHUTDOWN` to the store or the sentinel, and fails if a part has ended by itself.
    pub async fn ended(&mut self) -> anyhow::Result<()> {
        tokio::select! {
            Some(ended) = OptionFuture::from(self.store.as_ref().map(store_ended)) => ended,
            Some(()) = OptionFuture::from(self.sentinel.as_ref().map(Sentinel::stopped)) => Ok(()),
            Some(ended) = self.tasks.join_next() => {
                ended??;
                anyhow::bail!("a part of the node stopped by itself")
            }
        }
    }

    /// Sends waiters to other nodes, answers the calls under way, and closes the journal. Leases live on.
    pub async fn stop(mut self) {
        self.locks.stop();
        self.stop.cancel();
        let _ =
            tokio::time::timeout(FAREWELL, async { while self.tasks.join_next().await.is_some() {} }).await;
    }
}

async fn store_ended(store: &Store) -> anyhow::Result<()> {
    store.stopped().await;
    store.failure().map_or(Ok(()), |cause| Err(cause.into()))
}

fn listen(protocol: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| format!("cannot listen for {protocol} on {address}"))
}

/// Where this process can connect to its own listener.
fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener {
        SocketAddr::V4(any) if any.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, any.port()).into(),
        SocketAddr::V6(any) if any.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, any.port()).into(),
        address => address,
    }
}
