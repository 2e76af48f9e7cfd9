//! The reply gate: a reply leaves once the writes that it depends on are in the log and on every member.
//!
//! Each turn's writes are closed as one batch, which goes to the log's thread and to the replicas at once.
//! The server does not wait for either. It holds back the replies that need the batch, and serves on.

use std::{collections::VecDeque, mem, time::Duration};

use super::{ClientKey, Ending, Server, saving::LogState};
use crate::{clock::Moment, failover::Offset, keyspace::Batch, persistence::Frame, resp::Replies};

/// So long after a silent member should have been let go, the primary takes itself to be cut off.
const CUT_OFF: Duration = Duration::from_secs(4);

struct Closed {
    batch: Batch,
    offset: Offset,
    /// The log's last job at the time.
    job: u64,
    at: Moment,
}

/// What a client has asked to be told.
#[derive(Clone, Copy)]
pub enum Awaited {
    /// `WAIT`.
    Replicas(usize),
    /// `WAITAOF`.
    Synced { locally: bool, replicas: usize },
    /// The end of the snapshot with this number.
    Dump(u64),
    /// The end of a shutdown, which is answered only if it fails.
    Shutdown,
}

pub struct Wait {
    pub client: ClientKey,
    pub awaited: Awaited,
    offset: Offset,
    deadline: Option<Moment>,
}

#[derive(Default)]
pub struct Gate {
    closed: VecDeque<Closed>,
    /// The clients with replies that are held back.
    held: Vec<ClientKey>,
    /// Writers that are not read until the log has caught up. They still count as runnable.
    pub(super) throttled: Vec<ClientKey>,
    pub(super) waits: Vec<Wait>,
    /// On a replica, how much of the stream is safe here.
    pub(super) stored: Option<Offset>,
    pub(super) is_cut_off: bool,
}

impl Gate {
    pub(super) fn is_idle(&self) -> bool {
        self.closed.is_empty()
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.waits.iter().filter_map(|wait| wait.deadline).min()
    }
}

impl Server {
    #[inline]
    fn has_lease(&self) -> bool {
        self.replication.standing.in_sync.has_lease(self.clock) || !self.config.replication.is_synchronous
    }

    /// Call it after a client's commands have been read. Without the lease, whatever they read must wait for it.
    #[inline]
    pub(super) fn check_lease(&mut self) {
        self.clock = Moment::now();
        if !self.has_lease() {
            self.keys.effects.pending.cover_all();
        }
    }

    /// Holds back what a client has been given since `from`, if it needs a batch that is not safe yet.
    #[inline]
    pub(super) fn hold(&mut self, key: ClientKey, from: usize, needed: Batch, replies: Option<usize>) {
        let needed = if self.clients[key].no_sync && self.has_lease() { 0 } else { needed };
        let out = &mut self.clients[key].out;
        if out.len() > from && (needed > self.keys.effects.pending.released || out.is_holding()) {
            if !out.is_holding() {
                self.gate.held.push(key);
            }
            out.hold(from, needed, replies);
        } else if out.is_holding() {
            // A command that blocks is answered from elsewhere, so the held replies can no longer be counted.
            out.hold(from, 0, replies);
        }
    }

    /// Closes the batch.
    pub(super) fn commit(&mut self) {
        let Some(mut records) = self.keys.effects.records.take() else { return };
        records.end_unit();
        let offset = self.replication.history.offset;
        if self.is_primary() {
            if self.replication.wants_ping(self.clock, self.config.replication.ping_period) {
                records.append_passing([&b"PING"[..]]);
            }
            self.extend_stream(records.bytes(), records.is_durable());
            self.replication.standing.in_sync.handle_writes(self.clock, self.replication.history.offset);
        } else if records.is_durable() {
            self.log(&Frame::Local(records.bytes()));
            records.forget_db();
        }
        records.clear();
        self.keys.effects.records = Some(records);
        if self.keys.effects.pending.is_open_needed()
            || !self.is_primary() && self.gate.stored != Some(offset)
        {
            self.close_batch();
        }
    }

    /// Adds whole commands to the stream, this node's own or its primary's.
    pub(super) fn extend_stream(&mut self, commands: &[u8], is_durable: bool) {
        if commands.is_empty() {
            return;
        }
        self.replication.history.offset += commands.len() as u64;
        if is_durable {
            self.log(&Frame::Stream(self.replication.history.offset, commands));
        }
        self.feed_replicas(commands);
    }

    fn close_batch(&mut self) {
        let pending = &mut self.keys.effects.pending;
        let (offset, job) = (self.replication.history.offset, self.saving.awaited_job);
        match self.gate.closed.back_mut() {
            Some(last) if (last.offset, last.job) == (offset, job) => last.batch = pending.open,
            _ => self.gate.closed.push_back(Closed { batch: pending.open, offset, job, at: self.clock }),
        }
        pending.open += 1;
    }

    /// Makes the batch that has just been closed wait for the log's last job too.
    pub(super) fn await_whole_log(&mut self) {
        self.gate.closed.back_mut().into_iter().for_each(|closed| closed.job = self.saving.awaited_job);
    }

    /// For a replica whose data has been replaced: what was stored of the old stream says nothing of the new.
    pub(super) fn restart_gate(&mut self) {
        self.gate.stored = None;
        let (offset, job) = (self.replication.history.offset, self.saving.awaited_job);
        self.gate.closed.iter_mut().for_each(|closed| (closed.offset, closed.job) = (offset, job));
    }

