//! Reads and writes a model database through the cache, and stampedes it.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use cache_sdk::{Cache, Client, LoadError};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::{Actor, Tasks};
use crate::chaos::{
    checks::{CLIENT_WITHOUT_TIER, MOST_LOADS},
    event::{Answer, CacheEvent},
    history::History,
};

const KEYS: usize = 4;
const READERS: usize = 4;
/// Far longer than an old value may be served, so that expiry hides none.
const TTL: Duration = Duration::from_secs(60);
/// Longer than the SDK's own.
const PATIENCE: Duration = Duration::from_secs(25);

/// Each row's version.
type Database = Arc<[AtomicU64; KEYS]>;
/// A version, and the load that read it.
type Value = (u64, usize);

/// Every third write of an odd key deletes it.
fn exists(key: usize, version: u64) -> bool {
    key.is_multiple_of(2) || version % 3 != 2
}

fn tag(key: usize) -> String {
    format!("pair:{}", key / 2)
}

#[derive(Debug, thiserror::Error)]
#[error("load {0} was made to fail")]
struct Failure(usize);

/// Records the end of a load, even of one that is cancelled.
struct Running(History, usize);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.record(CacheEvent::LoadEnded { load: self.1 });
    }
}

pub fn start(tasks: &mut Tasks, actor: &mut Actor, clients: &[Client]) {
    let database = Database::default();
    for (number, client) in clients.iter().enumerate() {
        let builder = client.cache::<Value>("row").ttl(TTL).max_loads(MOST_LOADS);
        let cache = if number == CLIENT_WITHOUT_TIER { builder.local_bytes(0) } else { builder }.build();
        for _ in 0..READERS {
            tasks.spawn(read(actor.fork(), number, cache.clone(), database.clone()));
        }
        tasks.spawn(write(actor.fork(), number, cache, database.clone()));
    }
    let brief = |client: &Client| client.cache("stampede").ttl(PATIENCE).local_bytes(0).build();
    tasks.spawn(stampede(actor.fork(), clients.iter().map(brief).collect()));
}

async fn read(
    mut actor: Actor,
    client: usize,
    cache: Cache<Value>,
    database: Database,
) -> Result<Infallible> {
    loop {
        actor.pause(100..700).await;
        let (key, latency, fails) =
            (actor.random.usize(..KEYS), actor.span(10..250), actor.random.u8(..12) == 0);
        let (history, database) = (actor.history.clone(), database.clone());
        let loader = move || async move {
            let (load, version) = (history.number(), database[key].load(Relaxed));
            history.record(CacheEvent::LoadBegan { load, client, key, version });
            let _running = Running(history, load);
            sleep(latency).await;
            if fails { Err(Failure(load)) } else { Ok(exists(key, version).then_some((version, load))) }
        };
        let began = actor.history.now();
        let answer = match timeout(PATIENCE, cache.get_or_load_tagged(key, [tag(key)], loader)).await {
            Ok(Ok(Some(value))) => Answer::Found { version: value.0, load: value.1 },
            Ok(Ok(None)) => Answer::Absent,
            Ok(Err(LoadError::Loader(cause))) => match cause.downcast_ref() {
                Some(&Failure(load)) => Answer::Failed { load },
                None => Answer::Refused(cause.to_string()),
            },
            Ok(Err(cause)) => Answer::Refused(cause.to_string()),
            Err(cause) => Answer::Refused(cause.to_string()),
        };
        actor.history.record(CacheEvent::Read { client, key, began, answer });
    }
}

async fn write(
    mut actor: Actor,
    client: usize,
    cache: Cache<Value>,
    database: Database,
) -> Result<Infallible> {
    loop {
        actor.pause(600..1800).await;
        let key = actor.random.usize(..KEYS);
        // A second write is likely to overtake the load that the first has caused.
        for _ in 0..actor.random.u8(1..=2) {
            let version = database[key].fetch_add(1, Relaxed) + 1;
            if !exists(key, version) {
                actor.history.record(CacheEvent::Deleted { key, version });
            }
            let way = actor.random.u8(..40);
            let is_everywhere = way == 0;
            let invalidated = match way {
                0 => cache.invalidate_everywhere(key).await,
                1 => cache.invalidate_all().await,
                2..10 => cache.invalidate_tag(tag(key)).await,
                _ => cache.invalidate(key).await,
            };
            if invalidated.is_ok() {
                actor.history.record(CacheEvent::Invalidated { client, key, version, is_everywhere });
            }
            actor.pause(50..200).await;
        }
    }
}

async fn stampede(mut actor: Actor, caches: Vec<Cache<bool>>) -> Result<Infallible> {
    let bypasses = || caches.iter().map(|cache| cache.stats().bypasses).sum::<u64>();
    loop {
        actor.pause(400..900).await;
        let (key, began, before) = (actor.history.number(), actor.history.now(), bypasses());
        let loads = Arc::new(AtomicU64::new(0));
        let reads = caches.iter().cycle().take(3 * caches.len()).map(|cache| {
            let loads = loads.clone();
            cache.get_or_load(key, move || async move {
                loads.fetch_add(1, Relaxed);
                sleep(Duration::from_millis(50)).await;
                Ok::<_, Infallible>(Some(true))
            })
        });
        join_all(reads).await;
        let (loads, bypasses) = (loads.load(Relaxed), bypasses() - before);
        actor.history.record(CacheEvent::Stampede { began, loads, bypasses });
    }
}
