//! One client's batched stream: its calls, its waits, and the invalidations that it is told of.

use std::{collections::VecDeque, slice};

use foldhash::HashSet;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use lockd_proto::{
    MAX_BATCH,
    cache::MAX_VALUE_BYTES,
    v1::{self, cache_reply::Answer, cache_request::Call},
};
use tokio::{
    sync::broadcast::{self, error::RecvError},
    task::yield_now,
};
use tokio_util::sync::CancellationToken;
use tonic::{Result, Status, Streaming};

use super::stopping;
use crate::{
    access::Role,
    cache::{self, Cache, Check, Error, Notice, Wait},
    grpc::check_batch,
};

/// A stream is not read while so many of its requests are under way.
const MOST_UNDER_WAY: usize = 1 << 16;
/// Or while their values have so many bytes.
const MOST_BYTES_UNDER_WAY: usize = 4 * MAX_VALUE_BYTES;
/// A message is begun so many requests at a time. Whole, it would keep the client, this node and the store waiting
/// for each other in turn.
const STRIDE: usize = 128;
/// A stream that has named more is told of every namespace.
const MOST_NAMESPACES: usize = 4096;

/// What a piece of work has come to.
#[derive(Default)]
struct Done {
    replies: Vec<v1::CacheReply>,
    /// The claims that are now to wait.
    waits: Vec<(u64, v1::Lookup, Wait)>,
    /// Its share of [`Session::filling_bytes`].
    filled_bytes: usize,
}

pub struct Session {
    cache: Cache,
    stop: CancellationToken,
    requests: Option<Streaming<v1::CacheRequests>>,
    /// What has not been begun of the last message.
    backlog: std::vec::IntoIter<v1::CacheRequest>,
    notices: broadcast::Receiver<Notice>,
    namespaces: HashSet<String>,
    /// Heartbeats that were asked for: the request's id, and the number that answers it.
    beats: VecDeque<(u64, u64)>,
    /// How many requests `work` has.
    working: usize,
    /// How many bytes its fills have.
    filling_bytes: usize,
    work: FuturesUnordered<BoxFuture<'static, Done>>,
    waits: FuturesUnordered<BoxFuture<'static, (u64, v1::Lookup)>>,
    out: v1::CacheReplies,
}

fn reply(id: u64, answer: cache::Result<Answer>) -> v1::CacheReply {
    let failure = |status: Status| {
        Answer::Failure(v1::Failure { code: status.code().into(), message: status.message().into() })
    };
    v1::CacheReply { id, answer: Some(answer.unwrap_or_else(|error| failure(error.into()))) }
}

/// The requests of one kind in a message.
struct Group<T>(Vec<u64>, Vec<T>);

impl<T: Check> Group<T> {
    fn new() -> Self {
        Self(Vec::new(), Vec::new())
    }

    /// An item that would be refused must not take the others with it.
    fn add(&mut self, cache: &Cache, needed: Role, id: u64, item: T) -> cache::Result<()> {
        cache.admit(needed, slice::from_ref(&item))?;
        self.0.push(id);
        self.1.push(item);
        Ok(())
    }
}

fn replies<T>(ids: Vec<u64>, outcome: cache::Result<Vec<T>>, answer: fn(T) -> Answer) -> Done {
    let replies = match outcome {
        Ok(items) => ids.into_iter().zip(items).map(|(id, item)| reply(id, Ok(answer(item)))).collect(),
        Err(error) => ids.into_iter().map(|id| reply(id, Err(error.clone()))).collect(),
    };
    Done { replies, ..Done::default() }
}

impl Session {
    pub fn new(cache: Cache, stop: CancellationToken, requests: Streaming<v1::CacheRequests>) -> Self {
        Self {
            notices: cache.notices(),
            cache,
            stop,
            requests: Some(requests),
            backlog: Vec::new().into_iter(),
            namespaces: HashSet::default(),
            beats: VecDeque::new(),
            working: 0,
            filling_bytes: 0,
            work: FuturesUnordered::new(),
            waits: FuturesUnordered::new(),
            out: v1::CacheReplies::default(),
        }
    }

    /// Requests are read only here, as replies are taken, so a client that does not read cannot make them pile up.
    pub async fn next(&mut self) -> Result<Option<v1::CacheReplies>> {
        if !self.work.is_empty() {
            // The last replies leave before more are made.
            yield_now().await;
        }
        while self.out == v1::CacheReplies::default() {
            let has_backlog = self.backlog.len() > 0;
            if self.requests.is_none() && self.work.is_empty() && self.waits.is_empty() {
                return Ok(None);
            }
            let has_room = self.working + self.waits.len() + self.beats.len() < MOST_UNDER_WAY
                && self.filling_bytes < MOST_BYTES_UNDER_WAY;
            let requests = self.requests.as_mut().filter(|_| has_room && !has_backlog);
            tokio::select! {
                () = self.stop.cancelled() => return Err(stopping()),
                notice = self.notices.recv() => self.handle_notice(notice),
                Some(done) = self.work.next() => self.handle_done(done),
                Some(woken) = self.waits.next() => self.claim_again(woken),
                () = yield_now(), if has_backlog => self.begin(),
                Some(batch) = async { Some(requests?.message().await) } => match batch? {
                    Some(batch) => {
                        check_batch(batch.requests.len())?;
                        self.backlog = batch.requests.into_iter();
                        self.begin();
                    }
                    None => self.requests = None,
                },
            }
        }
        while let Some(notice) = self.notices.recv().now_or_never() {
            self.handle_notice(notice);
            if self.out.invalidations.len() >= MAX_BATCH {
                break;
            }
        }
        Ok(Some(std::mem::take(&mut self.out)))
    }

