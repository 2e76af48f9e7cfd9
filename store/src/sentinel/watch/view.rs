//! All that one sentinel knows about one name.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use super::{Group, formation::Attempt, gossip::Directions};
use crate::{
    authority::{Seat, Seating},
    clock::Moment,
    failover::{Address, AuthorityId, Judge, Order, RunId, Sight},
    sentinel::{
        context::{Claim, Context},
        monitor::Monitor,
    },
};

/// Anybody who may publish on a node can name sentinels, so this bounds them.
const MOST_OTHERS: usize = 32;

/// Another sentinel.
pub struct Other {
    /// Empty until it is known.
    pub id: String,
    /// Its seat in this sentinel's authority, as it last said.
    pub seat: Option<Seat>,
    /// When it last answered, if it has.
    pub answered_at: Option<Moment>,
    pub found_at: Moment,
    pub is_down: bool,
    pub finds_primary_down: bool,
}

impl Other {
    pub fn silence(&self, now: Moment) -> Duration {
        now - self.answered_at.unwrap_or(self.found_at)
    }

    /// Whether it has answered just now, whatever `down-after-milliseconds` is.
    pub fn is_present(&self, now: Moment) -> bool {
        self.answered_at.is_some_and(|at| now - at < Duration::from_secs(1))
    }
}

pub struct View {
    pub monitor: Monitor,
    pub judge: Judge,
    pub others: BTreeMap<Address, Other>,
    /// The first one that a node or another sentinel was seen to have. It stays for the life of the view.
    pub authority: Option<AuthorityId>,
    pub group: Option<Arc<Group>>,
    pub seating: Seating,
    pub(super) claim: Option<Claim>,
    pub(super) attempt: Option<Attempt>,
    pub(super) directions: Directions,
    /// The nodes that the authority has recorded.
    pub(super) recorded: BTreeSet<Address>,
    /// The seats that `SENTINEL RESET` has given up.
    pub(super) given_up: BTreeSet<Seat>,
    /// What each node's host name last stood for.
    pub(super) resolved: BTreeMap<Address, IpAddr>,
    /// The version of the record that the tasks were last woken for.
    pub(super) passed_on: u64,
    is_fixed: bool,
}

impl View {
    pub(super) fn new(context: &Context, name: &str, monitor: Monitor) -> Self {
        let (now, is_fixed) = (Moment::now(), context.config.fixed.is_some());
        let saved = context.saved.lock().memory().authorities.get(name).cloned();
        let mut view = Self {
            judge: Judge::new(now, monitor.rules, monitor.address.clone()),
            others: BTreeMap::new(),
            authority: saved.filter(|(address, _)| is_fixed || *address == monitor.address).map(|(_, id)| id),
            group: None,
            seating: Seating::default(),
            claim: None,
            attempt: None,
            directions: Directions::default(),
            recorded: BTreeSet::new(),
            given_up: BTreeSet::new(),
            resolved: BTreeMap::new(),
            passed_on: 0,
            is_fixed: false,
            monitor: monitor.clone(),
        };
        monitor.known_replicas.iter().for_each(|address| view.judge.watch(now, address));
        monitor.known_sentinels.iter().for_each(|address| view.meet(context, now, address, ""));
        Self { is_fixed, ..view }
    }

    /// Where clients should go, unless a record is expected and not here yet.
    pub fn primary(&self) -> Option<&Address> {
        let is_awaited = self.judge.order().is_none() && (self.is_fixed || self.authority.is_some());
        (!is_awaited).then(|| self.judge.primary())
    }

    pub fn epoch(&self) -> u64 {
        self.judge.order().map_or(0, |order| order.record.epoch.0)
    }

    /// The watched nodes but the primary, each once although it may be watched by name and by number.
    pub fn replicas(&self) -> Vec<(&Address, &Sight)> {
        let (nodes, primary) = (self.judge.nodes(), self.judge.primary());
        let run = |sight: &Sight| sight.report().map(|report| report.run);
        let mut runs: BTreeSet<RunId> = nodes.get(primary).and_then(run).into_iter().collect();
        let others = nodes.iter().filter(|(address, _)| *address != primary);
        others.filter(|(_, sight)| run(sight).is_none_or(|run| runs.insert(run))).collect()
    }

