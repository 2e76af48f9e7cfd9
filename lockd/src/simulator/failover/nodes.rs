//! A node's real standing, used as the server uses it, with a list for its stream and a simulated disk.

use std::{collections::VecDeque, time::Duration};

use lockd_store::failover::{DataId, Duty, Offset, Order, Report, RunId, Standing};

use super::{
    faults::Crash,
    links::{Downstream, Message, Upstream},
    world::{Event, Host, World, address_of},
};
use crate::simulator::time::{Clock, MS, Time};

const PATIENCE: Duration = Duration::from_secs(1);

/// A write, or a beat. Each takes one place in the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: u64,
    pub is_write: bool,
}

/// What outlasts a process.
pub struct Node {
    pub process: Option<Process>,
    pub clock: Clock,
    pub priority: u32,
    pub data: DataId,
    order: Option<Order>,
    /// What a power cut would leave for certain.
    pub disk: Vec<Entry>,
    runs: u64,
}

pub struct Process {
    pub standing: Standing,
    pub stream: Vec<Entry>,
    /// So much of the stream is on the disk. None while the disk has another stream.
    pub synced: Option<usize>,
    /// The number of the sync that is under way, and how much it covers.
    pub syncing: Option<(u64, usize)>,
    /// A read that touches no write past this waits for nothing.
    released: usize,
    held: VecDeque<Held>,
    pub upstream: Option<Upstream>,
    pub dials_at: Time,
    pub downstream: Vec<Downstream>,
}

/// A reply in the gate.
struct Held {
    offset: usize,
    floor: usize,
    is_write: bool,
}

impl Node {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        Self {
            process: None,
            clock: Clock::boot(0, random),
            priority: [100, 100, 100, 100, 100, 10, 10, 0][random.usize(..8)],
            data: DataId(random.u64(..)),
            order: None,
            disk: Vec::new(),
            runs: 0,
        }
    }

    /// Whether it leads or is receiving a stream, and has no backlog of replies.
    pub fn is_serving(&self) -> bool {
        self.process.as_ref().is_some_and(|process| match process.standing.duty() {
            Duty::Lead(_) => process.held.is_empty(),
            _ => process.upstream.as_ref().is_some_and(|upstream| upstream.is_up),
        })
    }
}

impl World {
    pub fn process(&mut self, index: usize) -> &mut Process {
        self.nodes[index].process.as_mut().expect("the node is up")
    }

    fn start_node(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let (now, run, len) = (node.clock.moment(self.now), RunId(node.runs), node.disk.len());
        node.runs += 1;
        node.process = Some(Process {
            standing: Standing::new(now, node.data, run, node.order.clone(), true),
            stream: node.disk.clone(),
            synced: Some(len),
            syncing: None,
            released: len,
            held: VecDeque::new(),
            upstream: None,
            dials_at: 0,
            downstream: Vec::new(),
        });
    }

    pub fn stop_node(&mut self, index: usize, crash: Crash) {
        if crash == Crash::Process && self.nodes[index].process.is_some() {
            self.close_links(index);
        }
        let node = &mut self.nodes[index];
        if let Some(Process { mut stream, synced: Some(synced), .. }) = node.process.take() {
            if crash != Crash::Process {
                stream.truncate(if self.random.bool() {
                    synced
                } else {
                    self.random.usize(synced..=stream.len())
                });
            }
            node.disk = stream;
        }
        // Beats are not logged, so a node comes back at its last write.
        node.disk.truncate(node.disk.iter().rposition(|entry| entry.is_write).map_or(0, |last| last + 1));
        if crash != Crash::Process {
            node.clock = Clock::boot(self.now, &mut self.random);
        }
        if crash == Crash::Disk {
            (node.data, node.order, node.disk) = (DataId(self.random.u64(..)), None, Vec::new());
        }
    }

