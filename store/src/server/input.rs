//! Reads a client's commands and runs them, a batch at a time.

use std::{io::ErrorKind, mem, time::Duration};

use super::{ClientKey, Ending, Peer, ReplyMode, Server};
use crate::{
    clock::Moment,
    collections::{Hashed, prefetch},
    commands::{self, Keys},
    keyspace::Value,
    resp::{Args, BATCH, Parser, Replies},
};

const READ_SIZE: usize = 64 << 10;
/// A client's turn ends after so much input, or with [`Server::turn_output`] to write.
const TURN_INPUT: usize = 128 << 10;
/// During a snapshot it also ends after so long, since any write may have to copy a chunk of a large value.
const TURN_IN_SNAPSHOT: Duration = Duration::from_micros(50);
/// The longest command from a client that has still to give its password.
const MOST_UNAUTHENTICATED: usize = 160 << 10;

#[derive(Default)]
pub struct Input {
    /// What was read, of which `taken` has been run. It is empty between commands that arrive whole.
    bytes: Vec<u8>,
    taken: usize,
    parser: Parser,
    /// Whether `bytes` may have a whole command.
    pub(super) has_commands: bool,
    pub read_at: Moment,
    /// The socket may have more.
    pub(super) readable: bool,
    /// The socket's end is there to be read, and then has been.
    pub(super) hung_up: bool,
    ended: bool,
}

impl Input {
    pub fn len(&self) -> usize {
        self.bytes.len() - self.taken
    }

    /// For a connection of which another thread has read the start.
    pub(super) fn begin_with(&mut self, bytes: Vec<u8>, now: Moment) {
        *self = Self { bytes, has_commands: true, readable: true, read_at: now, ..Self::default() };
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.bytes.capacity() + self.parser.heap_bytes()
    }
}

impl Server {
    pub(super) fn schedule(&mut self, key: ClientKey) {
        if !mem::replace(&mut self.clients[key].is_runnable, true) {
            self.runnable.push_back(key);
        }
    }

    pub(super) fn serve_runnable(&mut self) {
        for _ in 0..self.runnable.len() {
            let Some(key) = self.runnable.pop_front() else { break };
            let Some(client) = self.clients.get_mut(key) else { continue };
            // Those who do not wait for replies could otherwise fill the memory with what the disk has yet to take.
            let runs_ahead = || match client.peer {
                Some(peer) => peer == Peer::Primary,
                None => client.out.is_holding() || client.reply_mode == ReplyMode::Off,
            };
            if self.saving.is_log_behind() && runs_ahead() {
                self.gate.throttled.push(key);
                continue;
            }
            client.is_runnable = false;
            if !client.is_running && client.ending.is_none() {
                self.serve(key);
            }
        }
    }

    /// Runs `work` as a client, with its reply buffer.
    #[inline]
    pub(super) fn as_client<R>(
        &mut self,
        key: ClientKey,
        work: impl FnOnce(&mut Self, &mut Replies) -> R,
    ) -> R {
        let client = &mut self.clients[key];
        let (protocol, db, from) = (client.out.tail.protocol, client.db, client.out.len());
        let outer = (mem::take(&mut self.keys.effects.pending.needed), self.plain_replies.replace(0));
        let mut reply = mem::replace(&mut client.out.tail, Replies::new(protocol));
        let before = (mem::replace(&mut self.current, key), mem::replace(&mut self.keys.selected, client.db));
        (client.is_running, reply.may_share) = (true, true);
        let result = work(self, &mut reply);
        let client = &mut self.clients[key];
        reply.raw(client.out.tail.bytes());
        (client.out.tail, client.db, client.is_running) = (reply, self.keys.selected, false);
        let is_as_it_was = client.db == db && client.transaction.is_none() && client.blocked.is_none();
        (self.current, self.keys.selected) = before;
        let needed = mem::replace(&mut self.keys.effects.pending.needed, outer.0);
        let replies = mem::replace(&mut self.plain_replies, outer.1);
        self.hold(key, from, needed, replies.filter(|_| is_as_it_was));
        self.schedule_flush(key);
        result
    }

    fn serve(&mut self, key: ClientKey) {
        if let Some(command) = self.clients[key].postponed.take_if(|_| self.pause.is_none()) {
            self.as_client(key, |server, reply| {
                server.check_lease();
                server.dispatch(command.args(), reply)
            });
        }
        let is_held = self.is_held(key);
        let input = &mut self.clients[key].input;
        let is_own = !input.bytes.is_empty();
        let mut bytes = mem::take(if is_own { &mut input.bytes } else { &mut self.scratch });
        // A client that is held is still read: it may not take its replies until it has sent everything.
        if input.readable && (is_held || !input.has_commands) {
            self.read(key, &mut bytes);
        }
        let input = &mut self.clients[key].input;
        let mut taken = input.taken;
        if input.has_commands && !is_held {
            let mut parser = mem::take(&mut input.parser);
            taken += self.as_client(key, |server, reply| match server.client().peer {
                Some(Peer::Primary) => server.apply_stream(&mut parser, &mut bytes[taken..]),
                _ => server.run_commands(&mut parser, &mut bytes[taken..], reply),
            });
            self.clients[key].input.parser = parser;
        }
        let input = &mut self.clients[key].input;
        if !is_own {
            (input.bytes, input.taken) = (bytes[taken..].to_vec(), 0);
            bytes.clear();
            self.scratch = bytes;
        } else if taken > bytes.len() / 2 {
            (input.bytes, input.taken) = (bytes[taken..].to_vec(), 0);
        } else {
            (input.bytes, input.taken) = (bytes, taken);
        }
        self.plan_next_turn(key);
    }

