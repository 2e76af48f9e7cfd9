//! The server's smaller commands: its slow log, `MONITOR`, the time and stopping.

use std::time::SystemTime;

use super::{ANY_TIME, OPERATOR};
use crate::{
    commands::{Command, Keys, Outcome, SYNTAX, flags::*, parse, subcommand_syntax},
    keyspace::Keyspace,
    resp::{Args, Replies, parse_integer},
    server::{Awaited, Server, Shutdown},
};

pub const COMMANDS: &[Command] = &[
    Command::server("monitor", 1, OPERATOR, monitor),
    Command::server("shutdown", -1, OPERATOR | NO_MULTI | ALLOW_BUSY, shutdown),
    Command::parent("slowlog"),
    Command::server("slowlog|get", -2, ADMIN | ANY_TIME, slowlog_get),
    Command::server("slowlog|len", 2, ADMIN | ANY_TIME, slowlog_len),
    Command::server("slowlog|reset", 2, ADMIN | ANY_TIME, slowlog_reset),
    Command::data("time", 1, ANY_TIME | FAST, Keys::None, time),
];

fn monitor(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    if !std::mem::replace(&mut server.client_mut().is_monitor, true) {
        server.monitors.push(server.current);
    }
    reply.ok();
    Ok(())
}

fn shutdown(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let mut shutdown = Shutdown::default();
    for option in args.from(1) {
        match parse::keyword(option).as_bytes() {
            choice @ (b"save" | b"nosave") if shutdown.saves.is_none() => {
                shutdown.saves = Some(choice == b"save")
            }
            b"now" => shutdown.is_hasty = true,
            b"force" => shutdown.is_forced = true,
            b"abort" if args.len() == 2 => {
                return server
                    .abort_shutdown()
                    .then(|| reply.ok())
                    .ok_or("ERR No shutdown in progress.".into());
            }
            _ => return Err(SYNTAX.into()),
        }
    }
    if let Some(script) = server.scripting.busy.as_ref().filter(|_| shutdown.saves != Some(false)) {
        return Err(script.error().into());
    }
    server.shut_down(shutdown);
    server.wait_for(Awaited::Shutdown, None, reply);
    Ok(())
}

fn slowlog_get(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let count = match args.get(2).map(parse_integer) {
        _ if args.len() > 3 => return Err(subcommand_syntax(args)),
        None => 10,
        Some(Some(count @ -1..)) => count as usize,
        Some(_) => return Err("ERR count should be greater than or equal to -1".into()),
    };
    reply.array(count.min(server.slowlog.len()));
    for slow in server.slowlog.iter().take(count) {
        reply.array(6);
        [slow.id, slow.time, slow.took.as_micros() as i64]
            .into_iter()
            .for_each(|number| reply.integer(number));
        reply.bulks(slow.words.args().from(0));
        reply.bulk(slow.address.to_string());
        reply.bulk(&slow.name);
    }
    Ok(())
}

fn slowlog_len(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(server.slowlog.len());
    Ok(())
}

fn slowlog_reset(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    server.slowlog.clear();
    reply.ok();
    Ok(())
}

fn time(_: &mut Keyspace, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    reply.array(2);
    reply.bulk_integer(now.as_secs());
    reply.bulk_integer(now.subsec_micros());
    Ok(())
}
