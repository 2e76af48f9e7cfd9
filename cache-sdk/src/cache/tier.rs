//! The tier in this process: moka, which decides what stays, and a short cut to what was used last.
//!
//! Most of a moka `get` is the upkeep of its policy, which a sample of the reads serves as well. So an entry that is
//! in use is also kept in a plain table, and only one in some of its reads goes on to moka.

use std::{cell::Cell, hash::BuildHasher};

use foldhash::{HashMap, fast::RandomState};
use parking_lot::RwLock;
use smol_str::SmolStr;

const SHARDS: usize = 64;
/// The short cut has this part of the bytes.
const SHARE: u64 = 4;
const SAMPLE: u32 = 61;

/// What the tier keeps.
pub(super) trait Weighed: Clone + Send + Sync + 'static {
    fn bytes(&self) -> u32;
}

/// With the bytes that it has taken since it was last emptied.
type Table<V> = (HashMap<SmolStr, V>, u64);

#[repr(align(128))]
struct Shard<V>(RwLock<Table<V>>);

pub(super) struct Tier<V> {
    all: moka::sync::Cache<SmolStr, V, RandomState>,
    /// A key is read from moka under its shard's lock, and removed from moka first, so no removal is undone.
    shards: Box<[Shard<V>]>,
    shard_bytes: u64,
    hasher: RandomState,
}

fn is_sampled() -> bool {
    thread_local!(static READS: Cell<u32> = const { Cell::new(0) });
    READS.replace(READS.get().wrapping_add(1)).is_multiple_of(SAMPLE)
}

impl<V: Weighed> Tier<V> {
    pub fn new(bytes: u64) -> Self {
        let all = moka::sync::Cache::builder()
            .max_capacity(bytes - bytes / SHARE)
            .weigher(|_, kept: &V| kept.bytes());
        Self {
            all: all.build_with_hasher(RandomState::default()),
            shards: (0..SHARDS).map(|_| Shard(RwLock::default())).collect(),
            shard_bytes: bytes / SHARE / SHARDS as u64,
            hasher: RandomState::default(),
        }
    }

    #[inline]
    fn shard(&self, key: &str) -> &RwLock<Table<V>> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS].0
    }

    #[inline]
    pub fn get<R>(&self, key: &str, read: impl FnOnce(&V) -> Option<R>) -> Option<R> {
        if !is_sampled()
            && let Some(kept) = self.shard(key).read().0.get(key)
        {
            return read(kept);
        }
        read(&self.get_slowly(key)?)
    }

    fn get_slowly(&self, key: &str) -> Option<V> {
        let mut shard = self.shard(key).write();
        let kept = self.all.get(key)?;
        if !shard.0.contains_key(key) {
            self.cut_short(&mut shard, key, &kept);
        }
        Some(kept)
    }

    fn cut_short(&self, (table, bytes): &mut Table<V>, key: &str, kept: &V) {
        let weight = u64::from(kept.bytes());
        if weight > self.shard_bytes / 8 {
            return drop(table.remove(key));
        } else if *bytes + weight > self.shard_bytes {
            table.clear();
            *bytes = 0;
        }
        *bytes += weight;
        table.insert(key.into(), kept.clone());
    }

    /// The caller keeps this apart from other changes of the key.
    pub fn insert(&self, key: &str, kept: V) {
        self.all.insert(key.into(), kept.clone());
        self.cut_short(&mut self.shard(key).write(), key, &kept);
    }

    pub fn remove(&self, key: &str) {
        self.all.invalidate(key);
        self.shard(key).write().0.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    impl Weighed for Arc<u32> {
        fn bytes(&self) -> u32 {
            **self
        }
    }

    #[test]
    fn the_short_cut_follows_each_change_and_stays_within_the_bound() {
        let (tier, value) = (Tier::new(1 << 20), Arc::new(256));
        let read = |key: &str| [(); 3].map(|()| tier.get(key, |kept: &Arc<u32>| Some(**kept)));
        for bytes in [1, 2] {
            tier.insert("key", Arc::new(bytes));
            assert_eq!(read("key"), [Some(bytes); 3]);
        }
        tier.remove("key");
        assert_eq!(read("key"), [None; 3]);

        for key in (0..20_000).map(|key| key.to_string()) {
            tier.insert(&key, value.clone());
            read(&key);
        }
        tier.all.run_pending_tasks();
        let short: usize = tier.shards.iter().map(|shard| shard.0.read().0.len()).sum();
        assert!(short > 0 && tier.all.weighted_size() + 256 * short as u64 <= 1 << 20);
    }
}
