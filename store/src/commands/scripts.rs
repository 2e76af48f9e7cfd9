//! `EVAL` and its forms, and `SCRIPT`.

use std::mem;

use super::{
    Command, Keys, Outcome,
    databases::is_flush_mode,
    flags::*,
    parse::{integer, keyword},
};
use crate::{
    resp::{Args, Replies},
    scripting::Request,
    server::Server,
};

pub(super) const RUNS: Flags = NOSCRIPT | STALE | SKIP_MONITOR | NESTS | MAY_REPLICATE;
pub(super) const READS: Flags = NOSCRIPT | STALE | SKIP_MONITOR | NESTS | READONLY;
pub(super) const KEYS: Keys = Keys::Counted { at: 2, destination: false };

pub const COMMANDS: &[Command] = &[
    Command::server("eval", -3, RUNS, eval::<false>).with_keys(KEYS),
    Command::server("eval_ro", -3, READS, eval::<true>).with_keys(KEYS),
    Command::server("evalsha", -3, RUNS, evalsha::<false>).with_keys(KEYS),
    Command::server("evalsha_ro", -3, READS, evalsha::<true>).with_keys(KEYS),
    Command::parent("script"),
    Command::server("script|debug", 3, NOSCRIPT, debug),
    Command::server("script|exists", -3, NOSCRIPT, exists),
    Command::server("script|flush", -2, NOSCRIPT, flush),
    Command::server("script|kill", 2, NOSCRIPT | ALLOW_BUSY, kill::<false>),
    Command::server("script|load", 3, NOSCRIPT | STALE, load),
];

pub(super) fn request(
    args: Args<'_>,
    keys: i64,
    is_function: bool,
    is_read_only: bool,
) -> Outcome<Request<'_>> {
    match usize::try_from(keys) {
        Err(_) => Err("ERR Number of keys can't be negative".into()),
        Ok(keys) if keys > args.len() - 3 => {
            Err("ERR Number of keys can't be greater than number of args".into())
        }
        Ok(keys) => Ok(Request { args, keys, is_function, is_read_only }),
    }
}

fn eval<const READ_ONLY: bool>(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let request = request(args, integer(&args[2])?, false, READ_ONLY)?;
    let script = server.scripting.load_script(&args[1], false, server.config.script_max_memory)?;
    server.run_script(&script, request, reply)
}

fn evalsha<const READ_ONLY: bool>(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let request = request(args, integer(&args[2])?, false, READ_ONLY)?;
    let script =
        server.scripting.cache.get(&args[1]).ok_or("NOSCRIPT No matching script. Please use EVAL.")?;
    server.run_script(&script, request, reply)
}

fn load(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.bulk(&server.scripting.load_script(&args[2], true, server.config.script_max_memory)?.name);
    Ok(())
}

fn exists(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.array(args.len() - 2);
    args.from(2).for_each(|sha| reply.integer(server.scripting.cache.get(sha).is_some().into()));
    Ok(())
}

fn flush(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if !is_flush_mode(args.from(2)) {
        return Err("ERR SCRIPT FLUSH only support SYNC|ASYNC option".into());
    }
    mem::take(&mut server.scripting.cache);
    server.scripting.collect_garbage();
    reply.ok();
    Ok(())
}

pub(super) fn kill<const FUNCTION: bool>(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    server.scripting.busy.as_mut().ok_or("NOTBUSY No scripts in execution right now.")?.kill(FUNCTION)?;
    reply.ok();
    Ok(())
}

fn debug(_: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    match keyword(&args[2]).as_bytes() {
        b"no" => reply.ok(),
        b"yes" | b"sync" => return Err("ERR this server has no Lua debugger".into()),
        _ => return Err("ERR Use SCRIPT DEBUG YES/SYNC/NO".into()),
    }
    Ok(())
}
