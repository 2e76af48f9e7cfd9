//! Through plain gRPC calls, one after another, each as large as is allowed.

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream;
use lockd_proto::{
    MAX_BATCH,
    cache::MAX_VALUE_BYTES,
    v1::{self, cache_client::CacheClient, guard_status::State, locks_client::LocksClient},
};
use tonic::transport::Channel;

use super::work::{Call, NAMESPACE, cycle};
use crate::{locks::clients::GrpcLocker, servers::channel};

pub struct Grpc {
    locker: GrpcLocker,
    locks: LocksClient<Channel>,
    cache: CacheClient<Channel>,
}

fn place(key: &str) -> Option<v1::Place> {
    Some(v1::Place { namespace: NAMESPACE.into(), key: key.into(), schema: String::new() })
}

fn lookups(keys: &[String]) -> v1::Lookups {
    v1::Lookups {
        lookups: keys.iter().map(|key| v1::Lookup { place: place(key), ..Default::default() }).collect(),
    }
}

/// As many keys as one message has room for, with values of so many bytes.
fn batches(keys: &[String], bytes: usize) -> impl Iterator<Item = &[String]> {
    keys.chunks((MAX_VALUE_BYTES / bytes.max(1)).min(MAX_BATCH))
}

impl Grpc {
    pub fn connect(endpoints: &[String]) -> Result<Self> {
        let (locker, channel) = (GrpcLocker::connect(endpoints, 1)?.remove(0), channel(&endpoints[0])?);
        let cache = CacheClient::new(channel.clone()).max_decoding_message_size(usize::MAX);
        Ok(Self { locker, locks: LocksClient::new(channel), cache })
    }

    pub async fn make(&mut self, call: &Call) -> Result<usize> {
        match call {
            Call::Cycle(order) => cycle(&mut self.locker, order).await,
            Call::List(_) => self.list().await,
            Call::WriteFenced(value) => {
                let request = v1::WriteFencedRequest { key: "key".into(), token: 1, value: value.clone() };
                Ok((!self.locks.write_fenced(request).await?.get_ref().stale).into())
            }
            Call::Fill(keys, value) => self.fill(keys, value).await,
            Call::Read(keys, bytes) => self.read(keys, *bytes).await,
            Call::Invalidate(keys) => self.invalidate(keys).await,
            Call::BuildGuard(keys) => self.build_guard(keys).await,
        }
    }

    async fn list(&mut self) -> Result<usize> {
        let (mut request, mut count) = (v1::ListRequest::default(), 0);
        loop {
            let page = self.locks.list(request.clone()).await?.into_inner();
            (count, request.cursor) = (count + page.locks.len(), page.next_cursor);
            if request.cursor.is_empty() {
                return Ok(count);
            }
        }
    }

    async fn fill(&mut self, keys: &[String], value: &Bytes) -> Result<usize> {
        let mut count = 0;
        for keys in batches(keys, value.len()) {
            let entries = self.cache.claim(lookups(keys)).await?.into_inner().entries;
            let fillings = keys.iter().zip(entries).map(|(key, entry)| v1::Filling {
                place: place(key),
                claim: entry.claim,
                value: value.clone(),
                ..Default::default()
            });
            let filled = self.cache.fill(v1::Fillings { fillings: fillings.collect() }).await?;
            count += filled.get_ref().outcomes.iter().filter(|outcome| !outcome.claim_lost).count();
        }
        Ok(count)
    }

    async fn read(&mut self, keys: &[String], bytes: usize) -> Result<usize> {
        let mut count = 0;
        for keys in batches(keys, bytes) {
            let entries = self.cache.get(lookups(keys)).await?.into_inner().entries;
            count += entries.iter().map(|entry| entry.value.len()).sum::<usize>();
        }
        Ok(count)
    }

    async fn invalidate(&mut self, keys: &[String]) -> Result<usize> {
        for keys in keys.chunks(MAX_BATCH) {
            let one =
                v1::Invalidation { namespace: NAMESPACE.into(), keys: keys.into(), ..Default::default() };
            self.cache.invalidate(v1::Invalidations { invalidations: vec![one] }).await?;
        }
        Ok(keys.len())
    }

    async fn build_guard(&mut self, keys: &[String]) -> Result<usize> {
        let (namespace, capacity) = (NAMESPACE.to_owned(), keys.len() as u64);
        let begun = self.cache.begin_guard(v1::BeginGuardRequest { namespace: namespace.clone() }).await?;
        let first =
            v1::GuardKeys { namespace, build: begun.into_inner().build, capacity, ..Default::default() };
        let mut messages = vec![first];
        messages
            .extend(keys.chunks(MAX_BATCH).map(|it| v1::GuardKeys { keys: it.into(), ..Default::default() }));
        messages.push(v1::GuardKeys { is_last: true, ..Default::default() });
        Ok((self.cache.build_guard(stream::iter(messages)).await?.get_ref().state() == State::Ready).into())
    }
}
