//! What callers ask and what they are told, in the same terms for every API. Input is checked here, once.

use std::time::Duration;

use lockd_proto::{DEFAULT_TTL_MS, MAX_NAME_BYTES, MAX_OWNER_BYTES, MAX_TTL_MS, MAX_WAIT_MS, MIN_TTL_MS};
use lockd_store::voter::{Lease, LeaseId, Name, Owner, Ticket, Token, Ttl};

use super::{Problem, text};

/// A checked request.
#[derive(Clone, Debug)]
pub enum Call {
    Acquire(Acquire),
    Renew {
        name: Name,
        lease: Lease,
    },
    Release {
        name: Name,
        lease: Lease,
    },
    /// Gives up a lease id for good, and with it the call `acquire` of the same stream.
    Abandon {
        name: Name,
        lease: LeaseId,
        acquire: Option<u64>,
    },
    Inspect {
        name: Name,
    },
    List {
        prefix: Name,
        after: Option<Name>,
    },
}

#[derive(Clone, Debug)]
pub struct Acquire {
    pub name: Name,
    pub ttl: Ttl,
    pub wait: Duration,
    pub owner: Owner,
    pub lease: LeaseId,
    /// A place in the queue that the caller had before.
    pub ticket: Option<Ticket>,
}

impl Acquire {
    pub fn new(
        name: &str,
        ttl_ms: Option<u64>,
        wait_ms: u64,
        owner: &str,
        lease_id: &str,
    ) -> Result<Self, Error> {
        let ttl_ms = ttl_ms.unwrap_or(DEFAULT_TTL_MS);
        if !(MIN_TTL_MS..=MAX_TTL_MS).contains(&ttl_ms) {
            let cause = format!("ttl_ms is {ttl_ms}; it must be from {MIN_TTL_MS} to {MAX_TTL_MS} (a day)");
            return Err(Error::Invalid(cause));
        }
        if wait_ms > MAX_WAIT_MS {
            return Err(Error::Invalid(format!("wait_ms is {wait_ms}; the most is {MAX_WAIT_MS} (a day)")));
        }
        Ok(Self {
            name: checked_name(name)?,
            ttl: Ttl::from_millis(ttl_ms as u32),
            wait: Duration::from_millis(wait_ms),
            owner: bounded("owner", owner, MAX_OWNER_BYTES)?,
            lease: if lease_id.is_empty() {
                uuid::Uuid::new_v4().as_u128().into()
            } else {
                text::lease_id(lease_id)?
            },
            ticket: None,
        })
    }
}

impl Call {
    pub fn renew(name: &str, lease: &str) -> Result<Self, Error> {
        Ok(Self::Renew { name: checked_name(name)?, lease: text::lease(lease)? })
    }

    pub fn release(name: &str, lease: &str) -> Result<Self, Error> {
        Ok(Self::Release { name: checked_name(name)?, lease: text::lease(lease)? })
    }

    pub fn abandon(name: &str, lease_id: &str, acquire: Option<u64>) -> Result<Self, Error> {
        Ok(Self::Abandon { name: checked_name(name)?, lease: text::lease_id(lease_id)?, acquire })
    }

    pub fn inspect(name: &str) -> Result<Self, Error> {
        Ok(Self::Inspect { name: checked_name(name)? })
    }

    pub fn list(prefix: &str, cursor: &str) -> Result<Self, Error> {
        let after = match cursor {
            "" => None,
            cursor => Some(bounded("name in the cursor", &text::cursor(cursor)?, MAX_NAME_BYTES)?),
        };
        Ok(Self::List { prefix: bounded("prefix", prefix, MAX_NAME_BYTES)?, after })
    }
}

fn checked_name(name: &str) -> Result<Name, Error> {
    if name.is_empty() {
        return Err(Error::empty_name());
    }
    bounded("name", name, MAX_NAME_BYTES)
}

fn bounded(what: &str, text: &str, most: usize) -> Result<Name, Error> {
    if text.len() > most {
        return Err(Error::Invalid(format!("the {what} is {} bytes long; the most is {most}", text.len())));
    }
    Ok(text.into())
}

/// What comes of a call.
#[derive(Clone, Debug)]
pub enum Outcome {
    Granted(Grant),
    /// With no holder, the lock is just passing to an earlier waiter.
    Held(Vec<Holder>),
    Renewed {
        valid: Duration,
    },
    Released,
    Lost,
    Lock(Box<Lock>),
    Listing(Box<Listing>),
    /// A notice: the acquire waits in this place, and its outcome follows.
    Queued(Ticket),
    Failed(Error),
}

impl Outcome {
    /// For an outcome that the call made cannot have.
    pub fn unexpected(&self) -> ! {
        unreachable!("the coordinator answered a call with {self:?}")
    }
}

#[derive(Clone, Debug)]
pub struct Grant {
    pub lease: Lease,
    /// Counted from when the caller sent its request.
    pub valid: Duration,
    pub waited: Duration,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub owner: Owner,
    pub token: Token,
    pub expires_in: Duration,
}

#[derive(Clone, Debug)]
pub struct Lock {
    pub name: Name,
    pub holders: Vec<Holder>,
    /// First to last.
    pub waiters: Vec<Owner>,
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub locks: Vec<Lock>,
    /// The name to go on after, unless this is the last page.
    pub next: Option<Name>,
}

/// Why a call has no outcome.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NoQuorum(Problem),
    #[error("this node is stopping; use another")]
    Stopping,
    #[error("{0}")]
    Limit(String),
}

impl Error {
    pub fn empty_name() -> Self {
        Self::Invalid(format!("the name is empty; a lock's name has 1 to {MAX_NAME_BYTES} bytes"))
    }
}
