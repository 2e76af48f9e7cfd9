//! The settings of a cache.

use std::{sync::Arc, time::Duration};

use lockd_proto::cache::{DEFAULT_ABSENT_TTL_MS, DEFAULT_TTL_MS};
use serde::{Serialize, de::DeserializeOwned};

use super::{Cache, CacheLink, resolve::Core};
use crate::Client;

pub(super) struct Settings {
    pub namespace: String,
    pub schema: String,
    pub ttl: Duration,
    pub absent_ttl: Duration,
    pub jitter_percent: Option<u32>,
    pub stale: Duration,
    pub refresh_ahead: Duration,
    pub claim_ttl: Duration,
    pub local_bytes: u64,
    pub most_loads: usize,
    pub most_loads_per_s: u32,
    pub again_after: Duration,
    pub load_timeout: Duration,
    pub breaker_failures: u32,
    pub breaker_pause: Duration,
}

pub(super) struct Codec<T> {
    pub encode: fn(&T) -> Result<Vec<u8>, String>,
    pub decode: fn(&[u8]) -> Option<T>,
}

/// The settings of a [`Cache`]. One that lockd does not allow makes each read fail, with its name.
#[must_use]
pub struct CacheBuilder<T> {
    link: Arc<CacheLink>,
    settings: Settings,
    codec: Codec<T>,
}

impl Client {
    /// Prepares a cache whose values are kept as JSON. Build it once, and clone it.
    pub fn cache<T: Serialize + DeserializeOwned>(&self, namespace: impl Into<String>) -> CacheBuilder<T> {
        let encode = |value: &T| serde_json::to_vec(value).map_err(|cause| cause.to_string());
        self.cache_with(
            namespace.into(),
            Codec { encode, decode: |bytes| serde_json::from_slice(bytes).ok() },
        )
    }

    /// Prepares a cache whose values are bytes, kept as they are.
    pub fn raw_cache(&self, namespace: impl Into<String>) -> CacheBuilder<Vec<u8>> {
        self.cache_with(
            namespace.into(),
            Codec { encode: |bytes| Ok(bytes.clone()), decode: |bytes| Some(bytes.into()) },
        )
    }

    fn cache_with<T>(&self, namespace: String, codec: Codec<T>) -> CacheBuilder<T> {
        let settings = Settings {
            namespace,
            schema: String::new(),
            ttl: Duration::from_millis(DEFAULT_TTL_MS),
            absent_ttl: Duration::from_millis(DEFAULT_ABSENT_TTL_MS),
            jitter_percent: None,
            stale: Duration::ZERO,
            refresh_ahead: Duration::ZERO,
            claim_ttl: Duration::from_secs(3),
            local_bytes: 64 << 20,
            most_loads: 32,
            most_loads_per_s: 0,
            again_after: Duration::ZERO,
            load_timeout: Duration::from_secs(10),
            breaker_failures: 10,
            breaker_pause: Duration::from_secs(1),
        };
        CacheBuilder { link: self.cache_link(), settings, codec }
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty => $field:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.settings.$field = $name.into();
            self
        }
    )*};
}

impl<T: Send + Sync + 'static> CacheBuilder<T> {
    setters! {
        /// How long a value is fresh. 5 minutes by default.
        ttl: Duration => ttl,
        /// How long absence is remembered, unless the TTL is shorter. 60 s by default.
        absent_ttl: Duration => absent_ttl,
        /// Each TTL is shortened at random by up to so many percent. 10 by default.
        jitter_percent: u32 => jitter_percent,
        /// Keeps this version of `T` apart from others in the namespace. They share invalidations.
        schema: &str => schema,
        /// Serves a value for so long past its TTL, while one caller in the fleet refreshes it in the background.
        /// An invalidated value is never served. Off by default.
        serve_stale: Duration => stale,
        /// Refreshes a value in the background if it is read with less than this left. Off by default.
        refresh_ahead: Duration => refresh_ahead,
        /// How soon another process loads when this one dies in a load. 3 s by default.
        claim_ttl: Duration => claim_ttl,
        /// Bounds the tier in this process, by the encoded size of its values. 64 MiB by default; 0 turns it off.
        local_bytes: u64 => local_bytes,
        /// How many loads this process runs at once. 32 by default. Another waits up to 2 s for its turn.
        max_loads: usize => most_loads,
        /// How many keys of the namespace the whole fleet loads in a second. A load waits for its turn for up to half of
        /// `claim_ttl`, and is otherwise refused. Off by default.
        max_loads_per_second: u32 => most_loads_per_s,
        /// Has lockd repeat each invalidation after so long, for loaders that read a lagging replica of the database.
        /// [`Cache::write_then_invalidate`] then also invalidates before its write. Off by default.
        invalidate_again_after: Duration => again_after,
        /// How long a load may take. 10 s by default.
        load_timeout: Duration => load_timeout,
    }

    /// After so many failed loads in a row, loads are refused, but for one in each `pause`, until one succeeds.
    /// 10 and 1 s by default.
    pub fn breaker(mut self, failures: u32, pause: Duration) -> Self {
        (self.settings.breaker_failures, self.settings.breaker_pause) = (failures, pause);
        self
    }

    /// Makes the cache.
    pub fn build(self) -> Cache<T> {
        Cache(Core::new(self.link, self.settings, self.codec))
    }
}
