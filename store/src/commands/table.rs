//! Every command, as data. This one table drives dispatch, arity checks and `COMMAND`.

use super::{Call, Outcome, connection, introspection};

type Handler = fn(&mut Call<'_>) -> Outcome;

pub struct Command {
    /// In lower case; a subcommand is `parent|name`.
    pub name: &'static str,
    /// The number of words, the name included. A negative arity is a minimum.
    pub arity: i8,
    pub flags: &'static [&'static str],
    /// Absent for a command that is nothing without a subcommand.
    pub run: Option<Handler>,
    pub subcommands: &'static [Command],
}

impl Command {
    pub fn accepts(&self, words: usize) -> bool {
        let arity = usize::from(self.arity.unsigned_abs());
        if self.arity < 0 { words >= arity } else { words == arity }
    }
}

const fn command(name: &'static str, arity: i8, flags: &'static [&'static str], run: Handler) -> Command {
    Command { name, arity, flags, run: Some(run), subcommands: &[] }
}

const ANY_TIME: &[&str] = &["loading", "stale"];
const CONNECTION: &[&str] = &["noscript", "loading", "stale"];
const HANDSHAKE: &[&str] = &["noscript", "loading", "stale", "fast", "no_auth", "allow_busy"];

pub const COMMANDS: &[Command] = &[
    Command {
        name: "client",
        arity: -2,
        flags: &[],
        run: None,
        subcommands: &[
            command("client|getname", 2, CONNECTION, connection::client_getname),
            command("client|id", 2, CONNECTION, connection::client_id),
            command("client|setname", 3, CONNECTION, connection::client_setname),
        ],
    },
    Command {
        subcommands: &[
            command("command|count", 2, ANY_TIME, introspection::command_count),
            command("command|info", -2, ANY_TIME, introspection::command_info),
        ],
        ..command("command", -1, ANY_TIME, introspection::command_info)
    },
    command("echo", 2, &["loading", "stale", "fast"], connection::echo),
    command("hello", -1, HANDSHAKE, connection::hello),
    command("info", -1, ANY_TIME, introspection::info),
    command("ping", -1, &["fast"], connection::ping),
    command("quit", -1, HANDSHAKE, connection::quit),
    command("voter", 2, &["admin", "noscript", "loading", "stale", "allow_busy"], connection::voter),
];

pub fn find(among: &'static [Command], word: &[u8]) -> Option<&'static Command> {
    among.iter().find(|command| {
        command.name.rsplit('|').next().is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(word))
    })
}
