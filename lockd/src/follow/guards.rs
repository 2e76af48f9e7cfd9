//! Builds the namespaces' Bloom guards. Invalidations keep them current, also while they are built.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use cache_sdk::GuardState;
use futures_util::future::try_join_all;
use lockd_proto::cache::DEFAULT_FALSE_POSITIVE_RATE;
use tokio::time::{Instant, sleep};

use super::{
    Config, Follower,
    batch::Batch,
    bookmark::Bookmark,
    database::{Database, End},
    rule,
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A filter has room for twice its table and so many keys more, and for no more than a guard can hold.
const SPARE_KEYS: u64 = 100_000;
const MOST_KEYS: u64 = 55_000_000;

struct Guard {
    namespace: String,
    /// Its namespace's place in the configuration.
    place: usize,
    /// How many more keys it takes before it is rebuilt.
    room: Cell<i64>,
}

/// How full each guard is. The bookmark carries that from one session, and one follower, to the next.
pub struct Guards(Vec<Guard>);

impl Guards {
    pub fn new(config: &Config, bookmark: Option<&Bookmark>) -> Self {
        let guards = config.guarded().map(|place| {
            let namespace = config.namespaces[place].clone();
            let room = bookmark.and_then(|bookmark| bookmark.room.get(&namespace).copied());
            Guard { namespace, place, room: Cell::new(room.unwrap_or(SPARE_KEYS as i64)) }
        });
        Self(guards.collect())
    }

    pub fn note_batch(&self, batch: &Batch) {
        for Guard { place, room, .. } in &self.0 {
            room.update(|room| room - batch.parts[*place].keys.len() as i64);
        }
    }

    pub fn room(&self) -> BTreeMap<String, i64> {
        self.0.iter().map(|guard| (guard.namespace.clone(), guard.room.get())).collect()
    }
}

impl Follower {
    /// A guard that nobody adds to would hide new rows. The next session builds it again.
    pub(super) async fn remove_guards(&self) -> Result<(), cache_sdk::Error> {
        try_join_all(self.config.guarded().map(|place| self.caches[place].remove_guard())).await.map(drop)
    }

    /// Never ends.
    pub(super) async fn keep_guards<D: Database>(&self, tables: &[D::Table], guards: &Guards) -> Result<End> {
        loop {
            sleep(LOOK_EVERY).await;
            for Guard { namespace, place, room } in &guards.0 {
                if room.get() >= 0 && self.caches[*place].guard_state().await? == GuardState::Ready {
                    continue;
                }
                // The repeat of whatever made it doubted would void the build.
                sleep(self.config.again_after).await;
                let (began, before) = (Instant::now(), room.get());
                match self.build_guard::<D>(tables, *place).await {
                    Ok(rows) => {
                        tracing::info!(namespace, rows, "the guard is built");
                        let added_meanwhile = before - room.get();
                        room.set((rows + SPARE_KEYS) as i64 - added_meanwhile);
                    }
                    Err(cause) => tracing::warn!(namespace, "the guard is not built yet: {cause:#}"),
                }
                // However often it is doubted, the database spends only a fraction of its time on scans.
                sleep(3 * began.elapsed()).await;
            }
        }
    }

    async fn build_guard<D: Database>(&self, tables: &[D::Table], namespace: usize) -> Result<u64> {
        let rules = self.config.rules.iter().zip(tables);
        let rules = rules.filter(|(rule, _)| rule.feeds_guard_of(namespace));
        let (mut database, mut rows) = (D::connect(&self.config.source).await?, 0);
        for (_, table) in rules.clone() {
            rows += database.count(table).await?;
        }
        let capacity = (2 * rows + SPARE_KEYS).min(MOST_KEYS);
        let mut build = self.caches[namespace].begin_guard(capacity, DEFAULT_FALSE_POSITIVE_RATE).await?;
        for (rule, table) in rules {
            let add = async |row: Vec<rule::Cell>| match rule.key_of(&row) {
                rule::Cell::Text(key) => Ok(build.add(key).await?),
                rule::Cell::Null => Ok(()),
                rule::Cell::Unknown => bail!("a key of {} cannot be read", rule.table),
            };
            database.scan(table, add).await?;
        }
        build.finish().await?;
        Ok(rows)
    }
}
