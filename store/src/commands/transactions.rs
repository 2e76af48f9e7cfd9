//! `MULTI`, `EXEC` and their kin. Commands are queued as they are dispatched.

use super::{Command, Keys, Outcome, Stop, flags::*};
use crate::{
    resp::{Args, Replies},
    server::{Server, Transaction},
};

const CONTROL: Flags = NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY;

pub const COMMANDS: &[Command] = &[
    Command::server("discard", 1, CONTROL | UNQUEUED, discard),
    Command::server("exec", 1, NOSCRIPT | LOADING | STALE | SKIP_SLOWLOG | UNQUEUED | NESTS, exec),
    Command::server("multi", 1, CONTROL | UNQUEUED, multi),
    Command::server("unwatch", 1, CONTROL, unwatch),
    Command::server("watch", -2, CONTROL | UNQUEUED, watch).with_keys(Keys::ALL),
];

fn multi(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    if server.client().transaction.is_some() {
        return Err("ERR MULTI calls can not be nested".into());
    }
    server.client_mut().transaction = Some(Transaction::default());
    reply.ok();
    Ok(())
}

fn discard(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    server.client_mut().transaction.take().ok_or("ERR DISCARD without MULTI")?;
    unwatch(server, args, reply)
}

fn watch(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if server.client().transaction.is_some() {
        return Err("ERR WATCH inside MULTI is not allowed".into());
    }
    args.from(1).for_each(|key| server.watch(key));
    reply.ok();
    Ok(())
}

fn unwatch(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    server.unwatch(server.current);
    reply.ok();
    Ok(())
}

fn exec(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let transaction = server.client_mut().transaction.take().ok_or("ERR EXEC without MULTI")?;
    let is_outdated = server.is_watch_broken();
    server.unwatch(server.current);
    if transaction.is_spoiled {
        return Err("EXECABORT Transaction discarded because of previous errors.".into());
    }
    if is_outdated {
        reply.null_array();
        return Ok(());
    }
    reply.array(transaction.queued.len());
    for (command, args) in &transaction.queued {
        if command.name == "monitor" {
            server.answer_error("ERR MONITOR isn't allowed for DENY BLOCKING client", reply);
            continue;
        }
        if let Some(refusal) = server.late_refusal(command.flags) {
            server.answer_error(&refusal, reply);
            continue;
        }
        server.show_to_monitors(command, args.args(), None);
        if let Err(Stop::Error(text)) = server.execute_nested(command, args.args(), reply) {
            server.answer_error(&text, reply);
        }
    }
    Ok(())
}
