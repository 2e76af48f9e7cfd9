//! Draws faults from the seed. Kinds are dealt like cards, so that each has its turn before any has a second.

use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::chaos::{CLIENTS, NODES, event::Harm};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// SIGKILL, and later a restart
    Kill,
    /// SIGSTOP, and later SIGCONT
    Freeze,
    /// One node and one client lose all the other nodes
    Partition,
    /// One node cannot send, or cannot receive
    OneWay,
    /// No file of one node can be written
    FullDisk,
    /// One node is killed, and comes back with an empty directory
    Wipe,
    /// One node's wall clock jumps by up to a day, and later back
    ClockJump,
    /// Snapshots, a table that grows, an expiry wave and a big delete
    Chores,
    /// One client loses every node
    CutOff,
    /// Two nodes lose each other, and keep the third
    BrokenLink,
    /// All nodes are killed
    Blackout,
}

impl Kind {
    /// Those that were asked for, or else all.
    pub fn chosen(asked: &[Self]) -> Vec<Self> {
        Self::value_variants()
            .iter()
            .copied()
            .filter(|kind| asked.is_empty() || asked.contains(kind))
            .collect()
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub fn has_one_victim(self) -> bool {
        !matches!(self, Self::Chores | Self::CutOff | Self::Blackout)
    }

    /// Whether it may strike another node halfway through a fault. A wipe may not: it needs every replica in sync.
    fn may_come_second(self) -> bool {
        matches!(self, Self::Kill | Self::Freeze | Self::OneWay | Self::FullDisk | Self::ClockJump)
    }
}

/// All the choices of one fault. Each kind uses those that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Draw {
    pub kind: Kind,
    pub node: usize,
    pub client: usize,
    /// Which of two forms it takes.
    pub heads: bool,
    /// Whether what the network has withheld is lost with its connections, instead of arriving late.
    pub is_lossy: bool,
    pub jump_s: i64,
    /// The node that is not to be killed.
    pub spared: Option<usize>,
}

impl Draw {
    pub fn harm(&self) -> Harm {
        match self.kind {
            Kind::ClockJump => Harm::Clock,
            Kind::Chores => Harm::Chores,
            Kind::CutOff => Harm::Client(self.client),
            Kind::Blackout => Harm::Majority,
            _ => Harm::Node(self.node),
        }
    }

    /// The other end of a broken link.
    pub fn neighbour(&self) -> usize {
        (self.node + 1) % NODES
    }

    /// `node` is what to call the victim.
    pub fn describe(&self, node: &str) -> String {
        let (client, neighbour) = (self.client, self.neighbour());
        match (self.kind, self.heads) {
            (Kind::Kill, _) => format!("{node} is killed"),
            (Kind::Freeze, _) => format!("{node} is frozen"),
            (Kind::Partition, true) => format!("{node} and client {client} lose all others"),
            (Kind::Partition, false) => format!("{node} and client {client} lose the other nodes"),
            (Kind::OneWay, true) => format!("{node} cannot send"),
            (Kind::OneWay, false) => format!("{node} cannot receive"),
            (Kind::FullDisk, _) => format!("{node} cannot write to its disk"),
            (Kind::Wipe, _) => format!("{node} loses its directory"),
            (Kind::ClockJump, _) => format!("the clock of {node} jumps by {:+} s", self.jump_s),
            (Kind::Chores, _) => "the stores save, grow, expire and delete".into(),
            (Kind::CutOff, _) => format!("client {client} loses every node"),
            (Kind::BrokenLink, true) => format!("{node} and node {neighbour} lose each other"),
            (Kind::BrokenLink, false) => format!("{node} cannot send to node {neighbour}"),
            (Kind::Blackout, _) => match self.spared {
                Some(spared) => format!("all nodes but node {spared} are killed"),
                None => "all nodes are killed".into(),
            },
        }
    }
}

