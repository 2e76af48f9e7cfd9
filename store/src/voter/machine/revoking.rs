//! Revocation, and the question whether a token is current.

use super::Voter;
use crate::{
    clock::Moment,
    voter::{
        Answer, Event, Lease, Name, Token,
        record::{Record, Standing, Vote},
    },
};

impl Voter {
    /// It names attempts, so that one which comes late cannot hit a successor.
    pub(super) fn revoke(&mut self, now: Moment, name: &Name, leases: Vec<Lease>, at_once: bool) -> Answer {
        for lease in &leases {
            // Neither a repair nor a retry may bring it back.
            self.refuse_from_now(lease.id);
            let Some(vote) = self.state.votes.of(name).get(lease.attempt) else { continue };
            if at_once || vote.standing == Standing::Released {
                self.remove(name, [lease.attempt]);
            } else {
                let deadline = vote.deadline.min(now + vote.ttl.duration());
                let vote = Vote { deadline, hold: None, standing: Standing::Revoked, ..vote.clone() };
                self.record(Record::put(name.clone(), vote));
                self.stir(name);
            }
        }
        self.output.sync = true;
        let tokens: Vec<_> = leases.iter().map(|lease| lease.token).collect();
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
