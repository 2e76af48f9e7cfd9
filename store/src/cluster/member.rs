//! One node's part in its cluster, with no I/O: what to gossip, who has failed, and what to propose.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use super::{
    Edit, Envelope, Map, Message, NodeId, ShardId, Slot,
    message::{Gossip, MOST_SUSPECTS},
};
use crate::{
    clock::Moment,
    failover::{Answer, Change, Event, Judge, Offset, Primary, Report, Rules, Step},
};

/// How often [`Member::tick`] is to be called.
pub const TICK: Duration = Duration::from_millis(50);
/// A new map is told at once to so many, who do the same.
const FANOUT: usize = 4;
/// The map is not asked for again any sooner.
const ASK_AGAIN: Duration = Duration::from_millis(200);
/// A failed primary does not take the whole cluster down while its successor may be moments away.
const GRACE: Duration = Duration::from_secs(1);

struct Peer {
    heard: Moment,
    gossip_at: Moment,
    failed_since: Option<Moment>,
    /// Its last gossip, without the report.
    last: Option<Box<Gossip>>,
}

/// How the other nodes look from here.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// Those that have been silent for the node timeout (`PFAIL`), each with how many primaries say so.
    pub suspects: BTreeMap<NodeId, usize>,
    /// Those of them that a majority of the primaries suspects (`FAIL`).
    pub failed: BTreeSet<NodeId>,
    /// Whether most primaries are out of reach.
    pub is_cut_off: bool,
    /// Whether some slot has no owner, or one that has failed and is not replaced.
    pub has_gap: bool,
}

/// See the module.
pub struct Member {
    /// This node.
    pub id: NodeId,
    /// Its seat in the authority, and whether it leads there.
    pub seat: Option<(u64, bool)>,
    timeout: Duration,
    map: Arc<Map>,
    peers: BTreeMap<NodeId, Peer>,
    judge: Option<(ShardId, Judge)>,
    report: Option<Report>,
    health: Health,
    was_leader: bool,
    leader: Option<NodeId>,
    ticked_at: Moment,
    asked_at: Option<Moment>,
    random: fastrand::Rng,
    outbox: Vec<(NodeId, Envelope)>,
}

impl Member {
    /// `timeout` is the silence after which a node is suspected.
    pub fn new(now: Moment, id: NodeId, map: Arc<Map>, timeout: Duration, seed: u64) -> Self {
        let (peers, health, outbox) = Default::default();
        let (seat, judge, report, leader, asked_at) = Default::default();
        let (random, was_leader, ticked_at) = (fastrand::Rng::with_seed(seed), false, now);
        let mut member = Self {
            id,
            seat,
            timeout,
            map: map.clone(),
            peers,
            judge,
            report,
            health,
            was_leader,
            leader,
            ticked_at,
            asked_at,
            random,
            outbox,
        };
        member.adopt(now, map);
        member.peers.values_mut().for_each(|peer| peer.gossip_at = now);
        member
    }

    /// The latest that is known here.
    pub fn map(&self) -> &Arc<Map> {
        &self.map
    }

    /// As of the last tick.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// Who last said that it leads the authority, unless that node has gone silent.
    pub fn leader(&self) -> Option<NodeId> {
        self.leader.filter(|leader| !self.health.suspects.contains_key(leader))
    }

    /// The seat and the offset that each other node has last told of.
    pub fn told(&self) -> impl Iterator<Item = (NodeId, Option<u64>, Offset)> {
        self.peers
            .iter()
            .filter_map(|(id, peer)| peer.last.as_ref().map(|last| (*id, last.seat, last.offset)))
    }

