//! The rules for giving, extending and removing votes.

use super::{MOST_ABANDONED, Voter};
use crate::{
    clock::Moment,
    voter::{
        Answer, Ballot, Lease, LeaseId, Name, SessionId, Ticket, Token, VoteInfo,
        queue::Place,
        record::{Record, Vote},
    },
};

impl Voter {
    pub(super) fn vote(
        &mut self,
        now: Moment,
        session: SessionId,
        ballot: Ballot,
        ticket: Option<Ticket>,
    ) -> Answer {
        let Ballot { name, lease, .. } = &ballot;
        if self.abandoned.contains(&lease.id) || lease.token > Token::MAX {
            return Answer::No;
        }
        self.expire(now, name);
        if let Some(held) = self.held_against(now, name, lease.id) {
            return held;
        }
        let first = self.queues.in_order(name).next().map(|(place, _)| *place);
        if let Some(first) = first
            && first.lease != lease.id
            && ticket.is_none_or(|ticket| (first.ticket, first.lease) < (ticket, lease.id))
            // A lease that has a vote already is past the queue.
            && self.state.votes.of(name).is_empty()
        {
            // The first waiter should have taken a free name, so its wake may have been lost.
            self.stir(name);
            return Answer::Queued { last_ticket: self.queues.last_ticket(name) };
        }
        if lease.token <= self.state.highest_mark() && lease.token <= self.state.mark(name) {
            return Answer::LowToken { mark: self.state.mark(name) };
        }
        let covered = self.is_covered(&ballot);
        if let Some(ticket) = ticket {
            self.queues.note_vote(name, Place { ticket, lease: lease.id, session }, lease.attempt);
            if !covered {
                self.cover(now, &ballot);
            }
        }
        self.stir(name);
        self.install(now, ballot);
        self.output.sync |= !covered;
        Answer::Yes
    }

    pub(super) fn renew(&mut self, now: Moment, name: Name, lease: Lease) -> Answer {
        self.expire(now, &name);
        let Some(vote) = self.state.votes.of(&name).iter().find(|vote| vote.lease == lease && !vote.copied)
        else {
            let lacking = Answer::Lacking { mark: self.state.mark(&name) };
            return self.held_against(now, &name, lease.id).unwrap_or(lacking);
        };
        let answer = Answer::Renewed { ttl: vote.ttl, owner: vote.owner.clone() };
        let deadline = vote.deadline.max(now + vote.ttl.duration());
        self.record(Record::Put(name, Vote { deadline, ..vote.clone() }));
        answer
    }

    /// An unmoved mark proves that no rival has had this voter's vote since it said that it lacked this one.
    pub(super) fn repair(&mut self, now: Moment, ballot: Ballot, mark: Token) {
        self.expire(now, &ballot.name);
        if self.state.mark(&ballot.name) == mark
            && self.held_against(now, &ballot.name, ballot.lease.id).is_none()
        {
            self.install(now, ballot);
            self.output.sync = true;
        }
    }

    /// Spares later tokens: the caller may have used the lease id again, and this release may be late.
    pub(super) fn release(&mut self, now: Moment, name: &Name, lease: Lease) -> Answer {
        let mut was_live = false;
        self.remove(name, |vote| {
            was_live |= vote.lease == lease && vote.deadline > now;
            vote.lease.id == lease.id && vote.lease.token <= lease.token
        });
        if was_live { Answer::Yes } else { Answer::No }
    }

    pub(super) fn abandon(&mut self, name: &Name, lease: LeaseId) -> Answer {
        self.remove(name, |vote| vote.lease.id == lease);
        if self.abandoned.insert(lease) {
            self.abandoned_in_order.push_back(lease);
        }
        if self.abandoned.len() > MOST_ABANDONED
            && let Some(oldest) = self.abandoned_in_order.pop_front()
        {
            self.abandoned.remove(&oldest);
        }
        Answer::Yes
    }

    /// Expiry is journalled like any removal, so that a reboot cannot revive a vote beside its successor.
    pub(super) fn expire(&mut self, now: Moment, name: &Name) {
        if self.state.votes.deadline().is_some_and(|deadline| deadline <= now) {
            self.remove(name, |vote| vote.deadline <= now);
        }
    }

    pub(super) fn remove(&mut self, name: &Name, mut doomed: impl FnMut(&Vote) -> bool) {
        let votes = self.state.votes.of(name).iter();
        for attempt in votes.filter(|vote| doomed(vote)).map(|vote| vote.lease.attempt).collect::<Vec<_>>() {
            self.record(Record::Remove(name.clone(), attempt));
            self.stir(name);
        }
    }

    /// The caller sees to it that no answer relies on the vote before it, or a cover for it, is on disk.
    fn install(&mut self, now: Moment, Ballot { name, lease, ttl, owner }: Ballot) {
        let vote = Vote { lease, deadline: now + ttl.duration(), ttl, copied: false, owner };
        self.record(Record::Put(name, vote));
    }

    fn held_against(&self, now: Moment, name: &str, lease: LeaseId) -> Option<Answer> {
        let rivals = self.state.votes.of(name).iter().filter(|vote| vote.lease.id != lease);
        let rival = rivals.max_by_key(|vote| vote.lease.token)?.info(now);
        Some(Answer::Held { rival, last_ticket: self.queues.last_ticket(name) })
    }
}

impl Vote {
    pub(super) fn info(&self, now: Moment) -> VoteInfo {
        VoteInfo { lease: self.lease, owner: self.owner.clone(), ttl: self.ttl, left: self.deadline - now }
    }
}
