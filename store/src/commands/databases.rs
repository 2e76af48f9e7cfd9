//! Commands about whole databases.

use std::ops::Range;

use super::{Command, Keys, Outcome, SYNTAX, connection::database, flags::*, parse};
use crate::{
    keyspace::Keyspace,
    resp::{Args, Replies, Words, parse_integer},
    server::Server,
};

pub const COMMANDS: &[Command] = &[
    Command::data("dbsize", 1, READONLY | FAST, Keys::None, dbsize),
    Command::server("flushall", -1, WRITE, |server, args, reply| {
        flush(server, 0..server.keys.dbs().len(), args, reply)
    }),
    Command::server("flushdb", -1, WRITE, |server, args, reply| {
        flush(server, server.keys.selected..server.keys.selected + 1, args, reply)
    }),
    Command::server("swapdb", 3, WRITE | FAST, swapdb),
];

fn dbsize(keys: &mut Keyspace, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(keys.db().len());
    Ok(())
}

/// Whether the words are `SYNC`, `ASYNC` or none. Either way, memory is freed on another thread.
pub fn is_flush_mode(mut words: Words<'_>) -> bool {
    words.len() <= 1 && words.all(|word| matches!(parse::keyword(word).as_bytes(), b"sync" | b"async"))
}

fn flush(server: &mut Server, dbs: Range<usize>, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if !is_flush_mode(args.from(1)) {
        return Err(SYNTAX.into());
    }
    server.flush_databases(dbs);
    reply.ok();
    Ok(())
}

fn swapdb(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let number = |word| parse_integer(word).filter(|&number| i32::try_from(number).is_ok());
    let (one, other) = (
        number(&args[1]).ok_or("ERR invalid first DB index")?,
        number(&args[2]).ok_or("ERR invalid second DB index")?,
    );
    let (one, other) = (database(&server.keys, one)?, database(&server.keys, other)?);
    if one != other {
        for db in [one, other] {
            server.break_watches_on_all(db, &[one, other]);
            server.blocking.stir_all(db);
        }
        server.keys.swap(one, other);
        server.invalidate_all();
    }
    reply.ok();
    Ok(())
}
