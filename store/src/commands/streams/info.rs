//! `XINFO` and `XPENDING`: reports on a stream and its groups.

use super::{count_or_all, ids, no_group, no_key_or_group, subcommand_syntax, write_each, write_record};
use crate::{
    collections::stream::{Delivery, Group, Id, Log, Stream},
    commands::{NO_SUCH_KEY, Outcome, SYNTAX, parse},
    keyspace::Keyspace,
    resp::{Args, Replies},
};

/// How many entries of each list `XINFO STREAM FULL` shows unless told.
const FULL_COUNT: usize = 10;

/// Writes the key of a map's next pair.
fn field<'a>(reply: &'a mut Replies, name: &str) -> &'a mut Replies {
    reply.bulk(name);
    reply
}

fn write_progress(group: &Group, log: &Log, reply: &mut Replies) {
    field(reply, "last-delivered-id").bulk(group.last_delivered.text());
    for (name, count) in [("entries-read", group.entries_read), ("lag", group.lag(log))] {
        match count {
            Some(count) => field(reply, name).integer(count),
            None => field(reply, name).null(),
        }
    }
}

/// `time` is a moment or a duration, as the command wants it.
fn write_delivery(id: Id, consumer: Option<&[u8]>, time: i64, count: i64, reply: &mut Replies) {
    reply.array(3 + usize::from(consumer.is_some()));
    reply.bulk(id.text());
    consumer.into_iter().for_each(|name| reply.bulk(name));
    reply.integer(time);
    reply.integer(count);
}

pub fn consumers(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (now, stream) = (keys.now, keys.read::<Stream>(&args[2])?.ok_or(NO_SUCH_KEY)?);
    let group = stream.groups().get(&args[3]).ok_or_else(|| no_group(args))?;
    write_each(group.consumers().iter(), reply, |(name, consumer), reply| {
        reply.map(3);
        field(reply, "name").bulk(name);
        field(reply, "pending").count(consumer.pending.len());
        field(reply, "idle").integer(now.saturating_sub(consumer.seen_at).max(0));
    });
    Ok(())
}

pub fn groups(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let stream = keys.read::<Stream>(&args[2])?.ok_or(NO_SUCH_KEY)?;
    write_each(stream.groups().iter(), reply, |(name, group), reply| {
        reply.map(6);
        field(reply, "name").bulk(name);
        field(reply, "consumers").count(group.consumers().len());
        field(reply, "pending").count(group.pending().len());
        write_progress(group, stream, reply);
    });
    Ok(())
}

pub fn stream(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let stream = keys.read::<Stream>(&args[2])?.ok_or(NO_SUCH_KEY)?;
    let is = |at: usize, word: &[u8]| args[at].eq_ignore_ascii_case(word);
    let full = match args.len() {
        3 => None,
        4 if is(3, b"full") => Some(FULL_COUNT),
        6 if is(3, b"full") && is(4, b"count") => Some(
            parse::integer(&args[5]).map(|count| if count < 0 { FULL_COUNT } else { count_or_all(count) })?,
        ),
        _ => return Err(subcommand_syntax(args)),
    };
    reply.map(if full.is_some() { 9 } else { 10 });
    field(reply, "length").count(stream.len());
    // The nodes hang from one index here, not from a tree.
    field(reply, "radix-tree-keys").count(stream.node_count());
    field(reply, "radix-tree-nodes").count(stream.node_count() + 1);
    field(reply, "last-generated-id").bulk(stream.last_id.text());
    field(reply, "max-deleted-entry-id").bulk(stream.max_deleted.text());
    field(reply, "entries-added").integer(stream.entries_added);
    field(reply, "recorded-first-entry-id").bulk(stream.first_id().text());
    if let Some(count) = full {
        write_each(stream.range(Id::ZERO, Id::MAX).take(count), field(reply, "entries"), write_record);
        write_each(stream.groups().iter(), field(reply, "groups"), |(name, group), reply| {
            write_full_group(name, group, stream, count, reply);
        });
        return Ok(());
    }
    field(reply, "groups").count(stream.groups().len());
    for (name, record) in [("first-entry", stream.first()), ("last-entry", stream.last())] {
        match record {
            Some(record) => write_record(record, field(reply, name)),
            None => field(reply, name).null(),
        }
    }
    Ok(())
}

fn write_full_group(name: &[u8], group: &Group, log: &Log, count: usize, reply: &mut Replies) {
    reply.map(7);
    field(reply, "name").bulk(name);
    write_progress(group, log, reply);
    field(reply, "pel-count").count(group.pending().len());
    write_each(
        group.pending().from(Id::ZERO).take(count),
        field(reply, "pending"),
        |(id, delivery), reply| {
            write_delivery(id, Some(&delivery.consumer), delivery.at, delivery.count, reply);
        },
    );
    write_each(group.consumers().iter(), field(reply, "consumers"), |(name, consumer), reply| {
        reply.map(4);
        field(reply, "name").bulk(name);
        field(reply, "seen-time").integer(consumer.seen_at);
        field(reply, "pel-count").count(consumer.pending.len());
        write_each(
            group.pending_of(name, Id::ZERO).take(count),
            field(reply, "pending"),
            |(id, delivery), reply| {
                write_delivery(id, None, delivery.at, delivery.count, reply);
            },
        );
    });
}

fn group_of<'a>(keys: &'a mut Keyspace, args: Args<'_>) -> Outcome<&'a Group> {
    let group = keys.read::<Stream>(&args[1])?.and_then(|stream| stream.groups().get(&args[2]));
    group.ok_or_else(|| no_key_or_group(&args[1], &args[2], ""))
}

pub fn xpending(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (min_idle, first) = match args.len() {
        3 => return group_of(keys, args).map(|group| write_summary(group, reply)),
        6..=9 if args[3].eq_ignore_ascii_case(b"idle") => (parse::integer(&args[4])?, 5),
        6..=9 => (0, 3),
        _ => return Err(SYNTAX.into()),
    };
    let count = parse::integer(args.get(first + 2).ok_or(SYNTAX)?)?.max(0) as usize;
    let (start, end) = (ids::start(&args[first])?, ids::end(&args[first + 1])?);
    let (now, group) = (keys.now, group_of(keys, args)?);
    let pending: &mut dyn Iterator<Item = (Id, &Delivery)> = match args.get(first + 3) {
        Some(consumer) => &mut group.pending_of(consumer, start),
        None => &mut group.pending().from(start),
    };
    let idle =
        pending.take_while(|(id, _)| *id <= end).filter(|(_, delivery)| delivery.idle(now) >= min_idle);
    write_each(idle.take(count), reply, |(id, delivery), reply| {
        write_delivery(id, Some(&delivery.consumer), delivery.idle(now), delivery.count, reply);
    });
    Ok(())
}

fn write_summary(group: &Group, reply: &mut Replies) {
    let pending = group.pending();
    reply.array(4);
    reply.count(pending.len());
    reply.bulk_or_null(pending.from(Id::ZERO).next().map(|(id, _)| id.text()));
    reply.bulk_or_null(pending.last().map(Id::text));
    if pending.len() == 0 {
        return reply.null_array();
    }
    let busy = group.consumers().iter().filter(|(_, consumer)| consumer.pending.len() > 0);
    write_each(busy, reply, |(name, consumer), reply| {
        reply.array(2);
        reply.bulk(name);
        reply.bulk_integer(consumer.pending.len());
    });
}
