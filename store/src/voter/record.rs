//! The voter's journal records. A frame is a run of them, in postcard's encoding.
//!
//! These types are the file format: a change to one needs a new version and a migration. Each record sets
//! a piece of state outright, so a snapshot can be written piecemeal between live records.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AttemptId, DeploymentId, Lease, LeaseId, Mode, Name, Owner, Roster, Token, Ttl, VoterId};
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
    /// As `Put`, in the short form that most votes take.
    PutPlain(Name, Plain),
    Remove(Name, AttemptId),
    /// Sets or lifts a name's cover. A `Boot` lifts them all.
    Cover(Name, Option<Cover>),
    /// Adds a vote, or replaces the one of the same attempt.
    Put(Name, Vote),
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
    pub standing: Standing,
    pub hold: Option<Box<Hold>>,
}

/// What has become of a vote that has not ended yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Standing {
    /// It can be renewed.
    Live,
    /// It lasts until its deadline, or its release.
    Revoked,
    /// Its holder has let go within its minimum hold.
    Released,
}

/// A minimum hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// What was left when this was recorded. A reboot, which cannot know how much has passed since, starts that again.
    pub span: Duration,
    pub until: Moment,
}

/// A live, exclusive vote without a minimum hold.
#[derive(Debug, Serialize, Deserialize)]
pub struct Plain {
    lease: (LeaseId, AttemptId, Token),
    deadline: Moment,
    ttl: Ttl,
    copied: bool,
    owner: Owner,
}

impl From<Plain> for Vote {
    fn from(Plain { lease: (id, attempt, token), deadline, ttl, copied, owner }: Plain) -> Self {
        let lease = Lease { id, attempt, token, mode: Mode::Exclusive };
        Self { lease, deadline, ttl, copied, owner, standing: Standing::Live, hold: None }
    }
}

impl Vote {
    pub fn new(lease: Lease, now: Moment, ttl: Ttl, owner: Owner) -> Self {
        Self {
            lease,
            deadline: now + ttl.duration(),
            ttl,
            copied: false,
            owner,
            standing: Standing::Live,
            hold: None,
        }
    }

    pub fn held_for(self, now: Moment, span: Duration) -> Self {
        if span.is_zero() {
            return self;
        }
        Self {
            deadline: self.deadline.max(now + span),
            hold: Some(Box::new(Hold { span, until: now + span })),
            ..self
        }
    }
}

impl Hold {
    /// What is left of it at `now`, if anything.
    pub fn rest(&self, now: Moment) -> Option<Box<Self>> {
        (self.until > now).then(|| Box::new(Self { span: self.until - now, until: self.until }))
    }
}

impl Record {
    pub fn put(name: Name, vote: Vote) -> Self {
        match vote {
            Vote { lease, deadline, ttl, copied, owner, standing: Standing::Live, hold: None }
                if lease.mode == Mode::Exclusive =>
            {
                Self::PutPlain(
                    name,
                    Plain { lease: (lease.id, lease.attempt, lease.token), deadline, ttl, copied, owner },
                )
            }
            vote => Self::Put(name, vote),
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        super::wire::serialize(self, out);
    }
}
