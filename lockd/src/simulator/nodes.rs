//! A real coordinator, behind the real translation to and from gRPC's messages.

use std::collections::{BTreeMap, BTreeSet};

use lockd_proto::v1::Replies;
use lockd_store::voter::{Mode, SessionId};

use super::world::{Clock, Event, Host, MS, World};
use crate::{
    grpc::messages,
    locks::{Call, Caller, Coordinator, Delivery, Now, Outcome, StreamId},
};

const HOUR: u64 = 3_600_000 * MS;

pub struct Node {
    pub coordinator: Option<Coordinator>,
    clock: Clock,
    /// What the wall clock read at time zero, as it now appears.
    wall: u64,
    sessions: Vec<Option<SessionId>>,
    streams: BTreeSet<usize>,
}

impl Node {
    pub fn new(voters: usize, random: &mut fastrand::Rng) -> Self {
        let (sessions, streams) = (vec![None; voters], BTreeSet::new());
        Self { coordinator: None, clock: Clock::boot(0, random), wall: 500_000 * HOUR, sessions, streams }
    }

    pub fn move_wall_clock(&mut self, random: &mut fastrand::Rng) {
        self.wall = match random.u8(..20) {
            0 => 0,
            1 => u64::MAX / 2,
            _ => 499_999 * HOUR + random.u64(..2 * HOUR),
        };
    }
}

impl World {
    pub fn crash_node(&mut self, index: usize) {
        self.nodes[index].coordinator = None;
        (0..self.voters.len()).for_each(|voter| self.hang_up_on_voter(index, voter));
        for stream in std::mem::take(&mut self.nodes[index].streams) {
            self.tell_client(stream, Event::Close { stream });
        }
    }

    fn hang_up_on_voter(&mut self, index: usize, voter: usize) {
        if let Some(session) = self.nodes[index].sessions[voter].take() {
            self.post(Host::Node(index), Host::Voter(voter), Event::HangUp(session));
        }
    }

    fn dial_soon(&mut self, index: usize, voter: usize) {
        let pause = self.random.u64(MS..30 * MS);
        self.after(pause, Host::Node(index), Event::Dial { voter });
    }

    pub fn at_node(&mut self, index: usize, event: Event) {
        let node = &mut self.nodes[index];
        let now = Now { boot: node.clock.moment(self.now), wall: node.wall + node.clock.read(self.now) };
        let mut coordinator = match (node.coordinator.take(), &event) {
            (Some(coordinator), _) => coordinator,
            (None, Event::Start) => {
                (0..self.voters.len()).for_each(|voter| self.dial_soon(index, voter));
                let addresses: Vec<String> =
                    (0..self.voters.len()).map(|voter| format!("voter {voter}")).collect();
                Coordinator::new(&addresses, self.random.u64(..), now)
            }
            (None, &Event::Open { stream }) => return self.tell_client(stream, Event::Close { stream }),
            (None, _) => return,
        };
        self.feed(index, &mut coordinator, now, event);
        coordinator.tick(now);
        self.act(index, &mut coordinator);
        self.set_alarm(Host::Node(index), self.nodes[index].clock.when_moment(coordinator.deadline()));
        self.nodes[index].coordinator = Some(coordinator);
    }

    fn feed(&mut self, index: usize, coordinator: &mut Coordinator, now: Now, event: Event) {
        let node = &mut self.nodes[index];
        let voter_of = |session| node.sessions.iter().position(|open| *open == Some(session));
        match event {
            Event::Dial { voter } if node.sessions[voter].is_none() => {
                let (here, there) = (Host::Node(index), Host::Voter(voter));
                let reachable = !self.is_cut(here, there) && !self.is_cut(there, here);
                self.nodes[index].sessions[voter] = reachable.then(|| self.accept(index, voter)).flatten();
                match self.nodes[index].sessions[voter] {
                    Some(_) => coordinator.link_up(now, voter),
                    None => self.dial_soon(index, voter),
                }
            }
            Event::Answer(session, events) => {
                if let Some(voter) = voter_of(session) {
                    coordinator.handle(now, voter, events);
                }
            }
            Event::HangUp(session) => {
                if let Some(voter) = voter_of(session) {
                    node.sessions[voter] = None;
                    coordinator.link_down(now, voter, "it hung up".into());
                    self.dial_soon(index, voter);
                }
            }
            Event::Open { stream } => match coordinator.health().deployment {
                Some(deployment) => {
                    node.streams.insert(stream);
                    let replies = Replies { deployment: deployment.to_string(), ..Replies::default() };
                    self.tell_client(stream, Event::Replies { stream, replies });
                }
                None => self.tell_client(stream, Event::Close { stream }),
            },
            Event::Requests { stream, requests } if node.streams.contains(&stream) => {
                if requests.requests.is_empty() {
                    self.tell_client(stream, Event::Replies { stream, replies: Replies::default() });
                }
                for request in requests.requests {
                    let caller = Caller { stream: StreamId(stream as u64), id: request.id };
                    coordinator.call(now, caller, messages::call(&request).unwrap());
                }
            }
            Event::Revoke { name, at_once } => {
                let caller = Caller { stream: StreamId(u64::MAX), id: self.now };
                coordinator.call(now, caller, Call::Revoke { name: name.into(), at_once, only: None });
            }
            Event::Requests { stream, .. } => self.tell_client(stream, Event::Close { stream }),
            Event::Close { stream } => {
                node.streams.remove(&stream);
                coordinator.close(now, StreamId(stream as u64));
            }
            _ => {}
        }
    }

    fn act(&mut self, index: usize, coordinator: &mut Coordinator) {
        let output = coordinator.take_output();
        for voter in output.dropped {
            self.hang_up_on_voter(index, voter);
            self.dial_soon(index, voter);
        }
        for (voter, session) in self.nodes[index].sessions.clone().into_iter().enumerate() {
            for (request, session) in
                output.batches.iter().filter_map(|batch| batch.request(voter).zip(session))
            {
                self.post(Host::Node(index), Host::Voter(voter), Event::Ask(session, request));
            }
        }
        let mut deliveries: BTreeMap<usize, Delivery> = BTreeMap::new();
        for &stream in
            self.nodes[index].streams.iter().filter(|_| output.voter_returned || !output.revoked.is_empty())
        {
            let (voter_returned, revoked) = (output.voter_returned, output.revoked.clone());
            deliveries.insert(stream, Delivery { outcomes: Vec::new(), voter_returned, revoked });
        }
        for (caller, outcome) in output.outcomes {
            if let Outcome::Revoked(holders) = &outcome {
                let exclusive = holders.iter().filter(|it| it.is_certain && it.lease.mode == Mode::Exclusive);
                exclusive.for_each(|holder| self.checker.note_revoked("a", holder.lease.token.0));
            }
            deliveries.entry(caller.stream.0 as usize).or_default().outcomes.push((caller.id, outcome));
        }
        for (stream, delivery) in deliveries {
            if self.nodes[index].streams.contains(&stream) {
                self.tell_client(stream, Event::Replies { stream, replies: delivery.into() });
            }
        }
    }
}
