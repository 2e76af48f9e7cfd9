//! Brings the keys back at a start: from the log if there is one, or else from a dump or from Redis's files.

use std::{fs::File, io::BufReader, mem, thread, time::Duration};

use super::{Server, acceptor::Message, dispatch::Busy, replay::Replay, saving::LogState};
use crate::{
    clock::{BootId, Moment},
    commands::{Stop, flags},
    config::Persistence,
    failover::{DataId, RunId, Standing},
    journal::Journal,
    keyspace::Expiry,
    persistence::{Frame, Generation, Head, Keeper, LOG, Layout},
    rdb::{
        self, Dataset, Plan,
        foreign::{self, Source},
    },
    replication::{History, OFFSET_LIMIT},
};

/// Clients wait so long for the data before they are told that it is loading.
const QUIET: Duration = Duration::from_millis(250);
const LOADING: Busy =
    Busy { error: "LOADING Redis is loading the dataset in memory", allowed: flags::LOADING };

/// What the log says of the node that wrote it.
#[derive(Default)]
struct Past {
    head: Option<Head>,
    is_closed: bool,
    has_data: bool,
    journal: Option<Journal>,
}

impl Server {
    pub(super) fn plan(&self) -> Plan {
        let config = &self.config;
        let (databases, packing, eviction) = (config.databases, config.packing, config.eviction);
        Plan {
            databases,
            has_slots: config.cluster.is_enabled,
            packing,
            eviction,
            now: self.keys.now,
            size: None,
        }
    }

    /// The error names the file and the cause. No file is changed before all of them have been read.
    pub fn load(&mut self) -> Result<(), String> {
        self.set_time();
        (self.is_loading, self.keys.expiry) = (true, Expiry::Ignore);
        let failure = |cause: std::io::Error| format!("cannot open the keys' log: {cause}");
        let layout = Layout::open(&self.config.dir).map_err(failure)?;
        let order = self.replication.orders.latest().map_err(|cause| cause.to_string())?;
        let mut past = self.as_nobody(|server| server.load_log(&layout))?;
        let is_imported = !past.has_data && self.as_nobody(Self::load_other_files)?;

        let has_log = self.config.persistence.has_log;
        let is_whole = |head: &Head| {
            past.is_closed || head.unsynced_in.as_ref().is_none_or(|it| *it == BootId::current())
        };
        let data = past
            .head
            .as_ref()
            .filter(|head| has_log && !is_imported && is_whole(head))
            .and_then(|it| it.data);
        // A replica acknowledges nothing, and is found by the sentinels only once it has joined its primary.
        let expects_order =
            self.config.replication.expects_order && self.config.replication.primary.is_none();
        let data = data.unwrap_or_else(DataId::random);
        self.replication.standing = Standing::new(Moment::now(), data, RunId::random(), order, expects_order);
        if has_log && !is_imported && past.journal.is_none() {
            layout.create().map_err(failure)?;
            let journal = Journal::open(&layout.journal(self.saving.generation), LOG, |_| Ok(()));
            past.journal = Some(journal.map_err(|cause| cause.to_string())?);
        }
        let (journal, intercom) = (past.journal.filter(|_| has_log && !is_imported), self.intercom.clone());
        self.saving.log = if journal.is_some() { LogState::On } else { LogState::Off };
        let keeper = Keeper::start(layout, journal, move |event| intercom.send(Message::Log(event)));
        self.saving.keeper = Some(keeper.map_err(failure)?);
        self.saving.dumped = (self.keys.now / 1000, self.clock, self.keys.effects.changes);
        self.take_first_role();
        self.follow_map();
        if has_log && is_imported {
            self.write_first_base()?;
        }
        self.stats.reset();
        self.is_loading = false;
        self.choose_expiry();
        Ok(())
    }

    /// No write may be acknowledged before the log has what was imported.
    fn write_first_base(&mut self) -> Result<(), String> {
        // Asked for, since none is begun unasked once a shutdown is under way.
        self.saving.wants_base = true;
        while self.config.persistence.has_log && self.saving.log != LogState::On {
            if self.saving.has_base_failed || matches!(self.saving.log, LogState::Failed(_)) {
                return Err(format!("cannot write the keys' log in {}", self.config.dir.display()));
            }
            self.commit_and_save();
            self.walk_on();
            self.wait(Duration::from_millis(u64::from(self.saving.can_walk() != Some(true))));
            self.answer_while_loading();
        }
        Ok(())
    }

    fn answer_while_loading(&mut self) {
        self.clock = Moment::now();
        if self.clock - self.stats.started >= QUIET && self.clock >= self.next_upkeep {
            self.serve_while_busy(LOADING);
            self.next_upkeep = self.clock + Duration::from_millis(10);
        }
    }

    /// Reads on another thread, so that clients can be told.
    fn read_aside<T: Send>(&mut self, read: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
        thread::scope(|scope| {
            let reader = thread::Builder::new().name("load".into()).spawn_scoped(scope, read);
            let reader = reader.map_err(|cause| cause.to_string())?;
            while !reader.is_finished() {
                thread::sleep(Duration::from_millis(1));
                self.answer_while_loading();
            }
            reader.join().map_err(|_| "the loader failed")?
        })
    }

