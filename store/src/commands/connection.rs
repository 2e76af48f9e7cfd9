//! Commands about the connection itself.

use super::{Command, Outcome, SYNTAX, flags::*, parse, quote, wrong_arity};
use crate::{
    access::{Hello, greet},
    resp::{Args, Protocol, Replies, parse_integer},
    server::{Ending, Server},
    voter::PROTOCOL_VERSION,
};

const HANDSHAKE: Flags = NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY;

pub const COMMANDS: &[Command] = &[
    Command::server("auth", -2, HANDSHAKE | SECRET, auth),
    Command::server("echo", 2, LOADING | STALE | FAST, echo),
    Command::server("hello", -1, HANDSHAKE | SECRET, hello),
    Command::server("ping", -1, FAST | SUBSCRIBED, ping),
    Command::server("quit", -1, HANDSHAKE | UNQUEUED | SUBSCRIBED, quit),
    Command::server("reset", 1, HANDSHAKE | UNQUEUED | SUBSCRIBED, reset),
    Command::server("select", 2, LOADING | STALE | FAST, select),
    Command::server("voter", 2, ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI | NO_AUTH | ALLOW_BUSY, voter),
];

fn ping(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    match (args.len(), args.get(1)) {
        (3.., _) => return Err(wrong_arity("ping")),
        (_, word) if !reply.is_resp3() && server.client().is_subscribed() => {
            reply.bulks([b"pong", word.unwrap_or_default()])
        }
        (_, Some(word)) => reply.bulk(word),
        (_, None) => reply.raw(b"+PONG\r\n"),
    }
    Ok(())
}

fn echo(_: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.bulk(&args[1]);
    Ok(())
}

fn quit(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    server.end(server.current, Ending::AfterReplies);
    reply.ok();
    Ok(())
}

fn reset(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    server.drop_roles(server.current);
    let authenticated = server.config.access.is_open();
    let client = server.client_mut();
    (client.name, client.authenticated, client.no_evict) = (Vec::new(), authenticated, false);
    (client.no_sync, client.reads_replicas) = (false, false);
    (server.keys.selected, reply.protocol) = (0, Protocol::Resp2);
    reply.status("RESET");
    Ok(())
}

/// A database's number.
pub fn database(keys: &crate::keyspace::Keyspace, number: i64) -> Outcome<usize> {
    i32::try_from(number)
        .map_err(|_| "ERR value is out of range, value must between -2147483648 and 2147483647")?;
    usize::try_from(number)
        .ok()
        .filter(|&db| db < keys.dbs().len())
        .ok_or_else(|| "ERR DB index is out of range".into())
}

fn select(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    server.keys.selected = database(&server.keys, parse::integer(&args[1])?)?;
    reply.ok();
    Ok(())
}

/// Hands the connection to the voter, which asks for the secret and writes the reply.
fn voter(server: &mut Server, args: Args<'_>, _: &mut Replies) -> Outcome {
    if parse_integer(&args[1]) != Some(PROTOCOL_VERSION) {
        return Err(
            format!("VOTER this voter speaks protocol {PROTOCOL_VERSION}, not {}", quote(&args[1])).into()
        );
    }
    server.end(server.current, Ending::ToVoter);
    Ok(())
}

fn auth(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let access = &server.config.access;
    match args.len() {
        2 => access.log_in(None, &args[1]),
        3 => access.log_in(Some(&args[1]), &args[2]),
        _ => Err(SYNTAX),
    }?;
    server.client_mut().authenticated = true;
    reply.ok();
    Ok(())
}

pub fn checked_name(name: &[u8]) -> Outcome<Vec<u8>> {
    if !name.iter().all(u8::is_ascii_graphic) {
        return Err("ERR Client names cannot contain spaces, newlines or special characters.".into());
    }
    Ok(name.to_vec())
}

fn hello(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let Hello { protocol, name, logs_in } =
        server.config.access.hello(server.is_authenticated(), args.from(1))?;
    if let Some(name) = name {
        server.client_mut().name = checked_name(name)?;
    }
    server.client_mut().authenticated |= logs_in;
    reply.protocol = protocol.unwrap_or(reply.protocol);
    let role = if server.replication.upstream().is_some() { "replica" } else { "master" };
    greet(reply, Some(server.client().id), server.mode(), Some(role));
    Ok(())
}
