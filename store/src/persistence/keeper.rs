//! The thread that writes the log and names the snapshots. All that has queued up shares one sync.

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{Draft, Frame, Generation, LOG, Layout};
use crate::{failover::Offset, journal::Journal};

const SYNC_EVERY: Duration = Duration::from_secs(1);
/// With more bytes of frames waiting, the disk is not keeping up.
const MOST_QUEUED: usize = 32 << 20;

/// `appendfsync`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fsync {
    Always,
    EverySecond,
    Never,
}

impl Fsync {
    pub const NAMES: [(&'static str, Self); 3] =
        [("everysec", Self::EverySecond), ("always", Self::Always), ("no", Self::Never)];
}

pub enum Job {
    /// A frame, and the stream's offset after it.
    Append(Bytes, Offset),
    /// A head, which is synced before anything later counts as safe, and how to sync from then on.
    Head(Bytes, Offset, Fsync),
    /// Syncs now, whatever the setting.
    Sync,
    /// Later frames go to this generation's journal.
    Begin(Generation),
    /// Closes the journal, so that the next one has to wait for its base.
    Detach,
    Base(Generation, Draft),
    /// Gives a snapshot this name, and then removes the log if that is now the older of the two.
    Dump {
        draft: Draft,
        path: PathBuf,
        erases_log: bool,
    },
}

/// Jobs are counted from 1.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    /// The jobs up to this one are as safe as `appendfsync` asks.
    pub safe: u64,
    /// The last job that is synced, and the stream's offset there.
    pub synced: (u64, Offset),
}

pub enum Event {
    Progress(Progress),
    /// This generation's base, of this size, is in place, and its journal is open.
    Based(Generation, u64),
    /// Frames are dropped until a new generation has its base.
    Failed(io::Error),
    Dumped(io::Result<()>),
}

/// Dropping it waits until the log is closed.
pub struct Keeper {
    jobs: Option<mpsc::Sender<Job>>,
    sent: u64,
    queued: Arc<AtomicUsize>,
    thread: Option<JoinHandle<()>>,
}

impl Keeper {
    pub fn start(
        layout: Layout,
        journal: Option<Journal>,
        report: impl Fn(Event) + Send + 'static,
    ) -> io::Result<Self> {
        let ((jobs, queue), queued) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        let work = Work {
            queued: queued.clone(),
            layout,
            journal,
            unbased: None,
            base: 0,
            fsync: Fsync::Always,
            written: (0, 0),
            must_sync: false,
            syncing: None,
            synced_at: Instant::now(),
            progress: Progress::default(),
            report,
        };
        let thread = thread::Builder::new().name("log".into()).spawn(move || work.run(&queue))?;
        Ok(Self { jobs: Some(jobs), sent: 0, queued, thread: Some(thread) })
    }

    /// Whether writers should wait before they add more.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.queued.load(Relaxed) > MOST_QUEUED
    }

    /// Returns the job's number.
    pub fn send(&mut self, job: Job) -> u64 {
        if let Job::Append(frame, _) = &job {
            self.queued.fetch_add(frame.len(), Relaxed);
        }
        self.jobs.iter().zip([job]).for_each(|(jobs, job)| drop(jobs.send(job)));
        self.sent += 1;
        self.sent
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.jobs = None;
        self.thread.take().map(JoinHandle::join);
    }
}

/// A sync on another thread: the job and offset that it covers, and the journal's length there.
type Syncing = ((u64, Offset), u64, JoinHandle<io::Result<()>>);

struct Work<F> {
    queued: Arc<AtomicUsize>,
    layout: Layout,
    journal: Option<Journal>,
    /// The frames of a generation that waits for its base.
    unbased: Option<(Generation, Vec<Bytes>)>,
    base: Generation,
    fsync: Fsync,
    written: (u64, Offset),
    must_sync: bool,
    syncing: Option<Syncing>,
    synced_at: Instant,
    progress: Progress,
    report: F,
}

impl<F: Fn(Event)> Work<F> {
    fn run(mut self, queue: &mpsc::Receiver<Job>) {
        loop {
            let patience = if self.syncing.is_some() { SYNC_EVERY / 200 } else { SYNC_EVERY / 4 };
            let first = match queue.recv_timeout(patience) {
                Err(RecvTimeoutError::Disconnected) => break,
                first => first.ok(),
            };
            let (before, is_idle) = (self.progress, first.is_none());
            for job in first.into_iter().chain(queue.try_iter()).collect::<Vec<_>>() {
                self.written.0 += 1;
                let done = self.handle(job);
                self.check(done);
            }
            let settled = self.settle(is_idle);
            self.check(settled);
            if self.progress != before {
                (self.report)(Event::Progress(self.progress));
            }
        }
        let closed =
            self.sync().and_then(|()| self.append(Frame::Closed.encode())).and_then(|()| self.detach());
        closed.unwrap_or_else(|cause| tracing::error!("cannot close the log: {cause}"));
    }

