//! A server's seat, vote, log and snapshot: all in memory, and all in one journal.

use std::{collections::BTreeMap, fmt::Debug, io, ops::RangeBounds, path::Path, sync::Arc};

use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
    type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{Seat, Types, encode};
use crate::{
    failover::RunId,
    journal::{Format, Journal},
};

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

#[derive(Default)]
struct Contents {
    seat: Option<Seat>,
    vote: Option<VoteOf<Types>>,
    committed: Option<LogIdOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: BTreeMap<u64, EntryOf<Types>>,
    snapshot: Option<Image>,
}

impl Contents {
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
    journal: Arc<Mutex<Journal>>,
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
            let (journal, known) = (Arc::new(Mutex::new(journal.map_err(io::Error::other)?)), contents.seat);
            let seat = known.unwrap_or_else(|| RunId::random().0);
            let storage = Self { seat, journal, contents: Arc::new(Mutex::new(contents)) };
            if known.is_none() {
                storage.write_now(Note::Seat(seat))?;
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

    async fn write(&self, note: Note) -> io::Result<()> {
        let storage = self.clone();
        spawn_blocking(move || storage.write_now(note)).await?
    }

    fn write_now(&self, note: Note) -> io::Result<()> {
        let (mut journal, frees_space) = (self.journal.lock(), matches!(note, Note::Purge(_)));
        journal.append(&encode(&note))?;
        // The leader tells again what is committed.
        if !matches!(note, Note::Committed(_)) {
            journal.sync()?;
            journal.seal()?;
        }
        self.contents.lock().take(note);
        if frees_space {
            let mut notes = self.contents.lock().notes();
            journal.begin_rewrite()?;
            notes.try_for_each(|note| journal.append_to_rewrite(&encode(&note)))?;
            journal.finish_rewrite()?;
            journal.seal()?;
        }
        Ok(())
    }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let contents = self.contents.lock();
        Ok(contents.entries.values().filter(|entry| range.contains(&entry.log_id.index)).cloned().collect())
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
        self.write(Note::Committed(committed)).await
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.contents.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        self.write(Note::Entries(entries.into_iter().collect())).await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(Note::TruncateFrom(last.map_or(0, |last| last.index + 1))).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.write(Note::Purge(last)).await
    }
}
