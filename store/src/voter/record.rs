//! The voter's journal records. A frame is a run of them, in postcard's encoding.
//!
//! These types are the file format: a change to them needs a new version and a migration. Each record sets
//! a piece of state outright, so a snapshot can be written piecemeal between live records.

use serde::{Deserialize, Serialize};

use super::{AttemptId, DeploymentId, Lease, Name, Owner, Roster, Token, Ttl, VoterId};
use crate::{
    clock::{BootId, Moment},
    journal::Format,
};

pub const FORMAT: Format = Format { magic: *b"LOCKDVOT", version: 1 };

#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    Identity(Identity),
    /// Later deadlines are on this boot's clock. If it is a new one, every vote gets a full TTL from `now`.
    Boot {
        id: BootId,
        now: Moment,
    },
    /// Raises every mark to at least this.
    Mark(Token),
    /// Adds a vote, or replaces the one of the same attempt.
    Put(Name, Vote),
    Remove(Name, AttemptId),
    /// Sets or lifts a name's cover. A `Boot` lifts them all.
    Cover(Name, Option<Cover>),
}

/// Says that votes on a name may have been given, within these bounds, that are not on disk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cover {
    pub ttl: Ttl,
    pub ceiling: Token,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub id: VoterId,
    pub deployment: Option<DeploymentId>,
    pub roster: Roster,
    /// The `since` of the last seat that it was admitted to.
    pub admitted: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub lease: Lease,
    pub deadline: Moment,
    pub ttl: Ttl,
    /// Taken from another member on joining. It blocks rivals, but confirms no renewal: the member may
    /// have been the last to keep a vote that a rival has overtaken.
    pub copied: bool,
    pub owner: Owner,
}

impl Record {
    pub fn encode(&self, out: &mut Vec<u8>) {
        super::wire::serialize(self, out);
    }
}
