//! `MEMORY`.

use crate::{
    commands::{Command, Keys, Outcome, SYNTAX, flags::*, parse},
    keyspace::Keyspace,
    resp::{Args, Replies},
    server::Server,
};

pub const COMMANDS: &[Command] = &[
    Command::parent("memory"),
    Command::server("memory|stats", 2, 0, stats),
    Command::data("memory|usage", -3, READONLY, Keys::SECOND, usage),
];

/// As in `INFO`, a field that would not be true here is left out.
fn stats(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let data = server.keys.used_bytes();
    let keys = server.keys.key_count();
    let fields = [
        ("peak.allocated", server.stats.peak_bytes.max(data)),
        ("total.allocated", data),
        ("clients.normal", server.client_bytes),
        ("keys.count", keys),
        ("keys.bytes-per-key", data.checked_div(keys).unwrap_or(0)),
        ("dataset.bytes", data),
    ];
    reply.map(fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.count(value);
    }
    Ok(())
}

/// The count is exact, so `SAMPLES` is only checked.
fn usage(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let mut options = args.from(3);
    while let Some(option) = options.next() {
        let samples = options.next().filter(|_| option.eq_ignore_ascii_case(b"samples")).ok_or(SYNTAX)?;
        usize::try_from(parse::integer(samples)?).map_err(|_| SYNTAX)?;
    }
    match keys.peek(&args[2]) {
        Some(entry) => reply.count(entry.heap_bytes()),
        None => reply.null(),
    }
    Ok(())
}
