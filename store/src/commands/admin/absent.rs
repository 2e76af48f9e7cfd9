//! What clients ask about features that the store does not have, answered as a Redis without them would.

use super::OPERATOR;
use crate::{
    commands::{Command, Keys, Outcome, flags::*},
    keyspace::Keyspace,
    resp::{Args, Replies},
};

pub const COMMANDS: &[Command] = &[
    Command::data("debug", -2, OPERATOR, Keys::None, debug),
    Command::parent("module"),
    Command::data("module|list", 2, ADMIN | NOSCRIPT, Keys::None, module_list),
];

/// Test suites know these first words, and skip what needs `DEBUG`.
fn debug(_: &mut Keyspace, _: Args<'_>, _: &mut Replies) -> Outcome {
    Err("ERR DEBUG command not allowed. This server has no debugging commands.".into())
}

fn module_list(_: &mut Keyspace, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.array(0);
    Ok(())
}