    /// Lets out the replies whose batches have become safe.
    pub(super) fn release(&mut self) {
        if !self.saving.is_log_behind() {
            self.runnable.extend(self.gate.throttled.drain(..));
        }
        let is_logged = |closed: &Closed| closed.job <= self.saving.progress.safe;
        let replicated = match self.config.replication.is_synchronous {
            true => self.has_lease().then(|| self.replication.standing.in_sync.replicated()),
            false => Some(Offset::MAX),
        };
        let before = self.keys.effects.pending.released;
        while let Some(closed) = self.gate.closed.front()
            && is_logged(closed)
            && Some(closed.offset) <= replicated
        {
            self.keys.effects.pending.released = closed.batch;
            self.gate.stored = Some(closed.offset);
            self.gate.closed.pop_front();
        }
        let released = self.keys.effects.pending.released;
        let patience = self.config.replication.patience() + CUT_OFF;
        self.gate.is_cut_off =
            self.gate.closed.front().is_some_and(|it| is_logged(it) && self.clock - it.at > patience);
        if released > before {
            let mut held = mem::take(&mut self.gate.held);
            held.retain(|&key| {
                if self.clients.get_mut(key).is_some_and(|client| client.out.release(released)) {
                    self.schedule_flush(key);
                }
                self.clients.get(key).is_some_and(|client| client.out.is_holding())
            });
            self.gate.held = held;
        }
        if self.gate.is_cut_off {
            self.drop_held_clients();
        }
        if !self.gate.waits.is_empty() {
            self.answer_waits();
        }
    }

    /// Their writes may or may not last, and only a closed connection says that.
    pub(super) fn drop_held_clients(&mut self) {
        for key in mem::take(&mut self.gate.held) {
            if self.clients.contains_key(key) {
                self.end(key, Ending::Now);
            }
        }
    }

    /// Answers with `error` in place of every reply that is held back. Nothing waits for the log any longer.
    pub(super) fn fail_held_replies(&mut self, error: &str) {
        self.commit();
        for key in mem::take(&mut self.gate.held) {
            let Some(client) = self.clients.get_mut(key) else { continue };
            let gets_messages = client.is_subscribed() || client.is_monitor || client.tracking.is_some();
            match client.out.take_back().filter(|_| !gets_messages) {
                Some(replies) => (0..replies).for_each(|_| self.push_to(key).error(error)),
                None => self.end(key, Ending::AfterReplies),
            }
        }
        self.saving.awaited_job = 0;
        self.gate.closed.iter_mut().for_each(|closed| closed.job = 0);
    }

    /// How much of the stream is synced to this node's log.
    pub(super) fn synced_offset(&self) -> Option<Offset> {
        let (job, offset) = self.saving.progress.synced;
        let synced = if job >= self.saving.awaited_job { self.replication.history.offset } else { offset };
        (self.saving.log == LogState::On && job >= self.saving.head_job).then_some(synced)
    }

    /// Answers now if it can, or else has the running client wait. `timeout` is none for no limit.
    pub fn wait_for(&mut self, awaited: Awaited, timeout: Option<Duration>, reply: &mut Replies) {
        let uncommitted = self.keys.effects.records.as_ref().map_or(0, |records| records.bytes().len());
        let offset = self.replication.history.offset + uncommitted as u64;
        let deadline =
            if self.is_nested { Some(self.clock) } else { timeout.map(|timeout| self.clock + timeout) };
        let wait = Wait { client: self.current, awaited, offset, deadline };
        if self.try_answer(&wait, reply) {
            return;
        }
        if let Awaited::Synced { locally: true, .. } = awaited {
            self.saving.wants_sync = true;
        }
        if let (Awaited::Replicas(1..) | Awaited::Synced { replicas: 1.., .. }, Some(records)) =
            (awaited, &mut self.keys.effects.records)
        {
            records.append_passing([&b"REPLCONF"[..], b"GETACK", b"*"]);
        }
        self.client_mut().is_awaiting = true;
        self.gate.waits.push(wait);
    }

    fn try_answer(&self, wait: &Wait, reply: &mut Replies) -> bool {
        let is_late = wait.deadline.is_some_and(|deadline| deadline <= self.clock);
        let has_it = |offset: Option<Offset>| offset >= Some(wait.offset);
        let replicas = self.replication.replicas.iter();
        match wait.awaited {
            Awaited::Replicas(wanted) => {
                let count = replicas.filter(|replica| has_it(replica.confirmed)).count();
                (is_late || count >= wanted).then(|| reply.count(count)).is_some()
            }
            Awaited::Synced { locally, replicas: wanted } => {
                let (here, count) =
                    (has_it(self.synced_offset()), replicas.filter(|it| has_it(it.synced)).count());
                let is_in_vain = locally && !self.config.persistence.has_log;
                let is_done = is_late || is_in_vain || here >= locally && count >= wanted;
                if is_done {
                    reply.array(2);
                    [here.into(), count].into_iter().for_each(|count| reply.count(count));
                }
                is_done
            }
            Awaited::Dump(_) | Awaited::Shutdown => false,
        }
    }

    fn answer_waits(&mut self) {
        self.end_waits(|server, wait, reply| server.try_answer(wait, reply));
    }

    /// Ends the waits for which `answer` writes a reply.
    pub(super) fn end_waits(&mut self, answer: impl Fn(&Self, &Wait, &mut Replies) -> bool) {
        let mut waits = mem::take(&mut self.gate.waits);
        waits.retain(|wait| {
            let mut reply = Replies::default();
            let is_over = answer(self, wait, &mut reply);
            if is_over {
                self.push_to(wait.client).raw(reply.bytes());
                self.clients[wait.client].is_awaiting = false;
                self.schedule(wait.client);
            }
            !is_over
        });
        self.gate.waits = waits;
    }
}
