//! Takes one command from a client's words to its reply: finds it, checks that it may run, and runs it.

use std::mem;

use super::{Ending, ReplyMode, Server};
use crate::{
    clock::Moment,
    commands::{self, Keys, Listed, OUT_OF_MEMORY, Outcome, Run, Stop, flags::*},
    keyspace::{Records, Room},
    resp::{Args, OwnedArgs, Replies},
};

/// `CLIENT PAUSE`.
#[derive(Clone, Copy)]
pub struct Pause {
    pub until: Moment,
    /// Otherwise only writes wait.
    pub all: bool,
}

/// While a script runs long or the data loads, only commands with these flags run, and others get this error.
#[derive(Clone, Copy)]
pub struct Busy {
    pub error: &'static str,
    pub allowed: Flags,
}

impl Server {
    /// Handles a command of the current client, and says whether its next may follow.
    #[inline]
    pub(super) fn dispatch(&mut self, args: Args<'_>, reply: &mut Replies) -> bool {
        self.set_time();
        let start = reply.bytes().len();
        let command = match commands::resolve(args) {
            Ok(command) => {
                self.admit_and_run(command, args, reply);
                Some(command)
            }
            // A web page can make a browser send an HTTP request here, with commands in its body.
            Err(_) if args[0].eq_ignore_ascii_case(b"post") || args[0].eq_ignore_ascii_case(b"host:") => {
                reply.error("ERR this port speaks the Redis protocol, not HTTP");
                self.end(self.current, Ending::AfterReplies);
                None
            }
            Err((command, stop)) => {
                self.reject(command, stop, reply);
                command
            }
        };
        self.serve_blocked();

        let client = &mut self.clients[self.current];
        client.last_command = command;
        if client.is_asking && client.transaction.is_none() && client.postponed.is_none() {
            client.is_asking = command.is_some_and(|command| command.name == "asking");
        }
        let is_plain = |it: &Listed| it.is(WRITE | READONLY | NESTS) || matches!(it.name, "multi" | "ping");
        let is_plain = command.is_none_or(is_plain) && client.reply_mode == ReplyMode::On;
        let answered = usize::from(reply.bytes().len() > start);
        self.plain_replies = self.plain_replies.filter(|_| is_plain).map(|count| count + answered);
        if client.reply_mode != ReplyMode::On {
            reply.truncate(start);
            client.reply_mode = match client.reply_mode {
                ReplyMode::SkipNext => ReplyMode::Skip,
                ReplyMode::Skip => ReplyMode::On,
                mode => mode,
            };
        }
        if let Some(tracking) = &mut client.tracking {
            tracking.is_exception &=
                client.transaction.is_some() || command.is_some_and(|it| it.name == "client|caching");
        }
        let pushed = &mut client.out.tail;
        pushed.protocol = reply.protocol;
        if !pushed.bytes().is_empty() {
            reply.raw(pushed.bytes());
            pushed.clear();
        }
        !client.is_waiting()
    }

    #[inline]
    fn admit_and_run(&mut self, command: &'static Listed, args: Args<'_>, reply: &mut Replies) {
        let flags = self.flags_of(command);
        let is_paused = self.pause.is_some_and(|pause| pause.all || flags & (WRITE | MAY_REPLICATE) != 0);
        if (is_paused || self.meets_moving_keys(command, flags, args))
            && self.is_authenticated()
            && !command.is(UNPAUSED)
        {
            self.client_mut().postponed = Some(args.from(0).collect());
            return;
        }
        if let Err(stop) = self.check(command, flags, args, reply) {
            return self.reject(Some(command), stop, reply);
        }
        if let Some(transaction) = self.client_mut().transaction.as_mut().filter(|_| !command.is(UNQUEUED)) {
            let args: OwnedArgs = args.from(0).collect();
            transaction.queued_bytes += args.heap_bytes() + size_of::<OwnedArgs>();
            transaction.flags |= command.flags;
            transaction.queued.push((command, args));
            return reply.raw(b"+QUEUED\r\n");
        }
        if !self.monitors.is_empty() {
            self.show_to_monitors(command, args, None);
        }
        match self.execute_alone(command, args, reply) {
            Ok(()) => {}
            Err(Stop::Error(text)) => self.answer_error(&text, reply),
            Err(Stop::Block(block)) => self.block(command, args, *block),
        }
    }

    /// `EXEC` is judged as the commands that it will run.
    #[inline]
    fn flags_of(&self, command: &Listed) -> Flags {
        let queued = || self.client().transaction.as_ref().map_or(0, |transaction| transaction.flags);
        if command.is(NESTS) && command.is(UNQUEUED) {
            queued() & (WRITE | READONLY | MAY_REPLICATE | DENYOOM)
        } else {
            command.flags
        }
    }

    #[inline]
    fn check(&mut self, command: &Listed, flags: Flags, args: Args<'_>, reply: &Replies) -> Outcome {
        let client = self.client();
        if !self.trusts(client) && !command.is(NO_AUTH) {
            return Err("NOAUTH Authentication required.".into());
        }
        if client.transaction.is_some() && command.is(NO_MULTI) {
            return Err("ERR Command not allowed inside a transaction".into());
        }
        if client.is_subscribed() && !reply.is_resp3() && !command.is(SUBSCRIBED) {
            let allowed =
                "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
            return Err(format!("ERR Can't execute '{}': {allowed}", command.name).into());
        }
        if client.is_monitor && command.is(WRITE | READONLY | MAY_REPLICATE) {
            return Err("ERR Replica can't interact with the keyspace".into());
        }
        if let Some(busy) = self.busy {
            return if command.is(busy.allowed) && !command.is(NESTS) {
                Ok(())
            } else {
                Err(busy.error.into())
            };
        }
        if self.cluster.is_some() {
            self.route(command, flags, args)?;
        }
        if let Some(refusal) = self.refusal(flags) {
            return Err(refusal.to_owned().into());
        }
        self.is_full = self.config.eviction.maxmemory > 0 && !self.make_room();
        if self.is_full && flags & DENYOOM != 0 {
            return Err(OUT_OF_MEMORY.into());
        }
        Ok(())
    }

