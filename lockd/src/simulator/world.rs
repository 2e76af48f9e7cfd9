//! True time, the hosts' clocks, and the one queue of events that drives them all.

use std::{collections::BTreeMap, time::Duration};

use lockd_proto::v1::{Replies, Requests};
use lockd_store::{
    clock::Moment,
    voter::{self, LeaseId, Request, SessionId},
};

use super::{checker::Checker, clients::Client, network::Network, nodes::Node, voters::VoterHost};

/// True time, in microseconds.
pub type Time = u64;
pub const MS: Time = 1000;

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
    /// A client's next move, unless it has planned another since.
    Step {
        plan: u64,
    },
}

/// A host's boot clock. Any two differ in rate by just under 1%, at most.
#[derive(Clone, Copy)]
pub struct Clock {
    booted: Time,
    per_million: u64,
}

impl Clock {
    pub fn boot(now: Time, random: &mut fastrand::Rng) -> Self {
        Self { booted: now, per_million: [995_100, 1_000_000, 1_004_900][random.usize(..3)] }
    }

    pub fn read(self, now: Time) -> u64 {
        (now - self.booted) * self.per_million / 1_000_000
    }

    pub fn moment(self, now: Time) -> Moment {
        Moment::BOOT + Duration::from_micros(self.read(now))
    }

    /// The first true time at which it reads so much.
    pub fn when(self, reading: u64) -> Time {
        self.booted + (reading * 1_000_000).div_ceil(self.per_million)
    }

    pub fn when_moment(self, moment: Moment) -> Time {
        self.when((moment - Moment::BOOT).as_micros() as u64)
    }
}

pub struct World {
    pub now: Time,
    pub random: fastrand::Rng,
    pub names: &'static [&'static str],
    pub voters: Vec<VoterHost>,
    pub nodes: Vec<Node>,
    pub clients: Vec<Client>,
    pub network: Network,
    pub checker: Checker,
    /// Whom each voter has woken, in order.
    pub woken: BTreeMap<usize, Vec<LeaseId>>,
    pub storming: bool,
    pub paused_until: BTreeMap<Host, Time>,
    alarms: BTreeMap<Host, Time>,
    events: BTreeMap<(Time, u64), (Host, Event)>,
    scheduled: u64,
    trace: bool,
}

impl World {
    pub fn new(seed: u64, trace: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (voters, nodes) = ([1, 3, 3, 3, 3, 3, 3, 5][random.usize(..8)], random.usize(2..=3));
        let mut world = Self {
            now: 0,
            names: if random.u8(..4) == 0 { &["a", "b"] } else { &["a"] },
            voters: (0..voters).map(|_| VoterHost::new(&mut random)).collect(),
            nodes: (0..nodes).map(|_| Node::new(voters, &mut random)).collect(),
            clients: (0..random.usize(3..=6)).map(|_| Client::new(nodes, &mut random)).collect(),
            network: Network::new(&mut random),
            checker: Checker::default(),
            woken: BTreeMap::new(),
            storming: true,
            paused_until: BTreeMap::new(),
            alarms: BTreeMap::new(),
            events: BTreeMap::new(),
            scheduled: 0,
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

    /// Up to `most`, with every order of magnitude about as likely.
    pub fn span(&mut self, most: Time) -> Time {
        let scale = most >> self.random.u32(..7);
        self.random.u64(..=scale)
    }

    pub fn note(&self, what: std::fmt::Arguments<'_>) {
        if self.trace {
            println!("{:>9} {what}", self.now);
        }
    }

    pub fn after(&mut self, delay: Time, host: Host, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + delay, self.scheduled), (host, event));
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
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            let ((due, order), (host, event)) = next.remove_entry();
            self.now = due;
            match self.paused_until.get(&host) {
                // Ahead of what comes later, and in its own order.
                Some(&until) if until > due => drop(self.events.insert((until, order), (host, event))),
                _ => self.deliver(host, event),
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
