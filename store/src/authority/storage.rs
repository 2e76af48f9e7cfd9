//! A server's seat, vote, log and snapshot: all in memory, and all in one journal.
//!
//! A change is made in memory at once and reaches the journal in its order, on another thread. Raft is told of it only
//! after the sync, but does not stand still meanwhile: a leader's sync runs beside its followers'.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    io, mem,
    ops::{Bound, RangeBounds},
    path::Path,
    sync::Arc,
    time::Duration,
};

use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
    type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{task::spawn_blocking, time::sleep};

use super::{Seat, Types, encode};
use crate::{
    failover::RunId,
    journal::{Format, Journal},
};

/// What is committed is written with the next note, or after so long. If it is lost, the leader tells it again.
const COMMITTED_DELAY: Duration = Duration::from_millis(50);

/// A snapshot, and the machine that it encodes.
pub type Image = (SnapshotMetaOf<Types>, Vec<u8>);

/// One frame of the journal.
#[derive(Serialize, Deserialize)]
enum Note {
    Seat(Seat),
    Vote(VoteOf<Types>),
    Committed(Option<LogIdOf<Types>>),
    Entries(Vec<EntryOf<Types>>),
    TruncateFrom(u64),
    Purge(LogIdOf<Types>),
    Snapshot(Image),
}

/// What the journal needs, beside the notes that it lacks.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    #[default]
    Nothing,
    Sync,
    /// To free the space of purged entries.
    Rewrite,
}

#[derive(Default)]
struct Contents {
    seat: Option<Seat>,
    vote: Option<VoteOf<Types>>,
    committed: Option<LogIdOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: BTreeMap<u64, EntryOf<Types>>,
    snapshot: Option<Image>,
    /// The notes that the journal lacks, encoded.
    unwritten: Vec<Vec<u8>>,
    need: Need,
    /// Whether a write is planned for [`COMMITTED_DELAY`].
    is_write_planned: bool,
    /// Those to tell once the journal has all that is unwritten.
    waiting: Vec<IOFlushed<Types>>,
    /// Whether a thread is about to flush. A disk that hangs then holds up no more threads.
    is_flush_queued: bool,
    /// Why a write has failed. No later one is tried.
    failure: Option<String>,
}

impl Contents {
    fn change(&mut self, note: Note) {
        self.unwritten.push(encode(&note));
        self.need = self.need.max(match note {
            Note::Committed(_) => Need::Nothing,
            Note::Purge(_) => Need::Rewrite,
            _ => Need::Sync,
        });
        self.take(note);
    }

    /// The frames to write: for a rewrite, all that there are.
    fn take_unwritten(&mut self) -> (Vec<Vec<u8>>, Need) {
        match (mem::take(&mut self.unwritten), mem::take(&mut self.need)) {
            (_, Need::Rewrite) => (self.notes().map(|note| encode(&note)).collect(), Need::Rewrite),
            unwritten => unwritten,
        }
    }

    fn take(&mut self, note: Note) {
        match note {
            Note::Seat(seat) => self.seat = Some(seat),
            Note::Vote(vote) => self.vote = Some(vote),
            Note::Committed(committed) => self.committed = committed,
            Note::Entries(new) => {
                self.entries.extend(new.into_iter().map(|entry| (entry.log_id.index, entry)))
            }
            Note::TruncateFrom(first) => self.entries.retain(|index, _| *index < first),
            Note::Purge(last) => {
                self.entries.retain(|index, _| *index > last.index);
                self.purged = self.purged.max(Some(last));
            }
            // One that was being built may finish after a later one was installed.
            Note::Snapshot(new) => {
                if self.snapshot.as_ref().is_none_or(|old| old.0.last_log_id <= new.0.last_log_id) {
                    self.snapshot = Some(new);
                }
            }
        }
    }

    fn notes(&self) -> impl Iterator<Item = Note> + use<> {
        let notes = [
            self.seat.map(Note::Seat),
            self.vote.map(Note::Vote),
            self.snapshot.clone().map(Note::Snapshot),
            self.purged.map(Note::Purge),
            Some(Note::Entries(self.entries.values().cloned().collect())),
            Some(Note::Committed(self.committed)),
        ];
        notes.into_iter().flatten()
    }
}

/// Readers take only the contents, and so never wait for the disk.
#[derive(Clone)]
pub struct Storage {
    seat: Seat,
    /// None once it has failed or is closed.
    journal: Arc<Mutex<Option<Journal>>>,
    contents: Arc<Mutex<Contents>>,
}

impl Storage {
    pub async fn open(path: &Path, version: u32) -> io::Result<Self> {
        let path = path.to_owned();
        let open = move || {
            let mut contents = Contents::default();
            let journal = Journal::open(&path, Format { magic: *b"lockdRFT", version }, |frame| {
                if !frame.is_empty() {
                    contents.take(postcard::from_bytes(frame).map_err(|cause| cause.to_string())?);
                }
                Ok(())
            });
            let (journal, known) =
                (Arc::new(Mutex::new(Some(journal.map_err(io::Error::other)?))), contents.seat);
            let seat = known.unwrap_or_else(|| RunId::random().0);
            let storage = Self { seat, journal, contents: Arc::new(Mutex::new(contents)) };
            if known.is_none() {
                storage.contents.lock().change(Note::Seat(seat));
                storage.flush()?;
            }
            Ok(storage)
        };
        spawn_blocking(open).await?
    }

