//! The hosts that keep and use locks, and the events that drive them.

use std::collections::BTreeMap;

use cache_sdk::Mode;
use lockd_proto::v1::{Replies, Requests};
use lockd_store::voter::{self, LeaseId, Request, SessionId};

pub use super::time::{Clock, MS, Time};
use super::{
    checker::Checker,
    clients::Client,
    network::Network,
    nodes::Node,
    time::{self, Agenda},
    voters::VoterHost,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Voter(usize),
    Node(usize),
    Client(usize),
}

#[derive(Clone, Debug)]
pub enum Event {
    Tick,
    Start,
    Dial {
        voter: usize,
    },
    Ask(SessionId, Request),
    Answer(SessionId, Vec<voter::Event>),
    HangUp(SessionId),
    Open {
        stream: usize,
    },
    Requests {
        stream: usize,
        requests: Requests,
    },
    Replies {
        stream: usize,
        replies: Replies,
    },
    Close {
        stream: usize,
    },
    /// An operator's call to a node.
    Revoke {
        name: &'static str,
        at_once: bool,
    },
    /// A client's next move, unless it has planned another since.
    Step {
        plan: u64,
    },
}

/// What else a run's storm has. They are kept apart, since each lifts a promise of the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    Nothing,
    MinimumHolds,
    Revocations { at_once: bool },
}

pub struct World {
    pub now: Time,
    pub random: fastrand::Rng,
    /// What jobs are drawn from.
    pub names: &'static [&'static [&'static str]],
    pub modes: &'static [Mode],
    pub extra: Extra,
    pub voters: Vec<VoterHost>,
    pub nodes: Vec<Node>,
    pub clients: Vec<Client>,
    pub network: Network,
    pub checker: Checker,
    /// Whom each voter has woken, in order.
    pub woken: BTreeMap<usize, Vec<LeaseId>>,
    pub storming: bool,
    pub agenda: Agenda<Host, Event>,
    alarms: BTreeMap<Host, Time>,
    trace: bool,
}

impl World {
    pub fn new(seed: u64, trace: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (voters, nodes) = ([1, 3, 3, 3, 3, 3, 3, 5][random.usize(..8)], random.usize(2..=3));
        let mut world = Self {
            now: 0,
            names: match random.u8(..8) {
                0 => &[&["a"], &["b"]],
                1 | 2 => &[&["a"], &["b"], &["a", "b"], &["b", "a"], &["c", "b"]],
                _ => &[&["a"]],
            },
            modes: match random.u8(..8) {
                0 | 1 => &[Mode::Shared, Mode::Shared, Mode::Exclusive],
                2 | 3 => &[Mode::Permit(2)],
                4 => &[Mode::Exclusive, Mode::Shared, Mode::Permit(1), Mode::Permit(2), Mode::Permit(3)],
                _ => &[Mode::Exclusive],
            },
            extra: match random.u8(..8) {
                0 => Extra::MinimumHolds,
                choice @ 1..=2 => Extra::Revocations { at_once: choice == 2 },
                _ => Extra::Nothing,
            },
            voters: (0..voters).map(|_| VoterHost::new(&mut random)).collect(),
            nodes: (0..nodes).map(|_| Node::new(voters, &mut random)).collect(),
            clients: (0..random.usize(3..=6)).map(|_| Client::new(nodes, &mut random)).collect(),
            network: Network::new(&mut random),
            checker: Checker::default(),
            woken: BTreeMap::new(),
            storming: true,
            agenda: Agenda::new(),
            alarms: BTreeMap::new(),
            trace,
            random,
        };
        world.hosts().into_iter().for_each(|host| world.after(0, host, Event::Start));
        world
    }

    pub fn hosts(&self) -> Vec<Host> {
        let servers = (0..self.voters.len()).map(Host::Voter).chain((0..self.nodes.len()).map(Host::Node));
        servers.chain((0..self.clients.len()).map(Host::Client)).collect()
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

    /// Has a host ticked at `due` or before.
    pub fn set_alarm(&mut self, host: Host, due: Time) {
        if self.alarms.get(&host).is_none_or(|&set| due < set) {
            self.alarms.insert(host, due);
            self.after(due.saturating_sub(self.now), host, Event::Tick);
        }
    }

    pub fn run_for(&mut self, span: Time) {
        let end = self.now + span;
        while let Some((due, host, event)) = self.agenda.next(end) {
            self.now = due;
            self.deliver(host, event);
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

    fn deliver(&mut self, host: Host, event: Event) {
        match event {
            Event::Tick if self.alarms.get(&host).is_none_or(|&set| set > self.now) => return,
            Event::Tick => drop(self.alarms.remove(&host)),
            _ => self.note(format_args!("{host:?} {event:?}")),
        }
        match host {
            Host::Voter(voter) => self.at_voter(voter, event),
            Host::Node(node) => self.at_node(node, event),
            Host::Client(client) => self.at_client(client, event),
        }
    }
}
