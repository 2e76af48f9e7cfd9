//! The coordinator as a state machine: calls, voters' events and the time go in; requests and outcomes
//! come out. It keeps nothing that a restart may not lose.

mod acquiring;
mod calls;
mod keeping;
mod links;
mod listing;
mod membership;
mod overload;
mod revoking;
mod rounds;
mod tally;
#[cfg(test)]
mod tests;
mod waiting;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    time::Duration,
};

use foldhash::HashMap;
use lockd_store::{
    clock::Moment,
    voter::{AttemptId, CacheId, CoordinatorId, Event, Lease, Name, Names, Op, RoundId, Ticket, Token},
};
use slotmap::SlotMap;

pub use self::tally::Tally;
use self::{
    calls::Pending,
    links::{Batch, Haste, Links},
    membership::Membership,
    rounds::Rounds,
    tally::Contention,
    waiting::Queue,
};
use super::Outcome;
use crate::config::Limits;

/// Voters hear from a coordinator at least this often, which keeps its waiters in their queues.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// A round, or a link, that gets no answer for this long is given up.
const ANSWER_LIMIT: Duration = Duration::from_millis(1500);
/// Calls outwait a lack of quorum for this long, which covers a reconnection or a change of roster.
const GRACE: Duration = Duration::from_millis(500);

/// The time on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub boot: Moment,
    /// Microseconds since 1970. It only suggests tokens and tickets, and may be anything.
    pub wall: u64,
}

/// One plain call, or one stream of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u64);

/// Names a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller {
    pub stream: StreamId,
    pub id: u64,
}

slotmap::new_key_type! {
    /// A call that has been admitted.
    struct CallKey;
}

/// What the driver must do. Voters are numbered by their place in the list.
#[derive(Default)]
pub struct Output {
    /// Connections to close and make anew.
    pub dropped: Vec<usize>,
    pub batches: Vec<Batch>,
    pub outcomes: Vec<(Caller, Outcome)>,
    /// A voter votes again, and lacks the leases that were granted without it.
    pub voter_returned: bool,
    /// Watched names that may have changed.
    pub changed: Vec<Name>,
    /// The tokens of leases that have been revoked.
    pub revoked: Vec<Token>,
    /// Whether [`Coordinator::health`] may have changed.
    pub health_changed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// Start the call's next round.
    Call(CallKey),
    /// Judge the round by the answers at hand.
    Round(RoundId),
    /// Renew a lease that one voter refused, in order to repair it.
    Mend(AttemptId),
}

pub struct Coordinator {
    id: CoordinatorId,
    /// The cache that this node uses. Voters pass it on to the other nodes.
    pub cache: Option<CacheId>,
    pub limits: Limits,
    now: Now,
    random: fastrand::Rng,
    links: Links,
    membership: Membership,
    calls: SlotMap<CallKey, Pending>,
    callers: BTreeMap<Caller, CallKey>,
    /// A round stays after its verdict, until every voter has answered.
    rounds: Rounds,
    /// How many calls wait for a round.
    asking: usize,
    /// New acquires and reads that are held back, oldest first.
    backlog: VecDeque<CallKey>,
    /// This node's waiters, by their first names.
    queues: BTreeMap<Name, Queue>,
    waiters: usize,
    /// Leases that may be repaired. Those that wait for a mend are given in full. A release strikes its lease
    /// off, so that no repair follows it.
    repairable: HashMap<AttemptId, Option<Box<(Names, Lease)>>>,
    watched: BTreeSet<Name>,
    highest_token: Token,
    highest_ticket: Ticket,
    /// Permits try the numbers in turn, so that this node's attempts do not collide.
    next_number: u16,
    timers: BTreeSet<(Moment, Timer)>,
    next_heartbeat: Moment,
    stopping: bool,
    tally: Tally,
    contention: Contention,
    output: Output,
}

