//! A relay from each party to each port of each node, so that any path can fail in either direction.
//!
//! Nodes tell each other where the primary is, so all must know a node by the same address. What listens there finds
//! the process that has called, and hands the connection to that caller's relay.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use lockd::testing::{Cluster, Direction, Ports, Relay};
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};

use super::caller;
use crate::chaos::{CLIENTS, NODES};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Node(usize),
    Client(usize),
}

/// A port of a node, by how far it is after the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Grpc = 0,
    Resp = 2,
    Sentinel = 3,
}

const SERVICES: [Service; 3] = [Service::Grpc, Service::Resp, Service::Sentinel];

struct Shared {
    /// By who calls, and what is called.
    relays: BTreeMap<(Party, usize, Service), Relay>,
    advertised: Vec<Ports>,
    pids: Mutex<[Option<u32>; NODES]>,
}

pub struct Network {
    shared: Arc<Shared>,
    _switchboards: JoinSet<()>,
}

/// One client's ways to the nodes.
#[derive(Clone)]
pub struct Doors(Arc<Shared>, Party);

impl Doors {
    pub fn to(&self, node: usize, service: Service) -> SocketAddr {
        self.0.relays[&(self.1, node, service)].address()
    }

    /// The way to the store that advertises this port.
    pub fn to_store_at(&self, port: u16) -> Option<SocketAddr> {
        let is_there = |ports: &Ports| ports.address(Service::Resp as u16).port() == port;
        Some(self.to(self.0.advertised.iter().position(is_there)?, Service::Resp))
    }
}

impl Network {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        caller::try_out().context("the kernel does not tell which process has a socket (sock_diag)")?;
        let (mut relays, mut advertised) = (BTreeMap::new(), Vec::new());
        for node in 0..NODES {
            advertised.push(Ports::reserve()?);
            let targets = [cluster.grpc(node), cluster.resp(node), cluster.sentinel(node)];
            for caller in (0..NODES).map(Party::Node).chain((0..CLIENTS).map(Party::Client)) {
                for (service, target) in SERVICES.into_iter().zip(targets) {
                    relays.insert((caller, node, service), Relay::start(target).await?);
                }
            }
        }
        let (shared, mut switchboards) =
            (Arc::new(Shared { relays, advertised, pids: Mutex::default() }), JoinSet::new());
        for (node, ports) in shared.advertised.iter().enumerate() {
            for service in SERVICES {
                let listener = TcpListener::bind(ports.address(service as u16)).await?;
                switchboards.spawn(switch(listener, shared.clone(), node, service));
            }
        }
        Ok(Self { shared, _switchboards: switchboards })
    }

    /// The nodes' `--peers`.
    pub fn peers(&self) -> Vec<String> {
        self.shared.advertised.iter().map(|ports| ports.address(0).to_string()).collect()
    }

    pub fn doors(&self, client: usize) -> Doors {
        Doors(self.shared.clone(), Party::Client(client))
    }

    pub fn pid(&self, node: usize) -> Option<u32> {
        self.shared.pids.lock()[node]
    }

    pub fn set_pid(&self, node: usize, pid: Option<u32>) {
        self.shared.pids.lock()[node] = pid;
    }

    pub fn silence(&self, paths: &[(Party, Party)]) {
        self.along(paths).for_each(|(relay, direction)| relay.silence(direction));
    }

    /// How many bytes the relays on these paths have ever withheld.
    pub fn withheld(&self, paths: &[(Party, Party)]) -> u64 {
        let relays: BTreeMap<_, _> = self.along(paths).map(|(relay, _)| (relay.address(), relay)).collect();
        relays.values().map(|relay| relay.withheld()).sum()
    }

    pub fn heal(&self, paths: &[(Party, Party)], is_lossy: bool) {
        for (relay, _) in self.along(paths) {
            if is_lossy {
                relay.cut();
            }
            relay.heal();
        }
    }

    /// What one party sends to another is its requests on its own connections, and its replies on the other's.
    fn along(&self, paths: &[(Party, Party)]) -> impl Iterator<Item = (&Relay, Direction)> {
        self.shared.relays.iter().flat_map(move |(&(caller, node, _), relay)| {
            let called = Party::Node(node);
            let ways = [((caller, called), Direction::Requests), ((called, caller), Direction::Replies)];
            ways.into_iter().filter(|(path, _)| paths.contains(path)).map(move |(_, way)| (relay, way))
        })
    }
}

/// Closes a connection if the node is down, or the caller has gone.
async fn switch(listener: TcpListener, shared: Arc<Shared>, node: usize, service: Service) {
    let (mut connections, called) = (JoinSet::new(), shared.advertised[node].address(service as u16));
    while let Ok((stream, from)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let pids = *shared.pids.lock();
        if pids[node].is_some()
            && let Ok(Some(caller)) = caller::find(from, called, &pids)
        {
            connections.spawn(shared.relays[&(Party::Node(caller), node, service)].adopt(stream));
        }
    }
}
