//! What a node makes of its authority's orders.

use serde::{Deserialize, Serialize};

use super::{Address, AuthorityId, Change, DataId, Epoch, InSync, LEASE, Offset, Record, RunId};
use crate::clock::Moment;

/// The record, as an authority tells it to a node. Orders may come late, twice, or from any of its servers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// Who keeps the record.
    pub authority: AuthorityId,
    /// A state that the record has had.
    pub record: Record,
}

/// What a node says about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The latest order that it has.
    pub order: Option<Order>,
    /// Its data.
    pub data: DataId,
    /// Its process.
    pub run: RunId,
    /// Whether its settings keep its data, and so its id, through a power cut.
    pub is_durable: bool,
    /// How much of the stream it has.
    pub offset: Offset,
    /// How many keys it has.
    pub keys: u64,
    /// `replica-priority`: the lowest is promoted first, and 0 never.
    pub priority: u32,
    /// Whom it follows, if anyone.
    pub follows: Option<Address>,
    /// Whether it is receiving that node's stream.
    pub is_linked: bool,
    /// Those that follow it.
    pub replicas: Vec<Address>,
    /// What it asks for, as primary.
    pub wish: Option<Change>,
}

/// What a node is to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Duty {
    /// It has no authority, and does as `REPLICAOF` says.
    Free,
    /// It serves neither keys nor replicas until it has an order that names its run, or another node.
    Wait,
    /// The primary of this epoch. Only replicas that name this epoch and its data id can become members.
    Lead(Epoch),
    /// A replica of the node at this address, if that leads this epoch with this data.
    Follow(Address, Epoch, DataId),
}

/// The node belongs to this authority, and takes no other's orders.
#[derive(Debug, PartialEq, Eq)]
pub struct OtherAuthority(pub AuthorityId);

/// One node's place under its authority.
pub struct Standing {
    data: DataId,
    run: RunId,
    order: Option<Order>,
    /// Whether it waits even for its first order.
    expects_order: bool,
    promised_until: Moment,
    /// It means something only while the node is a primary.
    pub in_sync: InSync,
}

impl Standing {
    /// For a node that has just started, with the order that it last saved.
    pub fn new(now: Moment, data: DataId, run: RunId, order: Option<Order>, expects_order: bool) -> Self {
        // It may have made a promise just before it stopped.
        let promised_until = if order.is_some() { now + LEASE } else { now };
        Self { data, run, order, expects_order, promised_until, in_sync: InSync::default() }
    }

    /// The id of its data.
    pub fn data(&self) -> DataId {
        self.data
    }

    /// The id of its process.
    pub fn run(&self) -> RunId {
        self.run
    }

    /// The latest order.
    pub fn order(&self) -> Option<&Order> {
        self.order.as_ref()
    }

    /// When this changes, the node must close its links, and drop every reply that is held back.
    pub fn duty(&self) -> Duty {
        let Some(Order { record: Record { epoch, primary, .. }, .. }) = &self.order else {
            return if self.expects_order { Duty::Wait } else { Duty::Free };
        };
        match (primary.data == self.data, primary.run == self.run) {
            (true, true) => Duty::Lead(*epoch),
            (true, false) => Duty::Wait,
            (false, _) => Duty::Follow(primary.address.clone(), *epoch, primary.data),
        }
    }

    /// Whether `order` must be on disk before it is handled.
    pub fn must_save(&self, order: &Order) -> Result<bool, OtherAuthority> {
        match &self.order {
            Some(own) if own.authority != order.authority => Err(OtherAuthority(own.authority)),
            own => Ok(own.as_ref().is_none_or(|own| own.record.epoch < order.record.epoch)),
        }
    }

    /// Takes an order that [`Self::must_save`] has passed. `offset` is how much of the stream the node has.
    pub fn handle_order(&mut self, order: Order, offset: Offset) {
        if self.order.as_ref().is_some_and(|own| own.record.version >= order.record.version) {
            return;
        }
        let before = self.duty();
        self.order = Some(order.clone());
        match self.duty() {
            duty if duty == before => self.in_sync.handle_record(&order.record),
            Duty::Lead(_) => self.in_sync = InSync::under(&order.record, offset, self.promised_until),
            _ => self.in_sync = InSync::default(),
        }
    }

    /// Call it before a confirmation leaves for the primary.
    pub fn promise(&mut self, now: Moment) {
        if self.order.is_some() {
            self.promised_until = now + LEASE;
        }
    }

    /// An operator has taken the node in hand. Its data will go its own way, and so has a new id.
    pub fn leave(&mut self, data: DataId) {
        (self.data, self.order, self.expects_order, self.in_sync) = (data, None, false, InSync::default());
    }
}
