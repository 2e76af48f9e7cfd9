//! What the server knows about one connection.

use std::{collections::BTreeSet, net::SocketAddr};

use super::{Tracking, blocking::Blocked, input::Input, outbox::Outbox, watch::Watch};
use crate::{
    clock::Moment,
    commands::{Listed, flags::Flags},
    replication::Greeting,
    resp::OwnedArgs,
    socket::Socket,
};

slotmap::new_key_type! {
    /// Names a client, and no other after it has gone.
    pub struct ClientKey;
}

/// How a connection is to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Now,
    AfterReplies,
    ToVoter,
}

/// What the other end of a replication link is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Primary,
    Replica,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ReplyMode {
    #[default]
    On,
    Off,
    /// For this command and the next.
    SkipNext,
    Skip,
}

#[derive(Default)]
pub struct Transaction {
    pub queued: Vec<(&'static Listed, OwnedArgs)>,
    pub queued_bytes: usize,
    /// Of all the queued commands together.
    pub flags: Flags,
    /// A command was refused, so `EXEC` will be.
    pub is_spoiled: bool,
}

pub struct Client {
    pub id: i64,
    pub(super) stream: Socket,
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub name: Vec<u8>,
    pub db: usize,
    pub authenticated: bool,
    pub no_evict: bool,
    /// Its replies wait for the lease, but not for the log or the replicas.
    pub no_sync: bool,
    /// `ASKING`, for its next command or transaction, and `READONLY`.
    pub is_asking: bool,
    /// Whose keys it brings, and under which mark.
    pub trip: Option<(crate::cluster::ShardId, [u64; 2])>,
    pub reads_replicas: bool,
    pub is_monitor: bool,
    pub reply_mode: ReplyMode,
    pub connected_at: Moment,
    /// When it last sent or took any bytes.
    pub active_at: Moment,
    pub last_command: Option<&'static Listed>,
    pub transaction: Option<Transaction>,
    pub watch: Watch,
    /// By [`super::Topic`].
    pub subscriptions: [BTreeSet<Box<[u8]>>; 3],
    pub tracking: Option<Box<Tracking>>,
    pub blocked: Option<Box<Blocked>>,
    /// A command that waits for a pause to end.
    pub postponed: Option<OwnedArgs>,
    /// Whether its command is to be answered later: by the gate, the bus or a migration.
    pub is_awaiting: bool,
    pub greeting: Option<Box<Greeting>>,
    pub peer: Option<Peer>,
    pub ending: Option<Ending>,
    pub input: Input,
    pub out: Outbox,
    /// Its commands are running, and have its reply buffer.
    pub(super) is_running: bool,
    /// Whether it is on the server's lists of those to serve and to flush.
    pub(super) is_runnable: bool,
    pub(super) is_unflushed: bool,
    /// Its part of the server's count of buffers.
    pub counted_bytes: usize,
    /// Since when its output has been over the soft limit.
    pub(super) over_since: Option<Moment>,
}

impl Client {
    pub(super) fn new(id: i64, stream: Socket, authenticated: bool, now: Moment) -> std::io::Result<Self> {
        let local_address = stream.tcp().local_addr()?;
        Ok(Self {
            id,
            address: stream.tcp().peer_addr().unwrap_or(local_address),
            local_address,
            stream,
            name: Vec::new(),
            db: 0,
            authenticated,
            no_evict: false,
            no_sync: false,
            is_asking: false,
            trip: None,
            reads_replicas: false,
            is_monitor: false,
            reply_mode: ReplyMode::On,
            connected_at: now,
            active_at: now,
            last_command: None,
            transaction: None,
            watch: Watch::default(),
            subscriptions: Default::default(),
            tracking: None,
            blocked: None,
            postponed: None,
            is_awaiting: false,
            greeting: None,
            peer: None,
            ending: None,
            input: Input::default(),
            out: Outbox::default(),
            is_running: false,
            is_runnable: false,
            is_unflushed: false,
            counted_bytes: 0,
            over_since: None,
        })
    }

    #[inline]
    pub fn is_subscribed(&self) -> bool {
        self.subscriptions.iter().any(|topics| !topics.is_empty())
    }

    /// Whether its next command must wait.
    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.blocked.is_some() || self.postponed.is_some() || self.is_awaiting || self.ending.is_some()
    }

    pub fn descriptor(&self) -> i32 {
        std::os::fd::AsRawFd::as_raw_fd(self.stream.tcp())
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.transaction.as_ref().map_or(0, |transaction| transaction.queued_bytes)
    }

    /// Its commands that have not run, and its replies that have not left.
    pub(super) fn waiting_bytes(&self) -> usize {
        self.input.len() + self.out.len() + self.queued_bytes()
    }

    pub(super) fn buffer_bytes(&self) -> usize {
        self.input.heap_bytes() + self.out.heap_bytes() + self.queued_bytes()
    }
}
