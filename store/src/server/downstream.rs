//! The replicas of this node: how each joins the stream, is fed, and confirms what it has.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Acquire},
    },
    time::Duration,
};

use super::{ClientKey, Ending, ReplyMode, Server, client::Peer, roles::Role};
use crate::{
    clock::Moment,
    commands::Outcome,
    failover::{Address, DataId, Duty, Offset},
    persistence::Receiver,
    replication::{Greeting, Spool},
    resp::Args,
};

/// More than this waits in the spool instead of the client's buffer.
const MOST_BUFFERED: usize = 1 << 20;
/// A replica may fall behind by so much more than the data's size, past which a snapshot is the shorter way.
const MOST_SPOOLED: u64 = 4 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// For the next snapshot.
    Waiting,
    /// Another thread writes the snapshot to its socket. The stream waits for that, and after a snapshot that
    /// ends with a mark also for the first confirmation.
    Filling,
    Online,
}

pub struct Replica {
    client: ClientKey,
    pub address: Address,
    pub stage: Stage,
    greeting: Greeting,
    /// Its data's id, if it can be a member.
    member: Option<DataId>,
    /// One that came with the old `SYNC` is not told where in the stream it is, and confirms nothing.
    pub(super) knows_offsets: bool,
    has_snapshot: Arc<AtomicBool>,
    spool: Spool,
    pub confirmed: Option<Offset>,
    pub synced: Option<Offset>,
    pub heard_at: Moment,
}

impl Server {
    /// Without backup tools.
    pub fn listed_replicas(&self) -> impl Iterator<Item = &Replica> {
        self.replication.replicas.iter().filter(|replica| !replica.greeting.wants_only_snapshot)
    }

    pub fn is_in_sync(&self, replica: &Replica) -> bool {
        replica.member.is_some_and(|data| self.replication.standing.in_sync.can_succeed(data))
    }

    pub fn good_replicas(&self) -> usize {
        let is_recent =
            |replica: &&Replica| (self.clock - replica.heard_at).as_secs() <= self.config.replication.max_lag;
        self.replication
            .replicas
            .iter()
            .filter(|replica| replica.stage == Stage::Online)
            .filter(is_recent)
            .count()
    }

    /// `PSYNC`, with what the client has, or `SYNC`. The answer is the start of its stream.
    pub fn attach_replica(&mut self, place: Option<(&[u8], Option<Offset>)>) -> Outcome {
        let greeting = self.client().greeting.as_deref().cloned().unwrap_or_default();
        let standing = &self.replication.standing;
        let is_expected = greeting.epoch.map(Duty::Lead) == Some(standing.duty())
            && greeting.primary == Some(standing.data());
        match &self.replication.role {
            _ if self.client().peer.is_some() => {
                return Err("ERR this connection is a replication link already".into());
            }
            _ if greeting.epoch.is_some() && !is_expected => {
                return Err("NOMASTERLINK this is not the primary that the sentinels have named".into());
            }
            Role::Waiting => return Err("NOMASTERLINK this node is waiting for its sentinels".into()),
            Role::Replica(upstream) if !upstream.is_up() => {
                return Err("NOMASTERLINK Can't SYNC while not connected with my master".into());
            }
            _ => {}
        }
        let may_join = self.is_primary() && (is_expected || standing.duty() == Duty::Free);
        let member = greeting.data.filter(|_| may_join);
        let twins =
            self.replication.replicas.iter().filter(|replica| member.is_some() && replica.member == member);
        twins
            .map(|twin| twin.client)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|key| self.end(key, Ending::Now));
        self.commit();
        self.keep_backlog();

