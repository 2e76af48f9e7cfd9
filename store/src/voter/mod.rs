//! The voter: one independent, durable vote on who holds each lock.
//!
//! Voters never talk to each other and are never replicated. A coordinator asks all of them and counts.
//! [`Voter`] is the state machine, with no I/O; `driver` gives it a thread, sockets and a journal.

pub(crate) mod door;
pub(crate) mod driver;
mod holders;
mod ids;
mod machine;
mod marks;
mod message;
mod mode;
mod names;
mod queue;
mod record;
mod roster;
mod shares;
mod state;
mod storage;
#[cfg(test)]
mod tests;
mod votes;
mod wire;

pub use ids::{
    AttemptId, CacheId, CoordinatorId, DeploymentId, Lease, LeaseId, Name, Owner, RoundId, SessionId, Ticket,
    Token, Ttl, VoterId,
};
pub use machine::{Output, Voter};
pub use message::{Answer, Ballot, Event, Listed, Op, Page, Question, Request, Status, VoteInfo, Waiter};
pub use mode::{MOST_HOLDERS, Mode};
pub use names::Names;
pub use record::Standing;
pub use roster::{Roster, Seat, View, majority};
pub use state::{Snapshot, State};
pub use wire::{CoordinatorWire, EncodedOps, PROTOCOL_VERSION};
