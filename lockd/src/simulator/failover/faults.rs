//! The storm, and the calm after it.

use super::world::{Event, Host, SENTINELS, World, index_of};
use crate::simulator::time::{MS, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    Process,
    Power,
    Disk,
}

impl World {
    pub fn storm(&mut self, span: Time) {
        self.storming = true;
        let (end, gap) = (self.now + span, self.random.u64(100..1500) * MS);
        let mut wipes = self.random.usize(..3);
        while self.now < end {
            let quiet = self.random.u64(..gap);
            self.run_for(quiet);
            // What befalls the primary matters most.
            let node = match self.chance(40) {
                true => index_of(&self.record.primary.address),
                false => self.random.usize(..self.nodes.len()),
            };
            let sentinel = self.random.usize(..SENTINELS);
            match self.random.u8(..20) {
                0..=1 => self.restart_node(node, Crash::Process),
                2..=3 => self.restart_node(node, Crash::Power),
                4 if wipes > 0 => {
                    wipes -= 1;
                    self.restart_node(node, Crash::Disk);
                }
                5 => {
                    self.note(format_args!("FAULT sentinel {sentinel} crashes"));
                    self.sentinels[sentinel].judge = None;
                    self.start_later(Host::Sentinel(sentinel));
                }
                6..=7 => self.pause(Host::Node(node)),
                8 => self.pause(Host::Sentinel(sentinel)),
                9 => self.pause(Host::Authority),
                10 => self.elect(sentinel),
                11..=12 => self.fail_over(sentinel),
                13..=16 => self.partition(Host::Node(node)),
                _ => self.cuts.clear(),
            }
        }
    }

    pub fn restart_node(&mut self, node: usize, crash: Crash) {
        self.note(format_args!("FAULT node {node} crashes: {crash:?}"));
        self.stop_node(node, crash);
        self.start_later(Host::Node(node));
    }

    fn start_later(&mut self, host: Host) {
        let down = self.span(2500 * MS);
        self.after(down, host, Event::Start);
    }

    fn pause(&mut self, host: Host) {
        let until = self.now + self.span(2500 * MS);
        self.note(format_args!("FAULT {host:?} pauses until {until}"));
        self.agenda.pause(host, until);
    }

    /// An earlier leader may not hear of it.
    fn elect(&mut self, leader: usize) {
        for index in 0..SENTINELS {
            let stays = self.storming && self.sentinels[index].leads && self.chance(50);
            self.sentinels[index].leads = index == leader || stays;
        }
    }

    /// An operator's failover, which finds the primary alive.
    fn fail_over(&mut self, index: usize) {
        let sentinel = &self.sentinels[index];
        let now = sentinel.clock.moment(self.now);
        if let Some(change) = sentinel.judge.as_ref().and_then(|judge| judge.failover(now, false)) {
            self.post(Host::Sentinel(index), Host::Authority, Event::Propose(change));
        }
    }

    /// Cuts one node off from all, from the sentinels or from the other nodes, and a few more ways at random.
    fn partition(&mut self, victim: Host) {
        self.cuts.clear();
        let (from_nodes, from_sentinels) =
            [(true, true), (true, false), (false, true)][self.random.usize(..3)];
        let hosts = [self.servers(), vec![Host::Authority]].concat();
        for &other in &hosts {
            let is_cut = if matches!(other, Host::Node(_)) { from_nodes } else { from_sentinels };
            for way in [(victim, other), (other, victim)] {
                if is_cut && self.chance(85) {
                    self.cuts.insert(way);
                }
            }
            if self.chance(30) {
                self.cuts.insert((other, hosts[self.random.usize(..hosts.len())]));
            }
        }
        self.note(format_args!("FAULT cuts: {:?}", self.cuts));
    }

    /// Ends the faults, and waits until every host is up and every late message has come.
    pub fn heal(&mut self) {
        self.note(format_args!("HEALED"));
        self.storming = false;
        self.cuts.clear();
        let leader = self.random.usize(..SENTINELS);
        self.elect(leader);
        self.run_for(3000 * MS);
    }
}
