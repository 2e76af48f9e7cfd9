//! Clusters of real processes.

mod failover;
mod moves;
mod proxy;
mod routing;

use std::{net::SocketAddr, ops::Range};

use lockd_store::cluster::Slot;

use crate::{
    harness::{Client, Reply, eventually},
    process::Process,
};

pub const NODE: &str =
    "--cluster-enabled yes --cluster-node-timeout 1000 --appendonly yes --appendfsync always";

/// The keys `b`, `c` and `a` are in the first, second and third shard.
pub struct Cluster {
    pub nodes: Vec<Process>,
    pub ids: Vec<String>,
}

pub fn slot_of(key: &str) -> usize {
    Slot::of(key.as_bytes()).index()
}

impl Cluster {
    /// They have not met.
    pub fn strangers(count: usize, arguments: &str) -> Self {
        let nodes: Vec<_> = (0..count).map(|_| Process::start(arguments)).collect();
        Self { ids: nodes.iter().map(|node| node.client().run("CLUSTER MYID").text()).collect(), nodes }
    }

    /// Three primaries, and then a replica for each if there are six nodes.
    pub fn start(count: usize) -> Self {
        let cluster = Self::strangers(count, NODE);
        for (at, slots) in ["0 5460", "5461 10922", "10923 16383"].into_iter().enumerate() {
            cluster.change(at, &format!("ADDSLOTSRANGE {slots}"));
        }
        (1..count).for_each(|at| cluster.change(at, &format!("MEET {}", cluster.nodes[0].words())));
        (3..count).for_each(|at| cluster.change(at, &format!("REPLICATE {}", cluster.ids[at - 3])));
        cluster.settle();
        cluster
    }

    /// On a loaded machine the authority may be between leaders.
    pub fn change(&self, node: usize, words: &str) {
        eventually(words, || self.run(node, &format!("CLUSTER {words}")) == "+OK");
    }

    pub fn run(&self, node: usize, command: &str) -> Reply {
        self.nodes[node].run(command)
    }

    pub fn info(&self, node: usize, field: &str) -> String {
        let info = self.run(node, "CLUSTER INFO").text();
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().into()
    }

    /// Waits until all agree, the authority has its voters, and every replica is in sync.
    pub fn settle(&self) {
        let (count, all) = (self.nodes.len(), || 0..self.nodes.len());
        eventually("the cluster has settled", || {
            let slots = self.run(0, "CLUSTER SLOTS");
            let in_sync = |at: usize| self.run(at, "INFO replication").text().contains("in_sync_replicas:1");
            all().all(|at| self.info(at, "cluster_state") == "ok" && self.run(at, "CLUSTER SLOTS") == slots)
                && all().all(|at| !self.run(at, "CLUSTER NODES").text().contains("fail"))
                && all()
                    .filter(|&at| self.info(at, "cluster_authority_voters") == count.min(5).to_string())
                    .count()
                    >= count.min(5)
                && all().filter(|&at| in_sync(at)).count() == count - 3
        });
    }

    pub fn proxy(&self, arguments: &str) -> Process {
        Process::start(&format!("--proxy {} {arguments}", self.nodes[0].address))
    }

    pub fn begin_move(&self, slot: usize, from: usize, to: usize) {
        self.change(to, &format!("SETSLOT {slot} IMPORTING {}", self.ids[from]));
        self.change(from, &format!("SETSLOT {slot} MIGRATING {}", self.ids[to]));
    }

    /// Says whether any key was left to move.
    pub fn move_keys(&self, slot: usize, from: usize, to: usize, most: usize) -> bool {
        let keys = self.run(from, &format!("CLUSTER GETKEYSINSLOT {slot} {most}"));
        let keys: Vec<_> = keys.items().iter().map(Reply::text).collect();
        !keys.is_empty()
            && !self
                .run(from, &format!("MIGRATE {}  0 5000 KEYS {}", self.nodes[to].words(), keys.join(" ")))
                .is_error()
    }

    pub fn end_move(&self, slot: usize, from: usize, to: usize) {
        eventually("the slot is empty", || {
            while self.move_keys(slot, from, to, 10) {}
            self.run(from, &format!("CLUSTER GETKEYSINSLOT {slot} 1")) == "[]"
        });
        [to, from]
            .into_iter()
            .for_each(|at| self.change(at, &format!("SETSLOT {slot} NODE {}", self.ids[to])));
    }

    pub fn await_primary(&self, node: usize) {
        eventually("it leads", || self.nodes[node].client().info("role") == "master");
    }
}

/// Sends all the commands before it reads.
pub fn pipeline(address: SocketAddr, numbers: Range<usize>, command: impl Fn(usize) -> String) -> Vec<Reply> {
    let mut client = Client::connect(address).unwrap();
    client
        .write(
            &numbers
                .clone()
                .flat_map(|number| crate::harness::encode(command(number).split(' ')))
                .collect::<Vec<_>>(),
        )
        .unwrap();
    numbers.map(|_| client.read()).collect()
}
