//! What a node reports about locks and about itself.

use std::{fmt, time::Duration};

use lockd_proto::v1;

use crate::Token;

/// Who holds a lock and who waits for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockInfo {
    /// The lock's name.
    pub name: String,
    /// Empty if the lock is free; at most the first 1,000.
    pub holders: Vec<Holder>,
    /// In the order in which they will be served; at most the first 1,000.
    pub waiters: Vec<Waiter>,
}

/// One lease, as others see it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The label that it gave itself.
    pub owner: String,
    /// Its fencing token.
    pub token: Token,
    /// When it ends, unless it is renewed.
    pub expires_in: Duration,
    /// How it holds the name.
    pub mode: Mode,
    /// Whether it can no longer be renewed.
    pub is_revoked: bool,
    /// Whether it has let go, and only its minimum hold is left.
    pub is_released: bool,
}

/// How a lease holds a name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Alone.
    #[default]
    Exclusive,
    /// With other readers.
    Shared,
    /// As one permit of a semaphore that has so many.
    Permit(u32),
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Shared => f.write_str("shared"),
            Self::Permit(of) => write!(f, "1 of {of}"),
        }
    }
}

/// One caller in a lock's queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiter {
    /// The label that it gave itself.
    pub owner: String,
}

/// One node, and the voters as it sees them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The endpoint that answered.
    pub endpoint: String,
    /// Its version of lockd.
    pub version: String,
    /// Its deployment, once it has reached a majority of the voters.
    pub deployment: Option<String>,
    /// Whether it can grant locks now.
    pub ready: bool,
    /// What keeps it or a voter from working.
    pub problem: Option<String>,
    /// Every configured voter.
    pub voters: Vec<Voter>,
    /// Every peer's store. A node without peers lists none.
    pub stores: Vec<Store>,
}

/// One peer's store, as a node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Store {
    /// Where the node reaches it.
    pub address: String,
    /// What it is doing.
    pub role: StoreRole,
    /// How much of the primary's write stream it lacks, while it has a role.
    pub lag_bytes: Option<u64>,
}

/// What a store is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreRole {
    /// The node cannot reach it.
    Unreachable,
    /// It serves no keys until the sentinels have given it a role.
    Waiting,
    /// It takes writes.
    Primary,
    /// It has every acknowledged write, and may be promoted.
    Replica,
    /// It follows the primary, and is not in sync yet.
    Syncing,
}

impl fmt::Display for StoreRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreachable => "unreachable",
            Self::Waiting => "waiting",
            Self::Primary => "primary",
            Self::Replica => "replica",
            Self::Syncing => "syncing",
        })
    }
}

/// One voter, as a node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Voter {
    /// Where the node reaches it.
    pub address: String,
    /// Whether it votes.
    pub state: VoterState,
    /// Its id, while it is reachable.
    pub id: Option<String>,
    /// How many locks it has votes for.
    pub locks: u64,
    /// How many waiters it has queued.
    pub waiters: u64,
    /// Why it is unreachable.
    pub problem: Option<String>,
}

/// Whether a voter votes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum VoterState {
    /// The node cannot reach it.
    Unreachable,
    /// It does not vote until it has copied from every other member.
    Joining,
    /// It votes.
    Voting,
}

impl fmt::Display for VoterState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreachable => "unreachable",
            Self::Joining => "joining",
            Self::Voting => "voting",
        })
    }
}

/// The owner is another's text, so it is quoted and escaped.
impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} (token {}, {:.1?} left unless renewed)", self.owner, self.token, self.expires_in)
    }
}

impl From<v1::Holder> for Holder {
    fn from(
        v1::Holder { owner, token, expires_in_ms, shared, permits, revoked, released }: v1::Holder,
    ) -> Self {
        let mode = match permits {
            0 if shared => Mode::Shared,
            0 => Mode::Exclusive,
            of => Mode::Permit(of),
        };
        let (token, expires_in) = (Token(token), Duration::from_millis(expires_in_ms));
        Self { owner, token, expires_in, mode, is_revoked: revoked, is_released: released }
    }
}

impl From<v1::Lock> for LockInfo {
    fn from(lock: v1::Lock) -> Self {
        Self {
            name: lock.name,
            holders: lock.holders.into_iter().map(Holder::from).collect(),
            waiters: lock.waiters.into_iter().map(|waiter| Waiter { owner: waiter.owner }).collect(),
        }
    }
}

impl From<v1::Voter> for Voter {
    fn from(voter: v1::Voter) -> Self {
        let state = match voter.state() {
            v1::voter::State::Unspecified | v1::voter::State::Unreachable => VoterState::Unreachable,
            v1::voter::State::Joining => VoterState::Joining,
            v1::voter::State::Voting => VoterState::Voting,
        };
        let v1::Voter { address, id, locks, waiters, problem, .. } = voter;
        Self { address, state, id: present(id), locks, waiters, problem: present(problem) }
    }
}

impl From<v1::Store> for Store {
    fn from(store: v1::Store) -> Self {
        let role = match store.role() {
            v1::store::Role::Unspecified | v1::store::Role::Unreachable => StoreRole::Unreachable,
            v1::store::Role::Waiting => StoreRole::Waiting,
            v1::store::Role::Primary => StoreRole::Primary,
            v1::store::Role::Replica => StoreRole::Replica,
            v1::store::Role::Syncing => StoreRole::Syncing,
        };
        Self { address: store.address, role, lag_bytes: store.lag_bytes }
    }
}

impl Status {
    pub(crate) fn new(endpoint: String, reply: v1::StatusReply) -> Self {
        Self {
            endpoint,
            version: reply.version,
            deployment: present(reply.deployment),
            ready: reply.ready,
            problem: present(reply.problem),
            voters: reply.voters.into_iter().map(Voter::from).collect(),
            stores: reply.stores.into_iter().map(Store::from).collect(),
        }
    }
}

fn present(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}
