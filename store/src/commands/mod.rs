//! The commands, a family to a module. Each lists its own in `COMMANDS`.

mod admin;
mod bits;
mod cluster;
mod connection;
mod databases;
mod dialect;
mod dump;
mod fenced;
mod functions;
mod geo;
mod hashes;
mod hyperloglog;
mod keys;
mod lcs;
mod lifetime;
mod lists;
mod long_double;
mod migrate;
mod outcome;
pub mod parse;
mod popping;
mod pubsub;
mod sampling;
mod scan;
mod scripts;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
mod strings;
mod table;
mod transactions;

pub use dialect::translate;
pub use outcome::*;
pub use streams::asks_to_block;
pub use table::{Command, Keys, Listed, Run, all, find, flags};

use crate::resp::Args;

/// Each family under its group's name.
const FAMILIES: &[(&str, &[Command])] = &[
    ("bitmap", bits::COMMANDS),
    ("cluster", cluster::COMMANDS),
    ("connection", admin::client::COMMANDS),
    ("connection", connection::COMMANDS),
    ("generic", dump::COMMANDS),
    ("generic", keys::COMMANDS),
    ("generic", lifetime::COMMANDS),
    ("generic", migrate::COMMANDS),
    ("generic", sort::COMMANDS),
    ("hash", hashes::COMMANDS),
    ("list", lists::COMMANDS),
    ("geo", geo::COMMANDS),
    ("hyperloglog", hyperloglog::COMMANDS),
    ("pubsub", pubsub::COMMANDS),
    ("server", admin::absent::COMMANDS),
    ("server", admin::command::COMMANDS),
    ("server", admin::config::COMMANDS),
    ("server", admin::info::COMMANDS),
    ("server", admin::memory::COMMANDS),
    ("server", admin::persistence::COMMANDS),
    ("server", admin::replication::COMMANDS),
    ("server", admin::server::COMMANDS),
    ("scripting", functions::COMMANDS),
    ("scripting", scripts::COMMANDS),
    ("server", databases::COMMANDS),
    ("stream", streams::COMMANDS),
    ("set", sets::COMMANDS),
    ("sorted-set", sorted_sets::COMMANDS),
    ("string", fenced::COMMANDS),
    ("string", lcs::COMMANDS),
    ("string", strings::COMMANDS),
    ("transactions", transactions::COMMANDS),
];

/// Finds the command, or its subcommand, and checks the number of words. `args` must not be empty.
#[inline]
pub fn resolve(args: Args<'_>) -> Result<&'static Listed, (Option<&'static Listed>, Stop)> {
    let mut command = find(&args[0]).ok_or_else(|| (None, unknown(args)))?;
    if !command.subcommands.is_empty()
        && let Some(word) = args.get(1)
    {
        let unknown =
            || format!("ERR unknown subcommand '{}'. Try {} HELP.", quote(word), command.name.to_uppercase());
        command = command.subcommand(word).ok_or_else(|| (None, unknown().into()))?;
    }
    if command.accepts(args.len()) { Ok(command) } else { Err((Some(command), wrong_arity(command.name))) }
}

#[cold]
fn unknown(args: Args<'_>) -> Stop {
    let mut shown = String::new();
    for arg in args.from(1) {
        let Some(room @ 1..) = QUOTED.checked_sub(shown.len()) else { break };
        shown += &format!("'{}' ", quote(&arg[..arg.len().min(room)]));
    }
    format!("ERR unknown command '{}', with args beginning with: {shown}", quote(&args[0])).into()
}
