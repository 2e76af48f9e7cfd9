//! A primary, its replicas and three sentinels, which know it as `main`.

use crate::{
    harness::{Reply, eventually},
    process::Process,
};

pub fn field(fields: &Reply, name: &str) -> String {
    let pair = fields.items().chunks(2).find(|pair| pair[0] == name);
    pair.unwrap_or_else(|| panic!("{fields} has no {name}"))[1].text()
}

pub fn monitor(port: u16) -> String {
    format!("sentinel monitor main 127.0.0.1 {port} 2\nsentinel down-after-milliseconds main 1000\n")
}

pub fn replica_of(port: u16) -> String {
    format!("replicaof 127.0.0.1 {port}\n")
}

impl Process {
    /// A field of a sentinel's `SENTINEL MASTER main`.
    pub fn says(&self, name: &str) -> String {
        field(&self.run("SENTINEL MASTER main"), name)
    }

    pub fn comes_to_say(&self, name: &str, value: impl ToString) {
        let value = value.to_string();
        eventually(&format!("{} says that {name} is {value}", self.port()), || self.says(name) == value);
    }

    pub fn comes_to_follow(&self, port: u16) {
        let role = format!("[slave, 127.0.0.1, :{port}, connected");
        let follows = || self.ask("ROLE").is_some_and(|reply| reply.to_string().starts_with(&role));
        eventually(&format!("{} follows {port}", self.port()), follows);
    }
}

pub struct Deployment {
    pub nodes: Vec<Process>,
    pub sentinels: Vec<Process>,
}

impl Deployment {
    /// Node 0 is primary, and node 1 is preferred as its successor. All are in sync.
    pub fn start(nodes: usize, directives: &str) -> Self {
        let primary = Process::node(directives);
        Self::around(primary.port(), primary, nodes, directives)
    }

    /// As [`Self::start`], where the others reach `primary` at `port`.
    pub fn around(port: u16, primary: Process, nodes: usize, directives: &str) -> Self {
        let replica =
            |place| Process::node(&format!("{directives}\n{}replica-priority {place}", replica_of(port)));
        let deployment = Self {
            nodes: [primary].into_iter().chain((1..nodes).map(replica)).collect(),
            sentinels: (0..3).map(|_| Process::sentinel(&monitor(port))).collect(),
        };
        deployment.settle();
        deployment
    }

    /// Waits until every sentinel votes and every replica is in sync.
    pub fn settle(&self) {
        for sentinel in &self.sentinels {
            eventually("three sentinels vote", || {
                let others = sentinel.run("SENTINEL SENTINELS main");
                let votes = others.items().iter().filter(|other| field(other, "voter") == "1").count();
                votes == 2 && sentinel.run("SENTINEL CKQUORUM main").text().starts_with("OK 3 ")
            });
            eventually("every replica is in sync", || {
                let replicas = sentinel.run("SENTINEL REPLICAS main");
                let is_well = |replica: &&Reply| {
                    [("in-sync", "1"), ("flags", "slave"), ("master-link-status", "ok")]
                        .iter()
                        .all(|(name, value)| field(replica, name) == *value)
                };
                replicas.items().iter().filter(is_well).count() == self.nodes.len() - 1
            });
        }
    }

    /// The place of the sentinel that leads the authority.
    pub fn leader(&self) -> usize {
        let mut leader = None;
        eventually("a sentinel leads", || {
            leader = self
                .sentinels
                .iter()
                .position(|it| it.says("authority-leader") == it.run("SENTINEL MYID").text());
            leader.is_some()
        });
        leader.unwrap()
    }

    /// Waits until every sentinel that runs names this node.
    pub fn comes_to_name(&self, node: usize) {
        for sentinel in self.sentinels.iter().filter(|sentinel| sentinel.ask("PING").is_some()) {
            let address = format!("[127.0.0.1, {}]", self.nodes[node].port());
            sentinel.comes_to("SENTINEL GET-MASTER-ADDR-BY-NAME main", &address);
        }
    }
}
