//! The parts of replication that need no server. The protocol is Redis's, so either end may be a Redis.

mod dial;
mod history;
mod spool;

pub use self::{
    dial::{Attempt, Dial, DialError, Joined, Request},
    history::{Backlog, History, OFFSET_LIMIT},
    spool::Spool,
};
use crate::failover::{DataId, Epoch};

/// What a replica says about itself with `REPLCONF`.
#[derive(Clone, Default)]
pub struct Greeting {
    pub host: Option<String>,
    pub port: u16,
    /// Whether it takes a snapshot that ends with a mark, instead of beginning with its length.
    pub takes_mark: bool,
    /// It is a backup tool, and wants no stream.
    pub wants_only_snapshot: bool,
    /// Only this project's replicas have one.
    pub data: Option<DataId>,
    /// Whom its authority has told it to follow.
    pub epoch: Option<Epoch>,
    pub primary: Option<DataId>,
}
