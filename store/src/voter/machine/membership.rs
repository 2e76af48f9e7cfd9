//! A voter's side of taking a seat: it is enlisted, imports from every other member, and is admitted.

use std::collections::BTreeSet;

use super::Voter;
use crate::{
    clock::Moment,
    voter::{
        Answer, DeploymentId, Event, Page, Roster, SessionId, Status, VoteInfo,
        record::{Identity, Record, Vote},
    },
};

impl Voter {
    pub(super) fn is_voting(&self) -> bool {
        let Identity { id, roster, admitted, .. } = &self.identity;
        roster.seat_of(*id).is_some_and(|seat| seat.since == *admitted)
    }

    pub(super) fn status(&self) -> Event {
        Event::Status(Box::new(self.describe()))
    }

    fn describe(&self) -> Status {
        let live = self.sessions.iter().filter(|(session, _)| !self.queues.silent.contains(session));
        let caches: BTreeSet<_> = live.filter_map(|(_, open)| open.cache).collect();
        Status {
            id: self.identity.id,
            deployment: self.identity.deployment,
            roster: self.identity.roster.clone(),
            voting: self.is_voting(),
            locks: self.state.votes.len() as u64,
            waiters: self.queues.waiters() as u64,
            caches: caches.into_iter().collect(),
        }
    }

    pub(super) fn enlist(&mut self, session: SessionId, roster: Roster) {
        if self.describe().accepts(&roster) {
            self.set_identity(Identity { roster, ..self.identity.clone() });
        } else {
            self.send(session, self.status());
        }
    }

    pub(super) fn import(&mut self, now: Moment, page: Page) -> Answer {
        self.record_synced(Record::Mark(page.mark));
        for listed in page.names {
            for VoteInfo { lease, owner, ttl, left, hold, standing } in listed.votes {
                let copy = Vote {
                    deadline: now + left,
                    copied: true,
                    standing,
                    ..Vote::new(lease, now, ttl, owner)
                };
                let vote = match self.state.votes.of(&listed.name).get(lease.attempt) {
                    Some(own) => Vote {
                        deadline: own.deadline.max(copy.deadline),
                        standing: own.standing.max(standing),
                        ..own.clone()
                    },
                    None => copy.held_for(now, hold),
                };
                self.record(Record::put(listed.name.clone(), vote));
            }
        }
        Answer::Yes
    }

    pub(super) fn admit(&mut self, deployment: DeploymentId) -> Answer {
        match self.identity.roster.seat_of(self.identity.id) {
            Some(seat) if self.identity.deployment.is_none_or(|own| own == deployment) => {
                let (deployment, admitted) = (Some(deployment), seat.since);
                self.set_identity(Identity { deployment, admitted, ..self.identity.clone() });
                Answer::Yes
            }
            _ => Answer::Refused,
        }
    }

    /// Every coordinator hears of the change at once.
    pub(super) fn set_identity(&mut self, identity: Identity) {
        self.view = identity.roster.view(identity.id);
        self.identity = identity.clone();
        self.record_synced(Record::Identity(identity));
        let status = self.status();
        self.sessions.values_mut().for_each(|open| open.events.push(status.clone()));
    }
}
