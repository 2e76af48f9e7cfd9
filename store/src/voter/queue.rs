//! Who waits for each name, in order. Waiters hold no votes and are never journalled: each belongs to a
//! session, and its coordinator registers it again on the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use super::{AttemptId, LeaseId, Mode, Name, Names, Owner, SessionId, Ticket};

/// Orders the waiters of a name: by ticket, with ties broken by lease id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub ticket: Ticket,
    pub lease: LeaseId,
    pub session: SessionId,
}

#[derive(Clone)]
pub struct Waiter {
    pub names: Names,
    pub mode: Mode,
    pub owner: Owner,
    /// The last attempt of this waiter that got the vote. While that vote lives, it needs no waking.
    pub voted: Option<AttemptId>,
}

#[derive(Default)]
struct Queue {
    order: BTreeMap<Place, Waiter>,
    /// A retried acquire can wait in several places under one lease id.
    by_lease: BTreeSet<(LeaseId, Ticket, SessionId)>,
}

#[derive(Default)]
pub struct Queues {
    queues: BTreeMap<Name, Queue>,
    waiters: usize,
    /// Sessions that have gone quiet. Their waiters are passed over, but keep their places.
    pub silent: BTreeSet<SessionId>,
}

impl Queues {
    pub fn waiters(&self) -> usize {
        self.waiters
    }

    pub fn contains(&self, name: &str) -> bool {
        self.queues.contains_key(name)
    }

    pub fn names_from(&self, start: Bound<&str>) -> impl Iterator<Item = &Name> {
        self.queues.range::<str, _>((start, Bound::Unbounded)).map(|(name, _)| name)
    }

    pub fn join(&mut self, place: Place, super::Waiter { names, mode, owner }: super::Waiter) {
        let waiter = Waiter { names, mode, owner, voted: None };
        for name in waiter.names.iter() {
            let queue = self.queues.entry(name.clone()).or_default();
            if queue.by_lease.insert((place.lease, place.ticket, place.session)) {
                queue.order.insert(place, waiter.clone());
                self.waiters += 1;
            }
        }
    }

    /// Returns the names whose queues it has left.
    pub fn leave(&mut self, first: &str, place: Place) -> Option<Names> {
        let names = self.leave_one(first, place)?.names;
        names.more().iter().for_each(|name| drop(self.leave_one(name, place)));
        Some(names)
    }

    fn leave_one(&mut self, name: &str, place: Place) -> Option<Waiter> {
        let queue = self.queues.get_mut(name)?;
        let waiter = queue.order.remove(&place)?;
        queue.by_lease.remove(&(place.lease, place.ticket, place.session));
        self.waiters -= 1;
        if queue.order.is_empty() {
            self.queues.remove(name);
        }
        Some(waiter)
    }

    pub fn end_session(&mut self, session: SessionId) {
        self.silent.remove(&session);
        self.queues.retain(|_, queue| {
            queue.order.retain(|place, _| place.session != session);
            queue.by_lease.retain(|place| place.2 != session);
            !queue.order.is_empty()
        });
        self.waiters = self.queues.values().map(|queue| queue.order.len()).sum();
    }

    pub fn note_vote(&mut self, names: &Names, place: Place, attempt: AttemptId) {
        for name in names.iter() {
            if let Some(waiter) = self.queues.get_mut(name).and_then(|queue| queue.order.get_mut(&place)) {
                waiter.voted = Some(attempt);
            }
        }
    }

    /// The waiters that count, first to last.
    pub fn in_order(&self, name: &str) -> impl Iterator<Item = (&Place, &Waiter)> {
        let all = self.queues.get(name).into_iter().flat_map(|queue| &queue.order);
        all.filter(|(place, _)| !self.silent.contains(&place.session))
    }

    pub fn of_lease(&self, name: &str, lease: LeaseId) -> impl Iterator<Item = (&Place, &Waiter)> {
        self.queues.get(name).into_iter().flat_map(move |queue| {
            let from = queue.by_lease.range((lease, Ticket(0), SessionId(0))..);
            from.take_while(move |place| place.0 == lease).filter_map(|&(lease, ticket, session)| {
                queue.order.get_key_value(&Place { ticket, lease, session })
            })
        })
    }

    pub fn last_ticket(&self, names: &Names) -> Ticket {
        let last = |name: &Name| Some(self.queues.get(name)?.order.last_key_value()?.0.ticket);
        names.iter().filter_map(last).max().unwrap_or_default()
    }
}
