//! Follows the store's stream of invalidations, wakes this node's waiters, and passes it on to its clients.

use std::{
    convert::Infallible,
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use foldhash::fast::RandomState;
use lockd_proto::v1::Invalidation;
use prost::Message;
use redis::{Pipeline, aio::MultiplexedConnection};
use tokio::sync::{Notify, broadcast};

use super::{Cache, backend::Run};

/// A reader that is further behind in the store, or in this node, has a gap.
const MOST_IN_STORE: usize = 10_000;
const MOST_IN_NODE: usize = 4096;
/// The stream cannot be evicted, and one that fills the store can never be added to, or trimmed, again. So a long
/// entry leaves only as many as would take this much if all were like it.
const STORE_BYTES: usize = 16 << 20;
const STRIPES: usize = 1024;
/// Heartbeats that are asked for within this time share one entry.
const BEAT_EVERY: Duration = Duration::from_millis(100);

/// One entry of the stream.
#[derive(Clone, PartialEq, Message)]
pub struct Event {
    /// Random, so that an entry is never taken for another of the same id.
    #[prost(fixed64, tag = 1)]
    pub nonce: u64,
    #[prost(message, repeated, tag = 2)]
    pub invalidations: Vec<Invalidation>,
    /// Keys whose claims have ended while somebody waited.
    #[prost(message, repeated, tag = 3)]
    pub settled: Vec<Invalidation>,
    /// The node that has written a heartbeat, and its number.
    #[prost(fixed64, tag = 4)]
    pub node: u64,
    #[prost(uint64, tag = 5)]
    pub beat: u64,
}

#[derive(Clone)]
pub enum Notice {
    Invalidated(Arc<[Invalidation]>),
    Gap,
    /// All that was in the stream before this heartbeat was asked for has been passed on.
    Beat(u64),
}

#[derive(Default)]
struct Stripe {
    /// The number of the last event that has concerned it.
    stirred: AtomicU64,
    waiters: Notify,
}

impl Stripe {
    fn stir(&self, event: u64) {
        self.stirred.store(event, SeqCst);
        self.waiters.notify_waiters();
    }
}

pub struct Feed {
    node: u64,
    notices: broadcast::Sender<Notice>,
    hasher: RandomState,
    /// A waiter may also be woken for another key.
    stripes: Vec<Stripe>,
    /// Counts the events that have been passed on.
    passed: AtomicU64,
    beats: AtomicU64,
    beat_wanted: Notify,
}

impl Default for Feed {
    fn default() -> Self {
        Self {
            node: lockd_store::random_id(),
            notices: broadcast::Sender::new(MOST_IN_NODE),
            hasher: RandomState::default(),
            stripes: std::iter::repeat_with(Stripe::default).take(STRIPES).collect(),
            passed: AtomicU64::new(0),
            beats: AtomicU64::new(0),
            beat_wanted: Notify::new(),
        }
    }
}

impl Feed {
    fn stripe(&self, namespace: &str, key: &str) -> &Stripe {
        &self.stripes[self.hasher.hash_one((namespace, key)) as usize % STRIPES]
    }

    pub fn position(&self) -> u64 {
        self.passed.load(SeqCst)
    }

    /// Returns once something may have happened to a key since that position.
    pub async fn news_of(&self, namespace: &str, key: &str, since: u64) {
        let stripe = self.stripe(namespace, key);
        let stirred = stripe.waiters.notified();
        if stripe.stirred.load(SeqCst) <= since {
            stirred.await;
        }
    }

    fn pass_on(&self, event: Event) {
        let number = self.passed.fetch_add(1, SeqCst) + 1;
        for Invalidation { namespace, keys, tags, all, .. } in
            event.invalidations.iter().chain(&event.settled)
        {
            match *all || !tags.is_empty() {
                true => self.stripes.iter().for_each(|stripe| stripe.stir(number)),
                false => keys.iter().for_each(|key| self.stripe(namespace, key).stir(number)),
            }
        }
        if !event.invalidations.is_empty() {
            let _ = self.notices.send(Notice::Invalidated(event.invalidations.into()));
        }
        if event.node == self.node {
            let _ = self.notices.send(Notice::Beat(event.beat));
        }
    }

    fn pass_on_gap(&self) {
        let number = self.passed.fetch_add(1, SeqCst) + 1;
        self.stripes.iter().for_each(|stripe| stripe.stir(number));
        let _ = self.notices.send(Notice::Gap);
    }
}

/// An entry's id, and its one field and value.
type Row = (String, (String, Vec<u8>));
/// What `XREAD` answers.
type Streams = Option<Vec<(String, Vec<Row>)>>;

/// The last entry that was read, and the run of the store that it was read from.
pub type Bookmark = Option<(Run, Row)>;

impl Cache {
    pub fn notices(&self) -> broadcast::Receiver<Notice> {
        self.0.feed.notices.subscribe()
    }

    /// Asks for a heartbeat, and returns the least number that will do.
    pub fn ask_for_beat(&self) -> u64 {
        let least = self.0.feed.beats.load(SeqCst) + 1;
        self.0.feed.beat_wanted.notify_one();
        least
    }

    pub(super) fn append(&self, pipeline: &mut Pipeline, event: Event) {
        let event = Event { nonce: fastrand::u64(..), ..event }.encode_to_vec();
        let most = (STORE_BYTES / event.len().max(1)).clamp(2, MOST_IN_STORE);
        pipeline.cmd("XADD").arg(self.0.layout.events()).arg(("MAXLEN", "~", most, "*", "e", event));
    }

    pub(super) async fn keep_beating(&self) {
        let feed = &self.0.feed;
        loop {
            feed.beat_wanted.notified().await;
            let (mut pipeline, beat) = (Pipeline::new(), feed.beats.fetch_add(1, SeqCst) + 1);
            self.append(&mut pipeline, Event { node: feed.node, beat, ..Event::default() });
            // A client that gets no answer asks again.
            let _ = self.0.backend.run_unsynced(&pipeline).await;
            tokio::time::sleep(BEAT_EVERY).await;
        }
    }

    pub(super) async fn follow(
        &self,
        mut connection: MultiplexedConnection,
        run: Run,
        bookmark: &mut Bookmark,
    ) -> anyhow::Result<Infallible> {
        let (feed, events) = (&self.0.feed, self.0.layout.events());
        loop {
            let Some((_, last)) = bookmark.as_mut().filter(|(then, _)| *then == run) else {
                let mut begin = Pipeline::new();
                self.append(&mut begin, Event::default());
                begin.cmd("XREVRANGE").arg(&events).arg(("+", "-", "COUNT", 1));
                let (_, mut newest): (String, Vec<Row>) = begin.query_async(&mut connection).await?;
                *bookmark = newest.pop().map(|row| (run, row));
                feed.pass_on_gap();
                feed.beat_wanted.notify_one();
                continue;
            };
            // The bookmark is looked for after the read: if it is still there, nothing that follows it was trimmed.
            let mut read = Pipeline::new();
            read.cmd("XREAD").arg(("COUNT", 1000, "BLOCK", 500, "STREAMS", &events, &last.0));
            read.cmd("XRANGE").arg((&events, &last.0, &last.0));
            let (streams, found): (Streams, Vec<Row>) = read.query_async(&mut connection).await?;
            if found.first() != Some(last) {
                *bookmark = None;
                continue;
            }
            for row in streams.into_iter().flatten().flat_map(|(_, rows)| rows) {
                Event::decode(&row.1.1[..]).map_or_else(|_| feed.pass_on_gap(), |event| feed.pass_on(event));
                *last = row;
            }
        }
    }
}
