//! Decides when to take a snapshot and for whom, and keeps the log in step with the settings.

use std::{io, mem, time::Duration};

use super::{Server, acceptor::Message, gate::Awaited};
use crate::{
    clock::{BootId, Moment},
    keyspace::Records,
    persistence::{
        Draft, Event, Frame, Fsync, Generation, Head, Job, Keeper, Progress, Sinks, Snapshot, Written,
    },
};

/// A snapshot yields to clients after this long.
const SLICE: Duration = Duration::from_millis(1);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LogState {
    #[default]
    Off,
    /// It has just been turned on, and waits for its first base.
    Starting,
    On,
    /// Writes get this error until a new base is in place.
    Failed(String),
}

/// A snapshot from its start until its files are named.
pub struct Running {
    /// None once the walk has ended.
    walk: Option<Snapshot>,
    /// The count of changes that its dump has, and whether the log was off at its start.
    pub dump: Option<(u64, bool)>,
    pub base: Option<Generation>,
}

#[derive(Default)]
pub struct Saving {
    pub(super) keeper: Option<Keeper>,
    pub log: LogState,
    /// The setting that the log's last head names.
    fsync: Option<Fsync>,
    pub(super) generation: Generation,
    /// The generation whose base will put the log right.
    awaited_base: Option<Generation>,
    pub(super) progress: Progress,
    pub(super) awaited_job: u64,
    pub(super) head_job: u64,
    pub(super) wants_sync: bool,
    pub base_bytes: u64,
    pub journal_bytes: u64,
    pub running: Option<Running>,
    /// How many snapshots have begun.
    pub snapshots: u64,
    pub wants_dump: bool,
    pub wants_base: bool,
    /// Nothing is begun unasked before this, after a failure.
    retry_at: Moment,
    /// The last dump: in seconds since 1970, by the boot clock, and by the count of changes.
    pub dumped: (i64, Moment, u64),
    pub dumps: u64,
    pub bases: u64,
    pub has_dump_failed: bool,
    pub has_base_failed: bool,
}

impl Saving {
    /// Whether a walk can go on at once, or else is waiting for its thread.
    pub(super) fn can_walk(&self) -> Option<bool> {
        Some(!self.running.as_ref()?.walk.as_ref()?.is_held())
    }

    #[inline]
    pub(super) fn is_log_behind(&self) -> bool {
        self.keeper.as_ref().is_some_and(Keeper::is_behind)
    }

    pub fn is_dumping(&self) -> bool {
        self.wants_dump || self.running.as_ref().is_some_and(|running| running.dump.is_some())
    }

    pub fn is_rewriting(&self) -> bool {
        self.wants_base || self.running.as_ref().is_some_and(|running| running.base.is_some())
    }

    fn send(&mut self, job: Job) -> u64 {
        self.keeper.as_mut().map_or(0, |keeper| keeper.send(job))
    }
}

impl Server {
    pub(super) fn log(&mut self, frame: &Frame<'_>) {
        let saving = &mut self.saving;
        if saving.log == LogState::On || saving.awaited_base.is_some() {
            let frame = frame.encode();
            saving.journal_bytes += frame.len() as u64;
            let job = saving.send(Job::Append(frame, self.replication.history.offset));
            if saving.log == LogState::On {
                saving.awaited_job = job;
            }
        }
    }

    /// Call it, with no records waiting, after any change to what a head holds.
    pub(super) fn log_head(&mut self) {
        self.send_head(self.saving.log == LogState::On);
    }

    fn send_head(&mut self, goes_on: bool) {
        self.keys.effects.records.iter_mut().for_each(Records::forget_db);
        let (fsync, replication) = (self.config.persistence.fsync, &self.replication);
        let head = Head {
            data: goes_on.then(|| replication.standing.data()),
            unsynced_in: (fsync != Fsync::Always).then(BootId::current),
            history: replication.history.clone(),
            db: replication.replay.db,
        };
        let saving = &mut self.saving;
        saving.fsync = Some(fsync);
        saving.head_job =
            saving.send(Job::Head(Frame::Head(head).encode(), replication.history.offset, fsync));
        if saving.log == LogState::On {
            saving.awaited_job = saving.head_job;
        }
    }

