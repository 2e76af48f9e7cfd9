//! One call of a script or a function: what it may do, the commands that it runs, and its being killed.

use std::{mem, time::Duration};

use super::{
    Script,
    bridge::{Passing, Word},
    convert,
    engine::{Failure, Run, Task},
    shebang::Flags,
};
use crate::{
    clock::Moment,
    commands::{self, OUT_OF_MEMORY, Outcome, Stop, flags::*},
    keyspace::{Expiry, Slot},
    resp::{Args, DoubleText, OwnedArgs, Protocol, Replies},
    server::{self, Server},
};

const BUSY_SCRIPT: &str =
    "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.";
const BUSY_FUNCTION: &str =
    "BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE.";
/// How often a busy script lets other clients be answered.
const BUSY_TURN: Duration = Duration::from_millis(1);

/// An `EVAL` or `FCALL` of any form.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The whole command. Its keys begin at word 3, and the other arguments follow them.
    pub args: Args<'a>,
    pub keys: usize,
    pub is_function: bool,
    pub is_read_only: bool,
}

/// What other clients can learn of a running script, and do to it.
pub struct Busy {
    pub name: String,
    pub command: OwnedArgs,
    pub began: Moment,
    pub is_function: bool,
    has_written: bool,
    is_killed: bool,
}

impl Busy {
    /// The error that other clients get.
    pub fn error(&self) -> &'static str {
        if self.is_function { BUSY_FUNCTION } else { BUSY_SCRIPT }
    }

    pub fn kill(&mut self, as_function: bool) -> Outcome {
        if self.has_written {
            return Err(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. You \
                can either wait the script termination or kill the server in a hard way using the SHUTDOWN \
                NOSAVE command."
                    .into(),
            );
        }
        if as_function != self.is_function {
            return Err(self.error().into());
        }
        self.is_killed = true;
        Ok(())
    }
}

pub struct Call<'a> {
    server: &'a mut Server,
    script: &'a Script,
    request: Request<'a>,
    began: Moment,
    next_turn: Moment,
    may_write: bool,
    /// If it must keep to one slot, which that is.
    slot: Option<Option<Slot>>,
    has_written: bool,
    /// Whether writes go to the write stream: `redis.set_repl`.
    pub is_recorded: bool,
    /// The next command, and what is wrong with it.
    words: OwnedArgs,
    flaw: Option<&'static str>,
    /// The last command's reply, in the protocol of `redis.setresp`.
    pub reply: Replies,
}

impl Server {
    pub fn run_script(&mut self, script: &Script, request: Request<'_>, reply: &mut Replies) -> Outcome {
        let declares = |flag| script.flags.is_some_and(|flags| flags.has(flag));
        if script.flags.is_some() && !declares(Flags::NO_WRITES) {
            if request.is_read_only {
                return Err("ERR Can not execute a script with write flag using *_ro command.".into());
            }
            if self.is_full && !declares(Flags::ALLOW_OOM) {
                return Err(OUT_OF_MEMORY.into());
            }
        }
        if declares(Flags::NO_CLUSTER) && self.cluster.is_some() {
            return Err("ERR Can not run script on cluster, 'no-cluster' flag is set.".into());
        }
        let first_key = request.args.get(3).filter(|_| request.keys > 0 && self.cluster.is_some());
        let slot =
            (script.flags.is_some() && !declares(Flags::ALLOW_CROSS_SLOT)).then(|| first_key.map(Slot::of));
        let (most_bytes, selected) = (self.config.script_max_memory, self.keys.selected);
        let engine = self.scripting.engine(most_bytes)?;
        let call = Call {
            script,
            request,
            began: self.clock,
            next_turn: self.clock + Duration::from_millis(self.config.busy_reply_threshold),
            may_write: !request.is_read_only && !declares(Flags::NO_WRITES),
            slot,
            has_written: false,
            is_recorded: true,
            words: OwnedArgs::default(),
            flaw: None,
            reply: Replies::new(Protocol::Resp2),
            server: self,
        };
        let mut run = Run::new(Task::Call(call), most_bytes);
        let passing =
            if request.is_function { Passing::Parameters } else { Passing::Globals(&engine.globals) };
        let lists = [request.args.slice(3..3 + request.keys).from(0), request.args.from(3 + request.keys)];
        let result = engine.run(&mut run, &script.function, passing, lists);
        let is_resp3 = matches!(run.task, Task::Call(call) if call.reply.is_resp3());
        (self.keys.selected, self.scripting.busy) = (selected, None);
        let outcome = match result {
            Ok(value) => convert::write_result(value, is_resp3, most_bytes, reply),
            Err(Failure { text, place: None }) => Err(text.into()),
            Err(Failure { text, place: Some(place) }) => {
                Err(format!("{text} script: {}, on {place}.", script.name).into())
            }
        };
        engine.tidy();
        outcome
    }
}