    /// One turn of the server.
    pub fn at_node(&mut self, index: usize, event: Event) {
        let own = Host::Node(index);
        match (&event, self.nodes[index].process.is_some()) {
            (Event::Start, false) => self.start_node(index),
            (Event::Tick, _) => self.after(50 * MS, own, Event::Tick),
            (&Event::Poll { sentinel, .. }, false) => {
                self.post(own, Host::Sentinel(sentinel), Event::Answer { node: index, report: None });
            }
            (&Event::Link(link, ref message), false) if *message != Message::Close => {
                self.send(index, link, Message::Close);
            }
            _ => {}
        }
        if self.nodes[index].process.is_none() {
            return;
        }
        match event {
            Event::Write | Event::Read { .. } => self.serve(index, &event),
            Event::Synced(number) => self.finish_sync(index, number),
            Event::Link(link, message) => self.receive(index, link, message),
            Event::Poll { sentinel, order } => {
                order.into_iter().for_each(|order| self.obey(index, order));
                let report = Some(Box::new(self.report(index)));
                self.post(own, Host::Sentinel(sentinel), Event::Answer { node: index, report });
            }
            _ => {}
        }
        self.lead(index);
        self.follow(index);
        self.begin_sync(index);
    }

    fn serve(&mut self, index: usize, command: &Event) {
        let (now, id, floor) =
            (self.nodes[index].clock.moment(self.now), self.serial(), self.checker.settled.len());
        let Some(process) = &mut self.nodes[index].process else { return };
        let Duty::Lead(epoch) = process.standing.duty() else { return };
        let is_write = matches!(command, Event::Write);
        process.stream.extend(is_write.then_some(Entry { id, is_write }));
        if matches!(command, Event::Read { is_of_latest: false })
            && process.standing.in_sync.has_lease(now)
            && process.synced >= Some(process.released)
        {
            self.checker.leads(epoch);
            self.checker.answered(&process.stream[..process.released], floor);
        } else {
            process.held.push_back(Held { offset: process.stream.len(), floor, is_write });
        }
    }

    fn lead(&mut self, index: usize) {
        let (now, id) = (self.nodes[index].clock.moment(self.now), self.serial());
        let Some(process) = &mut self.nodes[index].process else { return };
        let Duty::Lead(epoch) = process.standing.duty() else { return };
        let in_sync = &mut process.standing.in_sync;
        process.stream.extend(in_sync.wants_beat(now).then_some(Entry { id, is_write: false }));
        in_sync.handle_writes(now, process.stream.len() as Offset);
        in_sync.tick(now, PATIENCE);
        if in_sync.has_lease(now) {
            self.checker.leads(epoch);
            let safe = process.synced.min(Some(in_sync.replicated() as usize));
            while let Some(held) = process.held.pop_front_if(|held| Some(held.offset) <= safe) {
                self.checker.answered(&process.stream[..held.offset], held.floor);
                process.released = held.offset;
                if held.is_write {
                    self.checker.wrote_in = epoch;
                }
            }
        }
        self.feed(index);
    }

    pub fn obey(&mut self, index: usize, order: Order) {
        if self.process(index).standing.must_save(&order).unwrap() {
            self.nodes[index].order = Some(order.clone());
        }
        let process = self.process(index);
        let before = process.standing.duty();
        process.standing.handle_order(order, process.stream.len() as Offset);
        if process.standing.duty() != before {
            process.held.clear();
            process.released = process.stream.len();
            self.close_links(index);
        }
    }

    pub fn report(&mut self, index: usize) -> Report {
        let (priority, shard) = (self.nodes[index].priority, self.shard);
        let Process { standing, stream, upstream, downstream, .. } = self.process(index);
        Report {
            order: standing.order().cloned(),
            data: standing.data(),
            run: standing.run(),
            is_durable: true,
            offset: stream.len() as Offset,
            keys: stream.iter().filter(|entry| entry.is_write).count() as u64,
            priority,
            follows: if let Duty::Follow(address, ..) = standing.duty() { Some(address) } else { None },
            is_linked: upstream.as_ref().is_some_and(|upstream| upstream.is_up),
            replicas: downstream.iter().map(|replica| address_of(shard, replica.node)).collect(),
            wish: standing.in_sync.wish(),
        }
    }

    fn begin_sync(&mut self, index: usize) {
        let number = self.serial();
        let process = self.process(index);
        if process.syncing.is_none() && process.synced != Some(process.stream.len()) {
            process.syncing = Some((number, process.stream.len()));
            let stall = if self.storming && self.chance(10) { self.span(1500 * MS) } else { 0 };
            self.after(MS + stall, Host::Node(index), Event::Synced(number));
        }
    }

    fn finish_sync(&mut self, index: usize, number: u64) {
        let process = self.process(index);
        if let Some((_, len)) = process.syncing.take_if(|(running, _)| *running == number) {
            process.synced = Some(len);
            self.nodes[index].disk = process.stream[..len].to_vec();
        }
    }
}
