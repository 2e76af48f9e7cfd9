//! This node's waiters. The voters keep the order across nodes, and wake whoever is first.

use std::{collections::BTreeMap, time::Duration};

use lockd_store::voter::{Answer, LeaseId, Mode, Name, Op, Ticket, Token, Waiter};

use super::{CallKey, Coordinator, links::Haste, rounds::Round};
use crate::locks::{Acquire, Call, Error, Outcome};

/// This node's first waiter for a name tries this often unwoken, in case a message was lost.
const POLL: Duration = Duration::from_secs(1);

pub type Place = (Ticket, LeaseId);
pub type Queue = BTreeMap<Place, CallKey>;

impl Coordinator {
    /// Has an acquire wait after a failed attempt.
    pub(super) fn wait(&mut self, call: CallKey, round: &Round) {
        let Some(pending) = self.calls.get_mut(call) else { return };
        pending.retries = 0;
        let mut last = Ticket(0);
        for (voter, answer) in &round.others {
            match answer {
                Answer::Held { last_ticket, .. } | Answer::Queued { last_ticket } => {
                    last = last.max(*last_ticket)
                }
                // Nothing changes there, so no wake would come.
                Answer::LowToken { .. } => pending.woken.insert(*voter),
                _ => {}
            }
        }
        let (queued, woken) = (pending.ticket.is_some(), pending.woken.len());
        if !queued && self.waiters >= self.limits.waiters {
            let cause = format!("this node has {} waiters, which is its limit (max-waiters)", self.waiters);
            return self.finish(call, Outcome::Failed(Error::Limit(cause)));
        } else if !queued {
            self.join_queue(call, last);
        }
        if woken >= self.links.majority() { self.rise(call) } else { self.sleep(call) }
    }

    fn join_queue(&mut self, call: CallKey, last: Ticket) {
        let fresh = Ticket(self.wall_number().max(last.max(self.highest_ticket).0.saturating_add(1)));
        let Some(pending) = self.calls.get_mut(call) else { return };
        let Call::Acquire(acquire) = &pending.call else { return };
        let (waiter, lease) = (waiter(acquire), acquire.lease);
        let queue = self.queues.entry(acquire.names.first().clone()).or_default();
        // Until the voters know of one waiter here, a newcomer could take the lock ahead of it.
        let haste = if queue.is_empty() { Haste::Now } else { Haste::Soon };
        // A made-up ticket above all others would push every later one up after it.
        let kept = acquire.ticket.filter(|&ticket| ticket < fresh && !queue.contains_key(&(ticket, lease)));
        let ticket = kept.unwrap_or(fresh);
        self.highest_ticket = fresh;
        queue.insert((ticket, lease), call);
        pending.ticket = Some(ticket);
        self.waiters += 1;
        self.contention.note(acquire.names.first());
        self.links.send_to(self.links.reachable(), Op::Wait { waiter, lease, ticket }, haste);
        self.output.outcomes.push((pending.caller, Outcome::Queued(ticket)));
    }

    /// Sets a waiter's next unwoken attempt. The last, when its wait ends, learns who holds the lock then.
    fn sleep(&mut self, call: CallKey) {
        let Some(pending) = self.calls.get(call).filter(|pending| pending.round.is_none()) else { return };
        let Call::Acquire(acquire) = &pending.call else { return };
        let until = pending.began + acquire.wait;
        let is_first = self.first_waiter(acquire.names.first()) == Some(call);
        self.begin_at(call, if is_first { until.min(self.now.boot + POLL) } else { until });
    }

    pub(super) fn first_waiter(&self, name: &str) -> Option<CallKey> {
        self.queues.get(name)?.first_key_value().map(|(_, &call)| call)
    }

    pub(super) fn leave_queue(&mut self, name: &Name, place @ (ticket, lease): Place, haste: Haste) {
        self.links.send_to(self.links.reachable(), Op::Leave { name: name.clone(), lease, ticket }, haste);
        self.waiters -= 1;
        let Some(queue) = self.queues.get_mut(name) else { return };
        queue.remove(&place);
        match queue.first_key_value() {
            None => drop(self.queues.remove(name)),
            Some((first, &call)) if *first > place && !self.stopping => self.sleep(call),
            Some(_) => {}
        }
    }

    pub(super) fn wake(
        &mut self,
        voter: usize,
        name: Name,
        place @ (ticket, lease): Place,
        mode: Mode,
        mark: Token,
    ) {
        self.highest_token = self.highest_token.max(mark);
        let Some(&call) = self.queues.get(&name).and_then(|queue| queue.get(&place)) else {
            return self.links.send(voter, Op::Leave { name, lease, ticket }, Haste::Now);
        };
        self.suggest(call, mode);
        let Some(pending) = self.calls.get_mut(call) else { return };
        pending.woken.insert(voter);
        if pending.woken.len() >= self.links.majority() {
            self.rise(call);
        }
    }

    fn rise(&mut self, call: CallKey) {
        match self
            .calls
            .get(call)
            .filter(|pending| pending.round.is_none())
            .map(|pending| pending.rests_until)
        {
            Some(until) if until > self.now.boot => self.begin_at(call, until),
            _ => self.begin(call),
        }
    }

    /// A voter forgets a node's waiters and watches when their connection ends.
    pub(super) fn register_waiters(&mut self, voter: usize) {
        for (&(ticket, lease), call) in self.queues.values().flatten() {
            if let Some(Call::Acquire(acquire)) = self.calls.get(*call).map(|pending| &pending.call) {
                self.links.send(voter, Op::Wait { waiter: waiter(acquire), lease, ticket }, Haste::Now);
            }
        }
        for name in &self.watched {
            self.links.send(voter, Op::Watch(name.clone()), Haste::Now);
            self.output.changed.push(name.clone());
        }
    }
}

fn waiter(acquire: &Acquire) -> Waiter {
    Waiter { names: acquire.names.clone(), mode: acquire.mode, owner: acquire.owner.clone() }
}