    fn check(&mut self, outcome: io::Result<()>) {
        if let Err(cause) = outcome {
            // After a failed sync, nothing says which of the file's pages are on disk.
            (self.journal, self.unbased, self.syncing) = (None, None, None);
            (self.report)(Event::Failed(cause));
        }
    }

    fn handle(&mut self, job: Job) -> io::Result<()> {
        match job {
            Job::Append(frame, offset) => {
                self.queued.fetch_sub(frame.len(), Relaxed);
                self.written.1 = offset;
                self.append(frame)?;
            }
            Job::Head(frame, offset, fsync) => {
                // A head that promises syncs must not reach the disk before what precedes it.
                if self.fsync != Fsync::Always {
                    self.sync()?;
                }
                (self.written.1, self.fsync, self.must_sync) = (offset, fsync, true);
                self.append(frame)?;
            }
            Job::Sync => self.must_sync = true,
            Job::Begin(generation) if self.journal.is_some() => {
                self.detach()?;
                self.open(generation)?;
            }
            Job::Begin(generation) => self.unbased = Some((generation, Vec::new())),
            Job::Detach => self.detach()?,
            Job::Base(generation, draft) => self.install(generation, draft)?,
            Job::Dump { draft, path, erases_log } => {
                let erase = |()| if erases_log { self.layout.erase() } else { Ok(()) };
                (self.report)(Event::Dumped(draft.install(&path).and_then(erase)));
            }
        }
        Ok(())
    }

    fn append(&mut self, frame: Bytes) -> io::Result<()> {
        match (&mut self.journal, &mut self.unbased) {
            (Some(journal), _) => return journal.append(&frame),
            (None, Some((_, frames))) => frames.push(frame),
            (None, None) => {}
        }
        Ok(())
    }

    fn open(&mut self, generation: Generation) -> io::Result<()> {
        let journal = Journal::open(&self.layout.journal(generation), LOG, |_| Ok(()));
        self.journal = Some(journal.map_err(io::Error::other)?);
        Ok(())
    }

    fn detach(&mut self) -> io::Result<()> {
        self.end_syncing()?;
        self.unbased = None;
        if let Some(journal) = self.journal.take() {
            journal.close()?;
            self.progress = Progress { safe: self.written.0, synced: self.written };
        }
        Ok(())
    }

    fn install(&mut self, generation: Generation, draft: Draft) -> io::Result<()> {
        if generation < self.base {
            return Ok(());
        }
        let size = draft.len();
        self.layout.create()?;
        draft.install(&self.layout.base(generation))?;
        self.base = generation;
        if let Some((_, frames)) = self.unbased.take_if(|(awaited, _)| *awaited == generation) {
            self.open(generation)?;
            frames.into_iter().try_for_each(|frame| self.append(frame))?;
            self.sync()?;
        }
        self.layout.remove_before(generation)?;
        if self.journal.is_some() {
            (self.report)(Event::Based(generation, size));
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.end_syncing()?;
        self.journal.as_mut().map_or(Ok(()), Journal::sync)
    }

    fn end_syncing(&mut self) -> io::Result<()> {
        let Some((covered, len, thread)) = self.syncing.take() else { return Ok(()) };
        thread.join().map_err(|_| io::Error::other("the sync's thread failed"))??;
        self.journal.iter_mut().for_each(|journal| journal.note_synced(len));
        self.progress.synced = covered;
        Ok(())
    }

    /// Syncs what is due.
    fn settle(&mut self, is_idle: bool) -> io::Result<()> {
        if self.syncing.as_ref().is_some_and(|(.., thread)| thread.is_finished()) {
            self.end_syncing()?;
        }
        let Some(journal) = &mut self.journal else { return Ok(()) };
        let is_due = self.fsync == Fsync::EverySecond && self.synced_at.elapsed() >= SYNC_EVERY;
        if self.progress.synced == self.written {
            return if is_idle { journal.seal() } else { Ok(()) };
        } else if self.fsync == Fsync::Always || std::mem::take(&mut self.must_sync) {
            self.sync()?;
            self.progress.synced = self.written;
        } else if is_due && self.syncing.is_none() {
            let file = journal.file()?;
            let thread = thread::Builder::new().name("log-sync".into()).spawn(move || file.sync_data())?;
            (self.syncing, self.synced_at) = (Some((self.written, journal.len(), thread)), Instant::now());
        }
        self.progress.safe = self.written.0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_behind_only_while_many_bytes_wait_for_its_thread() {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal::open(&dir.path().join("log"), LOG, |_| Ok(())).unwrap();
        // The thread stands still between the two reports of each event, until the test has taken both.
        let (reports, reported) = mpsc::sync_channel(0);
        let report = move |_| (0..2).for_each(|_| _ = reports.send(()));
        let mut keeper = Keeper::start(Layout::open(dir.path()).unwrap(), Some(journal), report).unwrap();
        keeper.send(Job::Sync);
        reported.recv().unwrap();
        keeper.send(Job::Append(vec![1; MOST_QUEUED + 1].into(), 1));
        let while_stuck = keeper.is_behind();
        (0..3).for_each(|_| reported.recv().unwrap());
        assert_eq!((while_stuck, keeper.is_behind()), (true, false));
    }
}
