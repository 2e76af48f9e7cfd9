//! Applies a write stream: a primary's, or a log's. A transaction takes effect only once all of it has come.

use std::mem;

use super::Server;
use crate::{
    commands::{self, Stop, flags::*, quote},
    resp::{Args, OwnedArgs, Parser, Replies},
};

#[derive(Default)]
pub struct Replay {
    pub db: usize,
    /// Whether a command that fails ends the replay. This project's own streams have only commands that did
    /// the same where they first ran, and a few of those fail half way.
    pub is_strict: bool,
    transaction: Option<Vec<OwnedArgs>>,
    reply: Replies,
}

impl Replay {
    pub fn in_db(db: usize) -> Self {
        Self { db, ..Self::default() }
    }
}

/// What became of some input.
#[derive(Default)]
pub struct Replayed {
    /// How much was read, and how much of that is not part of an open transaction.
    pub taken: usize,
    pub whole: Option<usize>,
    /// Whether any command may have changed data.
    pub is_durable: bool,
    pub failure: Option<String>,
}

fn is_passing(name: &[u8]) -> bool {
    [&b"ping"[..], b"replconf", b"publish", b"spublish"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

impl Server {
    /// Applies the whole commands at the front of `input`.
    pub(super) fn replay(&mut self, replay: &mut Replay, parser: &mut Parser, input: &mut [u8]) -> Replayed {
        let mut done = Replayed::default();
        done.failure = loop {
            let start = done.taken;
            let input = &mut input[start..];
            match parser.parse(input) {
                Ok(true) => self.keys.selected = replay.db,
                unfinished => break unfinished.err().map(|cause| cause.to_string()),
            }
            self.prefetch(parser, input);
            let mut batch = parser.batch(input).peekable();
            while let Some((args, end)) = batch.next() {
                self.is_repeated = batch.peek().is_some_and(|(next, _)| args.is_like(*next));
                if let Err(cause) = self.replay_command(replay, args) {
                    return Replayed { failure: Some(cause), ..done };
                }
                done.is_durable = done.is_durable || args.get(0).is_some_and(|name| !is_passing(name));
                done.taken = start + end;
                if replay.transaction.is_none() {
                    done.whole = Some(done.taken);
                }
            }
        };
        done
    }

    pub(super) fn replay_frame(&mut self, replay: &mut Replay, commands: &[u8]) -> Result<(), String> {
        // The parser rewrites inline commands in place.
        let done = self.replay(replay, &mut Parser::default(), &mut commands.to_vec());
        let is_whole = done.whole == Some(commands.len());
        done.failure
            .or_else(|| (!is_whole).then(|| "a record ends in half a command".into()))
            .map_or(Ok(()), Err)
    }

    pub(super) fn replay_command(&mut self, replay: &mut Replay, args: Args<'_>) -> Result<(), String> {
        let Some(name) = args.get(0) else { return Ok(()) };
        match &mut replay.transaction {
            None if name.eq_ignore_ascii_case(b"multi") => replay.transaction = Some(Vec::new()),
            None => return self.apply(replay, args),
            Some(queued) if name.eq_ignore_ascii_case(b"exec") => {
                let queued = mem::take(queued);
                replay.transaction = None;
                return queued.iter().try_for_each(|args| self.apply(replay, args.args()));
            }
            Some(queued) => {
                // Half a transaction must not be applied for want of a command that was known to be missing.
                if commands::resolve(args).is_err()
                    && commands::translate(args).is_none()
                    && !is_passing(name)
                {
                    return Err(format!(
                        "cannot apply {}: this store has no such command",
                        quote(name).to_uppercase()
                    ));
                }
                queued.push(args.from(0).collect());
            }
        }
        Ok(())
    }

    #[inline]
    fn apply(&mut self, replay: &mut Replay, args: Args<'_>) -> Result<(), String> {
        match commands::translate(args) {
            Some(command) => self.apply_plain(replay, command.args()),
            None => self.apply_plain(replay, args),
        }
    }

    #[inline]
    fn apply_plain(&mut self, replay: &mut Replay, args: Args<'_>) -> Result<(), String> {
        let cannot = |cause: &str| format!("cannot apply {}: {cause}", quote(&args[0]).to_uppercase());
        let command = match commands::resolve(args) {
            Ok(command) if command.is(WRITE | MAY_REPLICATE) => command,
            Ok(command) if matches!(command.name, "ping" | "replconf") => return Ok(()),
            Ok(command)
                if matches!(command.name, "select" | "eval" | "evalsha" | "script|load" | "script|flush") =>
            {
                command
            }
            Ok(_) => return Err(cannot("it is not a write")),
            Err((None, _)) => return Err(cannot("this store has no such command")),
            Err(_) => return Err(cannot("this store has no such form of it")),
        };
        self.keys.selected = replay.db;
        if !self.monitors.is_empty() {
            self.show_to_monitors(command, args, None);
        }
        let outcome = self.execute_nested(command, args, &mut replay.reply);
        replay.db = self.keys.selected;
        replay.reply.clear();
        match outcome {
            Err(Stop::Error(cause)) if replay.is_strict || !command.is(WRITE | MAY_REPLICATE) => {
                Err(cannot(&cause))
            }
            _ => Ok(()),
        }
    }
}
