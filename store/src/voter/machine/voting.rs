//! The rules for giving, extending and removing votes.

use std::time::Duration;

use super::{MOST_ABANDONED, Refusal, Voter};
use crate::{
    clock::Moment,
    voter::{
        Answer, AttemptId, Ballot, Lease, LeaseId, Name, Names, SessionId, Ticket, Token, Ttl, VoteInfo,
        queue::Place,
        record::{Record, Standing, Vote},
    },
};

/// No coordinator waits as long for the answer to a release.
const UNDONE_FOR: Duration = Duration::from_secs(2);
const MOST_UNDONE: usize = 1024;

impl Voter {
    pub(super) fn vote(
        &mut self,
        now: Moment,
        session: SessionId,
        ballot: Ballot,
        ticket: Option<Ticket>,
    ) -> Answer {
        let Ballot { names, lease, .. } = &ballot;
        if self.abandoned.contains_key(&lease.id) || lease.token > Token::MAX || !lease.mode.is_valid() {
            return Answer::No;
        }
        self.expire_all(now, names);
        let most = self.sessions.get(&session).and_then(|open| open.most_votes);
        if most.is_some_and(|most| self.state.shares.of(&ballot.owner) + names.more().len() as u64 >= most)
            // A retry must still learn of its lease.
            && !names.iter().all(|name| self.state.votes.of(name).of_lease(lease.id).next().is_some())
        {
            return Answer::Surfeit;
        }
        if let Some(obstacle) = self.obstacle(now, names, *lease, ticket) {
            return obstacle;
        }
        // Mostly the token is the highest yet, and then the mark need not be fetched.
        if lease.token <= self.state.marks.highest()
            && lease.token <= self.state.mark(names, lease.id, lease.mode)
        {
            return Answer::LowToken { mark: self.state.mark(names, lease.id, lease.mode) };
        }
        let covered = self.is_covered(&ballot);
        if let Some(ticket) = ticket {
            self.queues.note_vote(names, Place { ticket, lease: lease.id, session }, lease.attempt);
            if !covered {
                self.cover(now, &ballot);
            }
        }
        self.install(now, ballot);
        self.output.sync |= !covered;
        Answer::Yes
    }

    fn own_vote(&self, name: &str, lease: Lease) -> Option<&Vote> {
        self.state.votes.of(name).get(lease.attempt).filter(|vote| vote.lease == lease)
    }

    pub(super) fn renew(&mut self, now: Moment, names: &Names, lease: Lease) -> Answer {
        self.expire_all(now, names);
        let can_renew = |name: &Name| self.own_vote(name, lease).is_some_and(Vote::is_renewable);
        // Several names are renewed all or none.
        if (names.more().is_empty() || names.iter().all(can_renew))
            && let Some(renewed) = names.iter().fold(None, |_, name| self.prolong(now, name, lease))
        {
            return renewed;
        }
        let is_revoked =
            |name: &Name| self.own_vote(name, lease).is_some_and(|vote| vote.standing == Standing::Revoked);
        if names.iter().any(is_revoked) || self.abandoned.get(&lease.id) == Some(&Refusal::Revoked) {
            return Answer::Revoked;
        }
        let lacking = Answer::Lacking { witness: self.state.witness(names, lease.mode) };
        self.held_against(now, names, lease).unwrap_or(lacking)
    }

    /// Does what its record does, but for raising marks that the vote has passed already.
    fn prolong(&mut self, now: Moment, name: &Name, lease: Lease) -> Option<Answer> {
        let vote = self.state.votes.prolong(name, lease.attempt, |vote| {
            (vote.lease == lease && vote.is_renewable()).then(|| Vote {
                deadline: vote.deadline.max(now + vote.ttl.duration()),
                hold: vote.hold.as_ref().and_then(|hold| hold.rest(now)),
                ..vote.clone()
            })
        })?;
        let hold = Ttl::from_millis(vote.hold_left(now).as_micros().div_ceil(1000) as u32);
        let answer = Answer::Renewed { ttl: vote.ttl, hold, owner: vote.owner.clone() };
        Record::put(name.clone(), vote).encode(&mut self.output.records);
        Some(answer)
    }

    /// An unmoved witness proves that no rival has had this voter's vote since it said that it lacked this one.
    pub(super) fn repair(&mut self, now: Moment, ballot: Ballot, witness: u64) {
        let Ballot { ref names, lease, .. } = ballot;
        self.expire_all(now, names);
        let has_ended =
            |name: &Name| self.own_vote(name, lease).is_some_and(|vote| vote.standing != Standing::Live);
        if self.state.witness(names, lease.mode) == witness
            && self.held_against(now, names, lease).is_none()
            && !self.abandoned.contains_key(&lease.id)
            && !names.iter().any(has_ended)
        {
            self.install(now, ballot);
            self.output.sync = true;
        }
    }

