//! Through `cache-sdk`, with no local tier.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::Result;
use bytes::Bytes;
use cache_sdk::{Cache, Client, GuardState};

use super::work::{Call, NAMESPACE, cycle};
use crate::locks::clients::SdkLocker;

pub struct Sdk {
    locker: SdkLocker,
    cache: Cache<Vec<u8>>,
}

impl Sdk {
    pub async fn connect(endpoints: &[String]) -> Result<Self> {
        let client = Client::connect(endpoints).await?;
        Ok(Self { cache: client.raw_cache(NAMESPACE).local_bytes(0).build(), locker: SdkLocker(client) })
    }

    pub async fn make(&mut self, call: &Call) -> Result<usize> {
        Ok(match call {
            Call::Cycle(order) => cycle(&mut self.locker, order).await?,
            Call::List(_) => self.locker.0.list("").await?.len(),
            Call::WriteFenced(value) => {
                self.locker.0.write_fenced("key", 1u64, &value[..]).await.map(|()| 1)?
            }
            Call::Fill(keys, value) => self.read(keys, value.clone()).await?.loaded,
            Call::Read(keys, _) => self.read(keys, Bytes::new()).await?.bytes,
            Call::Invalidate(keys) => self.cache.invalidate_many(keys).await.map(|()| keys.len())?,
            Call::BuildGuard(keys) => {
                self.cache.build_guard(keys.len() as u64, 0.01, async || anyhow::Ok(keys)).await?;
                (self.cache.guard_state().await? == GuardState::Ready).into()
            }
        })
    }

    /// A key that is missing gets `value`.
    async fn read(&self, keys: &[String], value: Bytes) -> Result<Counts> {
        let loaded = Arc::new(AtomicUsize::new(0));
        let counter = loaded.clone();
        let loader = move |keys: Vec<String>| {
            counter.fetch_add(keys.len(), Relaxed);
            let rows: HashMap<_, _> = keys.into_iter().map(|key| (key, value.to_vec())).collect();
            async { anyhow::Ok(rows) }
        };
        let values = self.cache.get_or_load_many(keys.to_vec(), loader).await?;
        Ok(Counts { loaded: loaded.load(Relaxed), bytes: values.values().map(|value| value.len()).sum() })
    }
}

struct Counts {
    loaded: usize,
    bytes: usize,
}
