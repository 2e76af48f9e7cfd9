//! The decisions of one server of an authority: who is down, what to tell each node, and what to propose.
//!
//! Every server polls every address in [`Judge::nodes`] each [`Rules::poll_interval`], passes on what comes
//! back, and calls [`Judge::tick`] as often. The leader polls as [`Judge::instruction`] says, and proposes what
//! [`Judge::proposal`] gives. Two that both think they lead do no harm: only committed records are ordered, and
//! a [`Change`] holds only for the version that it was decided on.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{Address, Answer, Change, Epoch, Order, Record, Report, Sight, Step, succession::Candidates};
use crate::clock::Moment;

/// Nodes name their replicas, so this bounds what a faulty one can make a server watch.
pub const MOST_NODES: usize = 256;
const OPINION_LIFE: Duration = Duration::from_secs(1);

/// An operator's settings for one primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Rules {
    /// How many servers must find the primary down.
    pub quorum: usize,
    /// The silence after which one does.
    pub down_after: Duration,
    /// How many replicas that are not members move to a new primary at a time.
    pub parallel_syncs: usize,
    /// How long one of those may keep the next waiting.
    pub failover_timeout: Duration,
}

impl Rules {
    /// How often to poll.
    pub fn poll_interval(&self) -> Duration {
        (self.down_after / 10).clamp(Duration::from_millis(50), Duration::from_millis(100))
    }
}

/// How the leader polls a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// It only asks for a report.
    Ask,
    /// It sends this order.
    Order(Order),
    /// It tells a stock Redis to follow this node.
    ReplicaOf(Address),
}

/// What operators and clients are told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A node is watched from now on.
    Found(Address),
    /// It has been silent for too long.
    Down(Address),
    /// It answers again.
    Up(Address),
    /// It answers from another process.
    Restarted(Address),
    /// This many servers, a quorum, find the primary down.
    ObjectivelyDown(usize),
    /// They no longer do.
    ObjectivelyUp,
    /// The primary needs a successor, and no member can be one.
    NoSuccessor,
    /// No complete copy is left, so this node is proposed although it may lack acknowledged writes.
    Forfeit(Address),
    /// The record names a new primary.
    Switched {
        /// Where the last one was.
        from: Address,
        /// Where this one is.
        to: Address,
        /// Its epoch.
        epoch: Epoch,
    },
}

/// One server's view of one primary and its replicas.
pub struct Judge {
    /// They may be changed at any time.
    pub rules: Rules,
    primary: Address,
    order: Option<Order>,
    nodes: BTreeMap<Address, Sight>,
    /// When each other server last said that the primary is down.
    accusers: BTreeMap<u64, Moment>,
    is_objectively_down: bool,
    /// Whether the present want of a member to promote has been announced.
    has_warned: bool,
    ticked_at: Moment,
    events: VecDeque<Event>,
}

impl Judge {
    /// Watches `primary` until there is a record.
    pub fn new(now: Moment, rules: Rules, primary: Address) -> Self {
        Self {
            rules,
            nodes: [(primary.clone(), Sight::new(now))].into(),
            primary,
            order: None,
            accusers: BTreeMap::new(),
            is_objectively_down: false,
            has_warned: false,
            ticked_at: now,
            events: VecDeque::new(),
        }
    }

    /// Where the primary is.
    pub fn primary(&self) -> &Address {
        &self.primary
    }

    /// The latest committed record that is known here.
    pub fn order(&self) -> Option<&Order> {
        self.order.as_ref()
    }

    /// Every watched address, the primary's included.
    pub fn nodes(&self) -> &BTreeMap<Address, Sight> {
        &self.nodes
    }

    /// This server's own opinion, which the others ask for.
    pub fn is_down(&self, address: &Address) -> bool {
        self.nodes.get(address).is_some_and(|sight| sight.is_down)
    }

    /// Whether a quorum finds the primary down.
    pub fn is_objectively_down(&self) -> bool {
        self.is_objectively_down
    }

    /// The next thing to announce.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Watches a node from now on.
    pub fn watch(&mut self, now: Moment, address: &Address) {
        if self.nodes.len() < MOST_NODES && !self.nodes.contains_key(address) {
            self.nodes.insert(address.clone(), Sight::new(now));
            self.events.push_back(Event::Found(address.clone()));
        }
    }

    /// Stops watching the nodes that the record does not name. Those that still follow are found again.
    pub fn forget_replicas(&mut self) {
        let members = self.order.iter().flat_map(|order| order.record.members.values());
        self.nodes.retain(|address, _| *address == self.primary || members.clone().any(|it| it == address));
    }

