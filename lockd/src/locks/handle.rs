//! What the APIs hold: a cheap handle that passes calls, singly or in batches, to the coordinator's task.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use lockd_proto::MAX_OWNER_BYTES;
use lockd_store::{
    Credentials,
    voter::{CacheId, DeploymentId, Lease, Name, Names, Token},
};
use tokio::sync::{Notify, Semaphore, broadcast, mpsc, oneshot, watch};

use super::{
    Call, Error, Health, Holder, Lock, Outcome, Problem, StreamId, Tally,
    call::{bounded, checked_name},
    driver::Driver,
    watching::Followed,
};
use crate::{
    access::{Pass, Visitor},
    config::{Limits, MOST_PLAIN_ACQUIRES},
};

/// So many calls may wait for the coordinator to take them. Callers beyond that wait their turn.
const INBOX_CALLS: usize = 1 << 13;

pub(super) enum Message {
    Call(StreamId, Call, oneshot::Sender<Outcome>),
    Open(StreamId, mpsc::UnboundedSender<Delivery>),
    /// An empty batch asks for a sign of life.
    Batch(StreamId, Vec<(u64, Result<Call, Error>)>),
    Close(StreamId),
    Discard(Names, Lease),
    /// Begins to report a name's changes, or ends that.
    Watch(Name, Option<Arc<Notify>>),
    Cache(CacheId),
    Tally(oneshot::Sender<Tally>),
    Stop,
}

/// One batch for a stream.
#[derive(Default)]
pub struct Delivery {
    pub outcomes: Vec<(u64, Outcome)>,
    pub voter_returned: bool,
    /// Leases that have just been revoked, anybody's.
    pub revoked: Vec<Token>,
}

struct Shared {
    inbox: mpsc::UnboundedSender<Message>,
    /// Bounds the calls in the inbox. A closing stream must never wait, so the channel itself cannot.
    room: Arc<Semaphore>,
    plain_acquires: Semaphore,
    health: watch::Receiver<Health>,
    last_stream: AtomicU64,
    revocations: broadcast::Sender<Token>,
    watched: Mutex<HashMap<Name, Followed>>,
}

/// It makes only the calls that its visitor may.
#[derive(Clone)]
pub struct Locks(Arc<Shared>, pub(super) Visitor);

