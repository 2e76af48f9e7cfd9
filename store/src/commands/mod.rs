//! The commands, and how one is found, checked and run.

mod connection;
mod introspection;
mod table;

use std::borrow::Cow;

use crate::{
    resp::{Args, Replies},
    server::{Client, Facts, Next},
};

/// What a command works on.
pub struct Call<'a> {
    pub args: Args<'a>,
    pub client: &'a mut Client,
    pub facts: &'a Facts,
    pub reply: &'a mut Replies,
}

/// An error reply, beginning with its code. Clients match on these texts, so they are Redis's.
pub struct Refusal(Cow<'static, str>);

impl<T: Into<Cow<'static, str>>> From<T> for Refusal {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

/// A command writes its own reply, or returns the error to write.
type Outcome = Result<(), Refusal>;

/// Runs one command.
pub fn execute(mut call: Call<'_>) {
    if let Err(Refusal(text)) = dispatch(&mut call) {
        call.reply.error(&text);
    }
}

fn dispatch(call: &mut Call<'_>) -> Outcome {
    let Some(name) = call.args.get(0) else { return Ok(()) };
    // A web page can make a browser send an HTTP request here, with commands in its body.
    if name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:") {
        call.client.next = Next::Close;
        return Err("ERR this port speaks the Redis protocol, not HTTP".into());
    }
    let mut command = table::find(table::COMMANDS, name).ok_or_else(|| unknown(call.args))?;
    if let (Some(word), false) = (call.args.get(1), command.subcommands.is_empty()) {
        command = table::find(command.subcommands, word).ok_or_else(|| {
            format!("ERR unknown subcommand '{}'. Try {} HELP.", quote(word), command.name.to_uppercase())
        })?;
    }
    match command.run {
        Some(run) if command.accepts(call.args.len()) => run(call),
        _ => Err(wrong_arity(command.name)),
    }
}

fn wrong_arity(name: &str) -> Refusal {
    format!("ERR wrong number of arguments for '{name}' command").into()
}

fn unknown(args: Args<'_>) -> Refusal {
    let mut shown = String::new();
    for arg in args.from(1) {
        let Some(room @ 1..) = QUOTED.checked_sub(shown.len()) else { break };
        shown += &format!("'{}' ", quote(&arg[..arg.len().min(room)]));
    }
    format!("ERR unknown command '{}', with args beginning with: {shown}", quote(&args[0])).into()
}

/// An error repeats at most this much of a client's word.
const QUOTED: usize = 128;

fn quote(word: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&word[..word.len().min(QUOTED)])
}
