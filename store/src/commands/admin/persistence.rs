//! Commands that save the keys, or wait until writes are safe.

use crate::{
    commands::{Command, NOT_POSITIVE, Outcome, SYNTAX, flags::*, parse},
    resp::{Args, Replies},
    server::{Awaited, Server},
};

use super::ANY_TIME;

const UNDER_WAY: &str = "ERR Background save already in progress";

pub const COMMANDS: &[Command] = &[
    Command::server("bgrewriteaof", 1, ADMIN | NOSCRIPT, bgrewriteaof),
    Command::server("bgsave", -1, ADMIN | NOSCRIPT, bgsave),
    Command::server("lastsave", 1, ANY_TIME | FAST, lastsave),
    Command::server("save", 1, ADMIN | NOSCRIPT | NO_MULTI, save),
    Command::server("wait", 3, NOSCRIPT, wait),
    Command::server("waitaof", 4, NOSCRIPT, waitaof),
];

/// Only its own client waits.
fn save(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    server.saving.wants_dump = true;
    server.wait_for(Awaited::Dump(server.saving.snapshots + 1), None, reply);
    Ok(())
}

fn bgsave(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if args.len() > 2 || args.from(1).any(|word| !word.eq_ignore_ascii_case(b"schedule")) {
        return Err(SYNTAX.into());
    }
    if server.saving.is_dumping() {
        return Err(UNDER_WAY.into());
    }
    server.saving.wants_dump = true;
    reply.status(if server.saving.running.is_some() {
        "Background saving scheduled"
    } else {
        "Background saving started"
    });
    Ok(())
}

fn bgrewriteaof(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    if !server.config.persistence.has_log {
        return Err("ERR there is no append only file to rewrite: set appendonly yes, or use BGSAVE".into());
    }
    if server.saving.is_rewriting() {
        return Err("ERR Background append only file rewriting already in progress".into());
    }
    server.saving.wants_base = true;
    let when = if server.saving.running.is_some() { "scheduled" } else { "started" };
    reply.status(format!("Background append only file rewriting {when}"));
    Ok(())
}

fn lastsave(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.integer(server.saving.dumped.0);
    Ok(())
}

fn wait(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if !server.is_primary() {
        return Err("ERR WAIT cannot be used with replica instances.".into());
    }
    let replicas = usize::try_from(parse::integer(&args[1])?).unwrap_or(0);
    server.wait_for(Awaited::Replicas(replicas), parse::timeout_millis(&args[2])?, reply);
    Ok(())
}

fn waitaof(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let count = |word| parse::at_least(word, 0, NOT_POSITIVE);
    let (locally, replicas, timeout) =
        (count(&args[1])? > 0, count(&args[2])?, parse::timeout_millis(&args[3])?);
    if !server.is_primary() {
        return Err("ERR WAITAOF cannot be used with replica instances.".into());
    }
    if locally && !server.config.persistence.has_log {
        return Err("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.".into());
    }
    server.wait_for(Awaited::Synced { locally, replicas }, timeout, reply);
    Ok(())
}
