//! What the sentinels of one name agree on.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    authority::Machine,
    failover::{Address, Change, Order},
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub order: Option<Order>,
    /// Every node to poll, so that one that is down through a restart of the sentinels is not forgotten.
    pub nodes: BTreeSet<Address>,
}

#[derive(Serialize, Deserialize)]
pub enum Entry {
    Found(Order),
    Change(Change),
    Nodes(BTreeSet<Address>),
}

impl Machine for Ledger {
    type Command = Entry;
    const VERSION: u32 = 1;

    fn apply(&mut self, entry: Entry) -> bool {
        match (entry, &mut self.order) {
            (Entry::Found(first), None) => self.order = Some(first),
            (Entry::Change(change), Some(order)) => return order.record.apply(change),
            (Entry::Nodes(nodes), _) => self.nodes = nodes,
            _ => return false,
        }
        true
    }
}
