//! The voter as a state machine: requests and the time go in, records and events come out.

mod covering;
mod listing;
mod membership;
mod revoking;
mod turns;
mod voting;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    mem,
    ops::Bound,
    time::Duration,
};

use super::{
    Answer, AttemptId, CacheId, CoordinatorId, Event, LeaseId, Name, Names, Op, Question, Request, SessionId,
    State, View, VoterId,
    queue::{Place, Queues},
    record::{Identity, Record},
};
use crate::clock::{BootId, Moment};

/// The waiters of a session that has been quiet for this long are passed over until it speaks again.
const LIVENESS: Duration = Duration::from_millis(500);
/// A session that has been quiet for this long is ended.
const SESSION_LIMIT: Duration = Duration::from_secs(5);
/// So many names expire in one tick at most, so that a wave of them does not hold up answers.
const EXPIRIES_PER_TICK: usize = 2048;
/// So many abandoned lease ids are remembered. Forgetting one risks only a vote that nobody will release.
const MOST_ABANDONED: usize = 1 << 16;

/// What the driver must do, in this order.
#[derive(Default)]
pub struct Output {
    /// To append to the journal as one frame, if not empty.
    pub records: Vec<u8>,
    /// Whether the journal must be on disk before any event leaves.
    pub sync: bool,
    /// To send.
    pub events: Vec<(SessionId, Vec<Event>)>,
    /// Connections to close.
    pub ended: Vec<SessionId>,
}

#[derive(Default)]
struct Session {
    coordinator: Option<CoordinatorId>,
    cache: Option<CacheId>,
    heard: Moment,
    most_votes: Option<u64>,
    events: Vec<Event>,
    watched: BTreeSet<Name>,
}

/// Why a lease id gets no more votes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Refusal {
    Abandoned,
    Revoked,
}

/// One voter.
pub struct Voter {
    state: State,
    identity: Identity,
    view: View,
    queues: Queues,
    sessions: BTreeMap<SessionId, Session>,
    abandoned: HashMap<LeaseId, Refusal>,
    abandoned_in_order: VecDeque<LeaseId>,
    /// The latest votes that were undone, each with when to forget it.
    undone: VecDeque<(AttemptId, Moment)>,
    /// When to lift each cover, earliest first.
    covered: VecDeque<(Moment, Name)>,
    /// Names on which a waiter may have become grantable.
    stirred: BTreeSet<Name>,
    /// Watched names that have changed.
    changed: BTreeSet<Name>,
    /// Whether any session has ever watched one.
    is_watched: bool,
    output: Output,
}

impl Voter {
    /// Continues from a replayed journal. An empty one makes a new voter, named `fresh_id`.
    pub fn start(state: State, fresh_id: VoterId, boot: BootId, now: Moment) -> Self {
        let identity = state.identity.clone().unwrap_or(Identity { id: fresh_id, ..Identity::default() });
        let mut voter = Self {
            state,
            identity: Identity::default(),
            view: View::default(),
            queues: Queues::default(),
            sessions: BTreeMap::new(),
            abandoned: HashMap::new(),
            abandoned_in_order: VecDeque::new(),
            undone: VecDeque::new(),
            covered: VecDeque::new(),
            stirred: BTreeSet::new(),
            changed: BTreeSet::new(),
            is_watched: false,
            output: Output::default(),
        };
        voter.set_identity(identity);
        voter.record_synced(Record::Boot { id: boot, now });
        voter
    }

    /// What a snapshot is taken of.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Begins a session. Its id must be greater than those of earlier sessions.
    pub fn open_session(&mut self, now: Moment, session: SessionId) {
        self.sessions.insert(session, Session { heard: now, ..Session::default() });
    }

    /// Ends a session, and drops its waiters.
    pub fn end_session(&mut self, session: SessionId) {
        if self.sessions.remove(&session).is_some() {
            self.queues.end_session(session);
            self.stir_all();
            self.output.ended.push(session);
        }
    }

    /// Takes one batch.
    pub fn handle(&mut self, now: Moment, session: SessionId, request: Request) {
        let Some(open) = self.sessions.get_mut(&session) else { return };
        open.heard = now;
        open.events.reserve(request.ops.len());
        if self.queues.silent.remove(&session) {
            self.stir_all();
        }
        for op in request.ops {
            let in_view = request.view == self.view;
            match op {
                Op::Ping(coordinator, cache) => self.ping(session, coordinator, cache),
                Op::Enlist(roster) => self.enlist(session, roster),
                Op::Ask(round, question) => {
                    let answer = self.answer(now, session, in_view, question);
                    self.send(session, Event::Answer(round, answer));
                }
                Op::Undo { names, attempt } => self.undo(now, &names, attempt),
                Op::Repair { ballot, witness } if in_view && self.is_voting() => {
                    self.repair(now, ballot, witness)
                }
                Op::Repair { .. } => {}
                Op::Wait { waiter, lease, ticket } => {
                    let names = waiter.names.clone();
                    self.queues.join(Place { ticket, lease, session }, waiter);
                    names.iter().for_each(|name| self.stir(name));
                }
                Op::Leave { name, lease, ticket } => {
                    let left = self.queues.leave(&name, Place { ticket, lease, session });
                    left.iter().flat_map(Names::iter).for_each(|name| self.stir(name));
                }
                Op::Limit(most) => {
                    _ = self.sessions.entry(session).and_modify(|open| open.most_votes = Some(most))
                }
                Op::Watch(name) => {
                    self.is_watched = true;
                    self.sessions.entry(session).and_modify(|open| _ = open.watched.insert(name));
                }
                Op::Unwatch(name) => {
                    _ = self.sessions.entry(session).and_modify(|open| _ = open.watched.remove(&name))
                }
            }
        }
    }