impl Call<'_> {
    /// Once the script has run for too long, this answers other clients, one of whom may end it.
    pub fn reason_to_end(&mut self) -> Option<&'static str> {
        let server = &mut *self.server;
        server.clock = Moment::now();
        if server.clock < self.next_turn || server.config.busy_reply_threshold == 0 {
            return None;
        }
        let busy = server.scripting.busy.get_or_insert_with(|| {
            tracing::warn!(script = self.script.name, "a script has run past busy-reply-threshold");
            Busy {
                name: self.script.name.clone(),
                command: self.request.args.from(0).collect(),
                began: self.began,
                is_function: self.request.is_function,
                has_written: false,
                is_killed: false,
            }
        });
        busy.has_written = self.has_written;
        let error = busy.error();
        if server.serve_while_busy(server::Busy { error, allowed: ALLOW_BUSY }) {
            return Some("ERR Script ended because the server is stopping.");
        }
        self.next_turn = server.clock + BUSY_TURN;
        let is_killed = server.scripting.busy.as_ref().is_some_and(|busy| busy.is_killed);
        is_killed.then_some("ERR Script killed by user with SCRIPT KILL...")
    }

    pub fn add_word(&mut self, word: Word<'_>, most_bytes: usize) {
        match word {
            Word::Text(text) if self.words.heap_bytes() + text.len() > most_bytes => {
                self.flaw = Some("ERR not enough memory");
            }
            // Neither the log nor a replica could read it back.
            Word::Text(text) if text.len() > crate::resp::MOST_BULK => {
                self.flaw = Some("ERR string exceeds maximum allowed size (proto-max-bulk-len)");
            }
            Word::Text(text) => self.words.push(text),
            Word::Number(number) => self.words.push(DoubleText::new(number).as_ref()),
            Word::Other => {
                self.flaw = Some("ERR Lua redis lib command arguments must be strings or integers")
            }
        }
    }

    /// Runs the words that were added, and leaves the answer in `reply`. An error that `is_raised` is counted
    /// later, if the script ends with it.
    pub fn run_command(&mut self, is_raised: bool, ended: Option<&'static str>) -> Outcome {
        let mut words = mem::take(&mut self.words);
        self.reply.clear();
        // A coroutine's parent runs on for a moment after a kill, and must write nothing.
        let outcome =
            self.flaw.take().or(ended).map_or_else(|| self.execute(words.args()), |text| Err(text.into()));
        words.clear();
        self.words = words;
        if !is_raised && let Err(Stop::Error(text)) = &outcome {
            self.server.stats.count_error(text);
        }
        outcome
    }

    fn execute(&mut self, args: Args<'_>) -> Outcome {
        args.get(0).ok_or("ERR Please specify at least one argument for this redis lib call")?;
        let command = commands::resolve(args).map_err(|(command, _)| match command {
            Some(_) => "ERR Wrong number of args calling Redis command from script",
            None => "ERR Unknown Redis command called from script",
        })?;
        let server = &mut *self.server;
        // A script that has begun to write may finish, so that it is not left half done.
        let must_fit = self.script.flags.is_none() && !self.has_written;
        let refusal = match () {
            () if command.is(NOSCRIPT) => Some("ERR This Redis command is not allowed from script"),
            () if command.is(WRITE | MAY_REPLICATE) && !self.may_write => {
                Some("ERR Write commands are not allowed from read-only scripts.")
            }
            () => (command.is(DENYOOM) && server.is_full && must_fit).then_some(OUT_OF_MEMORY),
        };
        let is_replayed = server.keys.expiry == Expiry::Ignore;
        let refusal = refusal
            .or_else(|| server.refusal_in_script(command, args, self.slot.as_mut()).filter(|_| !is_replayed));
        // A replayed script has run already, and one that has begun to write must finish.
        let is_exempt = self.has_written || is_replayed;
        if let Some(text) =
            refusal.or_else(|| server.refusal(command.flags).filter(|_| !is_exempt)).map(String::from)
        {
            server.stats.commands[command.id].rejected += 1;
            return Err(text.into());
        }
        if commands::asks_to_block(command, args) {
            return Err(format!(
                "ERR {} command is not allowed with BLOCK option from scripts",
                command.name
            )
            .into());
        }
        self.has_written |= command.is(WRITE);
        if !server.monitors.is_empty() {
            server.show_to_monitors(command, args, Some("lua"));
        }
        let set_aside = server.keys.effects.records.take_if(|_| !self.is_recorded);
        let outcome = server.execute_nested(command, args, &mut self.reply);
        if set_aside.is_some() {
            server.keys.effects.records = set_aside;
        }
        outcome
    }
}
