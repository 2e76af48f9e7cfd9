//! What callers ask and what they are told, in the same terms for every API. Input is checked here, once.

use std::time::Duration;

use lockd_proto::{
    DEFAULT_TTL_MS, MAX_NAME_BYTES, MAX_NAMES, MAX_NAMES_BYTES, MAX_OWNER_BYTES, MAX_PERMITS, MAX_TTL_MS,
    MAX_WAIT_MS, MIN_TTL_MS,
};
use lockd_store::voter::{
    Lease, LeaseId, MOST_HOLDERS, Mode, Name, Names, Owner, Standing, Ticket, Token, Ttl,
};

use super::{Problem, text};
use crate::access::{Denial, Pass, Role};

const _: () = assert!(MAX_PERMITS == MOST_HOLDERS as u32);

/// A checked request.
#[derive(Clone, Debug)]
pub enum Call {
    Acquire(Acquire),
    Renew {
        names: Names,
        lease: Lease,
    },
    Release {
        names: Names,
        lease: Lease,
    },
    /// Gives up a lease id for good, and with it the call `acquire` of the same stream.
    Abandon {
        names: Names,
        lease: LeaseId,
        acquire: Option<u64>,
    },
    /// Stops the renewals of those who hold the name now, or with `at_once` frees it.
    Revoke {
        name: Name,
        at_once: bool,
        only: Option<Token>,
    },
    Check {
        name: Name,
        token: Token,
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
    pub names: Names,
    /// A permit's number is the one to try next.
    pub mode: Mode,
    pub ttl: Ttl,
    pub hold: Ttl,
    pub wait: Duration,
    pub owner: Owner,
    pub lease: LeaseId,
    /// A place in the queue that the caller had before.
    pub ticket: Option<Ticket>,
}

/// An acquire as a caller gives it.
#[derive(Default)]
pub struct Terms<'a> {
    pub name: &'a str,
    pub also: &'a [String],
    pub is_shared: bool,
    pub permits: Option<u64>,
    pub ttl_ms: Option<u64>,
    pub min_hold_ms: u64,
    pub wait_ms: u64,
    pub owner: &'a str,
    pub lease_id: &'a str,
    pub ticket: Option<u64>,
}

impl Terms<'_> {
    fn mode(&self) -> Result<Mode, Error> {
        let cause = match (self.permits, self.is_shared) {
            (None, true) => return Ok(Mode::Shared),
            (None, _) => return Ok(Mode::Exclusive),
            (Some(permits), _) if !(1..=MAX_PERMITS.into()).contains(&permits) => {
                format!("permits is {permits}; it must be from 1 to {MAX_PERMITS}")
            }
            (Some(_), _) if !self.also.is_empty() => {
                "a semaphore has one name; leave out `also` or `permits`".into()
            }
            (Some(_), true) => "a semaphore is not shared; leave out `mode` or `permits`".into(),
            (Some(permits), _) => return Ok(Mode::Permit { of: permits as u16, number: 0 }),
        };
        Err(Error::Invalid(cause))
    }

    pub fn check(self) -> Result<Acquire, Error> {
        let Self { ttl_ms, min_hold_ms, wait_ms, lease_id, .. } = self;
        let ttl_ms = ttl_ms.unwrap_or(DEFAULT_TTL_MS);
        if !(MIN_TTL_MS..=MAX_TTL_MS).contains(&ttl_ms) {
            let cause = format!("ttl_ms is {ttl_ms}; it must be from {MIN_TTL_MS} to {MAX_TTL_MS} (a day)");
            return Err(Error::Invalid(cause));
        }
        for (field, value, most) in
            [("wait_ms", wait_ms, MAX_WAIT_MS), ("min_hold_ms", min_hold_ms, MAX_TTL_MS)]
        {
            if value > most {
                return Err(Error::Invalid(format!("{field} is {value}; the most is {most} (a day)")));
            }
        }
        let lease = if lease_id.is_empty() {
            uuid::Uuid::new_v4().as_u128().into()
        } else {
            text::lease_id(lease_id)?
        };
        Ok(Acquire {
            names: checked_names(self.name, self.also)?,
            mode: self.mode()?,
            ttl: Ttl::from_millis(ttl_ms as u32),
            hold: Ttl::from_millis(min_hold_ms as u32),
            wait: Duration::from_millis(wait_ms),
            owner: bounded("owner", self.owner, MAX_OWNER_BYTES)?,
            lease,
            ticket: self.ticket.map(Ticket),
        })
    }
}