    fn begin_generation(&mut self) -> Generation {
        self.saving.generation += 1;
        self.saving.journal_bytes = 0;
        self.saving.send(Job::Begin(self.saving.generation));
        self.log_head();
        self.saving.generation
    }

    /// The data has been replaced. `base` has the same bytes, if they were kept.
    pub(super) fn restart_log(&mut self, base: Option<Draft>) {
        match base.filter(|_| self.saving.log == LogState::On) {
            Some(base) => {
                self.saving.send(Job::Detach);
                let generation = self.begin_generation();
                self.saving.awaited_job = self.saving.send(Job::Base(generation, base));
            }
            // It is turned on again at once if the settings ask for it.
            None => self.turn_log_off(),
        }
    }

    fn turn_log_off(&mut self) {
        self.send_head(false);
        self.saving.send(Job::Detach);
        (self.saving.awaited_base, self.saving.wants_base) = (None, false);
        self.saving.running.iter_mut().for_each(|running| running.base = None);
        // That head cannot reach a log that has failed, which would go on claiming the id.
        if let LogState::Failed(_) = mem::take(&mut self.saving.log) {
            self.renew_data_id();
        }
    }

    /// Closes the batch, and does what is due between two batches.
    pub(super) fn commit_and_save(&mut self) {
        self.commit();
        let settings = &self.config.persistence;
        match (settings.has_log, &self.saving.log) {
            (false, LogState::Off) => {}
            (false, _) => self.turn_log_off(),
            (true, LogState::Off) => {
                self.saving.log = LogState::Starting;
                self.open_stream();
            }
            (true, _) if self.saving.fsync != Some(settings.fsync) => {
                self.log_head();
                self.await_whole_log();
            }
            (true, _) => {}
        }
        if mem::take(&mut self.saving.wants_sync) {
            self.saving.send(Job::Sync);
        }
        if self.saving.running.is_none() {
            self.begin_snapshot_if_due();
        }
    }

    pub(super) fn walk_on(&mut self) {
        if let Some(running) = &mut self.saving.running
            && running.walk.as_mut().is_some_and(|walk| !walk.advance(&mut self.keys, Moment::now() + SLICE))
        {
            running.walk = None;
        }
    }

    fn begin_snapshot_if_due(&mut self) {
        let (saving, settings) = (&mut self.saving, &self.config.persistence);
        if self.clock >= saving.retry_at && self.shutdown.is_none() {
            let (_, dumped_at, saved) = saving.dumped;
            let (age, changes) = ((self.clock - dumped_at).as_secs(), self.keys.effects.changes - saved);
            saving.wants_dump |=
                changes > 0 && settings.save.0.iter().any(|rule| age >= rule.0 && changes >= rule.1);
            saving.wants_base |= match saving.log {
                LogState::Off => false,
                LogState::On => settings.is_rewrite_due(saving.base_bytes, saving.journal_bytes),
                LogState::Starting | LogState::Failed(_) => saving.awaited_base.is_none(),
            };
        }
        if saving.wants_dump || saving.wants_base || self.has_replica_to_fill() {
            self.begin_snapshot();
        }
    }

    fn begin_snapshot(&mut self) {
        let (dump, base) = (mem::take(&mut self.saving.wants_dump), mem::take(&mut self.saving.wants_base));
        let is_broken = self.saving.log != LogState::On;
        let base = (base && self.saving.log != LogState::Off).then(|| {
            if is_broken {
                self.saving.send(Job::Detach);
                self.saving.awaited_base = Some(self.saving.generation + 1);
            }
            self.begin_generation()
        });
        self.keys.effects.records.iter_mut().for_each(Records::forget_db);
        let sinks = Sinks {
            dir: self.config.dir.clone(),
            dump,
            base: base.is_some(),
            receivers: self.fill_replicas(),
        };
        let mut aux = vec![
            ("redis-ver", super::REDIS_VERSION.into()),
            ("redis-bits", usize::BITS.to_string()),
            ("ctime", (self.keys.now / 1000).to_string()),
            ("used-mem", self.keys.used_bytes().to_string()),
        ];
        aux.extend(self.replication.aux().into_iter().filter(|_| self.keys.is_recording()));
        let (libraries, intercom) = (self.scripting.libraries.iter(), self.intercom.clone());
        let sources = libraries.map(|library| &library.source[..]);
        let done = move |written| intercom.send(Message::Written(written));
        let begun = Snapshot::begin(&mut self.keys, &aux, sources, sinks, done);
        self.saving.snapshots += 1;
        let dump = dump.then_some((self.keys.effects.changes, self.saving.log == LogState::Off));
        let running = self.saving.running.insert(Running { walk: None, dump, base });
        match begun {
            Ok(walk) => running.walk = Some(walk),
            Err(cause) => {
                let failure = |wanted: bool| wanted.then(|| Err(cause.kind().into()));
                self.drop_replicas();
                self.handle_written(Written { dump: failure(dump.is_some()), base: failure(base.is_some()) });
            }
        }
    }

