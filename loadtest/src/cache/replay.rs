//! Replays a list of keys through several clients, and counts what the database and the readers see.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::task::JoinSet;

use super::{
    clients::{Client, Server},
    database::Database,
};
use crate::report::{Figures, Fold, Metric};

const READS: Metric = Metric::new("reads", "reads", Fold::Median);
pub const PACE: Metric = Metric::new("reads_per_s", "reads a second", Fold::Median);
pub const LOADS: Metric = Metric::new("loads", "loads", Fold::Worst);
pub const STALE: Metric = Metric::new("stale_reads", "stale reads", Fold::Total);
pub const ERRORS: Metric = Metric::new("errors", "errors", Fold::Total);

/// Local hits never wait, and would otherwise keep the clients' own tasks from running.
const YIELD_EVERY: usize = 64;

#[derive(Clone)]
pub struct Load {
    /// Numbered from 0.
    pub keys: Arc<[usize]>,
    pub clients: usize,
    pub tasks: usize,
    pub has_local_tier: bool,
    /// The share of steps that write their key instead of reading it.
    pub writes: f64,
    pub latency: Duration,
}

pub struct Replay {
    load: Load,
    database: Arc<Database>,
    clients: Vec<Client>,
}

impl Load {
    pub fn distinct_keys(&self) -> usize {
        self.keys.iter().collect::<std::collections::HashSet<_>>().len()
    }

    /// lockd's cache begins empty, in a namespace of its own.
    pub async fn connect(&self, server: &Server) -> Result<Replay> {
        let (namespace, mut clients) = (format!("loadtest-{:x}", fastrand::u64(..)), Vec::new());
        for number in 0..self.clients {
            clients.push(server.connect(number, &namespace, self.has_local_tier).await?);
        }
        let database = Database::new(self.keys.iter().max().map_or(0, |last| last + 1), self.latency);
        Ok(Replay { load: self.clone(), database: Arc::new(database), clients })
    }
}

impl Replay {
    /// Goes through the keys once, or round and round for `span`.
    pub async fn run(&self, span: Option<Duration>) -> Result<Figures> {
        let (next, mut tasks) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
        let (queries, began) = (self.database.queries.load(Relaxed), Instant::now());
        for task in 0..self.load.tasks {
            let (number, load, database, next) =
                (task % self.clients.len(), self.load.clone(), self.database.clone(), next.clone());
            let (mut client, mut random) =
                (self.clients[number].clone(), fastrand::Rng::with_seed(task as u64));
            tasks.spawn(async move {
                let [mut reads, mut stale, mut errors] = [0u64; 3];
                loop {
                    let step = next.fetch_add(1, Relaxed);
                    if step.is_multiple_of(YIELD_EVERY) {
                        if span.is_some_and(|span| began.elapsed() >= span) {
                            next.store(usize::MAX / 2, Relaxed);
                        }
                        tokio::task::yield_now().await;
                    }
                    if step >= if span.is_some() { usize::MAX / 2 } else { load.keys.len() } {
                        return [reads, stale, errors];
                    }
                    let key = load.keys[step % load.keys.len()];
                    let done = if random.f64() < load.writes {
                        let version = database.write(key);
                        client.invalidate(key).await.map(|()| database.note_invalidated(key, version, number))
                    } else {
                        let mark = database.mark(key);
                        client.read(&database, key).await.map(|version| {
                            reads += 1;
                            stale +=
                                u64::from(database.is_stale(key, mark, version, number, load.has_local_tier));
                        })
                    };
                    errors += u64::from(done.is_err());
                }
            });
        }
        let counts = tasks.join_all().await;
        let [reads, stale, errors] =
            [0, 1, 2].map(|at| counts.iter().map(|counts| counts[at]).sum::<u64>() as f64);
        let (pace, loads) =
            (reads / began.elapsed().as_secs_f64(), self.database.queries.load(Relaxed) - queries);
        Ok([(READS, reads), (PACE, pace), (LOADS, loads as f64), (STALE, stale), (ERRORS, errors)]
            .into_iter()
            .collect())
    }
}

/// So many reads of keys below `keys`, where key n is read in proportion to 1 / (n + 1).
pub fn zipf(keys: usize, reads: usize) -> Arc<[usize]> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..reads).map(|_| (((keys + 1) as f64).powf(random.f64()) as usize - 1).min(keys - 1)).collect()
}
