//! Whose turn it is: what stands in an attempt's way, and which waiters to wake.

use super::Voter;
use crate::{
    clock::Moment,
    voter::{
        Answer, Event, Lease, LeaseId, MOST_HOLDERS, Mode, Name, Names, Ticket, holders::Holders,
        record::Vote,
    },
};

/// Readers and permits go together, but only so many at the front of a queue are looked at at once.
const MOST_AT_ONCE: usize = 256;
/// So many holders are looked for among the waiters. In a greater crowd, such a waiter wins when it next polls.
const MOST_RETRIED: usize = 8;

/// How many more leases of this kind could hold the name.
fn room(holders: &Holders, mode: Mode) -> usize {
    match mode {
        Mode::Exclusive => 1,
        Mode::Shared => usize::from(MOST_HOLDERS).saturating_sub(holders.len()).min(MOST_AT_ONCE),
        Mode::Permit { of, .. } => holders.free_numbers(of, 0).take(MOST_AT_ONCE).count(),
    }
}

/// The permit that a lease has already, which a retry must not add to.
fn own_permit(holders: &Holders, lease: LeaseId, mode: Mode) -> Option<&Vote> {
    let is_permit = matches!(mode, Mode::Permit { .. });
    is_permit.then(|| holders.of_lease(lease).find(|vote| vote.lease.mode.kind() == mode.kind()))?
}

fn number(mode: Mode) -> Option<u16> {
    if let Mode::Permit { number, .. } = mode { Some(number) } else { None }
}

impl Voter {
    /// Why an attempt gets no vote, other than for its token. With a ticket, only waiters before that count.
    pub(super) fn obstacle(
        &mut self,
        now: Moment,
        names: &Names,
        lease: Lease,
        ticket: Option<Ticket>,
    ) -> Option<Answer> {
        let last_ticket = || self.queues.last_ticket(names);
        let (mut is_queued, mut detour) = (false, None);
        for name in names.iter() {
            let holders = self.state.votes.of(name);
            let own = own_permit(holders, lease.id, lease.mode).filter(|own| own.lease.mode != lease.mode);
            let is_full = lease.mode == Mode::Shared && room(holders, lease.mode) == 0;
            let crowd = || holders.iter().next().filter(|_| is_full);
            if let Some(rival) = holders.rival(lease.id, lease.mode).or(own).or_else(crowd) {
                let free = match (lease.mode, own) {
                    _ if rival.lease.mode.kind() != lease.mode.kind() => None,
                    (_, Some(own)) => number(own.lease.mode),
                    // Attempts that collide must not all turn to the same number next.
                    (Mode::Permit { of, .. }, _) => {
                        holders.free_numbers(of, (lease.attempt.0 % u64::from(of.max(1))) as u16).next()
                    }
                    _ => None,
                };
                let held = Answer::Held { rival: rival.info(now).into(), last_ticket: last_ticket(), free };
                if free.is_none() {
                    return Some(held);
                }
                detour = Some(held);
            }
            is_queued |= !self.is_turn_of(name, lease.id, lease.mode, ticket);
        }
        if !is_queued {
            return detour;
        }
        let queued = Answer::Queued { last_ticket: last_ticket() };
        // The first waiter should have gone by now, so its wake may have been lost.
        names.iter().for_each(|name| self.stir_queue(name));
        Some(queued)
    }

    /// Whether all who wait before it could hold the name together with it. A lease that has a vote is past the queue.
    fn is_turn_of(&self, name: &Name, lease: LeaseId, mode: Mode, ticket: Option<Ticket>) -> bool {
        if !self.queues.contains(name) {
            return true;
        }
        let holders = self.state.votes.of(name);
        let has_vote = |lease| holders.of_lease(lease).next().is_some();
        let earlier = self.queues.in_order(name).take_while(|(place, _)| {
            place.lease != lease && ticket.is_none_or(|ticket| (place.ticket, place.lease) < (ticket, lease))
        });
        let mut room = None;
        has_vote(lease)
            || earlier.filter(|(place, _)| !has_vote(place.lease)).zip(1..).all(|((_, waiter), ahead)| {
                waiter.mode.kind() == mode.kind()
                    && ahead < *room.get_or_insert_with(|| self::room(holders, mode))
            })
    }

    /// Wakes the waiters at the front of a name's queue that would get a vote now.
    pub(super) fn wake_grantable(&mut self, name: &Name) {
        let (holders, mut woken) = (self.state.votes.of(name), Vec::new());
        let has_vote = |lease| holders.of_lease(lease).next().is_some();
        let mut waiting = self.queues.in_order(name).filter(|(place, _)| !has_vote(place.lease)).peekable();
        if let Some(mode) = waiting.peek().map(|(_, first)| first.mode.kind()) {
            let front = waiting.take_while(|(_, waiter)| waiter.mode.kind() == mode);
            match mode {
                Mode::Permit { of, .. } => {
                    let free = holders.free_numbers(of, 0).take(MOST_AT_ONCE);
                    woken.extend(
                        front.zip(free).map(|((place, waiter), free)| (place, waiter, mode.numbered(free))),
                    );
                }
                _ => {
                    woken.extend(front.take(room(holders, mode)).map(|(place, waiter)| (place, waiter, mode)))
                }
            }
        }
        // An acquire that was retried waits under a lease id that may have won elsewhere.
        let few = holders.iter().take(MOST_RETRIED).map(|vote| vote.lease.id);
        for (place, waiter) in few.flat_map(|lease| self.queues.of_lease(name, lease)) {
            if let Some(own) = holders.of_lease(place.lease).next()
                && waiter.voted.is_none_or(|attempt| holders.get(attempt).is_none())
            {
                woken.push((place, waiter, waiter.mode.numbered(number(own.lease.mode).unwrap_or(0))));
            }
        }
        let is_clear = |other: &Name, lease, mode, ticket| {
            self.state.votes.of(other).rival(lease, mode).is_none()
                && (other == name || self.is_turn_of(other, lease, mode, Some(ticket)))
        };
        woken.retain(|(place, waiter, mode)| {
            waiter.names.iter().all(|it| is_clear(it, place.lease, *mode, place.ticket))
        });
        woken.dedup_by_key(|(place, ..)| **place);
        for (place, waiter, mode) in woken {
            let mark = self.state.mark(&waiter.names, place.lease, mode);
            let (name, lease, ticket) = (waiter.names.first().clone(), place.lease, place.ticket);
            if let Some(open) = self.sessions.get_mut(&place.session) {
                open.events.push(Event::Wake { name, lease, ticket, mode, mark });
            }
        }
    }
}
