//! A small group of servers that agree on one [`Machine`], by openraft.
//!
//! Each server sits in a *seat*, whose id is drawn when its journal is made and is kept nowhere else. A server
//! that has lost its journal therefore comes back as a stranger, refuses what is sent to its old seat, and
//! cannot vote twice.

mod applier;
mod network;
mod pacing;
mod seats;
mod storage;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use openraft::{ChangeMembers, Raft, ReadPolicy, SnapshotPolicy, async_runtime::WatchReceiver};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use self::{
    applier::Applier,
    network::{Network, Request},
    storage::Storage,
};
pub use self::{
    network::{Channel, Transport},
    seats::{Move, next_move},
};
use crate::failover::{Address, AuthorityId};

/// A call to a follower takes in no more entries once it has so many.
const MOST_ENTRIES: usize = 32;

/// What a group agrees on. Changing how it or its commands are encoded needs a new [`Self::VERSION`].
pub trait Machine: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    type Command: Serialize + DeserializeOwned;
    /// The format version of the journal.
    const VERSION: u32;

    /// Says whether the command held.
    fn apply(&mut self, command: Self::Command) -> bool;
}

pub type Seat = u64;

/// Who sits in a seat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    pub address: Address,
    /// What operators know it by.
    pub id: String,
}

/// openraft's storage tests need one.
#[cfg(test)]
impl Default for Server {
    fn default() -> Self {
        Self { address: Address { host: String::new(), port: 0 }, id: String::new() }
    }
}

/// An encoded [`Machine::Command`], so that openraft is compiled once for all machines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Encoded(Vec<u8>);

impl fmt::Display for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a command of {} bytes", self.0.len())
    }
}

openraft::declare_raft_types!(pub Types: D = Encoded, R = bool, NodeId = Seat, Node = Server);

/// Why a group did not do as asked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

fn failure(cause: impl fmt::Display) -> Failure {
    Failure(cause.to_string())
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(value).expect("these types have no map or sequence of unknown length")
}

/// The seats, as one server knows them.
#[derive(Clone, Debug, Default)]
pub struct Seating {
    pub leader: Option<Seat>,
    /// The voters, and the learners that may become voters.
    pub servers: BTreeMap<Seat, Server>,
    pub voters: BTreeSet<Seat>,
    /// Whether a change of seats is under way.
    pub is_changing: bool,
    /// Those that have all that is committed. Only the leader knows.
    pub caught_up: BTreeSet<Seat>,
}

/// One server's part in a group.
pub struct Group<M: Machine, T> {
    pub authority: AuthorityId,
    pub seat: Seat,
    raft: Raft<Types, Applier<M>>,
    state: watch::Receiver<M>,
    network: Network<T>,
    storage: Storage,
}

impl<M: Machine, T: Transport> Group<M, T> {
    /// Opens the journal at `path`, or takes a new seat and waits to be admitted. `down_after` is the silence
    /// after which a primary is found down.
    pub async fn open(
        path: &Path,
        authority: AuthorityId,
        down_after: Duration,
        transport: T,
    ) -> Result<Self, Failure> {
        let storage = Storage::open(path, M::VERSION).await.map_err(failure)?;
        let (seat, (applier, state)) = (storage.seat(), Applier::new(storage.clone()).map_err(failure)?);
        // A silent leader is replaced after 8 to 10 beats: before a primary that died with it is found down.
        let beat = (down_after.as_millis() / 16).clamp(40, 250) as u64;
        let config = openraft::Config {
            cluster_name: authority.to_string(),
            heartbeat_interval: beat,
            election_timeout_min: 3 * beat,
            election_timeout_max: 5 * beat,
            install_snapshot_timeout: 5000,
            enable_pre_vote: Some(true),
            backoff: Some(format!("{beat}ms {beat}ms {beat}ms")),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(256),
            max_in_snapshot_log_to_keep: 32,
            max_payload_entries: MOST_ENTRIES as u64,
            ..openraft::Config::default()
        };
        let config = Arc::new(config.validate().map_err(failure)?);
        let network = Network { authority, transport, metrics: Arc::default() };
        let raft =
            Raft::new(seat, config, network.clone(), storage.clone(), applier).await.map_err(failure)?;
        network.metrics.get_or_init(|| raft.metrics());
        Ok(Self { authority, seat, raft, state, network, storage })
    }

