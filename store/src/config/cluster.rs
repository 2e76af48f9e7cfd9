//! The settings of a cluster's node, and of a proxy.

use std::{net::IpAddr, time::Duration};

use super::{Config, values::Parsed};
use crate::{cluster::bus::Settings, failover::Address};

#[derive(Clone, PartialEq, Eq)]
pub struct Cluster {
    pub is_enabled: bool,
    /// In milliseconds.
    pub node_timeout: u64,
    pub needs_all_slots: bool,
    pub reads_when_down: bool,
    pub announce_host: String,
    pub announce_port: u16,
    pub announce_tls_port: u16,
    /// For a proxy, nodes of the cluster that it stands before.
    pub seeds: Vec<Address>,
}

impl Default for Cluster {
    fn default() -> Self {
        let (is_enabled, reads_when_down, announce_host, announce_port, seeds) = Default::default();
        Self {
            is_enabled,
            node_timeout: 15_000,
            needs_all_slots: true,
            reads_when_down,
            announce_host,
            announce_port,
            announce_tls_port: 0,
            seeds,
        }
    }
}

pub fn seeds(text: &str) -> Parsed<Vec<Address>> {
    let seed = |text: &str| Address::parse(text.trim(), "").filter(|seed| !seed.host.is_empty());
    text.split(',')
        .map(seed)
        .collect::<Option<_>>()
        .ok_or_else(|| "argument must be HOST:PORT, or several with commas".into())
}

pub fn show_seeds(seeds: &[Address]) -> String {
    seeds.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

impl Config {
    /// Whether it is to stand before a cluster, instead of keeping keys.
    pub fn is_proxy(&self) -> bool {
        !self.cluster.seeds.is_empty()
    }

    /// Where other nodes are to find it. A node that listens everywhere learns that when it meets one.
    fn own_host(&self) -> String {
        let bound: Vec<Option<IpAddr>> =
            self.bind.split(' ').map(|it| it.trim_start_matches('-').parse().ok()).collect();
        let specific = bound
            .iter()
            .copied()
            .collect::<Option<Vec<_>>>()
            .filter(|all| !all.iter().any(IpAddr::is_unspecified));
        let best = specific.and_then(|all| all.into_iter().min_by_key(IpAddr::is_loopback));
        match &*self.cluster.announce_host {
            "" => best.map(|host| host.to_string()).unwrap_or_default(),
            host => host.into(),
        }
    }

    pub(crate) fn bus_settings(&self) -> Settings {
        let Cluster { announce_port, announce_tls_port, .. } = self.cluster;
        let announced = [if self.tls.for_cluster { announce_tls_port } else { 0 }, announce_port];
        let port = announced.into_iter().find(|port| *port > 0).unwrap_or(self.own_port());
        let own_password = if self.replication.password.is_empty() {
            &self.access.password
        } else {
            &self.replication.password
        };
        Settings {
            timeout: Duration::from_millis(self.cluster.node_timeout),
            access: self.access.clone(),
            own_password: own_password.clone(),
            tls: self.tls.cluster(),
            address: Address { host: self.own_host(), port },
        }
    }
}