    pub(super) fn handle_written(&mut self, written: Written) {
        let Some(running) = &mut self.saving.running else { return };
        let was_off = running.dump.is_some_and(|(_, was_off)| was_off);
        match written.base.zip(running.base.take()) {
            Some((Ok(draft), generation)) => drop(self.saving.send(Job::Base(generation, draft))),
            Some((Err(cause), _)) => {
                if !mem::replace(&mut self.saving.has_base_failed, true) {
                    tracing::error!("cannot rewrite the log: {cause}");
                }
                (self.saving.awaited_base, self.saving.retry_at) = (None, self.clock + RETRY);
            }
            None => {}
        }
        match written.dump {
            Some(Ok(draft)) => {
                let path = self.config.dir.join(&self.config.persistence.dump_name);
                // A log that was turned on meanwhile has no files yet, since its base needs the next snapshot.
                self.saving.send(Job::Dump { draft, path, erases_log: was_off });
            }
            Some(Err(cause)) => self.handle_dumped(Err(cause)),
            None => self.saving.running = None,
        }
    }

    fn handle_dumped(&mut self, outcome: io::Result<()>) {
        let saving = &mut self.saving;
        let Some((changes, _)) = saving.running.take().and_then(|running| running.dump) else { return };
        saving.has_dump_failed = outcome.is_err();
        match &outcome {
            Ok(()) => {
                (saving.dumped, saving.dumps) =
                    ((self.keys.now / 1000, self.clock, changes), saving.dumps + 1)
            }
            Err(cause) => {
                tracing::error!("cannot save {}: {cause}", self.config.persistence.dump_name);
                saving.retry_at = self.clock + RETRY;
            }
        }
        self.end_waits(|server, wait, reply| {
            let is_over = matches!(wait.awaited, Awaited::Dump(number) if number <= server.saving.snapshots);
            match &outcome {
                Ok(()) => reply.ok(),
                Err(cause) => reply.error(format!("ERR cannot save: {cause}")),
            }
            is_over
        });
    }

    pub(super) fn handle_log_event(&mut self, event: Event) {
        let saving = &mut self.saving;
        match event {
            Event::Progress(progress) => saving.progress = progress,
            Event::Dumped(outcome) => self.handle_dumped(outcome),
            Event::Based(generation, bytes) => {
                (saving.base_bytes, saving.bases, saving.has_base_failed) = (bytes, saving.bases + 1, false);
                if saving.awaited_base.take_if(|awaited| *awaited == generation).is_some() {
                    if let LogState::Failed(_) = mem::replace(&mut saving.log, LogState::On) {
                        tracing::info!("the log can be written again");
                    }
                    // Later replies must not overtake the frames that were not waited for.
                    self.log_head();
                }
            }
            Event::Failed(cause) => {
                let error = format!("MISCONF Errors writing to the AOF file: {cause}");
                (saving.awaited_base, saving.retry_at) = (None, self.clock + RETRY);
                saving.running.iter_mut().for_each(|running| running.base = None);
                if saving.log == LogState::On {
                    tracing::error!(
                        "cannot write the log, so writes are refused until that works again: {cause}"
                    );
                    self.drop_link("the log cannot be written");
                }
                if self.saving.log != LogState::Off {
                    self.saving.log = LogState::Failed(error.clone());
                }
                self.fail_held_replies(&error);
            }
        }
    }
}
