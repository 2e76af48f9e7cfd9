//! Stands in for a database: it counts its queries, knows each key's true version, and judges what is read.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use super::STALEST;

/// An invalidation that has returned.
struct Settled {
    version: u64,
    client: usize,
    at: Instant,
}

#[derive(Default)]
struct Row {
    version: AtomicU64,
    settled: AtomicU64,
    history: Mutex<Vec<Settled>>,
}

#[derive(Default)]
struct Counts {
    queries: AtomicU64,
    at_once: AtomicU64,
    most_at_once: AtomicU64,
}

/// Clones share the rows and the counts.
#[derive(Clone)]
pub struct Database {
    rows: Arc<[Row]>,
    counts: Arc<Counts>,
    /// How long a query takes.
    pub latency: Duration,
}

impl Database {
    pub fn new(rows: usize, latency: Duration) -> Self {
        Self {
            rows: std::iter::repeat_with(Row::default).take(rows).collect(),
            counts: Arc::default(),
            latency,
        }
    }

    pub fn queries(&self) -> u64 {
        self.counts.queries.load(SeqCst)
    }

    /// Forgets the most queries at once, and gives the count so far.
    pub fn begin_counting(&self) -> u64 {
        self.counts.most_at_once.store(0, SeqCst);
        self.queries()
    }

    pub fn most_at_once(&self) -> u64 {
        self.counts.most_at_once.load(SeqCst)
    }

    pub async fn query(&self, key: usize) -> Option<u64> {
        let Counts { queries, at_once, most_at_once } = &*self.counts;
        queries.fetch_add(1, SeqCst);
        let version = self.rows.get(key).map(|row| row.version.load(SeqCst));
        if !self.latency.is_zero() {
            most_at_once.fetch_max(at_once.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(self.latency).await;
            at_once.fetch_sub(1, SeqCst);
        }
        version
    }

    pub fn write(&self, key: usize) -> u64 {
        self.rows[key].version.fetch_add(1, SeqCst) + 1
    }

    pub fn note_invalidated(&self, key: usize, version: u64, client: usize) {
        let row = &self.rows[key];
        if let Ok(mut history) = row.history.lock() {
            history.push(Settled { version, client, at: Instant::now() });
            row.settled.fetch_max(history.len() as u64, SeqCst);
        }
    }

    /// Take it before a read begins.
    #[inline]
    pub fn mark(&self, key: usize) -> usize {
        self.rows.get(key).map_or(0, |row| row.settled.load(SeqCst) as usize)
    }

    /// Whether an invalidation before `mark` rules `version` out. One with a local tier may for a while not know of
    /// other clients' invalidations.
    #[inline]
    pub fn is_stale(
        &self,
        key: usize,
        mark: usize,
        version: u64,
        client: usize,
        has_local_tier: bool,
    ) -> bool {
        let row = &self.rows[key];
        let rules_out = |it: &Settled| {
            it.version > version && (!has_local_tier || it.client == client || it.at.elapsed() > STALEST)
        };
        version < row.version.load(SeqCst)
            && row.history.lock().is_ok_and(|history| history[..mark].iter().any(rules_out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_stale_only_for_one_who_must_have_known() {
        let database = Database::new(1, Duration::ZERO);
        let (early, version) = (database.mark(0), database.write(0));
        database.note_invalidated(0, version, 7);
        let reads =
            [(early, 0, 7, true), (1, 0, 7, true), (1, 1, 7, true), (1, 0, 8, true), (1, 0, 8, false)];
        let verdicts =
            reads.map(|(mark, version, client, local)| database.is_stale(0, mark, version, client, local));
        assert_eq!(verdicts, [false, true, false, false, true]);
    }
}
