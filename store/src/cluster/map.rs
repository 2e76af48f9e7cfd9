//! What a cluster's nodes agree on. These types are a file format and a wire format: a change needs new versions.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
};

use serde::{Deserialize, Serialize};

use super::{Slot, Slots};
use crate::failover::{Address, AuthorityId, Order, Primary, Record};

/// Names a node for as long as its directory lives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub [u8; 20]);

/// To its nodes, a shard is the authority whose orders they take.
pub type ShardId = AuthorityId;

impl NodeId {
    /// Reads its forty digits.
    pub fn parse(text: &[u8]) -> Option<Self> {
        const_hex::decode_to_array(text).ok().map(Self)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&const_hex::encode(self.0))
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&const_hex::encode(&self.0[..3]))
    }
}

/// One node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Where clients and other nodes reach it. The host is empty until a lone node has learnt it.
    pub address: Address,
    /// The shard that it is the primary or a replica of.
    pub shard: ShardId,
}

/// A primary and its replicas. Slots and moves are the shard's, so a successor inherits them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// The node that the record names.
    pub primary: NodeId,
    /// Who leads, and who may succeed it.
    pub record: Record,
    /// The configuration epoch: the map's when it last gained a slot by a move, or changed its primary.
    pub epoch: u64,
    /// What it owns.
    pub slots: Slots,
    /// Its slots that are moving, and where to.
    pub migrating: BTreeMap<Slot, ShardId>,
    /// Others' slots that are moving to it, and where from.
    pub importing: BTreeMap<Slot, ShardId>,
    /// Those that have gone straight to another shard. Any key of theirs that is left here is stale.
    pub ceded: Slots,
}

/// The whole cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Map {
    /// Its authority. A lone node has none, and changes its map by itself.
    pub cluster: Option<AuthorityId>,
    /// Rises with every change.
    pub version: u64,
    /// The current epoch: no shard's is higher.
    pub epoch: u64,
    /// Every node.
    pub nodes: BTreeMap<NodeId, Node>,
    /// Every shard.
    pub shards: BTreeMap<ShardId, Shard>,
    /// The last to be forgotten, since tools ask each node in turn to forget one.
    pub(super) forgotten: VecDeque<NodeId>,
}

impl Map {
    /// That of a node which has met no other.
    pub fn lone(id: NodeId, shard_id: ShardId, primary: Primary) -> Self {
        let node = Node { address: primary.address.clone(), shard: shard_id };
        let (slots, migrating, importing, ceded) = Default::default();
        let shard =
            Shard { primary: id, record: Record::new(primary), epoch: 0, slots, migrating, importing, ceded };
        Self { nodes: [(id, node)].into(), shards: [(shard_id, shard)].into(), ..Self::default() }
    }

    /// A node's shard.
    pub fn shard_of(&self, node: NodeId) -> Option<(ShardId, &Shard)> {
        let id = self.nodes.get(&node)?.shard;
        Some((id, self.shards.get(&id)?))
    }

    /// The nodes of a shard, its primary among them.
    pub fn nodes_of(&self, shard: ShardId) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().filter(move |(_, node)| node.shard == shard).map(|(id, node)| (*id, node))
    }

    /// The shard that has a slot.
    pub fn owner(&self, slot: Slot) -> Option<ShardId> {
        self.shards.iter().find(|(_, shard)| shard.slots.contains(slot)).map(|(id, _)| *id)
    }

    /// The shards that have slots.
    pub fn serving(&self) -> impl Iterator<Item = &Shard> + Clone {
        self.shards.values().filter(|shard| !shard.slots.is_empty())
    }

    /// What a node is to be. One that is alone, or has been forgotten, has no orders.
    pub fn order_for(&self, node: NodeId) -> Option<Order> {
        let (authority, shard) = self.cluster.and(self.shard_of(node))?;
        Some(Order { authority, record: shard.record.clone() })
    }

    /// Whether all that it names is there, and no slot has two owners. A map from elsewhere must pass this.
    pub fn is_sound(&self) -> bool {
        let is_whole = |(id, shard): (&ShardId, &Shard)| {
            let is_led = |node: &Node| node.shard == *id && node.address == shard.record.primary.address;
            self.nodes.get(&shard.primary).is_some_and(is_led)
                && shard.slots.is_sound()
                && shard.ceded.is_sound()
                && shard
                    .migrating
                    .values()
                    .chain(shard.importing.values())
                    .all(|other| self.shards.contains_key(other))
        };
        let mut ranges: Vec<_> = self.shards.values().flat_map(|shard| shard.slots.ranges()).collect();
        ranges.sort_unstable();
        self.nodes.values().all(|node| self.shards.contains_key(&node.shard) && node.address.is_plain())
            && self.shards.iter().all(is_whole)
            && ranges.is_sorted_by(|one, next| one.1 < next.0)
    }
}
