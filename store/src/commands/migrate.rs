//! `MIGRATE host port key db timeout [COPY] [REPLACE] [AUTH password] [AUTH2 user password] [KEYS key ...]`.

use std::time::Duration;

use super::{Command, Keys, Outcome, SYNTAX, admin::replication::address, flags::*, parse};
use crate::{
    resp::{Args, Replies},
    server::{Server, Trip},
};

pub const COMMANDS: &[Command] = &[Command::server("migrate", -6, WRITE | SECRET, migrate)
    .with_keys(Keys::Search(|args| read(args).map_or_else(|_| Vec::new(), |(_, keys)| keys)))];

fn read(args: Args<'_>) -> Outcome<(Trip, Vec<usize>)> {
    let (to, db, timeout) =
        (address(&args[1], &args[2])?, parse::integer(&args[4])?, parse::integer(&args[5])?);
    let timeout = Duration::from_millis(if timeout > 0 { timeout as u64 } else { 1000 });
    let (mut trip, mut words) =
        (Trip { to, db, timeout, keeps: false, replaces: false, login: Vec::new() }, args.from(6));
    while let Some(word) = words.next() {
        let mut next = || words.next().map(Vec::from).ok_or(SYNTAX);
        match parse::keyword(word).as_bytes() {
            b"copy" => trip.keeps = true,
            b"replace" => trip.replaces = true,
            b"auth" => trip.login = vec![next()?],
            b"auth2" => trip.login = vec![next()?, next()?],
            b"keys" if args[3].is_empty() => {
                return Ok((trip, (args.len() - words.len()..args.len()).collect()));
            }
            b"keys" => {
                return Err(
                    "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string"
                        .into(),
                );
            }
            _ => return Err(SYNTAX.into()),
        }
    }
    Ok((trip, vec![3]))
}

fn migrate(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (trip, keys) = read(args)?;
    if !server.migrate(Some(server.current), trip, keys.into_iter().filter_map(|at| args.get(at)))? {
        reply.status("NOKEY");
    }
    // Keys that have expired meanwhile make their own records.
    server.keys.effects.recorded = true;
    Ok(())
}
