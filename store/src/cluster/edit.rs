//! The ways in which a map changes, and why one is refused. The texts are Redis's where tools read them.

use serde::{Deserialize, Serialize};

use super::{Map, Node, NodeId, Shard, ShardId, Slot, Slots};
use crate::failover::{Address, Change, Step};

/// So many nodes may be in a cluster, and in one shard.
const MOST_NODES: usize = 2000;
const MOST_IN_SHARD: usize = 64;
const MOST_FORGOTTEN: usize = 64;

/// One change. The first node that it names is the one that was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edit {
    /// The first map of an authority.
    Found(Box<Map>),
    /// Takes in a lone node, by its own map.
    Join(Box<Map>),
    /// Drops a node. Its slots go too only if it is down.
    Forget {
        /// Which.
        node: NodeId,
        /// Whether the node that was asked finds it so.
        is_down: bool,
    },
    /// The first becomes a replica of the second.
    Replicate(NodeId, NodeId),
    /// A node has a new address.
    Moved(NodeId, Address),
    /// A shard's primary or members change.
    Record(ShardId, Change),
    /// A primary takes slots that nobody has.
    AddSlots(NodeId, Slots),
    /// Nobody has these any more.
    DelSlots(Slots),
    /// A step in the move of a slot.
    SetSlot(NodeId, Slot, SlotState),
    /// Gives a primary this epoch, or else the highest.
    Epoch(NodeId, Option<u64>),
}

/// See [`Edit::SetSlot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SlotState {
    /// Its keys go to this node's shard.
    Migrating(NodeId),
    /// Its keys come from this node's shard.
    Importing(NodeId),
    /// Neither.
    Stable,
    /// It is now this node's shard's.
    Node(NodeId),
}

type Outcome<T = ()> = Result<T, String>;

fn ensure(holds: bool, refusal: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(refusal()) }
}

impl Map {
    /// The map after an edit, or none if that would change nothing.
    pub fn edited(&self, edit: Edit) -> Outcome<Option<Self>> {
        let mut next = self.clone();
        next.change(edit)?;
        if next == *self {
            return Ok(None);
        }
        next.version = next.version.saturating_add(1);
        ensure(next.is_sound(), || "That would leave the cluster's map unsound".into())?;
        Ok(Some(next))
    }

    fn change(&mut self, edit: Edit) -> Outcome {
        match edit {
            Edit::Found(first) => {
                ensure(self.nodes.is_empty(), || "It is founded already".into()).map(|()| *self = *first)
            }
            Edit::Join(lone) => self.join(*lone),
            Edit::Forget { node, is_down } => self.forget(node, is_down),
            Edit::Replicate(node, primary) => self.replicate(node, primary),
            Edit::Moved(id, address) => self.moved(id, address),
            Edit::Record(shard, change) => self.change_record(shard, change),
            Edit::AddSlots(node, slots) => {
                let busy = slots.iter().take(Slot::COUNT).find(|slot| self.owner(*slot).is_some());
                busy.map_or(Ok(()), |slot| Err(format!("Slot {slot} is already busy")))?;
                let shard = self.shard_mut(self.led_by(node)?)?;
                shard.importing.retain(|slot, _| !slots.contains(*slot));
                shard.ceded.remove(&slots);
                shard.slots.add(&slots);
                Ok(())
            }
            Edit::DelSlots(slots) => {
                let free = slots.iter().take(Slot::COUNT).find(|slot| self.owner(*slot).is_none());
                free.map_or(Ok(()), |slot| Err(format!("Slot {slot} is already unassigned")))?;
                self.disown(&slots);
                Ok(())
            }
            Edit::SetSlot(node, slot, state) => self.set_slot(self.led_by(node)?, slot, state),
            Edit::Epoch(node, wanted) => {
                let (highest, shard) = (self.epoch, self.shard_mut(self.led_by(node)?)?);
                let next =
                    if shard.epoch == highest && highest > 0 { highest } else { highest.saturating_add(1) };
                shard.epoch = wanted.unwrap_or(next);
                self.epoch = shard.epoch.max(highest);
                Ok(())
            }
        }
    }

    fn node(&self, id: NodeId) -> Outcome<&Node> {
        self.nodes.get(&id).ok_or_else(|| format!("Unknown node {id}"))
    }

    fn shard_mut(&mut self, id: ShardId) -> Outcome<&mut Shard> {
        self.shards.get_mut(&id).ok_or_else(|| "That shard is no more".into())
    }

    fn led_by(&self, node: NodeId) -> Outcome<ShardId> {
        let id = self.node(node)?.shard;
        ensure(self.shards[&id].primary == node, || {
            format!("Node {node} is a replica, and this needs a master")
        })
        .map(|()| id)
    }

    fn bump(&mut self, shard: ShardId) -> Outcome {
        self.epoch = self.epoch.saturating_add(1);
        self.shard_mut(shard)?.epoch = self.epoch;
        Ok(())
    }

    fn disown(&mut self, slots: &Slots) {
        for shard in self.shards.values_mut() {
            shard.slots.remove(slots);
            shard.migrating.retain(|slot, _| !slots.contains(*slot));
        }
    }

    fn dissolve(&mut self, gone: ShardId) {
        self.shards.remove(&gone);
        for shard in self.shards.values_mut() {
            [&mut shard.migrating, &mut shard.importing]
                .into_iter()
                .for_each(|moves| moves.retain(|_, other| *other != gone));
        }
    }

