//! The nodes, their sentinels and the authority's record, and the events that drive them.

use std::{collections::BTreeSet, time::Duration};

use lockd_store::failover::{Address, AuthorityId, Change, Order, Primary, Record, Report, Rules, RunId};

use super::{
    checker::Checker,
    links::{Link, Message},
    nodes::Node,
    sentinels::Sentinel,
};
use crate::simulator::{
    time::{self, Agenda, MS, Time},
    weather::Weather,
};

pub const SENTINELS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Node(usize),
    Sentinel(usize),
    Authority,
    /// All of them. They reach every node, at once.
    Clients,
}

#[derive(Clone, Debug)]
pub enum Event {
    Tick,
    Start,
    Write,
    /// Whether it is of a key that the latest write has changed.
    Read {
        is_of_latest: bool,
    },
    /// The disk has finished the sync with this number.
    Synced(u64),
    Link(usize, Message),
    Poll {
        sentinel: usize,
        order: Option<Order>,
    },
    /// None if nothing listens there.
    Answer {
        node: usize,
        report: Option<Box<Report>>,
    },
    Opinion {
        sentinel: usize,
        primary: Address,
        is_down: bool,
    },
    Propose(Change),
    Committed(Order),
}

pub struct World {
    pub now: Time,
    pub shard: usize,
    pub random: fastrand::Rng,
    pub agenda: Agenda<Host, Event>,
    pub weather: Weather,
    pub storming: bool,
    /// Directions in which nothing passes.
    pub cuts: BTreeSet<(Host, Host)>,
    pub links: Vec<Link>,
    pub nodes: Vec<Node>,
    pub sentinels: Vec<Sentinel>,
    pub rules: Rules,
    pub record: Record,
    pub checker: Checker,
    serial: u64,
    trace: bool,
}

const MOST_NODES: usize = 4;

pub fn address_of(shard: usize, node: usize) -> Address {
    Address { host: "node".into(), port: (shard * MOST_NODES + node) as u16 }
}

pub fn index_of(address: &Address) -> usize {
    usize::from(address.port) % MOST_NODES
}

impl World {
    pub fn new(seed: u64, trace: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let nodes = (0..[2, 3, 3, MOST_NODES][random.usize(..4)]).map(|_| Node::new(&mut random)).collect();
        let mut world = Self::with(random, 0, nodes, SENTINELS, trace);
        world.after(0, Host::Authority, Event::Tick);
        world
    }

    /// Two nodes, whose orders and record come from a cluster.
    pub fn of_shard(seed: u64, shard: usize, trace: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut nodes = vec![Node::new(&mut random), Node::new(&mut random)];
        nodes.iter_mut().for_each(|node| node.priority = 100);
        Self::with(random, shard, nodes, 0, trace)
    }

    fn with(
        mut random: fastrand::Rng,
        shard: usize,
        nodes: Vec<Node>,
        sentinels: usize,
        trace: bool,
    ) -> Self {
        let rules = Rules {
            quorum: random.usize(1..=2),
            // The shortest is below the lease, which alone then keeps two primaries apart.
            down_after: Duration::from_millis([100, 300, 1000][random.usize(..3)]),
            parallel_syncs: 1,
            failover_timeout: Duration::from_secs(2),
        };
        let mut world = Self {
            now: 0,
            agenda: Agenda::new(),
            weather: Weather::new(&mut random),
            storming: false,
            cuts: BTreeSet::new(),
            links: Vec::new(),
            shard,
            sentinels: (0..sentinels).map(|index| Sentinel::new(index == 0, &mut random)).collect(),
            record: Record::new(Primary {
                address: address_of(shard, 0),
                data: nodes[0].data,
                run: RunId(0),
            }),
            nodes,
            rules,
            checker: Checker::default(),
            serial: 0,
            trace,
            random,
        };
        for host in world.servers() {
            world.after(0, host, Event::Start);
            world.after(MS, host, Event::Tick);
        }
        world.after(0, Host::Clients, Event::Tick);
        world
    }

    pub fn servers(&self) -> Vec<Host> {
        (0..self.nodes.len()).map(Host::Node).chain((0..self.sentinels.len()).map(Host::Sentinel)).collect()
    }

    pub fn order(&self) -> Order {
        Order { authority: AuthorityId(1), record: self.record.clone() }
    }

    /// A number that nothing else in this run has.
    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    pub fn span(&mut self, most: Time) -> Time {
        time::span(&mut self.random, most)
    }

    pub fn note(&self, what: std::fmt::Arguments<'_>) {
        if self.trace {
            println!("{:>9} {what}", self.now);
        }
    }

    pub fn after(&mut self, delay: Time, host: Host, event: Event) {
        self.agenda.add(self.now + delay, host, event);
    }

    /// Sends a message that may be lost, repeated or overtaken.
    pub fn post(&mut self, from: Host, to: Host, event: Event) {
        if !self.cuts.contains(&(from, to)) {
            for delay in self.weather.fate(&mut self.random, self.storming) {
                self.after(delay, to, event.clone());
            }
        }
    }

    pub fn run_for(&mut self, span: Time) {
        let end = self.now + span;
        while let Some((due, host, event)) = self.agenda.next(end) {
            self.now = due;
            if !matches!(event, Event::Tick) {
                self.note(format_args!("{host:?} {event:?}"));
            }
            match host {
                Host::Node(node) => self.at_node(node, event),
                Host::Sentinel(sentinel) => self.at_sentinel(sentinel, event),
                Host::Authority => self.at_authority(event),
                Host::Clients => self.at_clients(),
            }
        }
        self.now = end;
    }

    pub fn run_until(&mut self, what: &str, limit: Time, is_done: impl Fn(&Self) -> bool) {
        let end = self.now + limit;
        while !is_done(self) {
            assert!(self.now < end, "no progress: waited {} ms in vain until {what}", limit / MS);
            self.run_for(10 * MS);
        }
    }

    /// Every node is asked, whatever it is, as by clients that have not heard of a failover.
    fn at_clients(&mut self) {
        for node in 0..self.nodes.len() {
            let event =
                if self.chance(40) { Event::Write } else { Event::Read { is_of_latest: self.chance(30) } };
            self.after(0, Host::Node(node), event);
        }
        let pause = if self.storming { self.span(300 * MS) } else { 20 * MS };
        self.after(pause, Host::Clients, Event::Tick);
    }

    /// Whether every node is the primary or a member, and writes have been acknowledged in this epoch.
    pub fn is_whole(&self) -> bool {
        let Record { primary, members, epoch, .. } = &self.record;
        let is_in = |node: &Node| {
            (node.data == primary.data || members.contains_key(&node.data)) && node.is_serving()
        };
        self.nodes.iter().all(is_in)
            && members.len() + 1 == self.nodes.len()
            && self.checker.wrote_in == *epoch
    }

    /// Whether a node that may lead still has the data that the record names.
    pub fn has_complete_copy(&self) -> bool {
        let Record { primary, members, .. } = &self.record;
        self.nodes
            .iter()
            .any(|node| node.data == primary.data || members.contains_key(&node.data) && node.priority > 0)
    }

    /// The reason why any member may be promoted, checked on every disk instead of only after a promotion.
    pub fn check_copies(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            let is_named =
                node.data == self.record.primary.data || self.record.members.contains_key(&node.data);
            assert!(
                !is_named || self.checker.is_complete(&node.disk),
                "the record names node {index}, whose disk lacks an acknowledged write"
            );
        }
    }
}