    /// Whether this node has every acknowledged write, and so may be promoted.
    pub fn is_member(&self, sight: &Sight) -> bool {
        self.judge
            .order()
            .zip(sight.data())
            .is_some_and(|(order, data)| order.record.members.contains_key(&data))
    }

    /// Whether every node answers and is in sync, and every sentinel has its vote.
    pub(super) fn is_calm(&self) -> bool {
        let Some(order) = self.judge.order() else { return false };
        let is_well = |(address, sight): (&Address, &Sight)| {
            let has_order = sight.report().is_some_and(|report| report.order.as_ref() == Some(order));
            has_order
                && !sight.has_failed
                && !sight.is_down
                && (address == self.judge.primary() || self.is_member(sight))
        };
        self.judge.nodes().iter().all(is_well)
            && self.seating.leader.is_some()
            && self.seating.voters.len() > self.others.len()
            && !self.others.values().any(|other| other.finds_primary_down)
    }

    /// Takes an order that a node or another sentinel has, unless it is of another authority.
    pub(super) fn offer(&mut self, now: Moment, order: &Order) {
        if *self.authority.get_or_insert(order.authority) == order.authority {
            self.judge.handle_order(now, order);
        }
    }

    /// Talks to the sentinel at this address from now on.
    pub(super) fn meet(&mut self, context: &Context, now: Moment, address: &Address, id: &str) {
        let is_own = id == context.id || context.own().is_some_and(|own| own.address == *address);
        if self.is_fixed || is_own || self.others.contains_key(address) {
            return;
        }
        // It has moved, unless it still answers where it was.
        let is_same = |other: &Other| !id.is_empty() && other.id == id;
        self.others.retain(|_, other| !is_same(other) || other.silence(now) < Duration::from_secs(1));
        if self.others.len() < MOST_OTHERS && !self.others.values().any(is_same) {
            let other = Other {
                id: id.into(),
                seat: None,
                answered_at: None,
                found_at: now,
                is_down: false,
                finds_primary_down: false,
            };
            self.others.insert(address.clone(), other);
        }
    }

    /// Takes in what the authority has committed.
    pub(super) fn follow_group(&mut self, context: &Context, now: Moment) {
        let Some(group) = &self.group else { return };
        let (ledger, seating, own) = (group.state().borrow().clone(), group.seating(), group.seat);
        if let Some(order) = &ledger.order {
            self.offer(now, order);
        }
        ledger.nodes.difference(&self.recorded).for_each(|address| self.judge.watch(now, address));
        self.recorded = ledger.nodes;
        for (seat, server) in &seating.servers {
            let is_known = self.others.values().any(|other| other.id == server.id);
            if *seat != own && !is_known && !self.given_up.contains(seat) {
                self.meet(context, now, &server.address, &server.id);
            }
        }
        self.seating = seating;
    }

    /// Forgets the replicas and the sentinels that are gone.
    pub fn reset(&mut self, context: &Context, now: Moment) {
        self.judge.forget_replicas();
        if let Some(fixed) = &context.config.fixed {
            return fixed.peers.iter().for_each(|peer| self.judge.watch(now, &peer.store));
        }
        self.others.retain(|_, other| other.is_present(now));
        let present = self.present_seats(now);
        self.given_up = self.seating.servers.keys().copied().filter(|seat| !present.contains(seat)).collect();
    }

    /// The seats of this sentinel and of those that answer it.
    pub fn present_seats(&self, now: Moment) -> BTreeSet<Seat> {
        let others =
            self.others.values().filter(|other| other.is_present(now)).filter_map(|other| other.seat);
        others.chain(self.group.as_ref().map(|group| group.seat)).collect()
    }
}