    fn join(&mut self, mut lone: Map) -> Outcome {
        let is_lone = lone.nodes.len() == 1 && lone.is_sound();
        let parts = lone.nodes.pop_first().zip(lone.shards.pop_first()).filter(|_| is_lone);
        let ((id, node), (shard_id, shard)) = parts.ok_or("Only a lone node can join")?;
        if self.nodes.contains_key(&id) {
            return self.moved(id, node.address);
        }
        ensure(self.nodes.len() < MOST_NODES, || format!("A cluster has at most {MOST_NODES} nodes"))?;
        let busy = shard.slots.iter().find(|slot| self.owner(*slot).is_some());
        busy.map_or(Ok(()), |slot| Err(format!("Slot {slot} has an owner on both sides; delete it on one")))?;
        let collides = self.shards.values().any(|other| other.epoch == shard.epoch);
        self.epoch = self.epoch.max(shard.epoch);
        self.forgotten.retain(|forgotten| *forgotten != id);
        self.nodes.insert(id, node);
        self.shards.insert(shard_id, shard);
        if collides { self.bump(shard_id) } else { Ok(()) }
    }

    fn forget(&mut self, id: NodeId, is_down: bool) -> Outcome {
        if self.forgotten.contains(&id) {
            return Ok(());
        }
        let shard_id = self.node(id)?.shard;
        if self.shards[&shard_id].primary == id {
            ensure(self.nodes_of(shard_id).count() == 1, || {
                "It has replicas; fail it over, or give them another master".into()
            })?;
            let super::Shard { slots, importing, .. } = &self.shards[&shard_id];
            ensure(is_down || slots.is_empty() && importing.is_empty(), || {
                "It is serving or importing slots; move them first".into()
            })?;
            self.dissolve(shard_id);
        }
        self.nodes.remove(&id);
        self.forgotten.push_front(id);
        self.forgotten.truncate(MOST_FORGOTTEN);
        Ok(())
    }

    /// A primary takes its own replicas along.
    fn replicate(&mut self, id: NodeId, primary: NodeId) -> Outcome {
        let (old, new) = (self.node(id)?.shard, self.node(primary)?.shard);
        ensure(id != primary, || "Can't replicate myself".into())?;
        ensure(self.shards[&new].primary == primary, || {
            "I can only replicate a master, not a replica.".into()
        })?;
        let leads = self.shards[&old].primary == id;
        if leads {
            let is_empty = self.shards[&old].slots.is_empty();
            ensure(is_empty, || "To set a master the node must be empty and without assigned slots.".into())?;
            self.dissolve(old);
        }
        let moving =
            self.nodes.iter_mut().filter(|(other, node)| **other == id || leads && node.shard == old);
        moving.for_each(|(_, node)| node.shard = new);
        ensure(self.nodes_of(new).count() <= MOST_IN_SHARD, || {
            format!("A shard has at most {MOST_IN_SHARD} nodes")
        })
    }

    fn moved(&mut self, id: NodeId, address: Address) -> Outcome {
        let shard_id = self.node(id)?.shard;
        let shard = self.shard_mut(shard_id)?;
        if shard.primary == id && shard.record.primary.address != address {
            (shard.record.primary.address, shard.record.version) =
                (address.clone(), shard.record.version.saturating_add(1));
        }
        self.nodes.insert(id, Node { address, shard: shard_id });
        Ok(())
    }

    fn change_record(&mut self, id: ShardId, change: Change) -> Outcome {
        let outdated = || "The shard has changed meanwhile".to_owned();
        if let Step::Promote(primary, _) = &change.step {
            let node =
                self.nodes_of(id).find(|(_, node)| node.address == primary.address).ok_or_else(outdated)?.0;
            self.shard_mut(id)?.primary = node;
            self.bump(id)?;
        }
        ensure(self.shard_mut(id)?.record.apply(change), outdated)
    }

    fn set_slot(&mut self, own: ShardId, slot: Slot, state: SlotState) -> Outcome {
        let owner = self.owner(slot);
        match state {
            SlotState::Migrating(to) => {
                let to = self.led_by(to)?;
                ensure(owner == Some(own) && to != own, || {
                    format!("I'm not the owner of hash slot {slot}, or am its target")
                })?;
                self.shard_mut(own)?.migrating.insert(slot, to);
            }
            SlotState::Importing(from) => {
                let from = self.led_by(from)?;
                ensure(owner != Some(own), || format!("I'm already the owner of hash slot {slot}"))?;
                let shard = self.shard_mut(own)?;
                shard.importing.insert(slot, from);
                shard.ceded.remove(&Slots::from_iter([slot]));
            }
            SlotState::Stable => {
                let shard = self.shard_mut(own)?;
                _ = (shard.migrating.remove(&slot), shard.importing.remove(&slot));
            }
            SlotState::Node(to) => {
                let (to, slots) = (self.led_by(to)?, Slots::from_iter([slot]));
                self.disown(&slots);
                if let Some(owner) = owner {
                    self.shard_mut(owner)?.ceded.add(&slots);
                }
                let shard = self.shard_mut(to)?;
                shard.ceded.remove(&slots);
                shard.slots.add(&slots);
                shard.importing.remove(&slot);
                if owner != Some(to) {
                    self.bump(to)?;
                }
            }
        }
        Ok(())
    }
}
