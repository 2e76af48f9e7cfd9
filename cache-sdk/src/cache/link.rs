//! The stream that carries a client's cache calls, and the heartbeat that lets it trust its local tiers.

use std::{
    collections::VecDeque,
    convert::Infallible,
    mem,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use foldhash::HashMap;
use futures_util::future::join_all;
use lockd_proto::{
    MAX_BATCH,
    cache::MAX_VALUE_BYTES,
    v1::{
        CacheReplies, CacheRequest, CacheRequests, Heartbeat, cache_client::CacheClient, cache_reply::Answer,
        cache_request::Call,
    },
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, SemaphorePermit, oneshot, watch},
    task::AbortHandle,
    time::{interval, sleep, timeout},
};

use super::namespace::Namespace;
use crate::{
    Error,
    connection::{Endpoint, Wire, cause, gathering, now},
    machine::Moment,
};

/// No process serves an invalidated value for longer than this.
pub(super) const STALEST: Duration = Duration::from_secs(2);
/// A heartbeat is trusted for so long from when it was asked for.
const TRUST: Duration = Duration::from_millis(1900);
const BEAT_EVERY: Duration = Duration::from_millis(400);
/// A node that proves nothing for longer than a store's failover takes is left for the next.
const MOST_SILENCE: Duration = Duration::from_secs(3);
const DIAL_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(200);
/// So many keys of one call are on their way at once.
pub(super) const WAVE: usize = 4 * MAX_BATCH;
/// And about so many bytes of values, to lockd or from it.
pub(super) const WAVE_BYTES: usize = 2 * MAX_VALUE_BYTES;
/// A message takes no more from a line of requests once it has so much of it.
const MESSAGE_BYTES: usize = MAX_VALUE_BYTES / 8;
const LARGE_BYTES: usize = 4 << 10;
/// A heartbeat's id is this bit and the time at which it was asked for.
const BEAT: u64 = 1 << 63;

#[derive(Clone)]
enum Health {
    Connecting,
    Up(Box<CacheClient<Wire>>),
    /// Calls fail at once.
    Down(Error),
}

/// Takes a call's answer, or none if its stream has broken. It runs on the stream's task, and must be brief.
pub(super) type Then = Box<dyn FnOnce(Option<Result<Answer, Error>>) + Send>;

#[derive(Default)]
struct Queue {
    /// Counts the streams that have ended.
    stream: u64,
    is_open: bool,
    last_id: u64,
    unsent: VecDeque<CacheRequest>,
    /// Large fills wait apart, or heartbeats and the extensions of claims would come too late behind them.
    unsent_large: VecDeque<CacheRequest>,
    unanswered: HashMap<u64, Then>,
    sender: Option<Waker>,
}

impl Queue {
    fn push(&mut self, id: u64, call: Call) {
        let is_large = matches!(&call, Call::Fill(filling) if filling.value.len() >= LARGE_BYTES);
        let line = if is_large { &mut self.unsent_large } else { &mut self.unsent };
        line.push_back(CacheRequest { id, call: Some(call) });
        self.sender.take().into_iter().for_each(Waker::wake);
    }
}

struct Shared {
    queue: Mutex<Queue>,
    health: watch::Sender<Health>,
    /// When the last heartbeat that was answered had been asked for, in microseconds.
    proved_at: AtomicU64,
    namespaces: Mutex<HashMap<String, Weak<Namespace>>>,
}

/// Dropping it closes the stream.
pub(crate) struct CacheLink {
    shared: Arc<Shared>,
    pub(super) runtime: Handle,
    /// A permit for each byte of the large fills that are on their way.
    room_for_fills: Semaphore,
    task: AbortHandle,
}

impl CacheLink {
    pub fn start(endpoints: Vec<Endpoint>, runtime: Handle) -> Self {
        let (queue, proved_at, namespaces) = Default::default();
        let shared =
            Arc::new(Shared { queue, health: watch::Sender::new(Health::Connecting), proved_at, namespaces });
        let task = runtime.spawn(Driver(shared.clone()).run(endpoints)).abort_handle();
        Self { shared, runtime, room_for_fills: Semaphore::new(WAVE_BYTES), task }
    }