    /// Stops watching all but the primary and those that are `kept`.
    pub fn forget_replicas_but(&mut self, kept: impl Fn(&Address) -> bool) {
        self.nodes.retain(|address, _| *address == self.primary || kept(address));
    }

    /// The authority has committed this. An old one is ignored.
    pub fn handle_order(&mut self, now: Moment, order: &Order) {
        let (known, record) = (self.record(), &order.record);
        if known.is_some_and(|known| known.version >= record.version) {
            return;
        }
        let to = record.primary.address.clone();
        if to != self.primary || known.is_some_and(|known| known.epoch != record.epoch) {
            self.switch(now, to, record.epoch);
        }
        record.members.values().for_each(|address| self.watch(now, address));
        self.order = Some(order.clone());
    }

    /// The supposed primary follows another node. That counts only until there is a record.
    pub fn redirect(&mut self, now: Moment, to: &Address) {
        if self.order.is_none() && *to != self.primary && self.nodes.len() < MOST_NODES {
            self.switch(now, to.clone(), Epoch::default());
        }
    }

    fn switch(&mut self, now: Moment, to: Address, epoch: Epoch) {
        let from = std::mem::replace(&mut self.primary, to.clone());
        self.nodes.entry(to.clone()).or_insert_with(|| Sight::new(now));
        self.nodes.values_mut().for_each(|sight| sight.moving_since = None);
        self.accusers.clear();
        (self.is_objectively_down, self.has_warned) = (false, false);
        self.events.push_back(Event::Switched { from, to, epoch });
    }

    /// A node has answered a poll.
    pub fn handle_answer(&mut self, now: Moment, address: &Address, answer: Answer) {
        match (&answer, self.order.as_ref().map(|own| own.authority)) {
            (Answer::Report(Report { order: Some(order), .. }), Some(own)) if order.authority == own => {
                self.handle_order(now, order);
            }
            // Whatever listens there now is not the node that was being watched.
            (Answer::Report(Report { order: Some(_), .. }), Some(_)) => return self.handle_failure(address),
            (Answer::Stock(_), Some(_)) if *address == self.primary => return self.handle_failure(address),
            _ => {}
        }
        if *address == self.primary {
            answer.replicas().iter().for_each(|replica| self.watch(now, replica));
        }
        let Some(sight) = self.nodes.get_mut(address) else { return };
        let has_restarted = match (&sight.answer, &answer) {
            (Some(Answer::Report(old)), Answer::Report(new)) => old.run != new.run,
            (Some(Answer::Stock(old)), Answer::Stock(new)) => old.run != new.run,
            (old, _) => old.is_some(),
        };
        self.events.extend(has_restarted.then(|| Event::Restarted(address.clone())));
        self.events.extend(sight.is_down.then(|| Event::Up(address.clone())));
        let has_moved = answer.is_linked() && answer.follows() == Some(&self.primary);
        let moving_since = sight.moving_since.filter(|_| !has_moved);
        *sight = Sight { answer: Some(answer), moving_since, ..Sight::new(now) };
    }

    /// A poll has failed. A node that only stays silent needs no call.
    pub fn handle_failure(&mut self, address: &Address) {
        if let Some(sight) = self.nodes.get_mut(address) {
            sight.has_failed = true;
        }
    }

    /// Another server has said whether it finds the node at `address` down.
    pub fn handle_opinion(&mut self, now: Moment, server: u64, address: &Address, is_down: bool) {
        if *address == self.primary && is_down {
            self.accusers.insert(server, now);
        } else {
            self.accusers.remove(&server);
        }
    }

    /// Judges who is down. Call it before [`Self::proposal`].
    pub fn tick(&mut self, now: Moment) {
        // While this server was not running, it could hear nobody.
        let pause = (now - self.ticked_at).saturating_sub(3 * self.rules.poll_interval());
        self.ticked_at = now;
        for (address, sight) in &mut self.nodes {
            sight.silent_since = now.min(sight.silent_since + pause);
            if !sight.is_down && now - sight.silent_since >= self.rules.down_after {
                sight.is_down = true;
                self.events.push_back(Event::Down(address.clone()));
            }
        }
        self.accusers.retain(|_, at| now - *at < OPINION_LIFE);
        let agreed = self.accusers.len() + usize::from(self.is_down(&self.primary));
        let is_down = agreed >= self.rules.quorum.max(1);
        if is_down != std::mem::replace(&mut self.is_objectively_down, is_down) {
            self.events.push_back(if is_down {
                Event::ObjectivelyDown(agreed)
            } else {
                Event::ObjectivelyUp
            });
        }
    }

