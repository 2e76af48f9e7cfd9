//! Revocation, and the question whether a token is current.

use super::{Refusal, Voter};
use crate::{
    clock::Moment,
    voter::{
        Answer, Event, Lease, Name, Token,
        record::{Record, Standing, Vote},
    },
};

impl Voter {
    /// It takes a lease's votes up to its token, as a release does: a retried acquire leaves earlier attempts, which
    /// would keep the lock, and a revocation that comes late must not hit a successor.
    pub(super) fn revoke(&mut self, now: Moment, name: &Name, leases: Vec<Lease>, at_once: bool) -> Answer {
        let mut tokens = Vec::new();
        for lease in leases {
            // Neither a repair nor a retry may bring it back.
            self.refuse_from_now(lease.id, Refusal::Revoked);
            tokens.push(lease.token);
            let votes = self.state.votes.of(name).of_lease(lease.id);
            for vote in votes.filter(|vote| vote.lease.token <= lease.token).cloned().collect::<Vec<_>>() {
                tokens.extend(Some(vote.lease.token).filter(|token| *token != lease.token));
                if at_once || vote.standing == Standing::Released {
                    self.remove(name, [vote.lease.attempt]);
                } else {
                    let deadline = vote.deadline.min(now + vote.ttl.duration());
                    let vote = Vote { deadline, hold: None, standing: Standing::Revoked, ..vote };
                    self.record(Record::put(name.clone(), vote));
                    self.stir(name);
                }
            }
        }
        self.output.sync = true;
        self.sessions.values_mut().for_each(|open| open.events.push(Event::Revoked(tokens.clone())));
        Answer::Yes
    }

    /// A copy does not count, for the reason that it confirms no renewal.
    pub(super) fn check(&self, now: Moment, name: &Name, token: Token) -> Answer {
        let is_current = |vote: &Vote| {
            vote.lease.token == token
                && vote.deadline > now
                && !vote.copied
                && vote.standing != Standing::Released
        };
        if self.state.votes.of(name).iter().any(is_current) { Answer::Yes } else { Answer::No }
    }
}
