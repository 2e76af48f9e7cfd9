//! A cluster: each shard is a [`World`] without sentinels, and its nodes' real [`Member`]s gossip and judge.
//!
//! The authority is one consistent map at its leader, which works while most voters are within reach. Slots change
//! hands, but their keys are not modelled.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use lockd_store::{
    cluster::{Edit, Envelope, Health, Map, Member, NodeId, Slot, SlotState},
    failover::{AuthorityId, Primary, RunId},
};

use super::{
    faults::Crash,
    world::{self, World, address_of, index_of},
};
use crate::simulator::{
    seeds,
    time::{self, Agenda, MS, Time},
    weather::Weather,
};

/// The shards' worlds are brought to the same time this often.
const STEP: Time = 5 * MS;
/// A frame's length and kind, and the headers of TCP and IP.
const OVERHEAD: usize = 5 + 52;

#[derive(Clone)]
enum Event {
    Tick,
    Note(Envelope),
    Propose(usize, Edit),
    Committed(Arc<Map>),
}

/// Node `2 * n` and the next are shard `n`.
struct Node {
    member: Option<(RunId, Member)>,
    saved: Arc<Map>,
}

struct Cluster {
    now: Time,
    random: fastrand::Rng,
    agenda: Agenda<usize, Event>,
    weather: Weather,
    storming: bool,
    /// Those who hear nobody else, and those whom nobody else hears.
    cuts: [BTreeSet<usize>; 2],
    timeout: Duration,
    shards: Vec<World>,
    nodes: Vec<Node>,
    map: Arc<Map>,
    bytes_sent: usize,
}

fn id(node: usize) -> NodeId {
    NodeId([node as u8; 20])
}

impl Cluster {
    fn new(seed: u64, count: usize, timeout: Duration, trace: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let shards: Vec<_> =
            (0..count / 2).map(|shard| World::of_shard(random.u64(..), shard, trace)).collect();
        let lone = |node: usize| {
            let (address, data) = (address_of(node / 2, node % 2), shards[node / 2].nodes[node % 2].data);
            Map::lone(id(node), AuthorityId(node as u64), Primary { address, data, run: RunId(0) })
        };
        let mut map = lone(0);
        map.cluster = Some(AuthorityId(seed));
        let joins = (1..count).map(|node| Edit::Join(Box::new(lone(node))));
        let roles = (0..count).step_by(2).flat_map(|node| {
            let slots = Slot::all().filter(|slot| slot.index() * shards.len() / Slot::COUNT == node / 2);
            [Edit::AddSlots(id(node), slots.collect()), Edit::Replicate(id(node + 1), id(node))]
        });
        let map = Arc::new(joins.chain(roles).fold(map, |map, edit| map.edited(edit).unwrap().unwrap()));
        let (mut agenda, weather) = (Agenda::new(), Weather::new(&mut random));
        (0..count).for_each(|node| agenda.add(random.u64(MS..50 * MS), node, Event::Tick));
        let nodes = (0..count).map(|_| Node { member: None, saved: map.clone() }).collect();
        let (now, storming, cuts, bytes_sent) = Default::default();
        let mut cluster =
            Self { now, random, agenda, weather, storming, cuts, timeout, shards, nodes, map, bytes_sent };
        cluster.run_until("it has formed", 3000 * MS, Self::is_settled);
        cluster
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        let [deaf, mute] = &self.cuts;
        (!deaf.contains(&to) || deaf.contains(&from)) && (!mute.contains(&from) || mute.contains(&to))
    }

    fn post(&mut self, from: usize, to: usize, event: Event) {
        if self.reaches(from, to) {
            let delays = self.weather.fate(&mut self.random, self.storming);
            delays.into_iter().for_each(|delay| self.agenda.add(self.now + delay, to, event.clone()));
        }
    }

    fn leader(&self) -> Option<usize> {
        let voters = || (0..5).filter(|&node| self.shards[node / 2].nodes[node % 2].process.is_some());
        voters().find(|&one| {
            voters().filter(|&other| self.reaches(one, other) && self.reaches(other, one)).count() >= 3
        })
    }

    fn run_for(&mut self, span: Time) {
        for end in (self.now..self.now + span).step_by(STEP as usize).map(|start| start + STEP) {
            self.shards.iter_mut().for_each(|shard| shard.run_for(STEP));
            while let Some((due, node, event)) = self.agenda.next(end) {
                self.now = due;
                self.at_node(node, event);
            }
            self.now = end;
        }
    }

