//! What a coordinator and a voter say to each other. Any message may be lost, late or repeated.
//!
//! These types are the wire format: a change to them needs a new `PROTOCOL_VERSION`.

#![allow(missing_docs, reason = "each variant's text covers its fields")]

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    AttemptId, CacheId, CoordinatorId, DeploymentId, Lease, LeaseId, Name, Owner, Roster, RoundId, Ticket,
    Token, Ttl, View, VoterId,
};

/// A batch from a coordinator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// Questions and repairs are refused unless this is the voter's own view.
    pub view: View,
    pub ops: Vec<Op>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    /// Answered with [`Event::Status`]. It ends any earlier session of the same coordinator.
    Ping(CoordinatorId, Option<CacheId>),
    /// Moves the voter to a roster, if it may. Answered with [`Event::Status`].
    Enlist(Roster),
    /// Answered with [`Event::Answer`].
    Ask(RoundId, Question),
    /// Removes the vote of an attempt that can no longer win.
    Undo { name: Name, attempt: AttemptId },
    /// Installs a vote of a lease that was just renewed, unless the mark has moved from `mark`.
    Repair { ballot: Ballot, mark: Token },
    /// Joins a queue, for as long as this session lasts.
    Wait { name: Name, lease: LeaseId, ticket: Ticket, owner: Owner },
    /// Leaves a queue.
    Leave { name: Name, lease: LeaseId, ticket: Ticket },
}

/// What a vote is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ballot {
    pub name: Name,
    pub lease: Lease,
    pub ttl: Ttl,
    pub owner: Owner,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// Asks for a vote. With a ticket, only waiters before that ticket stand in the way.
    Vote { ballot: Ballot, ticket: Option<Ticket> },
    /// Gives a live vote of this very attempt its full TTL again.
    Renew { name: Name, lease: Lease },
    /// Removes the lease id's votes up to this token.
    Release { name: Name, lease: Lease },
    /// Removes all votes of the lease id, and refuses it from now on.
    Abandon { name: Name, lease: LeaseId },
    /// Lists up to `most` names that begin with `prefix`, after the name `after`.
    List { prefix: Name, after: Option<Name>, most: u32 },
    /// Adds another member's votes and mark to a voter that is joining.
    Import(Box<Page>),
    /// Lets a joining voter vote: it has been given everything.
    Admit(DeploymentId),
}

/// A voter's batch to a coordinator is a list of these.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Status(Box<Status>),
    Answer(RoundId, Answer),
    /// This waiter would get a vote now, with a token above `mark`.
    Wake {
        name: Name,
        lease: LeaseId,
        ticket: Ticket,
        mark: Token,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// Voted, removed, imported or admitted.
    Yes,
    /// There was nothing to release, or the lease id is abandoned.
    No,
    /// Another lease has the vote. `last_ticket` is the highest in the queue.
    Held {
        rival: VoteInfo,
        last_ticket: Ticket,
    },
    /// The name is free, but an earlier waiter is queued.
    Queued {
        last_ticket: Ticket,
    },
    /// The token is not above the mark.
    LowToken {
        mark: Token,
    },
    Renewed {
        ttl: Ttl,
        owner: Owner,
    },
    /// The vote to renew is not here, and no rival's is either.
    Lacking {
        mark: Token,
    },
    Page(Box<Page>),
    /// The voter has another roster, or is still joining.
    Refused,
}

/// A vote as others see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VoteInfo {
    pub lease: Lease,
    pub owner: Owner,
    pub ttl: Ttl,
    pub left: Duration,
}

/// Consecutive names of one voter.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub names: Vec<Listed>,
    /// Whether names follow the last one.
    pub more: bool,
    /// The highest of the voter's marks.
    pub mark: Token,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub name: Name,
    pub votes: Vec<VoteInfo>,
    /// The front of the queue.
    pub waiters: Vec<(Ticket, LeaseId, Owner)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub id: VoterId,
    /// Set when the voter is first admitted.
    pub deployment: Option<DeploymentId>,
    pub roster: Roster,
    /// Whether it has been admitted to its seat on that roster.
    pub voting: bool,
    pub locks: u64,
    pub waiters: u64,
    /// Those that the live coordinators use, each once.
    pub caches: Vec<CacheId>,
}

impl Status {
    /// Whether this voter would follow [`Op::Enlist`].
    pub fn accepts(&self, next: &Roster) -> bool {
        next.seat_of(self.id).is_some()
            && next.epoch > self.roster.epoch
            && (self.deployment.is_none() || self.roster.may_become(next))
    }
}
