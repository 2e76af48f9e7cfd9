//! Carries messages badly. Between a coordinator and a voter each one has its own fate, which is worse than
//! TCP. A client's stream keeps its order, but may stall or fall silent for good.

use std::collections::BTreeSet;

use super::world::{Event, Host, MS, Time, World};

/// Chances are percentages, chosen anew for each run.
pub struct Network {
    loss: u8,
    repeats: u8,
    lateness: u8,
    longest_delay: Time,
    /// Directions in which nothing passes.
    pub cuts: BTreeSet<(Host, Host)>,
    /// The node and the voter of each session, by its id.
    pub sessions: Vec<(usize, usize)>,
    pub streams: Vec<Stream>,
}

pub struct Stream {
    pub client: usize,
    pub node: usize,
    /// To the node and to the client: when the last message arrives, unless that way is silent.
    arrivals: [Option<Time>; 2],
}

impl Network {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        let mut one_of = |chances: [u8; 4]| chances[random.usize(..4)];
        Self {
            loss: one_of([0, 0, 2, 10]),
            repeats: one_of([0, 0, 5, 20]),
            lateness: one_of([0, 5, 15, 35]),
            longest_delay: random.u64(50..1500) * MS,
            cuts: BTreeSet::new(),
            sessions: Vec::new(),
            streams: Vec::new(),
        }
    }
}

impl World {
    fn delay(&mut self, lateness: u8) -> Time {
        let late =
            if self.storming && self.chance(lateness) { self.span(self.network.longest_delay) } else { 0 };
        late + self.random.u64(50..MS)
    }

    pub fn is_cut(&self, from: Host, to: Host) -> bool {
        self.network.cuts.contains(&(from, to))
    }

    pub fn post(&mut self, from: Host, to: Host, event: Event) {
        if self.is_cut(from, to) || self.storming && self.chance(self.network.loss) {
            return;
        }
        if self.storming && self.chance(self.network.repeats) {
            let delay = self.delay(50);
            self.after(delay, to, event.clone());
        }
        // In calm weather a connection keeps its order, which promptness may rely on.
        let delay = if self.storming { self.delay(self.network.lateness) } else { MS / 2 };
        self.after(delay, to, event);
    }

    pub fn open_stream(&mut self, client: usize, node: usize) -> usize {
        let stream = self.network.streams.len();
        self.network.streams.push(Stream { client, node, arrivals: [Some(0); 2] });
        self.tell_node(stream, Event::Open { stream });
        stream
    }

    pub fn tell_node(&mut self, stream: usize, event: Event) {
        let Stream { client, node, .. } = self.network.streams[stream];
        self.along(stream, 0, (Host::Client(client), Host::Node(node)), event);
    }

    pub fn tell_client(&mut self, stream: usize, event: Event) {
        let Stream { client, node, .. } = self.network.streams[stream];
        self.along(stream, 1, (Host::Node(node), Host::Client(client)), event);
    }

    pub fn reset_silent_streams(&mut self) {
        for stream in 0..self.network.streams.len() {
            if self.network.streams[stream].arrivals.contains(&None) {
                self.tell_client(stream, Event::Close { stream });
            }
        }
    }

    fn along(&mut self, stream: usize, way: usize, (from, to): (Host, Host), event: Event) {
        let falls_silent = self.is_cut(from, to) || self.storming && self.chance(self.network.loss / 4);
        let soonest = self.now + self.delay(self.network.lateness / 4);
        let arrival = &mut self.network.streams[stream].arrivals[way];
        *arrival = arrival.filter(|_| !falls_silent).map(|last| last.max(soonest));
        match (*arrival, &event) {
            (Some(arrival), _) => self.after(arrival - self.now, to, event),
            // Keep-alives notice in the end.
            (None, Event::Close { .. }) => self.after(self.network.longest_delay + MS, to, event),
            (None, _) => {}
        }
    }
}