        let (replication, mut spool) = (&mut self.replication, Spool::new(self.config.dir.clone()));
        let (history, asked) = (&replication.history, place.and_then(|(id, offset)| Some((id, offset?))));
        let missed = asked.filter(|(id, offset)| history.includes(id, *offset));
        let missed =
            missed.and_then(|(_, offset)| replication.backlog.as_ref()?.last(history.offset - offset));
        let stage = if let Some(missed) = missed {
            let opening = format!("+CONTINUE {}\r\n", history.id);
            let pushed =
                [opening.as_bytes()].into_iter().chain(missed).try_for_each(|bytes| spool.push(bytes));
            pushed.map_err(|cause| format!("ERR cannot keep the stream for this replica: {cause}"))?;
            replication.syncs[1] += 1;
            Stage::Online
        } else {
            replication.syncs[0] += 1;
            replication.syncs[2] += u64::from(asked.is_some());
            Stage::Waiting
        };
        let client = &mut self.clients[self.current];
        (client.peer, client.reply_mode) = (Some(Peer::Replica), ReplyMode::Off);
        let host = greeting.host.clone().unwrap_or_else(|| client.address.ip().to_canonical().to_string());
        let address = Address { host, port: greeting.port };
        tracing::info!(replica = %address, needs_snapshot = stage != Stage::Online, "a replica has connected");
        let (client, heard_at) = (self.current, self.clock);
        let replica = Replica {
            client,
            address,
            stage,
            greeting,
            member,
            knows_offsets: place.is_some(),
            has_snapshot: Arc::default(),
            spool,
            confirmed: None,
            synced: None,
            heard_at,
        };
        replication.replicas.push(replica);
        Ok(())
    }

    pub(super) fn detach_replica(&mut self, key: ClientKey) {
        let replication = &mut self.replication;
        for replica in replication.replicas.extract_if(.., |replica| replica.client == key) {
            tracing::info!(replica = %replica.address, "a replica has gone");
            replica.member.into_iter().for_each(|data| replication.standing.in_sync.handle_unlink(data));
            // The thread that writes a snapshot shares the socket.
            let _ = self.clients[key].stream.tcp().shutdown(std::net::Shutdown::Both);
        }
    }

    pub(super) fn drop_replicas(&mut self) {
        while let Some(replica) = self.replication.replicas.last() {
            self.end(replica.client, Ending::Now);
        }
    }

    /// `REPLCONF ACK`.
    pub fn confirm(&mut self, offset: Offset, synced: Option<Offset>) {
        let replication = &mut self.replication;
        let own = replication.replicas.iter_mut().find(|replica| replica.client == self.current);
        let Some(replica) = own.filter(|replica| matches!(replica.stage, Stage::Filling | Stage::Online))
        else {
            return;
        };
        if let Some(data) = replica.member {
            if replica.confirmed.is_none() {
                replication.standing.in_sync.handle_link(data, replica.address.clone());
            }
            replication.standing.in_sync.handle_confirmation(data, offset);
        }
        (replica.confirmed, replica.synced, replica.heard_at) = (Some(offset), synced, self.clock);
    }

    /// Has replicas run a command that changes no data.
    pub fn pass_to_replicas(&mut self, args: Args<'_>) {
        if self.is_primary() && !self.replication.replicas.is_empty() {
            self.keys.effects.records.iter_mut().for_each(|records| records.append_passing(args.from(0)));
        }
    }

    pub(super) fn feed_replicas(&mut self, commands: &[u8]) {
        let (replication, mut failed) = (&mut self.replication, Vec::new());
        replication
            .backlog
            .iter_mut()
            .for_each(|backlog| backlog.push(commands, self.config.replication.backlog_size));
        for replica in &mut replication.replicas {
            let out = &mut self.clients[replica.client].out;
            match replica.stage {
                Stage::Waiting => {}
                _ if replica.greeting.wants_only_snapshot => {}
                Stage::Online if replica.spool.len() == 0 && out.len() < MOST_BUFFERED => {
                    out.tail.raw(commands)
                }
                _ => failed.extend(replica.spool.push(commands).err().map(|cause| (replica.client, cause))),
            }
        }
        failed.into_iter().for_each(|(key, cause)| self.give_up_on(key, &cause));
    }

    fn give_up_on(&mut self, key: ClientKey, cause: &io::Error) {
        tracing::warn!(replica = %self.clients[key].address, "closing a replica's link: {cause}");
        self.end(key, Ending::Now);
    }

    fn is_ready_to_fill(&self, replica: &Replica) -> bool {
        replica.stage == Stage::Waiting && self.clients[replica.client].out.is_empty()
    }

    pub(super) fn has_replica_to_fill(&self) -> bool {
        self.replication.replicas.iter().any(|replica| self.is_ready_to_fill(replica))
    }

    /// Hands over those that wait, for a snapshot that begins now.
    pub(super) fn fill_replicas(&mut self) -> Vec<Receiver> {
        let mut receivers = Vec::new();
        for at in 0..self.replication.replicas.len() {
            let (replica, history) = (&self.replication.replicas[at], &self.replication.history);
            if self.is_ready_to_fill(replica)
                && let Ok(stream) = self.clients[replica.client].stream.try_clone()
            {
                receivers.push(Receiver {
                    stream,
                    opening: if replica.knows_offsets {
                        format!("+FULLRESYNC {} {}\r\n", history.id, history.offset)
                    } else {
                        String::new()
                    },
                    is_sent: replica.has_snapshot.clone(),
                    takes_mark: replica.greeting.takes_mark,
                    timeout: Duration::from_secs(self.config.replication.timeout),
                });
                self.replication.replicas[at].stage = Stage::Filling;
            }
        }
        receivers
    }

    pub(super) fn tend_replicas(&mut self) {
        for at in (0..self.replication.replicas.len()).rev() {
            let key = self.replication.replicas[at].client;
            match self.tend_replica(at) {
                Ok(()) if self.clients[key].out.is_empty() => {}
                Ok(()) => self.schedule_flush(key),
                Err(cause) => self.give_up_on(key, &cause),
            }
        }
        if self.is_primary() {
            self.replication.standing.in_sync.tick(self.clock, self.config.replication.patience());
        }
    }

    fn tend_replica(&mut self, at: usize) -> io::Result<()> {
        let replica = &mut self.replication.replicas[at];
        if replica.stage == Stage::Filling
            && replica.has_snapshot.load(Acquire)
            && (replica.confirmed.is_some() || !replica.greeting.takes_mark)
        {
            (replica.stage, replica.heard_at) = (Stage::Online, self.clock);
        }
        let (out, silence) = (&mut self.clients[replica.client].out, self.clock - replica.heard_at);
        if replica.spool.disk_bytes() > MOST_SPOOLED
            && replica.spool.disk_bytes() - MOST_SPOOLED > self.keys.used_bytes() as u64
        {
            return Err(io::Error::other("it has fallen too far behind"));
        }
        match replica.stage {
            Stage::Waiting if silence >= Duration::from_secs(1) => {
                replica.heard_at = self.clock;
                out.tail.raw(b"\n");
            }
            Stage::Online
                if replica.knows_offsets
                    && silence > self.config.replication.most_silence(replica.greeting.epoch.is_some()) =>
            {
                return Err(io::Error::other("it has been silent for too long"));
            }
            Stage::Online => {
                while replica.spool.len() > 0 && out.len() < MOST_BUFFERED {
                    out.push_shared(replica.spool.pop()?.into(), 1);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether a spool has more for a socket that has taken everything so far.
    pub(super) fn can_feed_more(&self) -> bool {
        let is_starved = |it: &Replica| {
            it.stage == Stage::Online && it.spool.len() > 0 && self.clients[it.client].out.is_empty()
        };
        self.replication.replicas.iter().any(is_starved)
    }
}
