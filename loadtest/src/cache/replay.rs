//! Replays a list of keys through several clients, and counts what the database and the readers see.

use std::{
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use futures_util::future::try_join_all;

use super::{
    clients::{Client, Server},
    database::Database,
};
use crate::{
    report::{Figures, Fold, Metric},
    threads::Threads,
};

pub const READS: Metric = Metric::new("reads", "reads", Fold::Median);
pub const PACE: Metric = Metric::new("reads_per_s", "reads a second", Fold::Median);
pub const LOADS: Metric = Metric::new("loads", "loads", Fold::Worst);
pub const AT_ONCE: Metric = Metric::new("loads_at_once", "most loads at once", Fold::Worst);
pub const SLOWEST: Metric = Metric::new("slowest_read_ms", "slowest read, ms", Fold::Worst);
pub const STALE: Metric = Metric::new("stale_reads", "stale reads", Fold::Total);
pub const ERRORS: Metric = Metric::new("errors", "errors", Fold::Total);

/// Local hits never wait, and would otherwise keep the clients' own tasks from running.
const YIELD_EVERY: usize = 256;
/// A step from here on ends its task.
const END: usize = usize::MAX / 2;

#[derive(Clone)]
pub struct Load {
    /// Numbered from 0. The clients take them in turn, so each reads the same ones in every pass.
    pub keys: Arc<[usize]>,
    /// The keys from here on are not in the database.
    pub rows: usize,
    pub clients: usize,
    /// Each client stays on one of them, as if it were a process.
    pub threads: usize,
    pub tasks: usize,
    pub has_local_tier: bool,
    pub ttl: Duration,
    /// The share of steps that write their key instead of reading it.
    pub writes: f64,
    pub latency: Duration,
    /// How long a task rests after each step, on average. Only reads with a rest are timed.
    pub rest: Duration,
}

pub struct Replay {
    pub load: Load,
    pub database: Database,
    pub clients: Vec<Client>,
    threads: Vec<Threads>,
}

#[derive(Default)]
struct Tally {
    reads: u64,
    stale: u64,
    errors: u64,
    slowest: Duration,
}

/// A client's next step, on a cache line of its own.
#[repr(align(128))]
struct Cursor(AtomicUsize);

impl Load {
    pub fn distinct_keys(&self) -> usize {
        self.keys.iter().collect::<std::collections::HashSet<_>>().len()
    }

    /// The same, but on each of so many rows in turn.
    pub fn over(&self, rows: usize) -> Self {
        Self { keys: (0..rows).collect(), rows, ..self.clone() }
    }

    /// lockd's cache begins empty, in a namespace of its own.
    pub async fn connect(&self, server: &Server) -> Result<Replay> {
        let (namespace, mut clients) = (format!("loadtest-{:x}", fastrand::u32(..)), Vec::new());
        let threads = (0..self.threads.min(self.clients)).map(|_| Threads::start(NonZeroUsize::MIN));
        let threads = threads.collect::<Result<Vec<_>>>()?;
        for (number, thread) in (0..self.clients).zip(threads.iter().cycle()) {
            let connecting = server.clone().connect(number, namespace.clone(), self.has_local_tier, self.ttl);
            clients.push(thread.run(connecting).await?);
        }
        let database = Database::new(self.rows, self.latency);
        Ok(Replay { load: self.clone(), database, clients, threads })
    }
}

impl Replay {
    /// Reads each key once, from a database that answers at once.
    pub async fn warm(&mut self) -> Result<()> {
        self.database.latency = Duration::ZERO;
        let rest = std::mem::take(&mut self.load.rest);
        self.run(None).await?;
        (self.database.latency, self.load.rest) = (self.load.latency, rest);
        Ok(())
    }

    /// Goes through the keys once, or round and round for `span`.
    pub async fn run(&self, span: Option<Duration>) -> Result<Figures> {
        let cursors: Vec<_> = (0..self.clients.len()).map(|first| Arc::new(Cursor(first.into()))).collect();
        let (queries, began) = (self.database.begin_counting(), Instant::now());
        let tasks = (0..self.load.tasks.max(self.clients.len())).map(|task| {
            let number = task % self.clients.len();
            let reader = Reader {
                load: self.load.clone(),
                // Two threads that counted references to one handle would spend more on that than on a local hit.
                database: Arc::new(self.database.clone()),
                client: self.clients[number].clone(),
                number,
                cursor: cursors[number].clone(),
            };
            self.threads[number % self.threads.len()]
                .run(reader.run(task as u64, span.map(|span| began + span)))
        });
        let tallies = try_join_all(tasks).await?;
        let (took, loads) = (began.elapsed().as_secs_f64(), self.database.queries() - queries);
        let total = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>() as f64;
        let mut figures = vec![
            (READS, total(|it| it.reads)),
            (PACE, total(|it| it.reads) / took),
            (LOADS, loads as f64),
            (STALE, total(|it| it.stale)),
            (ERRORS, total(|it| it.errors)),
        ];
        if !self.load.rest.is_zero() {
            let slowest = tallies.iter().map(|it| it.slowest).max().unwrap_or_default();
            figures.extend([
                (AT_ONCE, self.database.most_at_once() as f64),
                (SLOWEST, slowest.as_secs_f64() * 1e3),
            ]);
        }
        Ok(figures.into_iter().collect())
    }
}

/// One task.
struct Reader {
    load: Load,
    database: Arc<Database>,
    client: Client,
    number: usize,
    cursor: Arc<Cursor>,
}

impl Reader {
    async fn run(mut self, seed: u64, until: Option<Instant>) -> Result<Tally> {
        let Load { ref keys, rows, clients, has_local_tier, writes, rest, .. } = self.load;
        let (mut tally, mut random, database) =
            (Tally::default(), fastrand::Rng::with_seed(seed), &self.database);
        for taken in 0usize.. {
            let began = if !rest.is_zero() {
                tokio::time::sleep(rest.mul_f64(2.0 * random.f64())).await;
                Some(Instant::now())
            } else if taken.is_multiple_of(YIELD_EVERY) {
                tokio::task::yield_now().await;
                None
            } else {
                None
            };
            if (began.is_some() || taken.is_multiple_of(16))
                && until.is_some_and(|until| Instant::now() >= until)
            {
                self.cursor.0.store(END, Relaxed);
            }
            let step = self.cursor.0.fetch_add(clients, Relaxed);
            let key = match keys.get(step) {
                Some(&key) => key,
                None if until.is_some() && step < END => keys[step % keys.len()],
                None => break,
            };
            let done = if writes > 0.0 && random.f64() < writes {
                let version = database.write(key);
                self.client
                    .invalidate(key)
                    .await
                    .map(|()| database.note_invalidated(key, version, self.number))
            } else {
                let mark = database.mark(key);
                self.client.read(database, key).await.map(|version| {
                    tally.reads += 1;
                    tally.stale += u64::from(version.map_or(key < rows, |version| {
                        database.is_stale(key, mark, version, self.number, has_local_tier)
                    }));
                })
            };
            tally.errors += u64::from(done.is_err());
            tally.slowest = tally.slowest.max(began.map_or(Duration::ZERO, |began| began.elapsed()));
        }
        Ok(tally)
    }
}

/// So many reads of keys below `keys`, where key n is read in proportion to 1 / (n + 1).
pub fn zipf(keys: usize, reads: usize) -> Arc<[usize]> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..reads).map(|_| (((keys + 1) as f64).powf(random.f64()) as usize - 1).min(keys - 1)).collect()
}