impl Call {
    pub(super) fn permitted(self, pass: &Pass) -> Result<Self, Error> {
        match &self {
            Self::Acquire(Acquire { names, .. })
            | Self::Renew { names, .. }
            | Self::Release { names, .. }
            | Self::Abandon { names, .. } => {
                names.iter().try_for_each(|name| pass.permit(Role::Use, name))?
            }
            Self::Revoke { name, .. } => pass.permit(Role::Admin, name)?,
            Self::Check { name, .. } | Self::Inspect { name } | Self::List { prefix: name, .. } => {
                pass.permit(Role::Read, name)?
            }
        }
        Ok(self)
    }

    pub fn renew(name: &str, also: &[String], lease: &str) -> Result<Self, Error> {
        let names = checked_names(name, also)?;
        Ok(Self::Renew { lease: text::lease(lease, &names)?, names })
    }

    pub fn release(name: &str, also: &[String], lease: &str) -> Result<Self, Error> {
        let names = checked_names(name, also)?;
        Ok(Self::Release { lease: text::lease(lease, &names)?, names })
    }

    pub fn abandon(name: &str, also: &[String], lease_id: &str, acquire: Option<u64>) -> Result<Self, Error> {
        Ok(Self::Abandon { names: checked_names(name, also)?, lease: text::lease_id(lease_id)?, acquire })
    }

    pub fn list(prefix: &str, cursor: &str) -> Result<Self, Error> {
        let after = match cursor {
            "" => None,
            cursor => Some(bounded("name in the cursor", &text::cursor(cursor)?, MAX_NAME_BYTES)?),
        };
        Ok(Self::List { prefix: bounded("prefix", prefix, MAX_NAME_BYTES)?, after })
    }
}

fn checked_names(name: &str, also: &[String]) -> Result<Names, Error> {
    let (count, bytes) = (1 + also.len(), name.len() + also.iter().map(String::len).sum::<usize>());
    if !also.is_empty() && (count > MAX_NAMES || bytes > MAX_NAMES_BYTES) {
        return Err(Error::Invalid(format!(
            "there are {count} names of {bytes} bytes in all; the most are {MAX_NAMES} and {MAX_NAMES_BYTES}"
        )));
    }
    Ok(Names::new(checked_name(name)?, also.iter().map(|name| checked_name(name)).collect::<Result<_, _>>()?))
}

pub(super) fn checked_name(name: &str) -> Result<Name, Error> {
    if name.is_empty() {
        return Err(Error::empty_name());
    }
    bounded("name", name, MAX_NAME_BYTES)
}

pub(super) fn bounded(what: &str, text: &str, most: usize) -> Result<Name, Error> {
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
    /// A lease that is revoked lasts until its deadline, or its release.
    Lost {
        is_revoked: bool,
    },
    Revoked(Vec<Holder>),
    Checked {
        is_current: bool,
    },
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
    pub names: Names,
    pub lease: Lease,
    /// Counted from when the caller sent its request.
    pub valid: Duration,
    pub waited: Duration,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub owner: Owner,
    /// Only its token and mode may be shown.
    pub lease: Lease,
    pub expires_in: Duration,
    pub ttl: Ttl,
    pub standing: Standing,
    /// Whether a majority has shown it. While a voter is away, an attempt that will fail can look like a holder.
    pub is_certain: bool,
}

#[derive(Clone, Debug)]
pub struct Lock {
    pub name: Name,
    pub holders: Vec<Holder>,
    /// First to last.
    pub waiters: Vec<Owner>,
}

impl Lock {
    /// Of the holders that a reply has room for.
    pub const MOST_SHOWN: usize = 1000;

    /// The one who has won it as an election.
    pub fn leader(&self) -> Option<&Holder> {
        let leads = |it: &&Holder| {
            it.is_certain && it.lease.mode == Mode::Exclusive && it.standing != Standing::Released
        };
        self.holders.iter().find(leads)
    }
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
    #[error(transparent)]
    Denied(#[from] Denial),
}

impl Error {
    pub fn empty_name() -> Self {
        Self::Invalid(format!("the name is empty; a lock's name has 1 to {MAX_NAME_BYTES} bytes"))
    }
}