impl Coordinator {
    /// `voters` are addresses, for messages only. No two runs may have one seed.
    pub fn new(voters: &[String], seed: u64, now: Now) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            id: CoordinatorId(random.u64(..)),
            cache: None,
            next_number: random.u16(..),
            now,
            random,
            links: Links::new(voters),
            membership: Membership::new(now.boot),
            calls: SlotMap::with_key(),
            callers: BTreeMap::new(),
            rounds: Rounds::default(),
            asking: 0,
            queues: BTreeMap::new(),
            waiters: 0,
            repairable: HashMap::default(),
            watched: BTreeSet::new(),
            highest_token: Token(0),
            highest_ticket: Ticket(0),
            timers: BTreeSet::new(),
            next_heartbeat: now.boot,
            stopping: false,
            limits: Limits::default(),
            backlog: VecDeque::new(),
            tally: Tally::default(),
            contention: Contention::default(),
            output: Output::default(),
        }
    }

    /// A connection to a voter has been made.
    pub fn link_up(&mut self, now: Now, voter: usize) {
        self.now = now;
        self.links.open(voter);
        self.links.send(voter, Op::Limit(self.limits.leases_per_client as u64), Haste::Now);
        self.links.send(voter, Op::Ping(self.id, self.cache), Haste::Now);
    }

    /// A connection to a voter has ended, or could not be made.
    pub fn link_down(&mut self, now: Now, voter: usize, cause: String) {
        self.now = now;
        self.output.health_changed = true;
        if self.links.close(voter, cause) {
            self.membership.stop_joining();
            self.review_membership();
            self.expect_nothing_from(voter);
        }
    }

    /// Takes a voter's batch. The clock must have been read after it arrived.
    pub fn handle(&mut self, now: Now, voter: usize, events: Vec<Event>) {
        self.now = now;
        if !self.links.hear(voter) {
            return;
        }
        for event in events {
            match event {
                Event::Answer(round, answer) => self.take_answer(voter, round, answer),
                Event::Status(status) => self.take_status(voter, *status),
                Event::Wake { name, lease, ticket, mode, mark } => {
                    self.wake(voter, name, (ticket, lease), mode, mark)
                }
                Event::Changed(name) => self.output.changed.push(name),
                Event::Revoked(tokens) => self.output.revoked.extend(tokens),
            }
        }
    }

    /// Has a name's changes reported, or no longer.
    pub fn set_watched(&mut self, name: Name, is_watched: bool) {
        let op = if is_watched { Op::Watch(name.clone()) } else { Op::Unwatch(name.clone()) };
        self.links.send_to(self.links.reachable(), op, Haste::Now);
        _ = if is_watched { self.watched.insert(name) } else { self.watched.remove(&name) };
    }

    /// Does what is due. Call it at [`Self::deadline`], after handling all input at hand.
    pub fn tick(&mut self, now: Now) {
        self.now = now;
        self.rounds.trim();
        if now.boot >= self.next_heartbeat {
            self.next_heartbeat = now.boot + HEARTBEAT;
            self.heartbeat();
        }
        while let Some(&(due, timer)) = self.timers.first()
            && due <= now.boot
        {
            self.timers.pop_first();
            match timer {
                Timer::Call(call) => self.begin(call),
                Timer::Round(round) => self.review(round),
                Timer::Mend(attempt) => self.mend(attempt),
            }
        }
        self.work_off_backlog();
    }

    fn heartbeat(&mut self) {
        for voter in self.links.silent_for(ANSWER_LIMIT, self.now.boot).iter() {
            self.link_down(self.now, voter, format!("it has not answered for {ANSWER_LIMIT:?}"));
            self.output.dropped.push(voter);
        }
        self.links.send_to(self.links.connected(), Op::Ping(self.id, self.cache), Haste::Now);
        self.expire_rounds();
        self.shrink();
        self.contention.fade(self.now.boot);
        self.review_membership();
        if self.membership.lost_since().is_some_and(|since| self.now.boot - since >= GRACE) {
            self.fail_idle_calls(&self.no_quorum());
        }
    }

    /// Gives back what a burst made the tables grow by.
    fn shrink(&mut self) {
        self.rounds.shrink();
        self.repairable.shrink_to(overload::MOST_ASKING);
        self.backlog.shrink_to(4 * self.backlog.len());
        if self.calls.is_empty() && self.rounds.oldest().is_none() && self.backlog.is_empty() {
            self.calls = SlotMap::with_key();
        }
    }

    /// When [`Self::tick`] or [`Self::take_output`] next has work.
    pub fn deadline(&self) -> Moment {
        let timer = self.timers.first().map(|&(due, _)| due);
        [timer, self.links.flush_by()].into_iter().flatten().fold(self.next_heartbeat, Moment::min)
    }

    /// Takes all that has come of the input since the last time.
    pub fn take_output(&mut self) -> Output {
        self.output.batches = self.links.take_batches(self.now.boot);
        mem::take(&mut self.output)
    }

    /// Whether it remembers nothing of any call.
    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        let tables =
            [self.calls.len(), self.callers.len(), self.queues.len(), self.waiters, self.repairable.len()];
        let calls_timers = self.timers.iter().filter(|(_, timer)| matches!(timer, Timer::Call(_)));
        tables == [0; 5] && self.rounds.oldest().is_none() && self.asking == 0 && calls_timers.count() == 0
    }

    /// The wall clock as a token or a ticket. The cap leaves room above a clock that is far ahead.
    fn wall_number(&self) -> u64 {
        self.now.wall.min(1 << 52)
    }
}