    /// Says how long it took.
    fn run_until(&mut self, what: &str, limit: Time, is_done: impl Fn(&Self) -> bool) -> Time {
        let began = self.now;
        while !is_done(self) {
            assert!(self.now < began + limit, "no progress: waited {} ms in vain until {what}", limit / MS);
            self.run_for(STEP);
        }
        self.now - began
    }

    fn at_node(&mut self, index: usize, event: Event) {
        if matches!(event, Event::Tick) {
            self.agenda.add(self.now + 50 * MS, index, Event::Tick);
        }
        let leader = self.leader();
        let (shard, own, Node { member, saved }) =
            (&mut self.shards[index / 2], index % 2, &mut self.nodes[index]);
        let run = shard.nodes[own].process.as_ref().map(|process| process.standing.run());
        member.take_if(|(its, _)| Some(*its) != run);
        let Some(run) = run else { return };
        let (now, mut outbox) = (shard.nodes[own].clock.moment(shard.now), Vec::new());
        let is_new = member.is_none();
        let (_, member) = member.get_or_insert_with(|| {
            (run, Member::new(now, id(index), saved.clone(), self.timeout, self.random.u64(..)))
        });
        let offered = match event {
            Event::Tick => {
                member.seat = Some((index as u64, leader == Some(index)));
                member.tick(now, Some(shard.report(own)));
                outbox.extend(
                    leader.zip(member.proposal(now)).map(|(to, edit)| (to, Event::Propose(index, edit))),
                );
                (leader == Some(index)).then(|| self.map.clone())
            }
            Event::Note(envelope) => member.handle(now, envelope).map(Arc::new),
            Event::Propose(from, edit) if leader == Some(index) => {
                self.map.edited(edit).into_iter().flatten().for_each(|next| self.map = Arc::new(next));
                outbox.push((from, Event::Committed(self.map.clone())));
                Some(self.map.clone())
            }
            Event::Propose(..) => None,
            Event::Committed(map) => Some(map),
        };
        let news = offered.filter(|map| member.is_news(map));
        if let Some(map) = &news {
            *saved = map.clone();
            member.adopt(now, map.clone());
        }
        if is_new || news.is_some() {
            shard.obey(own, saved.order_for(id(index)).unwrap());
        }
        for (to, envelope) in member.take_messages() {
            self.bytes_sent += OVERHEAD + postcard::to_vec(&envelope).unwrap().len();
            outbox.push((to.0[0].into(), Event::Note(envelope)));
        }
        outbox.into_iter().for_each(|(to, event)| self.post(index, to, event));
        if news.is_some_and(|map| Arc::ptr_eq(&map, &self.map)) {
            for (world, shard) in self.shards.iter_mut().zip(self.map.shards.values()) {
                if std::mem::replace(&mut world.record, shard.record.clone()).version != shard.record.version
                {
                    world.check_copies();
                }
            }
        }
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        let up = self
            .nodes
            .iter()
            .enumerate()
            .filter(|(at, _)| self.shards[at / 2].nodes[at % 2].process.is_some());
        up.filter_map(|(_, node)| node.member.as_ref().map(|(_, member)| member))
    }

    fn has_converged(&self) -> bool {
        self.members().all(|member| member.map().version == self.map.version)
    }

    fn is_settled(&self) -> bool {
        let is_well =
            self.members().filter(|member| *member.health() == Health::default()).count() == self.nodes.len();
        is_well && self.has_converged() && self.shards.iter().all(World::is_whole)
    }

    fn set_weather(&mut self, storming: bool, cuts: [BTreeSet<usize>; 2]) {
        (self.storming, self.cuts) = (storming, cuts);
        for shard in 0..self.shards.len() {
            let ways = [(0, 1), (1, 0)]
                .into_iter()
                .filter(|(from, to)| !self.reaches(2 * shard + from, 2 * shard + to));
            self.shards[shard].cuts =
                ways.map(|(from, to)| (world::Host::Node(from), world::Host::Node(to))).collect();
            self.shards[shard].storming = storming;
        }
    }

    fn move_a_slot(&mut self) {
        let primaries: Vec<_> = self.map.shards.values().map(|shard| shard.primary).collect();
        let (to, slot) =
            (self.random.choice(primaries).unwrap(), Slot::new(self.random.usize(..Slot::COUNT)).unwrap());
        if let Some(leader) = self.leader() {
            self.agenda.add(
                self.now,
                leader,
                Event::Propose(leader, Edit::SetSlot(to, slot, SlotState::Node(to))),
            );
        }
    }