    pub fn seat(&self) -> Seat {
        self.seat
    }

    pub fn snapshot(&self) -> Option<Image> {
        self.contents.lock().snapshot.clone()
    }

    pub async fn save_snapshot(&self, image: Image) -> io::Result<()> {
        self.write(Note::Snapshot(image)).await
    }

    /// Writes what is left, and then nothing more.
    pub async fn close(&self) {
        let storage = self.clone();
        let close = move || {
            let _ = storage.flush();
            *storage.journal.lock() = None;
        };
        let _ = spawn_blocking(close).await;
    }

    async fn write(&self, note: Note) -> io::Result<()> {
        self.contents.lock().change(note);
        let storage = self.clone();
        spawn_blocking(move || storage.flush()).await?
    }

    pub fn failure(&self) -> Option<String> {
        self.contents.lock().failure.clone()
    }

    fn flush_soon(&self) {
        if !mem::replace(&mut self.contents.lock().is_flush_queued, true) {
            let storage = self.clone();
            spawn_blocking(move || storage.flush());
        }
    }

    /// Blocks until the journal has every change so far.
    fn flush(&self) -> io::Result<()> {
        let mut slot = self.journal.lock();
        let mut contents = self.contents.lock();
        let ((frames, need), waiting) = (contents.take_unwritten(), mem::take(&mut contents.waiting));
        contents.is_flush_queued = false;
        drop(contents);
        if let Some(journal) = &mut *slot
            && let Err(cause) = write_frames(journal, &frames, need)
        {
            (*slot, self.contents.lock().failure) = (None, Some(cause.to_string()));
        }
        let outcome = || match &*slot {
            Some(_) => Ok(()),
            None => Err(io::Error::other(self.failure().unwrap_or_else(|| "the journal is closed".into()))),
        };
        waiting.into_iter().for_each(|flushed| flushed.io_completed(outcome()));
        outcome()
    }
}

fn write_frames(journal: &mut Journal, frames: &[Vec<u8>], need: Need) -> io::Result<()> {
    if need == Need::Rewrite {
        journal.begin_rewrite()?;
        frames.iter().try_for_each(|frame| journal.append_to_rewrite(frame))?;
        journal.finish_rewrite()?;
    } else {
        frames.iter().try_for_each(|frame| journal.append(frame))?;
    }
    if need == Need::Sync {
        journal.sync()?;
    }
    journal.seal()
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let contents = self.contents.lock();
        // `BTreeMap::range` panics on a range that runs backwards, so it is given only the start.
        let from = contents.entries.range((range.start_bound(), Bound::Unbounded));
        Ok(from.take_while(|(index, _)| range.contains(*index)).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.contents.lock().vote)
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents.lock();
        let last = contents.entries.values().next_back().map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id: last.or(contents.purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(Note::Vote(*vote)).await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        let mut contents = self.contents.lock();
        contents.change(Note::Committed(committed));
        if !mem::replace(&mut contents.is_write_planned, true) {
            let storage = self.clone();
            tokio::spawn(async move {
                sleep(COMMITTED_DELAY).await;
                storage.contents.lock().is_write_planned = false;
                storage.flush_soon();
            });
        }
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.contents.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        self.contents.lock().change(Note::Entries(entries.into_iter().collect()));
        self.contents.lock().waiting.push(flushed);
        self.flush_soon();
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(Note::TruncateFrom(last.map_or(0, |last| last.index + 1))).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.write(Note::Purge(last)).await
    }
}

#[cfg(test)]
mod tests {
    use openraft::testing::log_id;
    use tempfile::TempDir;
    use tokio::{runtime::Builder, time::timeout};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    #[test]
    fn a_disk_that_hangs_holds_up_one_thread() {
        let runtime = Builder::new_current_thread().enable_time().max_blocking_threads(2).build().unwrap();
        let dir = TempDir::new().unwrap();
        let storage = runtime.block_on(Storage::open(&dir.path().join("journal"), 1)).unwrap();
        let _hanging = storage.journal.lock();
        runtime.block_on(async {
            (0..10).for_each(|_| storage.flush_soon());
            timeout(PATIENCE, spawn_blocking(|| {})).await.unwrap().unwrap();
        });
    }

    #[tokio::test]
    async fn a_write_that_fails_with_nobody_waiting_is_reported_and_none_follows_it() {
        let dir = TempDir::new().unwrap();
        let mut storage = Storage::open(&dir.path().join("journal"), 1).await.unwrap();
        std::fs::remove_dir_all(dir.path()).unwrap();
        storage.contents.lock().need = Need::Rewrite;
        storage.save_committed(Some(log_id::<Types>(1, 1, 1))).await.unwrap();
        let failing = async {
            while storage.failure().is_none() {
                sleep(COMMITTED_DELAY).await;
            }
        };
        timeout(PATIENCE, failing).await.unwrap();
        let refusal = storage.truncate_after(None).await.unwrap_err();
        assert_eq!(Some(refusal.to_string()), storage.failure());
    }
}
