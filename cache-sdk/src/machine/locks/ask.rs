//! What a caller asks for, and what it is told.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use lockd_proto::{MAX_NAME_BYTES, MAX_NAMES, MAX_NAMES_BYTES, MAX_OWNER_BYTES, MAX_TTL_MS, MIN_TTL_MS};

use crate::{Error, Mode, Token, machine::Moment};

const TTLS: RangeInclusive<Duration> = Duration::from_millis(MIN_TTL_MS)..=Duration::from_millis(MAX_TTL_MS);

/// The terms of one acquire.
#[derive(Clone, Debug)]
pub struct Ask {
    /// The lock.
    pub name: String,
    /// Further names.
    pub also: Vec<String>,
    /// How it is held.
    pub mode: Mode,
    /// How long after the grant nobody else gets the lock.
    pub least_hold: Duration,
    /// The label that others see.
    pub owner: Arc<str>,
    /// How long the lease lasts without a renewal.
    pub ttl: Duration,
    /// How long to wait in the queue. Zero tries once, and `Duration::MAX` never gives up.
    pub wait: Duration,
    /// How long after it is handed over the lease ends, renewed or not. `Duration::MAX` is no limit.
    pub longest_hold: Duration,
    /// Whether to leave the lease unrenewed once it is handed over.
    pub fixed: bool,
}

impl Ask {
    /// One try for a lease that is renewed without limit.
    pub fn new(name: String, owner: Arc<str>, ttl: Duration) -> Self {
        let (also, mode, least_hold) = Default::default();
        Self {
            name,
            also,
            mode,
            least_hold,
            owner,
            ttl,
            wait: Duration::ZERO,
            longest_hold: Duration::MAX,
            fixed: false,
        }
    }

    pub(super) fn names_bytes(&self) -> usize {
        self.name.len() + self.also.iter().map(String::len).sum::<usize>()
    }

    /// The node checks these too, but an oversized message would end the stream for every caller.
    pub(super) fn check(&self) -> Result<(), Error> {
        let problem = if self.name.is_empty() {
            "the lock's name is empty".to_owned()
        } else if self.name.len() > MAX_NAME_BYTES {
            format!("the lock's name has {} bytes; the limit is {MAX_NAME_BYTES}", self.name.len())
        } else if self.also.len() >= MAX_NAMES || self.names_bytes() > MAX_NAMES_BYTES {
            format!("a lease may have {MAX_NAMES} names, of {MAX_NAMES_BYTES} bytes in all")
        } else if self.owner.len() > MAX_OWNER_BYTES {
            format!("the owner has {} bytes; the limit is {MAX_OWNER_BYTES}", self.owner.len())
        } else if !TTLS.contains(&self.ttl) {
            format!("the TTL is {:?}; it must be from {:?} to {:?}", self.ttl, TTLS.start(), TTLS.end())
        } else if self.longest_hold.is_zero() {
            "the longest hold is zero".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }
}

/// Where an acquire stands. It only ever moves down this list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// The caller has no lease yet.
    Acquiring,
    /// The caller may act.
    Held(Hold),
    /// The caller has let go, and no node has confirmed that yet.
    Releasing,
    /// It was released or cancelled, or the handle is gone.
    Released,
    /// It was refused or lost, or its release failed.
    Failed(Error),
}

/// A valid lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    /// Its fencing token.
    pub token: Token,
    /// The first moment at which it is no longer valid, unless it is renewed before.
    pub until: Moment,
    /// How often it has been renewed since it was handed over.
    pub renewals: u64,
    /// Whether two thirds of its TTL have passed without a renewal.
    pub at_risk: bool,
}