    fn read(&mut self, key: ClientKey, bytes: &mut Vec<u8>) {
        let client = &mut self.clients[key];
        bytes.reserve(READ_SIZE);
        match client.stream.read_spare(bytes) {
            Ok(count @ 1..) => {
                // A short read has emptied the socket, and more will bring a new event.
                client.input.readable = bytes.len() == bytes.capacity() || client.input.hung_up;
                (client.input.has_commands, client.input.read_at, client.active_at) =
                    (true, self.clock, self.clock);
                self.stats.input_bytes += count as u64;
            }
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => client.input.readable = false,
            Ok(_) | Err(_) => (client.input.readable, client.input.ended) = (false, true),
        }
    }

    /// Returns how much of `input` it has run.
    fn run_commands(&mut self, parser: &mut Parser, input: &mut [u8], reply: &mut Replies) -> usize {
        let (mut taken, output_limit) = (0, reply.len() + self.turn_output());
        let until = self.saving.running.is_some().then(|| self.clock + TURN_IN_SNAPSHOT);
        self.check_lease();
        while taken < TURN_INPUT {
            let (start, input) = (taken, &mut input[taken..]);
            match parser.parse(input) {
                Ok(true) => self.prefetch(parser, input),
                Ok(false) => {
                    self.client_mut().input.has_commands = false;
                    break;
                }
                Err(cause) => {
                    reply.error(format!("ERR {cause}"));
                    self.end(self.current, Ending::AfterReplies);
                    break;
                }
            }
            let mut batch = parser.batch(input).peekable();
            while let Some((args, end)) = batch.next() {
                taken = start + end;
                self.is_repeated =
                    until.is_none() && batch.peek().is_some_and(|(next, _)| args.is_like(*next));
                if args.len() > 0 && (!self.dispatch(args, reply) || reply.len() >= output_limit)
                    || until.is_some_and(|until| self.clock >= until)
                {
                    return taken;
                }
            }
        }
        taken
    }

    /// Has the batch's keys fetched from memory side by side, instead of each in its turn.
    #[inline]
    pub(super) fn prefetch(&self, parser: &Parser, input: &[u8]) {
        let (batch, entries) = (parser.batch(input), self.keys.db().entries());
        if batch.len() < 2 || entries.tables() < 4 {
            return;
        }
        let (mut hashes, mut count) = ([Hashed::default(); BATCH], 0);
        for (key, hash) in batch.filter_map(|(args, _)| likely_key(args)).zip(&mut hashes) {
            (*hash, count) = (Hashed::of(&key[..key.len().min(256)]), count + 1);
            entries.prefetch_slot(*hash);
        }
        // Each pass follows one pointer further: to the entries, to their boxes, to what those hold.
        let mut found = [None; BATCH];
        found
            .iter_mut()
            .zip(&hashes[..count])
            .for_each(|(entry, &hash)| *entry = entries.prefetch_item(hash));
        let values = || found[..count].iter().flatten().filter_map(|entry| entry.value());
        if values().inspect(|value| prefetch(*value)).count() > 0 {
            values().for_each(Value::prefetch);
        }
    }

    fn plan_next_turn(&mut self, key: ClientKey) {
        let (is_held, client) = (self.is_held(key), &self.clients[key]);
        let most =
            if self.trusts(client) { self.config.client_query_buffer_limit } else { MOST_UNAUTHENTICATED };
        let input = &client.input;
        if input.len() + client.queued_bytes() > most && client.peer != Some(Peer::Primary) {
            tracing::warn!(client = %client.address, "closing a client with over {most} bytes of commands waiting");
            self.clients[key]
                .out
                .tail
                .error(format!("ERR Protocol error: over {most} bytes of commands are waiting"));
            self.end(key, Ending::AfterReplies);
        } else if input.ended && (!input.has_commands || client.is_waiting()) {
            self.end(key, Ending::AfterReplies);
        } else if input.readable || input.has_commands && !is_held {
            self.schedule(key);
        }
        self.count_buffers(key);
    }
}

/// A wrong guess costs only a useless fetch, so short commands are not even looked up.
#[inline]
fn likely_key(args: Args<'_>) -> Option<&[u8]> {
    let keys = (args.len() > 3).then(|| commands::find(&args[0])).flatten().map(|command| command.keys);
    args.get(if let Some(Keys::Counted { at, .. }) = keys { usize::from(at) + 1 } else { 1 })
}
