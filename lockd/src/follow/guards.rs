//! Builds the namespaces' Bloom guards. Invalidations keep them current, also while they are built.

use std::{cell::Cell, time::Duration};

use anyhow::{Result, bail};
use cache_sdk::GuardState;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::{Follower, database::Database, rule, session::End};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const FALSE_POSITIVE_RATE: f64 = 0.01;
/// A filter has room for twice its table and so many keys more, and for no more than a guard can hold.
const SPARE_KEYS: u64 = 100_000;
const MOST_KEYS: u64 = 55_000_000;

impl Follower {
    /// The places of the namespaces that have a guard.
    fn guarded(&self) -> impl Iterator<Item = usize> {
        let rules = &self.config.rules;
        (0..self.caches.len()).filter(|place| rules.iter().any(|it| it.has_guard && it.namespace == *place))
    }

    /// A guard that nobody adds to would hide new rows. The next session builds it again.
    pub(super) async fn remove_guards(&self) -> Result<(), cache_sdk::Error> {
        try_join_all(self.guarded().map(|place| self.caches[place].remove_guard())).await.map(drop)
    }

    /// Never ends. `changed_keys` counts what has been added to each guard.
    pub(super) async fn keep_guards<D: Database>(
        &self,
        tables: &D::Tables,
        changed_keys: &[Cell<usize>],
    ) -> Result<End> {
        let mut guards: Vec<_> = self.guarded().map(|place| (place, SPARE_KEYS)).collect();
        loop {
            sleep(LOOK_EVERY).await;
            for (place, room) in &mut guards {
                let (namespace, changed) = (&self.config.namespaces[*place], &changed_keys[*place]);
                let is_outgrown = changed.get() as u64 > *room;
                if !is_outgrown && self.caches[*place].guard_state().await? == GuardState::Ready {
                    continue;
                }
                // The repeat of whatever made it doubted would void the build.
                sleep(self.config.again_after).await;
                let (began, before) = (Instant::now(), changed.get());
                match self.build_guard::<D>(tables, *place).await {
                    Ok(rows) => {
                        tracing::info!(namespace, rows, "the guard is built");
                        changed.update(|count| count - before);
                        *room = rows + SPARE_KEYS;
                    }
                    Err(cause) => tracing::warn!(namespace, "the guard is not built yet: {cause:#}"),
                }
                // However often it is doubted, the database spends only a fraction of its time on scans.
                sleep(3 * began.elapsed()).await;
            }
        }
    }

    /// Every table with keys in the namespace is scanned, or its rows would be ruled out.
    async fn build_guard<D: Database>(&self, tables: &D::Tables, namespace: usize) -> Result<u64> {
        let rules = self.config.rules.iter().enumerate();
        let rules = rules.filter(|(_, rule)| rule.namespace == namespace && rule.key.is_some());
        let (mut database, mut rows) = (D::connect(&self.config.source).await?, 0);
        for (place, _) in rules.clone() {
            rows += database.count(tables, place).await?;
        }
        let capacity = (2 * rows + SPARE_KEYS).min(MOST_KEYS);
        let mut build = self.caches[namespace].begin_guard(capacity, FALSE_POSITIVE_RATE).await?;
        for (place, rule) in rules {
            let add = async |row: Vec<rule::Cell>| match rule.key_of(&row) {
                rule::Cell::Text(key) => Ok(build.add(key).await?),
                rule::Cell::Null => Ok(()),
                rule::Cell::Unknown => bail!("a key of {} cannot be read", rule.table),
            };
            database.scan(tables, place, add).await?;
        }
        build.finish().await?;
        Ok(rows)
    }
}
