//! Applies committed commands to the machine, and takes its snapshots.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf},
};
use tokio::sync::watch;

use super::{
    Machine, Types, encode,
    storage::{Image, Storage},
};

pub struct Applier<M> {
    storage: Storage,
    applied: SnapshotMetaOf<Types>,
    machine: watch::Sender<M>,
}

impl<M: Machine> Applier<M> {
    /// Starts from the saved snapshot. openraft applies the committed entries after it.
    pub fn new(storage: Storage) -> io::Result<(Self, watch::Receiver<M>)> {
        let (applied, machine) = match storage.snapshot() {
            Some((meta, bytes)) => (meta, postcard::from_bytes(&bytes).map_err(io::Error::other)?),
            None => Default::default(),
        };
        let (machine, state) = watch::channel(machine);
        Ok((Self { storage, applied, machine }, state))
    }
}

fn snapshot((meta, snapshot): Image) -> SnapshotOf<Types, Vec<u8>> {
    Snapshot { meta, snapshot }
}

impl<M: Machine> RaftStateMachine<Types> for Applier<M> {
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut has_held = true;
            self.applied.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(command) => {
                    let command = postcard::from_bytes(&command.0).map_err(io::Error::other)?;
                    has_held = self.machine.send_if_modified(|machine| machine.apply(command));
                }
                EntryPayload::Membership(membership) => {
                    self.applied.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                }
            }
            if let Some(responder) = responder {
                responder.send(has_held);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder(self.storage.clone(), (self.applied.clone(), encode(&*self.machine.borrow())))
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, bytes: Vec<u8>) -> io::Result<()> {
        let machine = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
        self.storage.save_snapshot((meta.clone(), bytes)).await?;
        self.applied = meta.clone();
        self.machine.send_replace(machine);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Vec<u8>>>> {
        Ok(self.storage.snapshot().map(snapshot))
    }
}

/// A snapshot that is yet to be saved.
pub struct Builder(Storage, Image);

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Vec<u8>;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Vec<u8>>> {
        self.0.save_snapshot(self.1.clone()).await?;
        Ok(snapshot(self.1.clone()))
    }
}