    /// How the leader is to poll this node now.
    pub fn instruction(&mut self, now: Moment, address: &Address) -> Instruction {
        let (Some(order), Some(sight)) = (&self.order, self.nodes.get(address)) else {
            return Instruction::Ask;
        };
        let members = &order.record.members;
        let is_named = *address == self.primary
            || members.values().any(|member| member == address)
            || sight.data().is_some_and(|data| members.contains_key(&data));
        let instruction = match &sight.answer {
            Some(Answer::Stock(stock)) if stock.follows.as_ref() == Some(&self.primary) => Instruction::Ask,
            Some(Answer::Stock(_)) if self.is_led(now) => Instruction::ReplicaOf(self.primary.clone()),
            Some(Answer::Stock(_)) => Instruction::Ask,
            None if !is_named => Instruction::Ask,
            _ => Instruction::Order(order.clone()),
        };
        // One that follows nobody may be taking writes, and so never waits for a turn.
        let follows = sight.answer.as_ref().and_then(Answer::follows);
        let must_move = !is_named && follows.is_some_and(|followed| *followed != self.primary);
        if instruction == Instruction::Ask || must_move && !self.take_turn(now, address) {
            return Instruction::Ask;
        }
        instruction
    }

    fn take_turn(&mut self, now: Moment, address: &Address) -> bool {
        let is_moving = |sight: &&Sight| {
            !sight.is_down
                && sight.moving_since.is_some_and(|since| now - since < self.rules.failover_timeout)
        };
        let has_room = self.nodes.values().filter(is_moving).count() < self.rules.parallel_syncs.max(1);
        let Some(sight) = self.nodes.get_mut(address) else { return false };
        if has_room && !sight.has_failed {
            sight.moving_since.get_or_insert(now);
        }
        sight.moving_since.is_some()
    }

    /// What the leader is to propose now. It is given again until the record changes.
    pub fn proposal(&mut self, now: Moment) -> Option<Change> {
        let record = self.record()?;
        let (base, report) = (record.version, self.primary_report(now));
        let has_lost_data = report.is_some_and(|report| report.data != record.primary.data);
        let routine = report.filter(|_| !has_lost_data).and_then(|report| {
            if report.run == record.primary.run {
                report.wish.clone().filter(|wish| wish.base == base && matches!(wish.step, Step::Members(_)))
            } else {
                Some(Change { base, step: Step::Confirm(report.run) })
            }
        });
        if !has_lost_data && !self.is_objectively_down {
            self.has_warned = false;
            return routine;
        }
        let candidates = self.candidates(now)?;
        if let Some(step) = candidates.member() {
            return Some(Change { base, step });
        }
        let forfeit = candidates.fullest().filter(|_| candidates.is_all_forfeit());
        if let Some(Step::Promote(primary, _)) = &forfeit {
            self.events.push_back(Event::Forfeit(primary.address.clone()));
        } else if !std::mem::replace(&mut self.has_warned, true) {
            self.events.push_back(Event::NoSuccessor);
        }
        forfeit.map(|step| Change { base, step }).or(routine)
    }

    /// An operator's failover. With `force` and no member to promote, acknowledged writes may be lost.
    pub fn failover(&self, now: Moment, force: bool) -> Option<Change> {
        let candidates = self.candidates(now)?;
        let step = candidates.member().or_else(|| candidates.fullest().filter(|_| force))?;
        Some(Change { base: candidates.record.version, step })
    }

    fn record(&self) -> Option<&Record> {
        self.order.as_ref().map(|order| &order.record)
    }

    fn reachable<'a>(&self, now: Moment, sight: &'a Sight) -> Option<&'a Report> {
        let within =
            (self.rules.down_after / 2).clamp(4 * self.rules.poll_interval(), Duration::from_secs(1));
        sight.report().filter(|_| sight.is_reachable(now, within))
    }

    /// Only a report that carries the present record is sure to be younger than that record.
    fn primary_report(&self, now: Moment) -> Option<&Report> {
        self.reachable(now, self.nodes.get(&self.primary)?).filter(|report| report.order == self.order)
    }

    fn is_led(&self, now: Moment) -> bool {
        let both = self.primary_report(now).zip(self.record());
        both.is_some_and(|(report, record)| {
            (report.data, report.run) == (record.primary.data, record.primary.run)
        })
    }

    fn candidates(&self, now: Moment) -> Option<Candidates<'_>> {
        let nodes =
            self.nodes.iter().filter_map(|(address, sight)| Some((address, self.reachable(now, sight)?)));
        Some(Candidates { record: self.record()?, nodes: nodes.collect() })
    }
}
