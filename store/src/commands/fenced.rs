//! The fenced write: a key that refuses a holder whose lock has passed on.

use super::{Command, Keys, Outcome, flags::*};
use crate::{
    keyspace::{Class, FENCE_PREFIX, Keyspace},
    resp::{Args, Replies, parse_integer},
};

pub const COMMANDS: &[Command] =
    &[Command::data("fencedset", 4, WRITE | DENYOOM | FAST | FENCED, Keys::FIRST, fencedset)];

/// `FENCEDSET key token value`. The token is a string under a key of its own, so that it outlives the value, and so
/// that every file and replica has it as it has any other.
fn fencedset(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (key, fence) = (&args[1], [FENCE_PREFIX, &args[1]].concat());
    let token = parse_integer(&args[2])
        .filter(|token| *token >= 0)
        .ok_or("ERR the token is not an integer from 0 up")?;
    let last = keys
        .text(&fence)?
        .map(|last| parse_integer(last).ok_or("ERR the key's fence is not an integer"))
        .transpose()?;
    if let Some(last) = last.filter(|last| token < *last) {
        return Err(format!("STALE token {token} is below {last}, which last wrote this key").into());
    }
    for (key, text) in [(&fence[..], &args[2]), (key, &args[3])] {
        keys.put_text(key, text, None);
        keys.changed(Class::String, "set", key);
    }
    keys.record_as([&b"MSET"[..], &fence, &args[2], key, &args[3]]);
    reply.ok();
    Ok(())
}
