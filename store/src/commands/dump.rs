//! `DUMP` and `RESTORE`: a value as bytes that another server can take.

use super::{BAD_PAYLOAD, Command, Keys, Outcome, SYNTAX, flags::*, parse};
use crate::{
    collections::Millis,
    keyspace::{Class, Keyspace},
    rdb,
    resp::{Args, Replies, Words},
};

pub const COMMANDS: &[Command] = &[
    Command::data("dump", 2, READONLY, Keys::FIRST, dump),
    Command::data("restore", -4, WRITE | DENYOOM, Keys::FIRST, restore),
    Command::data("restore-asking", -4, WRITE | DENYOOM | ASKING, Keys::FIRST, restore),
];

fn dump(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.bulk_or_null(keys.get(&args[1]).map(rdb::dump));
    Ok(())
}

#[derive(Default)]
struct Options {
    replaces: bool,
    is_absolute: bool,
    idle: Option<Millis>,
    frequency: Option<u8>,
}

impl Options {
    fn parse(mut words: Words<'_>) -> Outcome<Self> {
        let mut options = Self::default();
        while let Some(word) = words.next() {
            let mut number = || parse::integer(words.next().ok_or(SYNTAX)?);
            match parse::keyword(word).as_bytes() {
                b"replace" => options.replaces = true,
                b"absttl" => options.is_absolute = true,
                b"idletime" if options.frequency.is_none() => match number()? {
                    ..0 => return Err("ERR Invalid IDLETIME value, must be >= 0".into()),
                    seconds => options.idle = Some(seconds.saturating_mul(1000)),
                },
                b"freq" if options.idle.is_none() => {
                    let count = u8::try_from(number()?);
                    options.frequency =
                        Some(count.map_err(|_| "ERR Invalid FREQ value, must be >= 0 and <= 255")?);
                }
                _ => return Err(SYNTAX.into()),
            }
        }
        Ok(options)
    }
}

fn restore(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (key, options) = (&args[1], Options::parse(args.from(4))?);
    if !options.replaces && keys.peek(key).is_some() {
        return Err("BUSYKEY Target key name already exists.".into());
    }
    let deadline = match parse::integer(&args[2])? {
        ..0 => return Err("ERR Invalid TTL value, must be >= 0".into()),
        0 => None,
        ttl => Some(if options.is_absolute { ttl } else { ttl.saturating_add(keys.now) }),
    };
    let body = rdb::unseal(&args[3]).ok_or(BAD_PAYLOAD)?;
    let entry = rdb::restore(body, key, deadline, &keys.packing).map_err(|error| match error {
        rdb::Error::Unsupported(_) => format!("ERR Bad data format: {error}"),
        _ => "ERR Bad data format".into(),
    })?;
    if deadline.is_some_and(|deadline| keys.has_passed(deadline)) {
        if keys.delete(key) {
            keys.record_as([b"DEL", key]);
        }
    } else {
        keys.put(entry);
        keys.set_usage(key, options.idle, options.frequency);
        keys.changed(Class::Generic, "restore", key);
        if let Some(deadline) = deadline {
            let deadline = deadline.to_string();
            keys.record_as(
                [b"RESTORE", key, deadline.as_bytes(), &args[3], b"ABSTTL"]
                    .into_iter()
                    .chain(args.from(4).map(|word| word as &[u8])),
            );
        }
    }
    reply.ok();
    Ok(())
}
