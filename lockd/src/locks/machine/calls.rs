//! The life of a call: it is admitted, makes rounds until one settles it, and is answered or withdrawn.

use std::{collections::btree_map::Entry, time::Duration};

use lockd_store::{
    clock::Moment,
    voter::{Lease, Mode, Names, Question, RoundId, Ticket},
};

use super::{
    CallKey, Caller, Coordinator, GRACE, Now, StreamId, Timer,
    links::{Haste, Voters},
    rounds::Purpose,
};
use crate::locks::{Acquire, Call, Error, Holder, Outcome};

/// The pause before a round that found no majority is made again.
const RETRY: Duration = Duration::from_millis(10);

pub struct Pending {
    pub caller: Caller,
    pub call: Call,
    pub began: Moment,
    /// The round that it waits for.
    pub round: Option<RoundId>,
    timer: Option<Moment>,
    /// Since when its rounds have found no majority.
    pub troubled: Option<Moment>,
    /// Attempts in a row that failed with nobody holding the name.
    pub retries: u32,
    /// Its place in the queue.
    pub ticket: Option<Ticket>,
    /// Those who have said, since its last attempt, that it would get their vote.
    pub woken: Voters,
    /// Those whom an earlier round of a release may have reached, and who lack the lease for that reason.
    pub told: Voters,
    /// A wake before this starts no attempt sooner.
    pub rests_until: Moment,
    /// The holders that a revocation has found.
    #[expect(clippy::box_collection, reason = "every call has this field, and few use it")]
    pub targets: Option<Box<Vec<Holder>>>,
}

impl Coordinator {
    /// Takes a call. Its outcome comes later, unless its stream is closed first.
    pub fn call(&mut self, now: Now, caller: Caller, call: Call) {
        self.now = now;
        if let Call::Abandon { acquire: Some(id), .. } = call
            && let Some(&acquire) = self.callers.get(&Caller { id, ..caller })
        {
            self.withdraw(acquire);
        }
        match self.admit(caller, call) {
            Ok(call) => self.begin_or_hold_back(call),
            Err(refusal) => self.output.outcomes.push((caller, Outcome::Failed(refusal))),
        }
    }

    fn admit(&mut self, caller: Caller, mut call: Call) -> Result<CallKey, Error> {
        if self.stopping {
            return Err(Error::Stopping);
        }
        let Entry::Vacant(entry) = self.callers.entry(caller) else {
            return Err(Error::Invalid(format!(
                "request id {} belongs to a request that is not answered yet",
                caller.id
            )));
        };
        if let Call::Acquire(Acquire { mode: mode @ Mode::Permit { .. }, .. }) = &mut call {
            self.next_number = self.next_number.wrapping_add(1);
            *mode = mode.numbered(self.next_number);
        }
        let (began, woken) = (self.now.boot, Voters::default());
        let pending = Pending {
            caller,
            call,
            began,
            round: None,
            timer: None,
            troubled: None,
            retries: 0,
            ticket: None,
            woken,
            told: Voters::default(),
            rests_until: began,
            targets: None,
        };
        Ok(*entry.insert(self.calls.insert(pending)))
    }

    /// Withdraws a stream's acquires. Its other calls are worth finishing.
    pub fn close(&mut self, now: Now, stream: StreamId) {
        self.now = now;
        self.calls_of(stream).collect::<Vec<_>>().into_iter().for_each(|call| self.withdraw(call));
    }

    /// Whether a stream is still owed an outcome.
    pub fn has_calls_of(&self, stream: StreamId) -> bool {
        self.calls_of(stream).next().is_some()
    }

    fn calls_of(&self, stream: StreamId) -> impl Iterator<Item = CallKey> {
        self.callers.range(Caller { stream, id: 0 }..=Caller { stream, id: u64::MAX }).map(|(_, &call)| call)
    }

    /// Takes back a grant that never reached its caller.
    pub fn discard(&mut self, now: Now, names: Names, lease: Lease) {
        self.now = now;
        self.undo(self.links.all(), names, lease, Haste::Now);
    }

    /// Refuses new calls and sends waiters away. Calls that are before the voters still get their outcomes.
    pub fn stop(&mut self, now: Now) {
        self.now = now;
        self.stopping = true;
        self.output.health_changed = true;
        self.fail_idle_calls(&Error::Stopping);
    }

    /// Whether it was told to stop, and has answered every call.
    pub fn has_stopped(&self) -> bool {
        self.stopping && self.calls.is_empty()
    }

