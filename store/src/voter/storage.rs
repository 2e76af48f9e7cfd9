//! Keeps a voter's journal: commits its records, compacts it, and rebuilds it after a disk error.

use std::{io, path::Path, time::Duration};

use super::{Output, Snapshot, State, Voter, record::FORMAT};
use crate::{
    clock::Moment,
    journal::{Journal, OpenError},
};

/// The journal is rewritten when it exceeds twice the live votes by this much.
const BUSY_SLACK: u64 = 32 << 20;
/// The same once nothing has been written for `IDLE`, when a rewrite is in nobody's way.
const IDLE_SLACK: u64 = 64 << 10;
const IDLE: Duration = Duration::from_secs(1);
/// One step of a rewrite, which answers wait behind, covers this many names.
const NAMES_PER_STEP: usize = 4096;
/// How long after a disk error the journal is written anew.
const RETRY: Duration = Duration::from_millis(500);

pub struct Storage {
    journal: Journal,
    snapshot: Option<Snapshot>,
    written: Moment,
    /// After a failed write or sync, the kernel may have dropped pages that a later sync will not miss.
    /// The file is not trusted again; a new one is written from memory.
    failure: Option<String>,
}

impl Storage {
    pub fn open(dir: &Path) -> Result<(Self, State), OpenError> {
        let mut state = State::default();
        let journal = Journal::open(&dir.join("voter.journal"), FORMAT, |frame| state.replay(frame))?;
        Ok((Self { journal, snapshot: None, written: Moment::BOOT, failure: None }, state))
    }

    /// Why the voter cannot vote at present.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Does the journal's part of an output. Its events may leave only if this returns true.
    #[must_use]
    pub fn commit(&mut self, now: Moment, output: &Output) -> bool {
        if self.failure.is_none() && !output.records.is_empty() {
            self.written = now;
            let appended = self.journal.append(&output.records);
            if let Err(cause) = appended.and_then(|()| if output.sync { self.journal.sync() } else { Ok(()) })
            {
                self.fail(now, &cause);
            }
        }
        self.failure.is_none()
    }

    /// Does one step of upkeep, and says whether another is due at once. All records must be committed.
    pub fn maintain(&mut self, now: Moment, state: &State) -> bool {
        let done = match &self.failure {
            Some(_) if now - self.written < RETRY => Ok(()),
            Some(_) => self.rebuild(state),
            None => self.compact(now, state),
        };
        if let Err(cause) = done {
            self.fail(now, &cause);
        }
        self.snapshot.is_some()
    }

    fn compact(&mut self, now: Moment, state: &State) -> io::Result<()> {
        if now > self.written {
            self.journal.seal()?;
        }
        let slack = if now - self.written >= IDLE { IDLE_SLACK } else { BUSY_SLACK };
        if self.snapshot.is_none() && self.journal.len() > 2 * state.live_bytes() + slack {
            self.begin_rewrite()?;
        }
        self.continue_rewrite(state)
    }

    fn rebuild(&mut self, state: &State) -> io::Result<()> {
        self.begin_rewrite()?;
        while self.snapshot.is_some() {
            self.continue_rewrite(state)?;
        }
        tracing::info!("the voter's journal is writable again");
        self.failure = None;
        Ok(())
    }

    fn begin_rewrite(&mut self) -> io::Result<()> {
        self.snapshot = Some(Snapshot::default());
        self.journal.begin_rewrite()
    }

    fn continue_rewrite(&mut self, state: &State) -> io::Result<()> {
        let Some(snapshot) = &mut self.snapshot else { return Ok(()) };
        let mut records = Vec::new();
        let more = snapshot.write_next(state, NAMES_PER_STEP, &mut records);
        self.journal.append_to_rewrite(&records)?;
        if !more {
            self.snapshot = None;
            self.journal.finish_rewrite()?;
        }
        Ok(())
    }

    fn fail(&mut self, now: Moment, cause: &io::Error) {
        let failure = format!("the voter cannot write its journal: {cause}");
        if self.failure.is_none() {
            tracing::error!("{failure}; it will not vote until it can");
        }
        self.journal.drop_rewrite();
        (self.snapshot, self.written, self.failure) = (None, now, Some(failure));
    }

    pub fn close(mut self, now: Moment, voter: Voter) {
        if self.commit(now, &voter.stop())
            && let Err(cause) = self.journal.close()
        {
            tracing::error!("cannot close the voter's journal: {cause}");
        }
    }
}