    fn handle_notice(&mut self, notice: Result<Notice, RecvError>) {
        match notice {
            Ok(Notice::Invalidated(all)) => {
                let is_wanted = |it: &&v1::Invalidation| {
                    (self.namespaces.len() > MOST_NAMESPACES || self.namespaces.contains(&it.namespace))
                        && self.cache.pass().covers(&it.namespace)
                };
                self.out.invalidations.extend(all.iter().filter(is_wanted).cloned());
            }
            Ok(Notice::Beat(number)) => {
                let answered = self.beats.partition_point(|(_, least)| *least <= number);
                let beats = self.beats.drain(..answered);
                self.out
                    .replies
                    .extend(beats.map(|(id, _)| reply(id, Ok(Answer::Heartbeat(v1::Heartbeat {})))));
            }
            Ok(Notice::Gap) | Err(_) => self.out.gap = true,
        }
    }

    fn handle_done(&mut self, Done { replies, waits, filled_bytes }: Done) {
        self.filling_bytes -= filled_bytes;
        self.working -= replies.len() + waits.len();
        self.out.replies.extend(replies);
        for (id, lookup, wait) in waits {
            let cache = self.cache.clone();
            self.waits.push(async move { (id, cache.wait(lookup, wait).await) }.boxed());
        }
    }

    /// Waiters that were woken together share their round trip.
    fn claim_again(&mut self, first: (u64, v1::Lookup)) {
        let others = std::iter::from_fn(|| self.waits.next().now_or_never()?);
        let (ids, lookups) = [first].into_iter().chain(others).take(STRIDE).unzip();
        self.claim(Group(ids, lookups));
    }

    fn begin(&mut self) {
        let stride = self.backlog.len().div_ceil(self.backlog.len().div_ceil(STRIDE).max(1));
        let (mut gets, mut claims, mut fills) = (Group::new(), Group::new(), Group::new());
        let (mut extends, mut abandons, mut invalidations) = (Group::new(), Group::new(), Group::new());
        for v1::CacheRequest { id, call } in self.backlog.by_ref().take(stride) {
            if let Some(Call::Get(lookup) | Call::Claim(lookup)) = &call
                && let Some(v1::Place { namespace, .. }) = &lookup.place
                && self.namespaces.len() <= MOST_NAMESPACES
                && !self.namespaces.contains(namespace)
                && lookup.check().is_ok()
            {
                self.namespaces.insert(namespace.clone());
            }
            let added = match call {
                Some(Call::Get(lookup)) => gets.add(&self.cache, Role::Read, id, lookup),
                Some(Call::Claim(lookup)) => claims.add(&self.cache, Role::Use, id, lookup),
                Some(Call::Fill(filling)) => fills.add(&self.cache, Role::Use, id, filling),
                Some(Call::Extend(claim)) => extends.add(&self.cache, Role::Use, id, claim),
                Some(Call::Abandon(claim)) => abandons.add(&self.cache, Role::Use, id, claim),
                Some(Call::Invalidate(invalidation)) => {
                    invalidations.add(&self.cache, Role::Use, id, invalidation)
                }
                Some(Call::Heartbeat(_)) => {
                    self.beats.push_back((id, self.cache.ask_for_beat()));
                    Ok(())
                }
                None => Err(Error::Invalid("the request has no call that this node knows".into())),
            };
            self.out.replies.extend(added.err().map(|error| reply(id, Err(error))));
        }
        self.start(gets, async |cache, ids, items| replies(ids, cache.get(&items).await, Answer::Entry));
        let filled_bytes = fills.1.iter().map(|filling| filling.value.len()).sum();
        self.filling_bytes += filled_bytes;
        self.start(fills, async move |cache, ids, items| Done {
            filled_bytes,
            ..replies(ids, cache.fill(&items).await, Answer::Outcome)
        });
        self.start(extends, async |cache, ids, items| {
            replies(ids, cache.extend(&items).await, Answer::Outcome)
        });
        self.start(abandons, async |cache, ids, items| {
            replies(ids, cache.abandon(&items).await, Answer::Outcome)
        });
        self.start(invalidations, async |cache, ids, items| {
            let done = vec![v1::Invalidated {}; ids.len()];
            replies(ids, cache.invalidate(items).await.map(|()| done), Answer::Invalidated)
        });
        self.claim(claims);
    }

    fn claim(&mut self, claims: Group<v1::Lookup>) {
        self.start(claims, async |cache, ids, lookups| {
            let answers = match cache.claim(&lookups).await {
                Ok(answers) => answers,
                Err(error) => return replies(ids, Err(error), Answer::Entry),
            };
            let mut done = Done { replies: Vec::with_capacity(ids.len()), ..Done::default() };
            for ((id, lookup), (entry, wait)) in ids.into_iter().zip(lookups).zip(answers) {
                match wait {
                    Some(wait) => done.waits.push((id, lookup, wait)),
                    None => done.replies.push(reply(id, Ok(Answer::Entry(entry)))),
                }
            }
            done
        });
    }

    fn start<T, F>(&mut self, Group(ids, items): Group<T>, run: impl FnOnce(Cache, Vec<u64>, Vec<T>) -> F)
    where
        F: Future<Output = Done> + Send + 'static,
    {
        if !ids.is_empty() {
            self.working += ids.len();
            self.work.push(run(self.cache.clone(), ids, items).boxed());
        }
    }
}