    pub(super) fn namespace(&self, name: &str) -> Arc<Namespace> {
        let mut namespaces = self.shared.namespaces.lock();
        namespaces.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let namespace = Arc::new(Namespace::new());
            namespaces.retain(|_, known| known.strong_count() > 0);
            namespaces.insert(name.into(), Arc::downgrade(&namespace));
            namespace
        })
    }

    /// Whether every invalidation that is old enough to matter has been heard of.
    #[inline]
    pub(super) fn is_trusted(&self, now: Moment) -> bool {
        let proved_at = self.shared.proved_at.load(SeqCst);
        proved_at > 0 && now < Moment::from_micros(proved_at) + TRUST
    }

    /// For plain calls to the node that the stream goes to.
    pub(super) async fn stub(&self) -> Result<CacheClient<Wire>, Error> {
        let mut health = self.shared.health.subscribe();
        match health.wait_for(|health| !matches!(health, Health::Connecting)).await.as_deref() {
            Ok(Health::Up(stub)) => Ok((**stub).clone()),
            Ok(Health::Down(error)) => Err(error.clone()),
            _ => Err(Error::Stopped),
        }
    }

    /// Keep it until the fill is answered. A small one waits for no large one.
    pub(super) async fn room_for_fill(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        if bytes < LARGE_BYTES { None } else { self.room_for_fills.acquire_many(bytes as u32).await.ok() }
    }

    /// Gives `then` back if there is no stream.
    pub(super) fn send(&self, call: Call, then: Then) -> Result<(), Then> {
        let mut queue = self.shared.queue.lock();
        if !queue.is_open {
            return Err(then);
        }
        queue.last_id += 1;
        let id = queue.last_id;
        queue.unanswered.insert(id, then);
        queue.push(id, call);
        Ok(())
    }

    /// A call whose stream breaks is sent once more, on the next.
    pub(super) async fn call(&self, call: impl Fn() -> Call) -> Result<Answer, Error> {
        let mut tries = 0;
        while tries < 2 {
            let (sender, answer) = oneshot::channel();
            if self.send(call(), Box::new(|answer| drop(sender.send(answer)))).is_err() {
                self.stub().await?;
            } else if let Ok(Some(answer)) = answer.await {
                return answer;
            } else {
                tries += 1;
            }
        }
        Err(Error::Unavailable("its stream keeps breaking".into()))
    }
}

impl Drop for CacheLink {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Shared {
    fn poll_requests(&self, stream: u64, cx: &Context<'_>) -> Poll<Option<CacheRequests>> {
        let queue = &mut *self.queue.lock();
        if queue.stream != stream {
            return Poll::Ready(None);
        }
        let mut requests = Vec::new();
        for line in [&mut queue.unsent_large, &mut queue.unsent] {
            let mut bytes = 0;
            let fits = |request: &&CacheRequest| {
                let before = bytes;
                bytes += request.encoded_len();
                before < MESSAGE_BYTES
            };
            let count = line.iter().take(MAX_BATCH - requests.len()).take_while(fits).count();
            requests.extend(line.drain(..count));
        }
        if requests.is_empty() {
            queue.sender = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Some(CacheRequests { requests }))
    }

    fn note_gap(&self) {
        self.namespaces.lock().values().filter_map(Weak::upgrade).for_each(|namespace| namespace.note_gap());
    }

    fn handle(&self, CacheReplies { invalidations, gap, replies }: CacheReplies) {
        for invalidation in invalidations {
            let namespace = self.namespaces.lock().get(&invalidation.namespace).and_then(Weak::upgrade);
            namespace.inspect(|namespace| namespace.apply(&invalidation));
        }
        if gap {
            self.note_gap();
        }
        let mut queue = self.queue.lock();
        let callers: Vec<_> = replies.iter().map(|reply| queue.unanswered.remove(&reply.id)).collect();
        drop(queue);
        for (reply, caller) in replies.into_iter().zip(callers) {
            match (reply.answer, caller) {
                (Some(Answer::Heartbeat(_)), _) => _ = self.proved_at.fetch_max(reply.id & !BEAT, SeqCst),
                (Some(Answer::Failure(failure)), Some(then)) => {
                    then(Some(Err(Error::from_status(failure.code.into(), failure.message))))
                }
                (answer, Some(then)) => then(answer.map(Ok)),
                (_, None) => {}
            }
        }
    }

