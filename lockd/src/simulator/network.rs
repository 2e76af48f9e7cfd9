//! Carries messages badly. Between a coordinator and a voter each one has its own fate, which is worse than
//! TCP. A client's stream keeps its order, but may stall or fall silent for good.

use std::collections::BTreeSet;

use super::{
    weather::Weather,
    world::{Event, Host, MS, Time, World},
};

pub struct Network {
    weather: Weather,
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
        Self {
            weather: Weather::new(random),
            cuts: BTreeSet::new(),
            sessions: Vec::new(),
            streams: Vec::new(),
        }
    }
}

impl World {
    pub fn is_cut(&self, from: Host, to: Host) -> bool {
        self.network.cuts.contains(&(from, to))
    }

    pub fn post(&mut self, from: Host, to: Host, event: Event) {
        if !self.is_cut(from, to) {
            for delay in self.network.weather.fate(&mut self.random, self.storming) {
                self.after(delay, to, event.clone());
            }
        }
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
        let delay = self
            .network
            .weather
            .in_stream(&mut self.random, self.storming)
            .filter(|_| !self.is_cut(from, to));
        let arrival = &mut self.network.streams[stream].arrivals[way];
        *arrival = arrival.zip(delay).map(|(last, delay)| last.max(self.now + delay));
        match (*arrival, &event) {
            (Some(arrival), _) => self.after(arrival - self.now, to, event),
            // Keep-alives notice in the end.
            (None, Event::Close { .. }) => self.after(self.network.weather.longest_delay + MS, to, event),
            (None, _) => {}
        }
    }
}