    /// Changes the node timeout.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
        self.judge.iter_mut().for_each(|(_, judge)| judge.rules.down_after = timeout);
    }

    /// Whether a map is a later one of this cluster.
    pub fn is_news(&self, map: &Map) -> bool {
        map.cluster == self.map.cluster && map.version > self.map.version
    }

    /// Takes a map, which must have been saved.
    pub fn adopt(&mut self, now: Moment, map: Arc<Map>) {
        self.peers.retain(|id, _| map.nodes.contains_key(id));
        for &id in map.nodes.keys().filter(|id| **id != self.id) {
            self.peers.entry(id).or_insert(Peer {
                heard: now,
                gossip_at: now,
                failed_since: None,
                last: None,
            });
        }
        let order = map.order_for(self.id);
        self.judge.take_if(|(shard, _)| order.as_ref().is_none_or(|order| order.authority != *shard));
        if let Some(order) = order {
            // Its own opinion is one voice, and that of the primaries is the other.
            let rules = Rules {
                quorum: 2,
                down_after: self.timeout,
                parallel_syncs: 1,
                failover_timeout: self.timeout,
            };
            let primary = order.record.primary.address.clone();
            let (shard, judge) =
                self.judge.get_or_insert_with(|| (order.authority, Judge::new(now, rules, primary)));
            judge.handle_order(now, &order);
            judge.forget_replicas_but(|address| {
                map.nodes_of(*shard).any(|(_, node)| node.address == *address)
            });
            map.nodes_of(*shard).for_each(|(_, node)| judge.watch(now, &node.address));
        }
        let chosen = self.random.choose_multiple(self.peers.keys().copied(), FANOUT);
        (self.map, self.asked_at) = (map, None);
        self.hurry(now, chosen);
    }

    fn hurry(&mut self, now: Moment, peers: Vec<NodeId>) {
        peers.into_iter().for_each(|id| _ = self.peers.entry(id).and_modify(|peer| peer.gossip_at = now));
    }

    fn send(&mut self, to: NodeId, message: Message) {
        self.outbox
            .extend(self.map.cluster.map(|cluster| (to, Envelope { cluster, from: self.id, message })));
    }

    /// What is to be sent, and to whom.
    pub fn take_messages(&mut self) -> Vec<(NodeId, Envelope)> {
        mem::take(&mut self.outbox)
    }

    /// Takes a message. It returns a later map, which is to be saved and then adopted.
    pub fn handle(&mut self, now: Moment, Envelope { cluster, from, message }: Envelope) -> Option<Map> {
        match message {
            _ if Some(cluster) != self.map.cluster => {}
            Message::Map(map) => return Some(*map).filter(|map| self.is_news(map)),
            Message::WantMap => self.send(from, Message::Map(Box::new((*self.map).clone()))),
            Message::Gossip(gossip) => self.handle_gossip(now, from, gossip),
        }
        None
    }

    fn handle_gossip(&mut self, now: Moment, from: NodeId, mut gossip: Box<Gossip>) {
        let (Some(peer), Some(node)) = (self.peers.get_mut(&from), self.map.nodes.get(&from)) else { return };
        let (is_ahead, report) = (gossip.version > self.map.version, gossip.report.take());
        self.leader =
            if gossip.is_leader { Some(from) } else { self.leader.filter(|leader| *leader != from) };
        (peer.heard, peer.last) = (now, Some(gossip));
        if let (Some((shard, judge)), Some(report)) = (&mut self.judge, report)
            && node.shard == *shard
        {
            judge.handle_answer(now, &node.address, Answer::Report(report));
        }
        if is_ahead && self.asked_at.is_none_or(|at| now - at >= ASK_AGAIN) {
            self.asked_at = Some(now);
            self.send(from, Message::WantMap);
        }
    }

    /// Judges and gossips. `report` is this node's own, and none while its server does not answer: then it keeps silent.
    pub fn tick(&mut self, now: Moment, report: Option<Report>) {
        // While this node was not running, it could hear nobody.
        let pause = (now - mem::replace(&mut self.ticked_at, now)).saturating_sub(4 * TICK);
        // After a long pause it may have been replaced, and counts as cut off until it hears from others again.
        if pause < self.timeout / 2 {
            self.peers.values_mut().for_each(|peer| peer.heard = now.min(peer.heard + pause));
        }
        self.report = report;
        self.judge_health(now);
        if let Some((_, judge)) = &mut self.judge {
            if let (Some(report), Some(own)) = (&self.report, self.map.nodes.get(&self.id)) {
                judge.handle_answer(now, &own.address, Answer::Report(report.clone()));
            }
            let primary = self.map.shard_of(self.id).map(|(_, shard)| shard);
            let has_failed = primary.is_some_and(|shard| self.health.failed.contains(&shard.primary));
            primary.inspect(|shard| judge.handle_opinion(now, 0, &shard.record.primary.address, has_failed));
            judge.tick(now);
            while let Some(event) = judge.poll_event() {
                match event {
                    Event::NoSuccessor => {
                        tracing::warn!("the primary has failed, and no replica is in sync to succeed it")
                    }
                    Event::Forfeit(address) => {
                        tracing::warn!(%address, "no complete copy is left, so the fullest is promoted")
                    }
                    _ => {}
                }
            }
        }
        let is_leader = self.seat.is_some_and(|(_, is_leader)| is_leader);
        if is_leader && !self.was_leader {
            self.hurry(now, self.peers.keys().copied().collect());
        }
        self.was_leader = is_leader;
        self.gossip(now);
    }

    fn judge_health(&mut self, now: Moment) {
        let silent = self.peers.iter().filter(|(_, peer)| now - peer.heard >= self.timeout);
        let mut suspects: BTreeMap<NodeId, usize> = silent.map(|(id, _)| (*id, 0)).collect();
        let (map, primaries) = (self.map.clone(), self.map.serving().count());
        let mut reachable = 0;
        for primary in map.serving().map(|shard| shard.primary) {
            reachable += usize::from(!suspects.contains_key(&primary));
            if primary == self.id {
                suspects.values_mut().for_each(|accusers| *accusers += 1);
            } else if !suspects.contains_key(&primary) {
                let accused = self
                    .peers
                    .get(&primary)
                    .and_then(|peer| peer.last.as_ref())
                    .into_iter()
                    .flat_map(|it| &it.suspects);
                accused.for_each(|id| _ = suspects.entry(*id).and_modify(|accusers| *accusers += 1));
            }
        }
        // One or two primaries could never outvote one of them. The authority keeps a failover safe whoever asks for it.
        let needed = (primaries / 2 + 1).min(primaries.saturating_sub(1));
        let failed: BTreeSet<_> =
            suspects.iter().filter(|(_, accusers)| **accusers >= needed).map(|(id, _)| *id).collect();
        for (id, peer) in &mut self.peers {
            peer.failed_since = failed.contains(id).then(|| peer.failed_since.unwrap_or(now));
        }
        // Those who could succeed a suspect hear of it at once.
        let new = suspects.keys().filter(|id| !self.health.suspects.contains_key(id));
        let mates = new.filter_map(|id| map.nodes.get(id)).flat_map(|node| map.nodes_of(node.shard));
        self.hurry(now, mates.map(|(id, _)| id).collect());
        for id in failed.difference(&self.health.failed) {
            tracing::warn!(node = %id, "a node has failed");
        }
        let is_lost = |primary| {
            self.peers
                .get(primary)
                .and_then(|peer| peer.failed_since)
                .is_some_and(|since| now - since >= GRACE)
        };
        let served: usize =
            map.serving().filter(|shard| !is_lost(&shard.primary)).map(|shard| shard.slots.len()).sum();
        self.health =
            Health { suspects, failed, is_cut_off: reachable < needed, has_gap: served < Slot::COUNT };
    }

    fn gossip(&mut self, now: Moment) {
        let Some(report) = self.report.clone() else { return };
        let (map, period) = (self.map.clone(), (self.timeout / 4).min(TICK * (self.peers.len() as u32 + 1)));
        let shard_of = |id: &NodeId| map.nodes.get(id).map(|node| node.shard);
        let due: Vec<_> =
            self.peers.iter().filter(|(_, peer)| peer.gossip_at <= now).map(|(id, _)| *id).collect();
        for to in due {
            let is_mate = shard_of(&to) == shard_of(&self.id);
            // The jitter keeps a large cluster's messages from coming in waves.
            let pause = if is_mate { TICK + TICK / 2 } else { period.mul_f32(1.0 - self.random.f32() / 4.0) };
            self.peers.entry(to).and_modify(|peer| peer.gossip_at = now + pause);
            let mut suspects: Vec<_> = self.health.suspects.keys().copied().collect();
            suspects.sort_by_key(|id| shard_of(id) != shard_of(&to));
            suspects.truncate(MOST_SUSPECTS);
            let (seat, is_leader, report) =
                (self.seat.map(|(seat, _)| seat), self.was_leader, is_mate.then(|| report.clone()));
            let offset = self.report.as_ref().map_or(0, |report| report.offset);
            self.send(
                to,
                Message::Gossip(Box::new(Gossip {
                    version: map.version,
                    offset,
                    seat,
                    is_leader,
                    suspects,
                    report,
                })),
            );
        }
    }

    /// What this node is to propose now. It is given again until the record changes.
    pub fn proposal(&mut self, now: Moment) -> Option<Edit> {
        let (shard, judge) = self.judge.as_mut()?;
        Some(Edit::Record(*shard, judge.proposal(now)?))
    }

    /// An operator's wish that this node lead. Unless it `takes_over`, it must have every acknowledged write.
    pub fn succession(&self, takes_over: bool) -> Result<Edit, &'static str> {
        let (Some((id, shard)), Some(report)) = (self.map.shard_of(self.id), &self.report) else {
            return Err("This node is in no cluster");
        };
        let mut members = shard.record.members.clone();
        if members.remove(&report.data).is_none() {
            if shard.record.primary.data == report.data {
                return Err("You should send CLUSTER FAILOVER to a replica");
            } else if !takes_over {
                return Err("This replica is not in sync. TAKEOVER accepts the loss of writes");
            }
            members.clear();
        }
        let primary =
            Primary { address: self.map.nodes[&self.id].address.clone(), data: report.data, run: report.run };
        Ok(Edit::Record(id, Change { base: shard.record.version, step: Step::Promote(primary, members) }))
    }
}
