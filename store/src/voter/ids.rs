//! The small values that votes are made of.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::Mode;

/// The name of a lock.
pub type Name = smol_str::SmolStr;

/// A caller's label for itself, shown to others.
pub type Owner = smol_str::SmolStr;

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);
    )*};
}

numbers! {
    /// A fencing token. Of two leases on one name, the later has the greater token.
    Token;
    /// One try to win a lease. It is unique, so that undoing it can touch no other.
    AttemptId;
    /// A place in a queue. Lower tickets are served first.
    Ticket;
    /// One question from a coordinator, which its answers repeat.
    RoundId;
    /// One connection of a coordinator to a voter.
    SessionId;
    /// One run of a coordinator.
    CoordinatorId;
    /// A voter, for as long as its journal lives.
    VoterId;
    /// A set of voters that were started together, and all their successors.
    DeploymentId;
    /// What nodes that share a cache find in it.
    CacheId;
}

impl Token {
    /// The greatest token: the last integer that every JSON reader keeps exactly.
    pub const MAX: Self = Self((1 << 53) - 1);
}

impl fmt::Display for VoterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Display for DeploymentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// The caller's secret: whoever knows it can renew and release the lease.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaseId(#[serde(with = "postcard::fixint::le")] u64, #[serde(with = "postcard::fixint::le")] u64);

impl LeaseId {
    pub(super) const MIN: Self = Self(0, 0);
    pub(super) const MAX: Self = Self(u64::MAX, u64::MAX);
}

impl From<u128> for LeaseId {
    fn from(id: u128) -> Self {
        Self((id >> 64) as u64, id as u64)
    }
}

impl From<LeaseId> for u128 {
    fn from(id: LeaseId) -> Self {
        u128::from(id.0) << 64 | u128::from(id.1)
    }
}

/// Shows too little to use, so that a log cannot leak the secret.
impl fmt::Debug for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LeaseId(..{:04x})", self.1 as u16)
    }
}

/// One attempt of one lease id. The attempt that wins a majority is the lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// Shared by all attempts of one acquire.
    pub id: LeaseId,
    /// Which attempt this is.
    pub attempt: AttemptId,
    /// The token that it proposed.
    pub token: Token,
    /// How it holds its names.
    pub mode: Mode,
}

/// How long a vote lasts without a renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ttl {
    millis: u32,
}

impl Ttl {
    /// No time at all.
    pub const ZERO: Self = Self::from_millis(0);

    /// A TTL of so many milliseconds.
    pub const fn from_millis(millis: u32) -> Self {
        Self { millis }
    }

    /// How long a voter keeps the vote.
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.millis.into())
    }

    /// How long a holder may rely on the vote, from when it sent its request: less by enough to cover
    /// clocks whose rates differ by 1%, and their granularity.
    pub fn validity(self) -> Duration {
        Duration::from_millis(self.millis.saturating_sub(self.millis.div_ceil(100) + 2).into())
    }
}