    /// Makes this new server the only voter, and waits until it leads.
    pub async fn found(&self, own: Server) -> Result<(), Failure> {
        self.raft.initialize(BTreeMap::from([(self.seat, own)])).await.map_err(failure)?;
        self.raft.wait(None).current_leader(self.seat, "founding").await.map(drop).map_err(failure)
    }

    /// The machine, with the committed commands that have reached this server.
    pub fn state(&self) -> watch::Receiver<M> {
        self.state.clone()
    }

    pub fn is_leader(&self) -> bool {
        self.raft.is_leader()
    }

    /// What has stopped this server for good, such as a failed sync. The group must be opened again.
    pub fn breakdown(&self) -> Option<Failure> {
        let fatal = || self.raft.metrics().borrow_watched().running_state.as_ref().err().map(failure);
        self.storage.failure().map(failure).or_else(fatal)
    }

    pub fn seating(&self) -> Seating {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let membership = metrics.membership_config.membership();
        let progress = metrics.replication.iter().flatten();
        Seating {
            leader: metrics.current_leader,
            servers: membership.nodes().map(|(seat, server)| (*seat, server.clone())).collect(),
            voters: membership.voter_ids().collect(),
            is_changing: membership.get_joint_config().len() > 1
                || metrics.membership_config != metrics.committed_membership_config,
            caught_up: progress
                .filter(|(_, has)| **has >= metrics.last_applied)
                .map(|(seat, _)| *seat)
                .collect(),
        }
    }

    /// Commits a command through the leader, and says whether it held. Without a majority it may never return.
    pub async fn propose(&self, command: &M::Command) -> Result<bool, Failure> {
        let (command, Seating { leader, servers, .. }) = (Encoded(encode(command)), self.seating());
        match leader.and_then(|leader| servers.get_key_value(&leader)) {
            Some((&leader, server)) if leader != self.seat => {
                self.network.connect(leader, server).call(Request::Propose(command)).await
            }
            Some(_) => self.write(command).await,
            None => Err(failure("no leader is elected")),
        }
    }

    async fn write(&self, command: Encoded) -> Result<bool, Failure> {
        // Once in the log, a command that cannot be read would stop every server.
        postcard::from_bytes::<M::Command>(&command.0).map_err(failure)?;
        self.raft.client_write(command).await.map(|response| response.data).map_err(failure)
    }

    /// As leader, returns once a majority has confirmed that, and the machine has all that was committed before.
    pub async fn confirm(&self) -> Result<(), Failure> {
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map(drop).map_err(failure)
    }

    /// As [`Self::confirm`], but a majority that has answered within an election timeout is not asked again. That
    /// relies on clocks, so it is for answers that do no harm if they are stale.
    pub async fn confirm_by_lease(&self) -> Result<(), Failure> {
        match self.raft.ensure_linearizable(ReadPolicy::LeaseRead).await {
            Ok(_) => Ok(()),
            Err(_) => self.confirm().await,
        }
    }

    /// As leader, takes one step in a change of seats.
    pub async fn make(&self, step: Move) -> Result<(), Failure> {
        let change = match step {
            Move::Finish => ChangeMembers::AddVoterIds(BTreeSet::new()),
            Move::Admit(seat, server) => ChangeMembers::SetNodes([(seat, server)].into()),
            Move::Voters(voters) => ChangeMembers::ReplaceAllVoters(voters),
            Move::Dismiss(learners) => ChangeMembers::RemoveNodes(learners),
        };
        self.raft.change_membership(change, false).await.map(drop).map_err(failure)
    }

    /// As leader, asks another voter to lead.
    pub async fn hand_over(&self, to: Seat) -> Result<(), Failure> {
        self.raft.trigger().transfer_leader(to).await.map_err(failure)
    }

    /// Returns once nothing more will be written to the journal.
    pub async fn close(&self) {
        let _ = self.raft.shutdown().await;
        self.storage.close().await;
    }
}