    fn storm(&mut self, span: Time) {
        let (end, count) = (self.now + span, self.nodes.len());
        self.set_weather(true, Default::default());
        while self.now < end {
            let quiet = self.random.u64(..8000 * MS / count as u64);
            self.run_for(quiet);
            // What befalls a primary matters most.
            let shard = self.random.usize(..count / 2);
            let node = 2 * shard
                + (index_of(&self.shards[shard].record.primary.address)
                    ^ usize::from(self.random.u8(..4) == 0));
            match self.random.u8(..10) {
                0..=1 => self.shards[node / 2].restart_node(node % 2, Crash::Process),
                2..=3 => self.shards[node / 2].restart_node(node % 2, Crash::Power),
                4 => {
                    let until = self.now + time::span(&mut self.random, 2500 * MS);
                    self.agenda.pause(node, until);
                    self.shards[node / 2].agenda.pause(world::Host::Node(node % 2), until);
                }
                5..=6 => {
                    let size = self.random.usize(1..=count / 2);
                    let side: BTreeSet<_> = self.random.choose_multiple(0..count, size).into_iter().collect();
                    let cuts = [(); 2]
                        .map(|()| if self.random.u8(..4) > 0 { side.clone() } else { BTreeSet::new() });
                    self.set_weather(true, cuts);
                }
                7 => self.move_a_slot(),
                8 => self.set_weather(true, Default::default()),
                _ => {}
            }
        }
        self.set_weather(false, Default::default());
        self.run_for(3000 * MS);
    }

    /// Says how soon a successor acknowledges a write, and how much later every node knows of it.
    fn kill_a_primary(&mut self) -> (Time, Time) {
        let shard = self.random.usize(..self.shards.len());
        let record = self.shards[shard].record.clone();
        self.shards[shard].stop_node(index_of(&record.primary.address), Crash::Power);
        let limit = self.timeout.as_micros() as Time + 500 * MS;
        let resumed = self.run_until("a successor acknowledges", limit, |it| {
            it.shards[shard].checker.wrote_in > record.epoch
        });
        (resumed, self.run_until("every node knows of it", limit, Self::has_converged))
    }
}

/// Counts the promotions.
fn run(seed: u64, count: usize, trace: bool) -> usize {
    let mut cluster = Cluster::new(seed, count, Duration::from_millis([400, 1000][seed as usize % 2]), trace);
    cluster.storm(if count > 6 { 5000 } else { 12_000 } * MS);
    cluster.run_until("all is well again", 10_000 * MS, Cluster::is_settled);
    for map in cluster.members().map(Member::map) {
        assert!(*map == cluster.map && map.is_sound());
        assert_eq!(map.serving().map(|shard| shard.slots.len()).sum::<usize>(), Slot::COUNT);
    }
    let promotions = cluster.shards.iter().map(|shard| shard.record.epoch.0 as usize - 1).sum();
    cluster.run_for(300 * MS);
    cluster.kill_a_primary();
    promotions
}

#[test]
fn six_nodes_lose_nothing_and_agree_once_healed() {
    let Some((seeds, promotions)) = seeds::run_all("six_nodes", 100, |seed, trace| run(seed, 6, trace))
    else {
        return;
    };
    assert!(promotions as u64 > seeds, "only {promotions} promotions: the storms let too little happen");
}

#[test]
fn a_hundred_nodes_lose_nothing_and_agree_once_healed() {
    let Some((seeds, promotions)) = seeds::run_all("a_hundred_nodes", 2, |seed, trace| run(seed, 100, trace))
    else {
        return;
    };
    assert!(promotions as u64 > seeds, "only {promotions} promotions: the storms let too little happen");
}

/// With `--nocapture` it prints the figures of the capacity plan.
#[test]
fn at_the_default_timeout_gossip_is_light_and_news_spreads_within_a_second() {
    for count in [6, 100] {
        let mut cluster = Cluster::new(1, count, Duration::from_secs(15), false);
        cluster.run_for(1000 * MS);
        cluster.bytes_sent = 0;
        cluster.run_for(4000 * MS);
        let (rate, version) = (cluster.bytes_sent / count / 4, cluster.map.version);
        cluster.move_a_slot();
        let spread = cluster
            .run_until("a move is known", 1000 * MS, |it| it.map.version > version && it.has_converged());
        let (resumed, known) = cluster.kill_a_primary();
        let map = postcard::to_vec(&*cluster.map).unwrap().len();
        println!(
            "{count} nodes: each sends {rate} B/s; the map has {map} B; a move is known in {} ms; writes resume in {} ms, and all know {} ms later",
            spread / MS,
            resumed / MS,
            known / MS
        );
        assert!(rate < 10_000 && known < 1000 * MS);
    }
}