    /// Says whether there is room for more data, or will be soon.
    fn make_room(&mut self) -> bool {
        if !self.keys.is_over_limit() {
            return true;
        }
        let room = if self.pause.is_some() { Room::None } else { self.keys.make_room() };
        self.has_background_work |= room == Room::Coming;
        self.pass_on_events();
        room != Room::None
    }

    #[cold]
    fn reject(&mut self, command: Option<&Listed>, stop: Stop, reply: &mut Replies) {
        let Stop::Error(mut text) = stop else { return };
        command.inspect(|command| self.stats.commands[command.id].rejected += 1);
        if command.is_some_and(|command| command.name == "exec") && self.client().transaction.is_some() {
            text = format!("EXECABORT Transaction discarded because of: {}", text.trim_start_matches("ERR "))
                .into();
            self.client_mut().transaction = None;
            self.unwatch(self.current);
        } else if let Some(transaction) = &mut self.client_mut().transaction {
            transaction.is_spoiled = true;
        }
        self.answer_error(&text, reply);
    }

    pub fn answer_error(&mut self, text: &str, reply: &mut Replies) {
        self.stats.count_error(text);
        reply.error(text);
    }

    /// Runs a command for a transaction or a script, where none may block. The caller has checked that it
    /// may run, and has shown it to monitors. It writes the reply or returns the error.
    #[inline]
    pub fn execute_nested(
        &mut self,
        command: &'static Listed,
        args: Args<'_>,
        reply: &mut Replies,
    ) -> Outcome {
        let outer = mem::replace(&mut self.is_nested, true);
        let outcome = self.execute(command, args, reply);
        self.is_nested = outer;
        match outcome {
            Err(Stop::Block(block)) if block.null_string => reply.null(),
            Err(Stop::Block(_)) => reply.null_array(),
            outcome => return outcome,
        }
        Ok(())
    }

    /// Runs a command whose writes, however many, are to be replayed as one.
    #[inline]
    pub(super) fn execute_alone(
        &mut self,
        command: &'static Listed,
        args: Args<'_>,
        reply: &mut Replies,
    ) -> Outcome {
        if self.busy.is_some() || !self.keys.is_recording() {
            return self.execute(command, args, reply);
        }
        self.keys.effects.records.iter_mut().for_each(Records::begin_unit);
        let outcome = self.execute(command, args, reply);
        self.keys.effects.records.iter_mut().for_each(Records::end_unit);
        outcome
    }

    #[inline]
    fn execute(&mut self, command: &'static Listed, args: Args<'_>, reply: &mut Replies) -> Outcome {
        let (began, start, changes) = (self.clock, reply.bytes().len(), self.keys.effects.changes);
        let is_repeated = mem::take(&mut self.is_repeated);
        let outcome = match command.run {
            Run::Data(run) => run(&mut self.keys, args, reply),
            Run::Server(run) => {
                let outcome = run(self, args, reply);
                if self.keys.effects.changes != changes && !command.is(NESTS) && self.keys.is_recording() {
                    self.keys.effects.pending.cover_all();
                }
                self.keys.effects.wanted = self.has_followers();
                outcome
            }
            Run::Parent => Err(commands::wrong_arity(command.name)),
        };
        let outcome =
            if reply.is_overlong() { Err("ERR reply is longer than 1 GiB".into()) } else { outcome };
        let effects = &mut self.keys.effects;
        if !mem::take(&mut effects.recorded) && effects.changes != changes && !command.is(NESTS) {
            effects.record(self.keys.selected, args.from(0));
        }
        if matches!(command.keys, Keys::None) && command.is(READONLY | WRITE) {
            effects.pending.read_all();
        }
        self.pass_on_events();
        if self.tracker.clients > 0 && command.is(READONLY) && !command.is(NESTS) {
            self.track(command, args);
        }

        // A reading costs a tenth of a fast command, so a batch of the same one is timed as one, with its last.
        if !(is_repeated && command.is(FAST | BRIEF) && self.config.slowlog_log_slower_than >= 1000) {
            self.clock = Moment::now();
        }
        let (took, stats) = (self.clock - began, &mut self.stats.commands[command.id]);
        if outcome.is_err() {
            reply.truncate(start);
            match outcome {
                Err(Stop::Block(_)) => {
                    self.keys.effects.wanted = true;
                    return outcome;
                }
                _ => stats.failed += 1,
            }
        }
        let micros = took.as_micros() as u64;
        (stats.calls, stats.micros) = (stats.calls + 1, stats.micros + micros);
        if micros >= self.config.slowlog_log_slower_than as u64 && !command.is(SKIP_SLOWLOG | SECRET) {
            self.log_slow(command, args, took);
        }
        outcome
    }

    /// Does nothing while a handover or a shutdown needs the pause.
    pub fn unpause(&mut self) {
        if self.replication.handover.is_some() || self.shutdown.is_some() {
            return;
        }
        self.pause = None;
        self.wake_postponed();
    }

    pub(super) fn wake_postponed(&mut self) {
        let waiting = self.clients.iter().filter(|(_, client)| client.postponed.is_some());
        waiting.map(|(key, _)| key).collect::<Vec<_>>().into_iter().for_each(|key| self.schedule(key));
    }
}