    fn answer(&mut self, now: Moment, session: SessionId, in_view: bool, question: Question) -> Answer {
        let (voting, joining) = (in_view && self.is_voting(), in_view && !self.is_voting());
        match question {
            Question::Vote { ballot, ticket } if voting => self.vote(now, session, ballot, ticket),
            Question::Renew { names, lease } if voting => self.renew(now, &names, lease),
            Question::Revoke { name, leases, at_once } if voting => self.revoke(now, &name, leases, at_once),
            Question::Check { name, token } if voting => self.check(now, &name, token),
            // Letting go is safe under any roster.
            Question::Release { names, lease } => self.release(now, &names, lease),
            Question::Abandon { names, lease } => self.abandon(&names, lease),
            Question::List { prefix, after, most } if in_view => self.list(now, &prefix, after, most),
            Question::Import(page) if joining => self.import(now, *page),
            Question::Admit(deployment) if joining => self.admit(deployment),
            _ => Answer::Refused,
        }
    }

    fn ping(&mut self, session: SessionId, coordinator: CoordinatorId, cache: Option<CacheId>) {
        // What an abandoned connection still carries would otherwise arrive after what replaced it.
        let earlier = self.sessions.range(..session).find(|(_, open)| open.coordinator == Some(coordinator));
        if let Some((&earlier, _)) = earlier {
            self.end_session(earlier);
        }
        self.sessions
            .entry(session)
            .and_modify(|open| (open.coordinator, open.cache) = (Some(coordinator), cache));
        self.send(session, self.status());
    }

    /// Expires votes, covers and sessions. Call it at [`Self::deadline`], after handling all input at hand.
    pub fn tick(&mut self, now: Moment) {
        self.lift_covers(now);
        for _ in 0..EXPIRIES_PER_TICK {
            let Some(name) = self.state.votes.next_expired(now) else { break };
            self.expire(now, &name);
        }
        let quiet = self.sessions.iter().filter(|(_, open)| now - open.heard >= LIVENESS);
        for (session, heard) in quiet.map(|(&session, open)| (session, open.heard)).collect::<Vec<_>>() {
            if now - heard >= SESSION_LIMIT {
                self.end_session(session);
            } else if self.queues.silent.insert(session) {
                self.stir_all();
            }
        }
    }

    /// When [`Self::tick`] next has work.
    pub fn deadline(&self) -> Option<Moment> {
        let sessions = self.sessions.iter().map(|(session, open)| {
            open.heard + if self.queues.silent.contains(session) { SESSION_LIMIT } else { LIVENESS }
        });
        sessions.chain(self.state.votes.deadline()).chain(self.covered.front().map(|(end, _)| *end)).min()
    }

    /// Takes all that has come of the calls since the last one.
    pub fn take_output(&mut self) -> Output {
        for name in mem::take(&mut self.stirred) {
            self.wake_grantable(&name);
        }
        for name in mem::take(&mut self.changed) {
            let watchers = self.sessions.values_mut().filter(|open| open.watched.contains(&name));
            watchers.for_each(|open| open.events.push(Event::Changed(name.clone())));
        }
        let pending = self.sessions.iter_mut().filter(|(_, open)| !open.events.is_empty());
        self.output.events.extend(pending.map(|(&session, open)| (session, mem::take(&mut open.events))));
        mem::take(&mut self.output)
    }

    /// Notes that a name's votes or waiters have changed.
    fn stir(&mut self, name: &Name) {
        self.stir_queue(name);
        if self.is_watched && self.sessions.values().any(|open| open.watched.contains(name)) {
            self.changed.insert(name.clone());
        }
    }

    fn stir_queue(&mut self, name: &Name) {
        if self.queues.contains(name) {
            self.stirred.insert(name.clone());
        }
    }

    fn stir_all(&mut self) {
        self.stirred.extend(self.queues.names_from(Bound::Unbounded).cloned());
    }

    fn send(&mut self, session: SessionId, event: Event) {
        if let Some(open) = self.sessions.get_mut(&session) {
            open.events.push(event);
        }
    }

    /// Makes a change that a power cut may take back, though never ahead of a later change.
    fn record(&mut self, record: Record) {
        record.encode(&mut self.output.records);
        self.state.apply(record);
    }

    /// Makes a change that is on disk before anything is said.
    fn record_synced(&mut self, record: Record) {
        self.record(record);
        self.output.sync = true;
    }
}