    /// Puts a snapshot's keys and functions in place of the present ones, unless a function is refused.
    pub(super) fn install(&mut self, dataset: Dataset) -> Result<(), String> {
        let old = mem::take(&mut self.scripting.libraries);
        for source in &dataset.libraries {
            if let Err(Stop::Error(cause)) =
                self.scripting.load_library(source, true, self.config.script_max_memory)
            {
                self.scripting.libraries = old;
                return Err(format!("a function cannot be loaded: {cause}"));
            }
        }
        self.flush_databases(0..self.config.databases);
        self.keys.adopt(dataset.dbs);
        (0..self.config.databases).for_each(|db| self.break_watches_on_all(db, &[db]));
        let number = |name| std::str::from_utf8(dataset.aux.get(name)?).ok()?.parse().ok();
        let db = number("repl-stream-db").filter(|&db| db < self.config.databases);
        self.replication.replay = Replay::in_db(db.unwrap_or(0));
        Ok(())
    }

    fn load_base(&mut self, layout: &Layout, generation: Generation) -> Result<(), String> {
        let (path, plan) = (layout.base(generation), self.plan());
        let loaded = self.read_aside(|| {
            let file = File::open(&path).and_then(|file| Ok((file.metadata()?.len(), file)));
            let (size, file) = file.map_err(|cause| cause.to_string())?;
            let mut input = BufReader::with_capacity(rdb::READ_BUFFER, file);
            let dataset = rdb::read_file(&mut input, &Plan { size: Some(size), ..plan });
            Ok((size, dataset.map_err(|cause| cause.to_string())?))
        });
        let installed = loaded.and_then(|(size, dataset)| self.install(dataset).map(|()| size));
        self.saving.base_bytes =
            installed.map_err(|cause| format!("cannot load {}: {cause}", path.display()))?;
        Ok(())
    }

    fn load_log(&mut self, layout: &Layout) -> Result<Past, String> {
        let journals = layout.current().map_err(|cause| format!("cannot open the keys' log: {cause}"))?;
        let mut past = Past { has_data: journals.start > 0, ..Past::default() };
        self.saving.generation = journals.start;
        if journals.start > 0 {
            self.load_base(layout, journals.start)?;
        }
        for generation in journals {
            let journal =
                Journal::open(&layout.journal(generation), LOG, |frame| self.load_frame(frame, &mut past));
            let journal = past.journal.insert(journal.map_err(|cause| cause.to_string())?);
            (self.saving.generation, self.saving.journal_bytes) =
                (generation, self.saving.journal_bytes + journal.len());
        }
        if let Some(head) = &past.head {
            self.replication.resume(head.history.clone());
        }
        Ok(past)
    }

    fn load_frame(&mut self, frame: &[u8], past: &mut Past) -> Result<(), String> {
        if frame.is_empty() {
            return Ok(());
        }
        let frame = Frame::decode(frame).ok_or("a record of an unknown kind")?;
        past.is_closed = matches!(frame, Frame::Closed);
        past.has_data |= matches!(frame, Frame::Stream(..) | Frame::Local(_));
        match frame {
            Frame::Head(head) => {
                self.replication.replay.db = head.db.min(self.config.databases - 1);
                past.head = Some(head);
            }
            Frame::Stream(offset, commands) => {
                let mut replay = mem::take(&mut self.replication.replay);
                self.replay_frame(&mut replay, commands)?;
                self.replication.replay = replay;
                past.head.iter_mut().for_each(|head| head.history.offset = offset);
            }
            Frame::Local(commands) => self.replay_frame(&mut Replay::default(), commands)?,
            Frame::Closed => {}
        }
        self.answer_while_loading();
        Ok(())
    }

    /// Says whether they had any data.
    fn load_other_files(&mut self) -> Result<bool, String> {
        let (Persistence { dump_name, redis_log_dir, redis_log_name, has_log, .. }, plan) =
            (&self.config.persistence, self.plan());
        let cannot = |cause: foreign::Error| format!("cannot load {cause}");
        let found = foreign::find(&self.config.dir, dump_name, redis_log_dir, redis_log_name, *has_log);
        let Some(source) = found.map_err(cannot)? else { return Ok(false) };
        let is_dump = matches!(source, Source::Dump(_));
        let (dataset, commands) = self.read_aside(|| source.open(&plan).map_err(cannot))?;
        let history = dataset.as_ref().filter(|_| is_dump).and_then(history_of);
        dataset.into_iter().try_for_each(|dataset| self.install(dataset))?;
        let mut replay = Replay::default();
        replay.is_strict = true;
        let replayed = commands.replay(|args| {
            self.answer_while_loading();
            self.replay_command(&mut replay, args)
        });
        replayed.map_err(cannot)?;
        let has_data =
            self.keys.dbs().iter().any(|db| db.len() > 0) || self.scripting.libraries.iter().len() > 0;
        if has_data {
            (self.replication.history, self.replication.backlog) = (History::new(0), None);
            history.into_iter().for_each(|history| self.replication.resume(history));
        }
        Ok(has_data)
    }
}

/// Where in its primary's stream a dump was taken, so that the node can go on from there.
fn history_of(dump: &Dataset) -> Option<History> {
    let text = |name| std::str::from_utf8(dump.aux.get(name)?).ok();
    let offset = text("repl-offset")?.parse().ok().filter(|&offset| offset < OFFSET_LIMIT)?;
    let id =
        text("repl-id").filter(|id| id.len() == 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    Some(History { id: id.into(), offset, previous: None })
}