pub struct Plan {
    kinds: Vec<Kind>,
    random: Rng,
    /// The next is last.
    deck: Vec<Kind>,
    dealt: usize,
    elder: usize,
}

impl Plan {
    pub fn new(kinds: Vec<Kind>, mut random: Rng) -> Self {
        // A short run should have the simple faults, which are listed first.
        let mut deck = kinds.clone();
        let simple = kinds.iter().filter(|kind| (**kind as usize) < Kind::CutOff as usize).count();
        random.shuffle(&mut deck[..simple]);
        deck.reverse();
        Self { kinds, elder: random.usize(..NODES), random, deck, dealt: 0 }
    }

    /// One fault or two, and how long they last. Half are aimed at the primary. The arguments change only the victims.
    pub fn episode(&mut self, primary: usize, spares_elder: bool) -> (Vec<Draw>, Duration) {
        let kind = self.deal();
        let (spared, offset) = (spares_elder.then_some(self.elder), self.random.usize(..2 * (NODES - 1)));
        let aim = (primary + if offset < NODES - 1 { offset + 1 } else { 0 }) % NODES;
        let mut draws = vec![self.draw(kind, aim, None, spared)];
        let second = self.kinds[self.random.usize(..self.kinds.len())];
        if self.dealt > self.kinds.len() && kind.has_one_victim() && second.may_come_second() {
            let (first, step) = (draws[0].node, self.random.usize(1..NODES));
            draws.push(self.draw(second, (first + step) % NODES, Some(first), spared));
        }
        // A client needs some seconds to find that it is alone.
        let millis =
            if kind == Kind::CutOff { 9000 } else { draws.len() as u64 * self.random.u64(1500..3500) };
        (draws, Duration::from_millis(millis))
    }

    fn deal(&mut self) -> Kind {
        loop {
            if let Some(kind) = self.deck.pop() {
                self.dealt += 1;
                return kind;
            }
            self.deck.clone_from(&self.kinds);
            self.random.shuffle(&mut self.deck);
        }
    }

    fn draw(&mut self, kind: Kind, mut node: usize, taken: Option<usize>, spared: Option<usize>) -> Draw {
        while Some(node) == taken || (matches!(kind, Kind::Kill | Kind::Wipe) && Some(node) == spared) {
            node = (node + 1) % NODES;
        }
        let random = &mut self.random;
        let jump_s = [30, 3600, 86_400][random.usize(..3)] * if random.bool() { 1 } else { -1 };
        let (client, heads, is_lossy) = (random.usize(..CLIENTS), random.bool(), random.bool());
        Draw { kind, node, client, heads, is_lossy, jump_s, spared }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn episodes(seed: u64) -> Vec<Vec<Draw>> {
        let mut plan = Plan::new(Kind::chosen(&[]), Rng::with_seed(seed));
        (0..200).map(|turn| plan.episode(turn % NODES, true).0).collect()
    }

    #[test]
    fn a_seed_gives_the_same_faults_again_and_every_kind_has_an_early_turn() {
        assert_eq!(episodes(1), episodes(1));
        assert_ne!(episodes(1), episodes(2));
        let all = Kind::chosen(&[]);
        let first: Vec<_> = episodes(1)[..all.len()].iter().map(|draws| draws[0].kind).collect();
        assert_eq!(Kind::chosen(&first), all);
    }

    #[test]
    fn a_wipe_never_follows_another_fault_and_the_spared_node_is_never_killed() {
        let episodes = episodes(3);
        assert!(episodes.iter().any(|draws| draws.len() == 2));
        for draws in episodes {
            assert!(
                draws[1..].iter().all(|second| second.kind != Kind::Wipe && second.node != draws[0].node)
            );
            let mut kills = draws.iter().filter(|draw| matches!(draw.kind, Kind::Kill | Kind::Wipe));
            assert!(kills.all(|draw| Some(draw.node) != draw.spared));
        }
    }
}
