//! One stretch of following: the log is read, its changes are invalidated and later again, and the bookmark moves on.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Follower,
    batch::{Batch, Change, Changes},
    bookmark::Bookmark,
    database::{Database, Description, End, Position, SILENCE_LIMIT},
    guards::Guards,
};

const MOST_IN_BATCH: usize = 4096;
/// So many keys and tags wait for their second invalidation at most.
const MOST_WAITING: usize = 1 << 19;
/// Second invalidations that fall due within this time go together.
const GRAIN: Duration = Duration::from_millis(20);
const SAVE_EVERY: Duration = Duration::from_millis(500);
const SAMPLE_EVERY: Duration = Duration::from_millis(500);
const DESCRIBE_EVERY: Duration = Duration::from_secs(2);

impl Follower {
    fn digests<T>(&self, description: &Description<T>) -> Vec<String> {
        let rules = self.config.rules.iter().zip(&description.definitions);
        rules.map(|(rule, definition)| self.config.digest(rule, definition)).collect()
    }

    pub(super) async fn session<D: Database>(&self, may_resume: bool) -> Result<End> {
        let config = &self.config;
        let mut database = D::connect(&config.source).await?;
        let description = database.describe(config).await?;
        let old = self.read_bookmark().await?;
        let guards = Guards::new(config, old.as_ref());
        let resumed = match old.filter(|old| may_resume && old.origin == description.origin) {
            Some(old) => {
                database.resume(config, old.position).await?.map(|log| (log, old.position, old.rules))
            }
            None => None,
        };
        let (log, start, vouched_for) = match resumed {
            Some(resumed) => resumed,
            None => {
                // A new log may take long to open, and what is cached is in doubt already.
                self.invalidate_namespaces().await?;
                database.begin(config).await.map(|(log, start)| (log, start, Vec::new()))?
            }
        };
        let bookmark = Bookmark::new(description.origin.clone(), start, self.digests(&description));
        self.metrics.sessions.inc();
        tracing::info!(source = %config.source, "following the log");

        let ((sender, arrivals), (again, repeats)) =
            (mpsc::channel(MOST_IN_BATCH), mpsc::channel(MOST_WAITING));
        let (redefined, done, saved) = (Notify::new(), watch::Sender::new(None), watch::Sender::new(start));
        let changes = Changes { rules: &config.rules, sender, redefined: &redefined };
        let unvouched: Vec<_> = bookmark.rules.iter().map(|digest| !vouched_for.contains(digest)).collect();
        let reading = async {
            for (place, rule) in config.rules.iter().enumerate().filter(|(place, _)| unvouched[*place]) {
                let namespace = &config.namespaces[rule.namespace];
                tracing::info!(
                    table = rule.table,
                    namespace,
                    "the log cannot vouch for what is cached; invalidating all"
                );
                changes.table(place).await;
            }
            changes.send(Change::Reached(start)).await;
            D::read(log, &description.tables, &changes, saved.subscribe()).await
        };
        tokio::select! {
            end = reading => end.context("cannot read the log"),
            end = self.audit(database, &description, &redefined) => end,
            end = self.invalidate(arrivals, again, &guards) => end,
            end = self.invalidate_again(repeats, &done) => end,
            end = self.save(bookmark, &guards, done.subscribe(), &saved) => end,
            end = self.keep_guards::<D>(&description.tables, &guards) => end,
        }
    }

    async fn invalidate(
        &self,
        mut arrivals: mpsc::Receiver<Change>,
        again: mpsc::Sender<(Instant, Change)>,
        guards: &Guards,
    ) -> Result<End> {
        let mut changes = Vec::new();
        loop {
            arrivals.recv_many(&mut changes, MOST_IN_BATCH).await;
            let batch = Batch::new(self.caches.len(), changes.drain(..));
            batch.send(&self.caches).await?;
            self.metrics.note_batch(&batch);
            guards.note_batch(&batch);
            let due = Instant::now() + self.config.again_after;
            for change in batch.into_changes() {
                let _ = again.send((due, change)).await;
            }
        }
    }

    /// A change can be in the log before readers see it, and one of them may have cached the old row meanwhile.
    async fn invalidate_again(
        &self,
        mut repeats: mpsc::Receiver<(Instant, Change)>,
        done: &watch::Sender<Option<Position>>,
    ) -> Result<End> {
        let mut next = None;
        loop {
            let (due, first) = match next.take() {
                Some(next) => next,
                None => repeats.recv().await.context("the session has ended")?,
            };
            sleep_until(due + GRAIN).await;
            let (now, mut changes) = (Instant::now(), vec![first]);
            while next.is_none()
                && let Ok((due, change)) = repeats.try_recv()
            {
                if due <= now && changes.len() < MOST_IN_BATCH {
                    changes.push(change);
                } else {
                    next = Some((due, change));
                }
            }
            let batch = Batch::new(self.caches.len(), changes);
            batch.send(&self.caches).await?;
            if batch.reached.is_some() {
                done.send_if_modified(|done| std::mem::replace(done, batch.reached) != batch.reached);
            }
        }
    }

    async fn save(
        &self,
        mut bookmark: Bookmark,
        guards: &Guards,
        mut done: watch::Receiver<Option<Position>>,
        saved: &watch::Sender<Position>,
    ) -> Result<End> {
        loop {
            done.changed().await?;
            bookmark.position = done.borrow_and_update().unwrap_or(bookmark.position);
            bookmark.room = guards.room();
            self.write_bookmark(&bookmark).await.context("cannot save the position")?;
            saved.send_replace(bookmark.position);
            sleep(SAVE_EVERY).await;
        }
    }

    /// Measures the lag, and looks for changes that the log does not tell of.
    async fn audit<D: Database>(
        &self,
        mut database: D,
        known: &Description<D::Table>,
        redefined: &Notify,
    ) -> Result<End> {
        let mut described_at = Instant::now();
        loop {
            let is_doubted = timeout(SAMPLE_EVERY, redefined.notified()).await.is_ok();
            let look = async {
                self.metrics.note_end_of_log(Instant::now(), database.end_of_log().await?);
                if !is_doubted && described_at.elapsed() < DESCRIBE_EVERY {
                    return anyhow::Ok(false);
                }
                let now = database.describe(&self.config).await?;
                described_at = Instant::now();
                Ok(now.origin != known.origin || now.definitions != known.definitions)
            };
            if timeout(SILENCE_LIMIT, look).await.context("the database does not answer")?? {
                return Ok(End::Redefined);
            }
            sleep(GRAIN).await;
        }
    }
}
