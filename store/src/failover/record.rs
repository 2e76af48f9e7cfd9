//! What an authority knows about one primary and its replicas, and the ways in which that changes.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            /// A new one.
            pub fn random() -> Self {
                Self(crate::random_id())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }
    )*};
}

ids! {
    /// Names one authority for its whole life.
    AuthorityId,
    /// Names a node's data. A node that may lack something that it has acknowledged takes a new one.
    DataId,
    /// Names one run of a node's process.
    RunId,
}

/// Counts promotions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u64);

/// Where a node speaks RESP.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    /// A name, which is looked up at each connection, or an IP address without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl Address {
    /// Reads `HOST:PORT`. An empty host is `usual`.
    pub fn parse(text: &str, usual: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = Some(host.trim_matches(['[', ']'])).filter(|host| !host.is_empty()).unwrap_or(usual);
        Some(Self { host: host.into(), port: port.parse().ok()? }).filter(Self::is_plain)
    }

    /// Whether its host can go into a reply or a log as it is.
    pub fn is_plain(&self) -> bool {
        self.host.len() < 256
            && self.host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// The node that may acknowledge writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Primary {
    /// Where replicas and clients find it.
    pub address: Address,
    /// The data that it must have.
    pub data: DataId,
    /// The one run that may lead. A later one waits until it is confirmed.
    pub run: RunId,
}

/// The replicas that have every acknowledged write, each with the address that it gave.
pub type Members = BTreeMap<DataId, Address>;

/// The state of one primary and its replicas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Rises with every change.
    pub version: u64,
    /// Rises with every promotion.
    pub epoch: Epoch,
    /// Who leads.
    pub primary: Primary,
    /// Who may succeed it.
    pub members: Members,
}

/// A change that holds only if the record is still the one for which it was decided.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// The version of that record.
    pub base: u64,
    /// What changes.
    pub step: Step,
}

/// See [`Change`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// What the primary has asked for in its report. Nobody else may choose members.
    Members(Members),
    /// The primary has restarted with its data.
    Confirm(RunId),
    /// A new primary, which must be a member, with some of the other members. Only an operator who accepts
    /// the loss of writes may name another node, and then with no members.
    Promote(Primary, Members),
}

impl Record {
    /// The first record of a primary.
    pub fn new(primary: Primary) -> Self {
        Self { version: 1, epoch: Epoch(1), primary, members: Members::new() }
    }

    /// Says whether the change still held.
    pub fn apply(&mut self, change: Change) -> bool {
        if change.base != self.version {
            return false;
        }
        self.version += 1;
        match change.step {
            Step::Members(members) => self.members = members,
            Step::Confirm(run) => self.primary.run = run,
            Step::Promote(primary, members) => {
                (self.epoch, self.primary, self.members) = (Epoch(self.epoch.0 + 1), primary, members);
            }
        }
        true
    }
}
