//! What a coordinator and a voter say to each other. Any message may be lost, late or repeated.
//!
//! These types are the wire format: a change to them needs a new `PROTOCOL_VERSION`.

#![allow(missing_docs, reason = "each variant's text covers its fields")]

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    AttemptId, CacheId, CoordinatorId, DeploymentId, Lease, LeaseId, Mode, Name, Names, Owner, Roster,
    RoundId, Standing, Ticket, Token, Ttl, View, VoterId,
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
    Undo {
        names: Names,
        attempt: AttemptId,
    },
    /// Installs a vote of a lease that was just renewed, unless the witness of [`Answer::Lacking`] has moved.
    Repair {
        ballot: Ballot,
        witness: u64,
    },
    /// Joins the queue of each name, for as long as this session lasts.
    Wait {
        waiter: Waiter,
        lease: LeaseId,
        ticket: Ticket,
    },
    /// Leaves them, by the first name.
    Leave {
        name: Name,
        lease: LeaseId,
        ticket: Ticket,
    },
    /// Asks for [`Event::Changed`], for as long as this session lasts.
    Watch(Name),
    Unwatch(Name),
    /// This session's attempts get no vote while their owner has so many.
    Limit(u64),
}

// Every call is copied in these several times, and past 128 bytes a copy is no longer inline.
const _: () = assert!(size_of::<Op>() <= 128 && size_of::<Event>() <= 128);

impl Op {
    /// The names beyond the first, which can make it long.
    pub fn more_names(&self) -> &[Name] {
        match self {
            Self::Undo { names, .. }
            | Self::Repair { ballot: Ballot { names, .. }, .. }
            | Self::Wait { waiter: Waiter { names, .. }, .. }
            | Self::Ask(
                _,
                Question::Vote { ballot: Ballot { names, .. }, .. }
                | Question::Renew { names, .. }
                | Question::Release { names, .. }
                | Question::Abandon { names, .. },
            ) => names.more(),
            _ => &[],
        }
    }
}

/// What a waiter waits for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiter {
    pub names: Names,
    pub mode: Mode,
    pub owner: Owner,
}

/// What a vote is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ballot {
    pub names: Names,
    pub lease: Lease,
    pub ttl: Ttl,
    /// For so long no release frees the names.
    pub hold: Ttl,
    pub owner: Owner,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// Asks for a vote. With a ticket, only waiters before that ticket stand in the way.
    Vote { ballot: Ballot, ticket: Option<Ticket> },
    /// Gives a live vote of this very attempt its full TTL again.
    Renew { names: Names, lease: Lease },
    /// Removes the lease id's votes up to this token.
    Release { names: Names, lease: Lease },
    /// Removes all votes of the lease id, and refuses it from now on.
    Abandon { names: Names, lease: LeaseId },
    /// Stops the renewals of these attempts, or with `at_once` removes their votes.
    Revoke { name: Name, leases: Vec<Lease>, at_once: bool },
    /// Asks whether a live vote has this token.
    Check { name: Name, token: Token },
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
    /// This waiter would get a vote now in this mode, with a token above `mark`.
    Wake {
        name: Name,
        lease: LeaseId,
        ticket: Ticket,
        mode: Mode,
        mark: Token,
    },
    /// The votes or the waiters of a watched name may have changed.
    Changed(Name),
    /// The leases with these tokens have been revoked, which their holders learn by renewing.
    Revoked(Vec<Token>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// Voted, removed, imported or admitted.
    Yes,
    /// There was nothing to release, or the lease id is abandoned.
    No,
    /// Another lease has the vote. `last_ticket` is the highest in the queue. A permit would get the vote
    /// under the number `free`.
    Held {
        rival: Box<VoteInfo>,
        last_ticket: Ticket,
        free: Option<u16>,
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
        hold: Ttl,
        owner: Owner,
    },
    /// The vote to renew has been revoked.
    Revoked,
    /// The vote to renew is not here, and no rival's is either. `witness` grows with each rival's vote.
    Lacking {
        witness: u64,
    },
    Page(Box<Page>),
    /// The owner has as many votes as [`Op::Limit`] allows.
    Surfeit,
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
    /// What is left of its minimum hold.
    pub hold: Duration,
    pub standing: Standing,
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
