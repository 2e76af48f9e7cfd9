//! The keys of all databases, and the one way in which commands read and change them.
//!
//! Every access drops an expired key first, and every change keeps the memory count. A command that has
//! changed a key must also say so, with [`Keyspace::changed`] or [`Edit::changed`]: that is what aborts
//! transactions, wakes blocked clients, notifies subscribers and puts the command in the write stream.

mod db;
mod edit;
mod effects;
mod entry;
mod eviction;
mod expiry;
mod loading;
mod pending;
mod reading;
mod reclaim;
mod records;
mod slots;
mod snapshot;
mod usage;
mod value;
mod writing;

pub use self::{
    db::Db,
    edit::Edit,
    effects::{Class, Effects, Event},
    entry::Entry,
    eviction::{Eviction, FENCE_PREFIX, Policy, Room},
    expiry::Expiry,
    loading::{Filling, Repeated},
    pending::Batch,
    records::Records,
    slots::Slot,
    value::{Kind, Typed, Value},
};
use self::{eviction::Pool, expiry::Sweep, reclaim::Reclaimer};
use crate::collections::{Millis, Packing};

/// The key holds another type than the command works on.
#[derive(Debug)]
pub struct WrongType;

#[derive(Default)]
pub struct Counts {
    pub hits: u64,
    pub misses: u64,
    pub expired: u64,
    pub evicted: u64,
}

pub struct Keyspace {
    dbs: Vec<Db>,
    /// Databases that have been flushed, and that a walk still needs.
    flushed: Vec<Db>,
    /// The database that the running command works on.
    pub selected: usize,
    /// The time that commands see. It stands still through a transaction or a script.
    pub now: Millis,
    pub expiry: Expiry,
    pub packing: Packing,
    pub eviction: Eviction,
    pub effects: Effects,
    pub counts: Counts,
    pub reclaimer: Reclaimer,
    sweep: Sweep,
    pool: Pool,
}

impl Keyspace {
    pub fn new(databases: usize) -> Self {
        Self {
            dbs: std::iter::repeat_with(Db::default).take(databases).collect(),
            flushed: Vec::new(),
            expiry: Expiry::Remove,
            selected: 0,
            now: 0,
            packing: Packing::default(),
            eviction: Eviction::default(),
            effects: Effects::default(),
            counts: Counts::default(),
            reclaimer: Reclaimer::default(),
            sweep: Sweep::default(),
            pool: Pool::default(),
        }
    }

    /// The one database of a cluster's node, which knows its keys by slot.
    pub fn with_slots() -> Self {
        Self { dbs: vec![Db::new(true)], ..Self::new(1) }
    }

    pub fn dbs(&self) -> &[Db] {
        &self.dbs
    }

    /// How many keys all databases have.
    pub fn key_count(&self) -> usize {
        self.dbs.iter().map(Db::len).sum()
    }

    /// The selected database.
    #[inline]
    pub fn db(&self) -> &Db {
        &self.dbs[self.selected]
    }

    /// Does something in another database.
    pub fn within<R>(&mut self, db: usize, work: impl FnOnce(&mut Self) -> R) -> R {
        let selected = std::mem::replace(&mut self.selected, db);
        let result = work(self);
        self.selected = selected;
        result
    }

    /// What the keys and values take. Clients' buffers are not part of it.
    pub fn used_bytes(&self) -> usize {
        self.dbs.iter().map(Db::heap_bytes).sum()
    }

    /// Says that a command has changed a key. `event` is the name of its notification, or empty for none.
    #[inline]
    pub fn changed(&mut self, class: Class, event: &'static str, key: &[u8]) {
        self.effects.changes += 1;
        if self.is_recording() {
            self.effects.pending.write(key);
        }
        self.effects.announce(self.selected, class, event, key);
    }

    /// Puts this in the write stream instead of the running command, which would not do the same again:
    /// it depends on the time or on chance, or it blocks. Several calls give several records.
    #[inline]
    pub fn record_as<'a>(&mut self, words: impl IntoIterator<Item = &'a [u8]>) {
        self.effects.recorded = true;
        self.effects.record(self.selected, words);
    }

    /// Whether anything follows the write stream. If not, a record that is costly to make may be skipped.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.effects.records.is_some()
    }
}