    /// Spares later tokens: the caller may have used the lease id again, and this release may be late.
    pub(super) fn release(&mut self, now: Moment, names: &Names, lease: Lease) -> Answer {
        let mut was_live = true;
        for name in names.iter() {
            let holders = self.state.votes.of(name);
            let own = holders.get(lease.attempt).filter(|vote| vote.lease == lease);
            let is_plain = own.is_some_and(|vote| vote.hold.is_none()) && holders.len() == 1;
            was_live &= match own {
                Some(vote) => vote.deadline > now && vote.standing != Standing::Released,
                None => self.take_undone(now, lease.attempt),
            };
            if is_plain {
                self.record(Record::Remove(name.clone(), lease.attempt));
                self.stir(name);
                continue;
            }
            let is_due =
                |vote: &&Vote| vote.lease.token <= lease.token && vote.standing != Standing::Released;
            while let Some(vote) = { self.state.votes.of(name).of_lease(lease.id).find(is_due) } {
                let record = match vote.hold.as_ref().and_then(|hold| hold.rest(now)) {
                    Some(hold) => Record::put(
                        name.clone(),
                        Vote {
                            deadline: hold.until,
                            standing: Standing::Released,
                            hold: Some(hold),
                            ..vote.clone()
                        },
                    ),
                    None => Record::Remove(name.clone(), vote.lease.attempt),
                };
                self.record(record);
                self.stir(name);
            }
        }
        if was_live { Answer::Yes } else { Answer::No }
    }

    /// A successor that has won on the other voters clears a lease away here, and may overtake its release in that.
    /// So the vote is remembered for a moment, or the release would report a lease as lost that was not.
    pub(super) fn undo(&mut self, now: Moment, names: &Names, attempt: AttemptId) {
        for name in names.iter() {
            let Some(vote) = self.state.votes.of(name).get(attempt) else { continue };
            let until = vote.deadline.min(now + UNDONE_FOR);
            while self.undone.len() >= MOST_UNDONE || self.undone.front().is_some_and(|(_, end)| *end <= now)
            {
                self.undone.pop_front();
            }
            self.undone.push_back((attempt, until));
            self.remove(name, [attempt]);
        }
    }

    fn take_undone(&mut self, now: Moment, attempt: AttemptId) -> bool {
        let place = self.undone.iter().rposition(|(undone, _)| *undone == attempt);
        place.and_then(|place| self.undone.remove(place)).is_some_and(|(_, until)| until > now)
    }

    pub(super) fn abandon(&mut self, names: &Names, lease: LeaseId) -> Answer {
        for name in names.iter() {
            let votes = self.state.votes.of(name).of_lease(lease);
            self.remove(name, votes.map(|vote| vote.lease.attempt).collect::<Vec<_>>());
        }
        self.refuse_from_now(lease, Refusal::Abandoned);
        Answer::Yes
    }

    pub(super) fn refuse_from_now(&mut self, lease: LeaseId, why: Refusal) {
        if self.abandoned.insert(lease, why).is_none() {
            self.abandoned_in_order.push_back(lease);
        }
        if self.abandoned.len() > MOST_ABANDONED
            && let Some(oldest) = self.abandoned_in_order.pop_front()
        {
            self.abandoned.remove(&oldest);
        }
    }

    fn expire_all(&mut self, now: Moment, names: &Names) {
        if self.state.votes.deadline().is_some_and(|deadline| deadline <= now) {
            names.iter().for_each(|name| self.expire(now, name));
        }
    }

    /// Expiry is journalled like any removal, so that a reboot cannot revive a vote beside its successor.
    pub(super) fn expire(&mut self, now: Moment, name: &Name) {
        let ended = self.state.votes.of(name).ended_by(now);
        self.remove(name, ended.map(|vote| vote.lease.attempt).collect::<Vec<_>>());
    }

    pub(super) fn remove(&mut self, name: &Name, attempts: impl IntoIterator<Item = AttemptId>) {
        for attempt in attempts {
            if self.state.votes.of(name).get(attempt).is_some() {
                self.record(Record::Remove(name.clone(), attempt));
                self.stir(name);
            }
        }
    }

    /// The caller sees to it that no answer relies on the vote before it, or a cover for it, is on disk.
    fn install(&mut self, now: Moment, Ballot { names, lease, ttl, hold, owner }: Ballot) {
        let vote = Vote::new(lease, now, ttl, owner).held_for(now, hold.duration());
        for name in names.more() {
            self.stir(name);
            self.record(Record::put(name.clone(), vote.clone()));
        }
        self.stir(names.first());
        self.record(Record::put(names.first().clone(), vote));
    }

    fn held_against(&self, now: Moment, names: &Names, lease: Lease) -> Option<Answer> {
        let rival =
            names.iter().find_map(|name| self.state.votes.of(name).rival(lease.id, lease.mode))?.info(now);
        Some(Answer::Held { rival: rival.into(), last_ticket: self.queues.last_ticket(names), free: None })
    }
}

impl Vote {
    fn is_renewable(&self) -> bool {
        self.standing == Standing::Live && !self.copied
    }

    fn hold_left(&self, now: Moment) -> Duration {
        self.hold.as_ref().map_or(Duration::ZERO, |hold| hold.until - now)
    }

    pub(super) fn info(&self, now: Moment) -> VoteInfo {
        let Self { lease, ttl, standing, .. } = *self;
        VoteInfo {
            lease,
            owner: self.owner.clone(),
            ttl,
            left: self.deadline - now,
            hold: self.hold_left(now),
            standing,
        }
    }
}
