//! What a history is made of. Every time is measured from the start of the run, on the harness's one clock.

use std::time::Duration;

use crate::locks::checker::Role;

pub type Names = &'static [&'static str];

#[derive(Clone, Debug)]
pub enum Event {
    /// The machine has run a timer, a thread and a disk sync for the harness.
    Pulse,
    /// A fault is about to begin.
    Struck(Harm),
    /// All faults have ended.
    Healed,
    /// Every voter and sentinel votes again, and both replicas are in sync.
    Settled,
    /// A node has ended without being killed.
    Crashed {
        node: usize,
        status: String,
    },
    /// The resident memory of a node or, numbered after them, of the harness with its clients.
    Weighed {
        process: usize,
        pid: u32,
        bytes: u64,
    },
    Lock(LockEvent),
    Cache(CacheEvent),
    Store(StoreEvent),
}

/// What a fault takes away, which decides what is still promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// This node, or some of its links. The others have each other.
    Node(usize),
    Majority,
    /// Every link of this client.
    Client(usize),
    Clock,
    /// Nothing: the stores are given housekeeping to do.
    Chores,
}

/// A lease has its number from before it is asked for.
#[derive(Clone, Debug)]
pub enum LockEvent {
    /// It is about to be asked for, and will wait until then.
    Asked { lease: usize, names: Names, role: Role, until: Duration },
    /// Its holder has learnt of it. `reserved` is the earliest end of its minimum hold.
    Granted {
        lease: usize,
        client: usize,
        names: Names,
        role: Role,
        token: u64,
        until: Duration,
        reserved: Option<Duration>,
    },
    /// Its holder's guard says that it is valid at least until then.
    Valid { lease: usize, until: Duration },
    /// A plain renewal has been answered: with a new deadline, or with `lost`.
    Renewal { lease: usize, sent: Duration, until: Option<Duration> },
    /// It is about to be released, or its acquire has failed.
    LetGo { lease: usize },
    /// A name that nobody else wants was taken and released, straight through one node.
    Probed { node: usize, began: Duration, is_granted: bool },
}

/// A row's version counts its writes, deletions included. Every row exists at version 0.
#[derive(Clone, Debug)]
pub enum CacheEvent {
    Deleted {
        key: usize,
        version: u64,
    },
    /// An invalidation that began after the write of `version` has returned.
    Invalidated {
        client: usize,
        key: usize,
        version: u64,
        is_everywhere: bool,
    },
    /// A loader has read this version, and will take a while to return it.
    LoadBegan {
        load: usize,
        client: usize,
        key: usize,
        version: u64,
    },
    LoadEnded {
        load: usize,
    },
    Read {
        client: usize,
        key: usize,
        began: Duration,
        answer: Answer,
    },
    /// Every client has read one new key several times at once. `bypasses` of the loads were made without lockd.
    Stampede {
        began: Duration,
        loads: u64,
        bypasses: u64,
    },
    /// A row has been inserted, and the invalidation that adds it to the guard has returned. Rows come in order.
    Added {
        row: usize,
    },
    /// A guarded row has been read, just after the guard had ruled out a key that never existed, or had not.
    Guarded {
        row: usize,
        began: Duration,
        is_absent: bool,
        is_guard_active: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Answer {
    Found {
        version: u64,
        load: usize,
    },
    Absent,
    /// The loader's own error.
    Failed {
        load: usize,
    },
    /// Any other error.
    Refused(#[allow(dead_code, reason = "it is shown through Debug")] String),
}

/// Write number `n` raises slot `n % SLOTS` of the ledger to `n`, so one that arrives late hides no other.
#[derive(Clone, Debug)]
pub enum StoreEvent {
    Written {
        client: usize,
        number: usize,
        began: Duration,
    },
    /// A node that calls itself the primary has given the ledger.
    Listed {
        began: Duration,
        numbers: Vec<usize>,
    },
    Failed {
        began: Duration,
    },
}

/// Work that shows a part of lockd to be serving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Grant,
    Read,
    Invalidation,
    Write,
}

impl Work {
    pub const ALL: [Self; 4] = [Self::Grant, Self::Read, Self::Invalidation, Self::Write];

    pub fn label(self) -> &'static str {
        match self {
            Self::Grant => "lock grants",
            Self::Read => "cache reads",
            Self::Invalidation => "invalidations",
            Self::Write => "store writes",
        }
    }
}

impl Event {
    /// The work that has succeeded, and for which client.
    pub fn work(&self) -> Option<(Work, usize)> {
        match *self {
            Self::Lock(LockEvent::Granted { client, .. }) => Some((Work::Grant, client)),
            Self::Cache(CacheEvent::Read {
                client, answer: Answer::Found { .. } | Answer::Absent, ..
            }) => Some((Work::Read, client)),
            Self::Cache(CacheEvent::Invalidated { client, .. }) => Some((Work::Invalidation, client)),
            Self::Store(StoreEvent::Written { client, .. }) => Some((Work::Write, client)),
            _ => None,
        }
    }
}

impl From<LockEvent> for Event {
    fn from(event: LockEvent) -> Self {
        Self::Lock(event)
    }
}

impl From<CacheEvent> for Event {
    fn from(event: CacheEvent) -> Self {
        Self::Cache(event)
    }
}

impl From<StoreEvent> for Event {
    fn from(event: StoreEvent) -> Self {
        Self::Store(event)
    }
}
