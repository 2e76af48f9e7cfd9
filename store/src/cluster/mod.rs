//! A cluster: nodes that share the slots, in *shards* of one primary and its replicas.
//!
//! **Guarantee.** Each slot has one owner, and no acknowledged write is lost in a failover, also in the middle of a move.
//!
//! **Mechanism.** One [`Map`] names the nodes, the shards, their slots and their moves, and has each shard's
//! [`Record`](crate::failover::Record). It changes only by an [`Edit`] that the authority, a Raft group of up to five of
//! the nodes, has committed. Gossip spreads its version, and who has gone silent. Within a shard every node runs the
//! [`Judge`](crate::failover::Judge) that a sentinel does, and proposes what that decides. A [`Member`] is all of this
//! without I/O, and `bus` gives it sockets, files and the group.
//!
//! **Limit.** Without a majority of the authority's voters the map cannot change. Healthy shards serve on.

pub(crate) mod bus;
mod edit;
mod listing;
mod map;
mod member;
mod message;
mod slots;
#[cfg(test)]
mod tests;

pub use self::{
    edit::{Edit, SlotState},
    listing::{Listed, primaries},
    map::{Map, Node, NodeId, Shard, ShardId},
    member::{Health, Member, TICK},
    message::{Envelope, Message},
    slots::Slots,
};
pub use crate::keyspace::Slot;