    /// Starts a call's next round, unless one is under way.
    pub(super) fn begin(&mut self, call: CallKey) {
        let Some(pending) = self.calls.get_mut(call).filter(|pending| pending.round.is_none()) else {
            return;
        };
        if let Some(due) = pending.timer.take() {
            self.timers.remove(&(due, Timer::Call(call)));
        }
        pending.woken = Voters::default();
        if self.stopping || self.membership.lost_since().is_some() {
            return self.retry(call, self.now.boot);
        }
        let (asked, call) = (self.membership.seated(), Some(call));
        let mut freed = None;
        let round = match (pending.call.clone(), pending.ticket) {
            (Call::Acquire(acquire), ticket) => self.attempt(acquire, ticket, call),
            (Call::Renew { names, lease }, _) => self.renew(names, lease, call),
            (Call::Release { names, lease }, _) => {
                self.repairable.remove(&lease.attempt);
                // Other readers may be left, and then the voters know better when to wake.
                freed = self
                    .first_waiter(names.first())
                    .filter(|_| lease.mode != Mode::Shared)
                    .zip(Some(lease.mode));
                self.ask(
                    asked,
                    Question::Release { names: names.clone(), lease },
                    Purpose::Release { names, lease },
                    call,
                )
            }
            (Call::Abandon { names, lease, .. }, _) => self.ask(
                asked,
                Question::Abandon { names: names.clone(), lease },
                Purpose::Abandon { names, lease },
                call,
            ),
            (Call::Revoke { name, at_once, .. }, _) => match pending.targets.clone() {
                Some(holders) => self.revoke(name, *holders, at_once, call),
                None => self.list(name, None, 1, call),
            },
            (Call::Check { name, token }, _) => self.check(name, token, call),
            (Call::Inspect { name }, _) => self.list(name, None, 1, call),
            (Call::List { prefix, after }, _) => self.list(prefix, after, u32::MAX, call),
        };
        if let Some(pending) = call.and_then(|call| self.calls.get_mut(call)) {
            pending.round = Some(round);
        }
        // The release and its successor's attempt travel in one batch.
        if let Some((successor, mode)) = freed {
            self.suggest(successor, mode);
            self.begin(successor);
        }
    }

    /// Has a permit try this mode's number next.
    pub(super) fn suggest(&mut self, call: CallKey, mode: Mode) {
        if let Some(Pending { call: Call::Acquire(acquire), .. }) = self.calls.get_mut(call)
            && acquire.mode.kind() == mode.kind()
        {
            acquire.mode = mode;
        }
    }

    /// Has the call's next round start at `due`.
    pub(super) fn begin_at(&mut self, call: CallKey, due: Moment) {
        if self.stopping {
            return self.finish(call, Outcome::Failed(Error::Stopping));
        }
        let Some(pending) = self.calls.get_mut(call) else { return };
        pending.round = None;
        if let Some(earlier) = pending.timer.replace(due) {
            self.timers.remove(&(earlier, Timer::Call(call)));
        }
        self.timers.insert((due, Timer::Call(call)));
    }

    /// Handles a round, begun at `began`, that found no majority.
    pub(super) fn retry(&mut self, call: CallKey, began: Moment) {
        let Some(pending) = self.calls.get_mut(call) else { return };
        let troubled = *pending.troubled.get_or_insert(began);
        if self.now.boot - self.membership.lost_since().map_or(troubled, |lost| lost.min(troubled)) < GRACE {
            self.begin_at(call, self.now.boot + RETRY);
        } else {
            self.finish(call, Outcome::Failed(self.no_quorum()));
        }
    }

    pub(super) fn fail_idle_calls(&mut self, error: &Error) {
        let idle = self.calls.iter().filter(|(_, pending)| pending.round.is_none());
        for call in idle.map(|(call, _)| call).collect::<Vec<_>>() {
            self.finish(call, Outcome::Failed(error.clone()));
        }
    }

    pub(super) fn finish(&mut self, call: CallKey, outcome: Outcome) {
        let haste = if matches!(outcome, Outcome::Granted(_)) { Haste::Soon } else { Haste::Now };
        if let Some(pending) = self.forget(call, haste) {
            self.tally.note(&pending.call, &outcome, self.now.boot - pending.began, pending.ticket.is_some());
            self.output.outcomes.push((pending.caller, outcome));
        }
    }

    /// Drops an acquire without a word, and undoes its attempt.
    fn withdraw(&mut self, call: CallKey) {
        if self.calls.get(call).is_some_and(|pending| matches!(pending.call, Call::Acquire(_)))
            && let Some(id) = self.forget(call, Haste::Now).and_then(|pending| pending.round)
            && let Some(mut round) = self.rounds.take(id)
        {
            self.settle(&mut round);
            self.undo_attempt(&mut round, Haste::Now);
        }
    }

    fn forget(&mut self, call: CallKey, haste: Haste) -> Option<Pending> {
        let pending = self.calls.remove(call)?;
        self.callers.remove(&pending.caller);
        if let Some(due) = pending.timer {
            self.timers.remove(&(due, Timer::Call(call)));
        }
        if let (Call::Acquire(acquire), Some(ticket)) = (&pending.call, pending.ticket) {
            self.leave_queue(acquire.names.first(), (ticket, acquire.lease), haste);
        }
        Some(pending)
    }
}