    /// Fails the calls under way. What the tiers have was known to be right only while the stream lasted.
    fn close(&self, health: Health) {
        self.health.send_replace(health);
        let mut queue = self.queue.lock();
        let old = mem::take(&mut *queue);
        queue.stream = old.stream + 1;
        drop(queue);
        self.proved_at.store(0, SeqCst);
        self.note_gap();
        old.sender.into_iter().for_each(Waker::wake);
        old.unanswered.into_values().for_each(|then| then(None));
    }
}

struct Driver(Arc<Shared>);

impl Driver {
    async fn run(self, endpoints: Vec<Endpoint>) {
        let mut failures = Vec::new();
        for endpoint in endpoints.iter().cycle() {
            let Err(cause) = self.converse(endpoint).await;
            if self.0.queue.lock().is_open {
                tracing::debug!(endpoint = endpoint.name, "the cache's stream has ended: {cause}");
                self.0.close(Health::Connecting);
                failures.clear();
                // A node that takes each stream and ends it at once must not be asked without a pause.
                sleep(RETRY / 20).await;
                continue;
            }
            failures.push(format!("{}: {cause}", endpoint.name));
            if failures.len() == endpoints.len() {
                self.0
                    .health
                    .send_replace(Health::Down(Error::Unavailable(mem::take(&mut failures).join("; "))));
                sleep(RETRY).await;
            }
        }
    }

    async fn converse(&self, endpoint: &Endpoint) -> Result<Infallible, String> {
        let (shared, stream) = (self.0.clone(), self.0.queue.lock().stream);
        let outbound = gathering(move |cx| shared.poll_requests(stream, cx));
        let opening = async {
            let mut stub = endpoint.dial_cache().await?;
            Ok((
                stub.batch(outbound).await.map_err(|status| endpoint.first_failure(&status))?.into_inner(),
                stub,
            ))
        };
        let opened = timeout(DIAL_TIMEOUT, opening)
            .await
            .unwrap_or_else(|_| Err(format!("silent for {DIAL_TIMEOUT:?}")));
        let (mut inbound, stub) = opened.inspect_err(|_| self.0.queue.lock().stream += 1)?;
        self.0.queue.lock().is_open = true;
        self.0.health.send_replace(Health::Up(Box::new(stub)));
        let (mut beats, opened_at) = (interval(BEAT_EVERY), now());
        beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                replies = inbound.message() => {
                    self.0.handle(replies.map_err(|status| cause(&status))?.ok_or("it closed the stream")?);
                }
                _ = beats.tick() => {
                    let now = now();
                    if now - opened_at.max(Moment::from_micros(self.0.proved_at.load(SeqCst))) > MOST_SILENCE {
                        return Err("its heartbeat has stopped".into());
                    }
                    self.0.queue.lock().push(BEAT | now.as_micros(), Call::Heartbeat(Heartbeat {}));
                }
            }
        }
    }
}

/// Also runs when the runtime shuts down, which callers on other runtimes must hear of.
impl Drop for Driver {
    fn drop(&mut self) {
        self.0.close(Health::Down(Error::Stopped));
    }
}

/// Makes calls `most()` at a time. All at once, a long list would keep heartbeats and other callers waiting until the
/// stream, or lockd's link to its store, was taken for dead.
pub(super) async fn in_waves<F: Future>(most: impl Fn() -> usize, calls: Vec<F>) -> Vec<F::Output> {
    let (mut outputs, mut calls) = (Vec::with_capacity(calls.len()), calls.into_iter());
    while calls.len() > 0 {
        outputs.extend(join_all(calls.by_ref().take(most())).await);
    }
    outputs
}
