//! What clients ask about features that the store does not have, answered as a Redis without them would.

use super::{ANY_TIME, OPERATOR};
use crate::{
    commands::{Command, Keys, Outcome, flags::*, parse},
    keyspace::Keyspace,
    resp::{Args, Replies, parse_integer},
};

pub const COMMANDS: &[Command] = &[
    Command::data("debug", -2, OPERATOR, Keys::None, debug),
    Command::parent("module"),
    Command::data("module|list", 2, ADMIN | NOSCRIPT, Keys::None, module_list),
    Command::data("role", 1, NOSCRIPT | ANY_TIME | FAST, Keys::None, role),
    Command::data("wait", 3, NOSCRIPT, Keys::None, wait),
];

/// Test suites know these first words, and skip what needs `DEBUG`.
fn debug(_: &mut Keyspace, _: Args<'_>, _: &mut Replies) -> Outcome {
    Err("ERR DEBUG command not allowed. This server has no debugging commands.".into())
}

fn module_list(_: &mut Keyspace, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.array(0);
    Ok(())
}

fn role(_: &mut Keyspace, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.array(3);
    reply.bulk("master");
    reply.integer(0);
    reply.array(0);
    Ok(())
}

/// No replica can connect, so waiting could not change the answer.
fn wait(_: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    parse::integer(&args[1])?;
    parse::timeout_millis(parse_integer(&args[2]).ok_or("ERR timeout is not an integer or out of range")?)?;
    reply.integer(0);
    Ok(())
}
