//! The cache, through each interface and on each kind of store.

mod cluster;
mod guards;
mod http;
mod races;
mod sdk;
mod stores;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use cache_sdk::{Cache, CacheBuilder, Client};
use lockd::testing::eventually;
use tokio::{sync::oneshot, task::JoinHandle};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Each has a client of its own, as a process has.
async fn builder(endpoints: &[String]) -> CacheBuilder<u64> {
    // A loaded machine must not make a claim lapse, nor a load time out.
    Client::connect(endpoints).await.unwrap().cache("row").claim_ttl(ms(60_000)).load_timeout(ms(60_000))
}

/// A database with one version for all its rows.
#[derive(Clone, Default)]
struct Database {
    version: Arc<AtomicU64>,
    loads: Arc<AtomicU64>,
}

impl Database {
    fn write(&self) -> u64 {
        self.version.fetch_add(1, SeqCst) + 1
    }

    fn loads(&self) -> u64 {
        self.loads.load(SeqCst)
    }

    /// Reads the row at once, and returns it after `pause`.
    async fn load(self, pause: impl Future) -> anyhow::Result<Option<u64>> {
        let version = self.version.load(SeqCst);
        self.loads.fetch_add(1, SeqCst);
        pause.await;
        Ok(Some(version))
    }

    async fn read(&self, cache: &Cache<u64>, key: &str) -> u64 {
        let database = self.clone();
        *cache.get_or_load_tagged(key, ["tag"], || database.load(async {})).await.unwrap().unwrap()
    }

    /// Starts a read, and returns once its loader has read the row. The loader goes on when the sender is dropped.
    async fn pause_in_load(
        &self,
        cache: &Cache<u64>,
        key: &'static str,
    ) -> (oneshot::Sender<()>, JoinHandle<u64>) {
        let ((resume, paused), loads, database, cache) =
            (oneshot::channel(), self.loads(), self.clone(), cache.clone());
        let read = async move {
            *cache.get_or_load_tagged(key, ["tag"], || database.load(paused)).await.unwrap().unwrap()
        };
        let read = tokio::spawn(read);
        eventually("the loader has read", async || self.loads() > loads).await;
        (resume, read)
    }

    async fn keep_locally(&self, cache: &Cache<u64>, key: &str) {
        let hits = cache.stats().local_hits;
        eventually("the local tier has it", async || {
            self.read(cache, key).await;
            cache.stats().local_hits > hits
        })
        .await;
    }

    async fn comes_to(&self, cache: &Cache<u64>, key: &str, version: u64) {
        eventually("the new version is read", async || self.read(cache, key).await == version).await;
    }
}

/// What every kind of store must do. The two may be on different nodes.
async fn keeps_its_promises(one: &[String], other: &[String]) {
    let (database, one, other) =
        (Database::default(), builder(one).await.build(), builder(other).await.build());
    let (resume, first) = database.pause_in_load(&one, "shared").await;
    let (waiter, ()) = tokio::join!(database.read(&other, "shared"), async {
        tokio::time::sleep(ms(50)).await;
        drop(resume);
    });
    assert_eq!((first.await.unwrap(), waiter, database.loads()), (0, 0, 1));

    for (key, way) in [("by key", 0), ("by tag", 1), ("by namespace", 2)] {
        let invalidate = async |cache: &Cache<u64>| match way {
            0 => cache.invalidate(key).await.unwrap(),
            1 => cache.invalidate_tag("tag").await.unwrap(),
            _ => cache.invalidate_all().await.unwrap(),
        };
        let (resume, overtaken) = database.pause_in_load(&one, key).await;
        let version = database.write();
        invalidate(&other).await;
        assert_eq!([database.read(&one, key).await, database.read(&other, key).await], [version; 2], "{key}");
        drop(resume);
        assert_eq!(overtaken.await.unwrap(), version - 1);
        assert_eq!([database.read(&one, key).await, database.read(&other, key).await], [version; 2], "{key}");

        database.keep_locally(&one, key).await;
        database.keep_locally(&other, key).await;
        let version = database.write();
        invalidate(&one).await;
        assert_eq!(database.read(&one, key).await, version, "{key}");
        database.comes_to(&other, key, version).await;
    }
}
