//! Commands about keys of any type.

use super::{
    Command, Keys, NO_SUCH_KEY, Outcome, SYNTAX,
    connection::database,
    flags::*,
    parse,
    scan::{self, Scan},
};
use crate::{
    collections::Item,
    glob,
    keyspace::{Class, Entry, Keyspace},
    resp::{Args, Replies},
};

pub const COMMANDS: &[Command] = &[
    Command::data("copy", -3, WRITE | DENYOOM, Keys::FIRST_TWO, copy),
    Command::data("del", -2, WRITE, Keys::ALL, del),
    Command::data("exists", -2, READONLY | FAST, Keys::ALL, exists),
    Command::data("keys", 2, READONLY, Keys::None, list),
    Command::data("move", 3, WRITE | FAST, Keys::FIRST, move_key),
    Command::parent("object"),
    Command::data("object|encoding", 3, READONLY, Keys::SECOND, object_encoding),
    Command::data("object|freq", 3, READONLY, Keys::SECOND, object_freq),
    Command::data("object|idletime", 3, READONLY, Keys::SECOND, object_idletime),
    Command::data("object|refcount", 3, READONLY, Keys::SECOND, |keys, args, reply| {
        fact(keys, args, reply, |_, _| Ok(1))
    }),
    Command::data("randomkey", 1, READONLY, Keys::None, randomkey),
    Command::data("rename", 3, WRITE, Keys::FIRST_TWO, rename),
    Command::data("renamenx", 3, WRITE | FAST, Keys::FIRST_TWO, renamenx),
    Command::data("scan", -2, READONLY, Keys::None, scan),
    Command::data("touch", -2, READONLY | FAST, Keys::ALL, touch),
    Command::data("type", 2, READONLY | FAST, Keys::FIRST, kind),
    Command::data("unlink", -2, WRITE | FAST, Keys::ALL, del),
];

const SAME_OBJECT: &str = "ERR source and destination objects are the same";
const SWITCHING: &str = "Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust.";

fn del(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(args.from(1).filter(|key| keys.delete(key)).count());
    Ok(())
}

fn exists(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(args.from(1).filter(|key| keys.inspect(key).is_some()).count());
    Ok(())
}

fn touch(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(args.from(1).filter(|key| keys.get(key).is_some()).count());
    Ok(())
}

fn kind(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.status(keys.inspect(&args[1]).map_or("none", |entry| entry.kind().name()));
    Ok(())
}

fn list(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let live = keys.db().entries().iter().filter(|entry| !entry.has_expired(keys.now));
    let matching = live.map(Entry::key).filter(|key| glob::matches(&args[1], key));
    reply.counted(Replies::array, |reply| matching.map(|key| reply.bulk(key)).count());
    Ok(())
}

fn scan(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (cursor, options, mut found) =
        (scan::cursor(&args[1])?, Scan::parse(args.from(2), true)?, Vec::new());
    let cursor = keys.db().entries().scan(cursor, options.count, |entry| {
        let is_of_kind =
            options.kind.is_none_or(|kind| kind.eq_ignore_ascii_case(entry.kind().name().as_bytes()));
        if is_of_kind && !entry.has_expired(keys.now) && options.matches(entry.key()) {
            found.push(entry.key());
        }
    });
    scan::reply_head(reply, cursor, found.len());
    found.into_iter().for_each(|key| reply.bulk(key));
    Ok(())
}

fn randomkey(keys: &mut Keyspace, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let (entries, is_live) = (keys.db().entries(), |entry: &&Entry| !entry.has_expired(keys.now));
    let lucky = std::iter::from_fn(|| entries.random()).take(100).find(is_live);
    reply.bulk_or_null(lucky.or_else(|| entries.iter().find(is_live)).map(Entry::key));
    Ok(())
}

fn rename(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    keys.peek(&args[1]).ok_or(NO_SUCH_KEY)?;
    if args[1] != args[2] {
        give_name(keys, &args[1], &args[2]);
    }
    reply.ok();
    Ok(())
}

fn renamenx(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    keys.peek(&args[1]).ok_or(NO_SUCH_KEY)?;
    let is_free = keys.peek(&args[2]).is_none();
    if is_free {
        give_name(keys, &args[1], &args[2]);
    }
    reply.count(is_free.into());
    Ok(())
}

fn give_name(keys: &mut Keyspace, from: &[u8], to: &[u8]) {
    if let Some(mut entry) = keys.take(from) {
        keys.put(entry.move_to(to, entry.deadline()));
        keys.changed(Class::Generic, "rename_from", from);
        keys.changed(Class::Generic, "rename_to", to);
    }
}

fn move_key(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (key, db) = (&args[1], database(keys, parse::integer(&args[2])?)?);
    if db == keys.selected {
        return Err(SAME_OBJECT.into());
    }
    let is_free = keys.within(db, |keys| keys.peek(key).is_none());
    let entry = is_free.then(|| keys.take(key)).flatten();
    reply.count(entry.is_some().into());
    if let Some(entry) = entry {
        keys.within(db, |keys| keys.put(entry));
        keys.changed(Class::Generic, "move_from", key);
        keys.within(db, |keys| keys.changed(Class::Generic, "move_to", key));
    }
    Ok(())
}

fn copy(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (from, to, mut options) = (&args[1], &args[2], args.from(3));
    let (mut db, mut replace) = (keys.selected, false);
    while let Some(option) = options.next() {
        match parse::keyword(option).as_bytes() {
            b"replace" => replace = true,
            b"db" => db = database(keys, parse::integer(options.next().ok_or(SYNTAX)?)?)?,
            _ => return Err(SYNTAX.into()),
        }
    }
    if db == keys.selected && from == to {
        return Err(SAME_OBJECT.into());
    }
    let may_write = replace || keys.within(db, |keys| keys.peek(to).is_none());
    let entry = keys.get(from).filter(|_| may_write).cloned();
    reply.count(entry.is_some().into());
    if let Some(mut entry) = entry {
        keys.within(db, |keys| {
            keys.put(entry.move_to(to, entry.deadline()));
            keys.changed(Class::Generic, "copy_to", to);
        });
    }
    Ok(())
}

fn object_encoding(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.bulk_or_null(keys.inspect(&args[2]).map(Entry::encoding));
    Ok(())
}

fn fact(
    keys: &mut Keyspace,
    args: Args<'_>,
    reply: &mut Replies,
    of: fn(&Keyspace, &Entry) -> Outcome<i64>,
) -> Outcome {
    keys.inspect(&args[2]);
    match keys.view(&args[2]) {
        Some(entry) => reply.integer(of(keys, entry)?),
        None => reply.null(),
    }
    Ok(())
}

fn object_freq(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    fact(keys, args, reply, |keys, entry| match keys.eviction.policy.counts_uses() {
        true => Ok(keys.frequency(entry).into()),
        false => Err(format!(
            "ERR An LFU maxmemory policy is not selected, access frequency not tracked. {SWITCHING}"
        )
        .into()),
    })
}

fn object_idletime(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    fact(keys, args, reply, |keys, entry| match keys.eviction.policy.counts_uses() {
        true => {
            Err(format!("ERR An LFU maxmemory policy is selected, idle time not tracked. {SWITCHING}").into())
        }
        false => Ok(keys.idle_time(entry) / 1000),
    })
}