impl Locks {
    /// Makes a coordinator over the voters at these RESP addresses. It runs in the future returned, which
    /// ends after [`Self::stop`].
    pub fn new(
        voters: Vec<String>,
        credentials: &Credentials,
        limits: Limits,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let (inbox, messages) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(INBOX_CALLS));
        let (revocations, (last_stream, watched)) = (broadcast::Sender::new(64), Default::default());
        let (driver, health) =
            Driver::new(voters, credentials, limits, messages, room.clone(), revocations.clone());
        let own = Visitor { pass: Arc::new(Pass::unlimited()), origin: None };
        let plain_acquires = Semaphore::new(MOST_PLAIN_ACQUIRES);
        (
            Self(
                Arc::new(Shared { inbox, room, plain_acquires, health, last_stream, revocations, watched }),
                own,
            ),
            driver.run(),
        )
    }

    pub fn for_visitor(&self, visitor: Visitor) -> Self {
        Self(self.0.clone(), visitor)
    }

    pub async fn tally(&self) -> Result<Tally, Error> {
        let (sender, tally) = oneshot::channel();
        self.send(Message::Tally(sender));
        tally.await.map_err(|_| Error::Stopping)
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.0.health.clone()
    }

    /// Tells the other nodes which cache this one uses.
    pub fn announce_cache(&self, cache: CacheId) {
        self.send(Message::Cache(cache));
    }

    /// Whether a node uses any cache but this.
    pub fn knows_other_cache(&self, own: CacheId) -> bool {
        let health = self.0.health.borrow();
        let statuses = health.voters.iter().filter_map(|voter| voter.status.as_ref().ok());
        statuses.flat_map(|status| &status.caches).any(|cache| *cache != own)
    }

    pub fn stop(&self) {
        self.send(Message::Stop);
    }

    /// Makes one call. If the future is dropped, an acquire leaves the queue and keeps nothing.
    pub async fn call(&self, call: Call) -> Result<Outcome, Error> {
        let call = call.permitted(&self.1.pass)?;
        let is_acquiring = matches!(call, Call::Acquire(_));
        let _place = is_acquiring.then(|| self.0.plain_acquires.try_acquire()).transpose().map_err(|_| {
            Error::Limit(format!(
                "this node has {MOST_PLAIN_ACQUIRES} plain acquires under way, which is its limit"
            ))
        })?;
        self.make_room(1).await;
        let (sender, receiver) = oneshot::channel();
        let mut awaited = Awaited { locks: self, stream: self.next_stream(), is_acquiring, receiver };
        self.send(Message::Call(awaited.stream, call, sender));
        let outcome = (&mut awaited.receiver).await;
        awaited.is_acquiring = false;
        match outcome {
            Ok(Outcome::Failed(error)) => Err(error),
            Ok(outcome) => Ok(outcome),
            Err(_) => Err(Error::Stopping),
        }
    }

    pub async fn inspect(&self, name: &str) -> Result<Lock, Error> {
        match self.call(Call::Inspect { name: checked_name(name)? }).await? {
            Outcome::Lock(lock) => Ok(*lock),
            other => other.unexpected(),
        }
    }

    pub async fn is_current(&self, name: &str, token: u64) -> Result<bool, Error> {
        match self.call(Call::Check { name: checked_name(name)?, token: Token(token) }).await? {
            Outcome::Checked { is_current } => Ok(is_current),
            other => other.unexpected(),
        }
    }

    /// Returns once the node is stopping.
    pub(super) async fn stopping(&self) -> Error {
        let _ = self.health().wait_for(|health| health.problem == Some(Problem::Stopping)).await;
        Error::Stopping
    }

    /// Returns whose leases it has revoked. `by` is the asker's own label, for the log.
    pub async fn revoke(
        &self,
        name: &str,
        at_once: bool,
        only: Option<u64>,
        by: &str,
    ) -> Result<Vec<Holder>, Error> {
        let (call, by) = (
            Call::Revoke { name: checked_name(name)?, at_once, only: only.map(Token) }
                .permitted(&self.1.pass)?,
            bounded("`by`", by, MAX_OWNER_BYTES)?,
        );
        let (locks, name, token) = (self.clone(), name.to_owned(), self.1.pass.name.clone());
        let (from, trace_id) =
            self.1.origin.map(|(from, trace)| (from.to_string(), trace.to_string())).unzip();
        // It is logged although the asker hangs up, and although it fails: a minority may have done it.
        let revoking = tokio::spawn(async move {
            let outcome: Result<Vec<Holder>, _> = locks.call(call).await.map(|outcome| match outcome {
                Outcome::Revoked(holders) => holders.into_iter().take(Lock::MOST_SHOWN).collect(),
                other => other.unexpected(),
            });
            let holders =
                outcome.iter().flatten().take(8).map(|it| format!("{} ({})", it.owner, it.lease.token.0));
            let (holders, failure) =
                (holders.collect::<Vec<_>>().join(", "), outcome.as_ref().err().map(Error::to_string));
            tracing::warn!(
                name,
                now = at_once,
                by = &*by,
                from,
                token,
                trace_id,
                holders,
                failure,
                "a lock is revoked"
            );
            outcome
        });
        revoking.await.unwrap_or(Err(Error::Stopping))
    }

    /// The tokens of leases as they are revoked.
    pub(super) fn revocations(&self) -> broadcast::Receiver<Token> {
        self.0.revocations.subscribe()
    }

    pub(super) fn discard(&self, names: Names, lease: Lease) {
        self.send(Message::Discard(names, lease));
    }

    pub(super) fn watched(&self) -> MutexGuard<'_, HashMap<Name, Followed>> {
        self.0.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens a stream of calls. A node that has never reached a majority cannot say whose it is, and refuses.
    pub fn open(&self) -> Result<(Session, DeploymentId), Error> {
        let health = self.0.health.borrow();
        let unknown = || Error::NoQuorum(health.problem.clone().unwrap_or(Problem::Starting));
        let deployment = health.deployment.ok_or_else(unknown)?;
        let (sender, deliveries) = mpsc::unbounded_channel();
        let stream = self.next_stream();
        self.send(Message::Open(stream, sender));
        Ok((Session { locks: self.clone(), stream, deliveries }, deployment))
    }

    fn next_stream(&self) -> StreamId {
        StreamId(self.0.last_stream.fetch_add(1, Ordering::Relaxed))
    }

    /// The driver gives the room back. It closes the semaphore as it stops, and then nothing is taken anyway.
    async fn make_room(&self, calls: usize) {
        if let Ok(room) = self.0.room.acquire_many(calls as u32).await {
            room.forget();
        }
    }

    /// Once the driver has stopped, the message's senders are dropped, which tells its caller.
    pub(super) fn send(&self, message: Message) {
        let _ = self.0.inbox.send(message);
    }
}

/// Cleans up after a plain acquire whose caller went away.
struct Awaited<'a> {
    locks: &'a Locks,
    stream: StreamId,
    is_acquiring: bool,
    receiver: oneshot::Receiver<Outcome>,
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if !self.is_acquiring {
            return;
        }
        self.receiver.close();
        self.locks.send(match self.receiver.try_recv() {
            Ok(Outcome::Granted(grant)) => Message::Discard(grant.names, grant.lease),
            _ => Message::Close(self.stream),
        });
    }
}

/// One stream of calls. Dropping it withdraws the acquires that still wait.
pub struct Session {
    locks: Locks,
    stream: StreamId,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
}

impl Session {
    /// Passes on at most [`lockd_proto::MAX_BATCH`] calls, each with its id. Bad ones are answered in turn.
    pub async fn send(&self, calls: impl Iterator<Item = (u64, Result<Call, Error>)>) {
        let calls: Vec<_> =
            calls.map(|(id, call)| (id, call.and_then(|it| it.permitted(&self.locks.1.pass)))).collect();
        self.locks.make_room(calls.len().max(1)).await;
        self.locks.send(Message::Batch(self.stream, calls));
    }

    /// Says that no more calls follow. Acquires are withdrawn, and the other calls still get their outcomes.
    pub fn finish(&self) {
        self.locks.send(Message::Close(self.stream));
    }

    /// Ends when the node stops, or all is answered after [`Self::finish`].
    pub async fn receive(&mut self) -> Option<Delivery> {
        self.deliveries.recv().await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.finish();
    }
}
