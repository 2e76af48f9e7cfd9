//! `XGROUP`: making and removing groups and consumers.

use super::{ids, no_group, subcommand_syntax};
use crate::{
    collections::stream::{Group, Stream},
    commands::{Outcome, SYNTAX, parse},
    keyspace::{Edit, Keyspace},
    resp::{Args, Replies},
};

const NO_KEY: &str = "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want \
    to use the MKSTREAM option to create an empty stream automatically.";

/// Returns `ENTRIESREAD`, and whether `MKSTREAM` is given.
fn options(args: Args<'_>, is_create: bool) -> Outcome<(Option<i64>, bool)> {
    let (mut entries_read, mut makes_stream, mut words) = (None, false, args.from(5));
    while let Some(word) = words.next() {
        match (parse::keyword(word).as_bytes(), words.len()) {
            (b"mkstream", _) if is_create => makes_stream = true,
            (b"entriesread", 1..) => {
                entries_read = match parse::integer(words.next().ok_or(SYNTAX)?)? {
                    ..-1 => return Err("ERR value for ENTRIESREAD must be positive or -1".into()),
                    -1 => None,
                    read => Some(read),
                };
            }
            _ => return Err(subcommand_syntax(args)),
        }
    }
    Ok((entries_read, makes_stream))
}

fn open<'a>(keys: &'a mut Keyspace, key: &'a [u8]) -> Outcome<Edit<'a, Stream>> {
    Ok(keys.edit(key)?.ok_or(NO_KEY)?)
}

pub fn create(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (entries_read, makes_stream) = options(args, true)?;
    let mut stream = if makes_stream { keys.edit_or_create(&args[2])? } else { open(keys, &args[2])? };
    if args.len() > 8 {
        return Err(subcommand_syntax(args));
    }
    let id = if &args[4] == b"$" { stream.last_id } else { ids::strict(&args[4])? };
    if !stream.add_group(&args[3], Group::new(id, entries_read)) {
        return Err("BUSYGROUP Consumer Group name already exists".into());
    }
    stream.changed("xgroup-create");
    reply.ok();
    Ok(())
}

pub fn setid(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (entries_read, _) = options(args, false)?;
    let mut stream = open(keys, &args[2])?;
    let set = stream.edit_group(&args[3], |group, log| {
        if args.len() > 7 {
            return Err(subcommand_syntax(args));
        }
        group.last_delivered = if &args[4] == b"$" { log.last_id } else { ids::lenient(&args[4], 0)? };
        group.entries_read = entries_read;
        Ok(())
    });
    set.ok_or_else(|| no_group(args))??;
    stream.changed("xgroup-setid");
    reply.ok();
    Ok(())
}

pub fn destroy(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let mut stream = open(keys, &args[2])?;
    let was_there = stream.remove_group(&args[3]);
    if was_there {
        stream.changed("xgroup-destroy");
    }
    reply.count(was_there.into());
    Ok(())
}

pub fn createconsumer(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (now, name, mut stream) = (keys.now, &args[4], open(keys, &args[2])?);
    let is_new = stream
        .edit_group(&args[3], |group, _| !group.consumers().contains_key(name) && group.see(name, now).1);
    let is_new = is_new.ok_or_else(|| no_group(args))?;
    if is_new {
        stream.changed("xgroup-createconsumer");
    }
    reply.count(is_new.into());
    Ok(())
}

pub fn delconsumer(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let mut stream = open(keys, &args[2])?;
    let pending = stream.edit_group(&args[3], |group, _| group.remove_consumer(&args[4]));
    let pending = pending.ok_or_else(|| no_group(args))?;
    if pending.is_some() {
        stream.changed("xgroup-delconsumer");
    }
    reply.count(pending.unwrap_or(0));
    Ok(())
}
