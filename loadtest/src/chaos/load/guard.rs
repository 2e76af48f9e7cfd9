//! Inserts rows behind a Bloom guard, reads them from every client, and keeps rebuilding the guard.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use cache_sdk::{Cache, Client};
use tokio::time::{sleep, timeout};

use super::{Actor, Tasks};
use crate::chaos::event::CacheEvent;

/// The table has only its latest rows, which are numbered from 1. Readers keep far from the oldest.
const ROWS: usize = 1000;
const READ_AMONG_LAST: usize = 20;

pub fn start(tasks: &mut Tasks, actor: &mut Actor, clients: &[Client]) {
    // The guard is asked only after a miss.
    let build =
        |client: &Client| client.cache("guarded").ttl(Duration::from_millis(50)).local_bytes(0).build();
    let (caches, last): (Vec<Cache<bool>>, Arc<AtomicUsize>) =
        (clients.iter().map(build).collect(), Arc::default());
    for cache in &caches {
        tasks.spawn(read(actor.fork(), cache.clone(), last.clone()));
    }
    tasks.spawn(insert(actor.fork(), caches.clone(), last.clone()));
    tasks.spawn(rebuild(actor.fork(), caches, last));
}

async fn insert(mut actor: Actor, caches: Vec<Cache<bool>>, last: Arc<AtomicUsize>) -> Result<Infallible> {
    loop {
        actor.pause(300..700).await;
        let row = last.fetch_add(1, Relaxed) + 1;
        if caches[row % caches.len()].invalidate(row).await.is_ok() {
            actor.history.record(CacheEvent::Added { row });
        }
    }
}

async fn rebuild(mut actor: Actor, caches: Vec<Cache<bool>>, last: Arc<AtomicUsize>) -> Result<Infallible> {
    loop {
        let scan = async || {
            let last = last.load(Relaxed);
            // Rows that are inserted meanwhile are missed by the scan, and must reach the new guard all the same.
            sleep(Duration::from_millis(500)).await;
            Ok::<_, Infallible>(last.saturating_sub(ROWS)..=last)
        };
        let building = caches[actor.random.usize(..caches.len())].build_guard(10 * ROWS as u64, 0.001, scan);
        let _ = timeout(Duration::from_secs(5), building).await;
        actor.pause(1000..6000).await;
    }
}

async fn read(mut actor: Actor, cache: Cache<bool>, last: Arc<AtomicUsize>) -> Result<Infallible> {
    let loader = |found: Option<bool>| move || async move { Ok::<_, Infallible>(found) };
    loop {
        actor.pause(400..1000).await;
        let before = cache.stats().guard_refusals;
        let _ = cache.get_or_load(format!("never:{}", actor.history.number()), loader(None)).await;
        let is_guard_active = cache.stats().guard_refusals > before;
        let age = if actor.random.bool() { 0 } else { actor.random.usize(..READ_AMONG_LAST) };
        let (row, began) = (last.load(Relaxed).saturating_sub(age), actor.history.now());
        if let Ok(found) = cache.get_or_load(row, loader(Some(true))).await {
            actor.history.record(CacheEvent::Guarded {
                row,
                began,
                is_absent: found.is_none(),
                is_guard_active,
            });
        }
    }
}
