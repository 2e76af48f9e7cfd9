//! Hashes.

use super::{
    Command, Keys, NOT_FLOAT, OVERFLOW, Outcome, flags::*, long_double::LongDouble, parse, sampling::Sample,
    scan, wrong_arity,
};
use crate::{
    collections::Hash,
    keyspace::Keyspace,
    resp::{Args, Replies, parse_integer},
};

const READ: Flags = READONLY | FAST;
const GROW: Flags = WRITE | DENYOOM | FAST;

pub const COMMANDS: &[Command] = &[
    Command::data("hdel", -3, WRITE | FAST, Keys::FIRST, hdel),
    Command::data("hexists", 3, READ, Keys::FIRST, hexists),
    Command::data("hget", 3, READ, Keys::FIRST, hget),
    Command::data("hgetall", 2, READONLY, Keys::FIRST, hgetall),
    Command::data("hincrby", 4, GROW, Keys::FIRST, hincrby),
    Command::data("hincrbyfloat", 4, GROW, Keys::FIRST, hincrbyfloat),
    Command::data("hkeys", 2, READONLY, Keys::FIRST, hkeys),
    Command::data("hlen", 2, READ, Keys::FIRST, hlen),
    Command::data("hmget", -3, READ, Keys::FIRST, hmget),
    Command::data("hmset", -4, GROW, Keys::FIRST, |keys, args, reply| {
        set_all(keys, args, "hmset").map(|_| reply.ok())
    }),
    Command::data("hrandfield", -2, READONLY, Keys::FIRST, hrandfield),
    Command::data("hscan", -3, READONLY, Keys::FIRST, hscan),
    Command::data("hset", -4, GROW, Keys::FIRST, |keys, args, reply| {
        set_all(keys, args, "hset").map(|added| reply.count(added))
    }),
    Command::data("hsetnx", 4, GROW, Keys::FIRST, hsetnx),
    Command::data("hstrlen", 3, READ, Keys::FIRST, hstrlen),
    Command::data("hvals", 2, READONLY, Keys::FIRST, hvals),
];

/// Returns how many fields are new.
#[inline]
fn set_all(keys: &mut Keyspace, args: Args<'_>, name: &str) -> Outcome<usize> {
    if args.len() % 2 == 1 {
        return Err(wrong_arity(name));
    }
    let (packing, mut hash) = (keys.packing, keys.edit_or_create::<Hash>(&args[1])?);
    hash.changed("hset");
    Ok(args.from(2).pairs().filter(|(field, value)| hash.insert(field, value, &packing)).count())
}

fn hsetnx(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (packing, mut hash) = (keys.packing, keys.edit_or_create::<Hash>(&args[1])?);
    let is_added = hash.get(&args[2]).is_none() && hash.insert(&args[2], &args[3], &packing);
    reply.count(hash.changed_if_any(is_added.into(), "hset"));
    Ok(())
}

fn hdel(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let mut hash = keys.edit_or_create::<Hash>(&args[1])?;
    let removed = args.from(2).filter(|field| hash.remove(field)).count();
    reply.count(hash.changed_if_any(removed, "hdel"));
    Ok(())
}

fn hincrby(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let step = parse::integer(&args[3])?;
    let (packing, mut hash) = (keys.packing, keys.edit_or_create::<Hash>(&args[1])?);
    let before =
        hash.get(&args[2]).map_or(Some(0), parse_integer).ok_or("ERR hash value is not an integer")?;
    let after = before.checked_add(step).ok_or(OVERFLOW)?;
    hash.insert(&args[2], itoa::Buffer::new().format(after).as_bytes(), &packing);
    hash.changed("hincrby");
    reply.integer(after);
    Ok(())
}

fn hincrbyfloat(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let step = LongDouble::parse(&args[3]).ok_or(NOT_FLOAT)?;
    if !step.is_finite() {
        return Err("ERR value is NaN or Infinity".into());
    }
    let (packing, mut hash) = (keys.packing, keys.edit_or_create::<Hash>(&args[1])?);
    let before = hash.get(&args[2]).map_or(Some(LongDouble::ZERO), LongDouble::parse);
    let after = before.ok_or("ERR hash value is not a float")?.sum_text(step)?;
    hash.insert(&args[2], after.as_bytes(), &packing);
    hash.changed("hincrbyfloat");
    hash.record_as([b"HSET", &args[1], &args[2], after.as_bytes()]);
    reply.bulk(after);
    Ok(())
}

fn hget(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.bulk_or_null(keys.read_or_empty::<Hash>(&args[1])?.get(&args[2]));
    Ok(())
}

fn hmget(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let hash = keys.read_or_empty::<Hash>(&args[1])?;
    reply.array(args.len() - 2);
    args.from(2).for_each(|field| reply.bulk_or_null(hash.get(field)));
    Ok(())
}

fn hexists(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(keys.read_or_empty::<Hash>(&args[1])?.get(&args[2]).is_some().into());
    Ok(())
}

fn hstrlen(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(keys.read_or_empty::<Hash>(&args[1])?.get(&args[2]).map_or(0, <[u8]>::len));
    Ok(())
}

fn hlen(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(keys.read(&args[1])?.map_or(0, Hash::len));
    Ok(())
}

fn hgetall(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let hash = keys.read_or_empty::<Hash>(&args[1])?;
    reply.map(hash.len());
    hash.iter().for_each(|(field, value)| {
        reply.bulk(field);
        reply.bulk(value);
    });
    Ok(())
}

fn hkeys(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let hash = keys.read_or_empty::<Hash>(&args[1])?;
    reply.array(hash.len());
    hash.iter().for_each(|(field, _)| reply.bulk(field));
    Ok(())
}

fn hvals(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let hash = keys.read_or_empty::<Hash>(&args[1])?;
    reply.array(hash.len());
    hash.iter().for_each(|(_, value)| reply.bulk(value));
    Ok(())
}

fn hrandfield(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let sample = Sample::parse(args, b"withvalues")?;
    let hash = keys.read_or_empty::<Hash>(&args[1])?;
    if let Some(sample) = sample {
        return sample.reply(reply, hash.len(), hash.iter(), || hash.random(), Replies::bulk);
    }
    reply.bulk_or_null(hash.random().map(|(field, _)| field));
    Ok(())
}

fn hscan(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    scan::collection(keys, args, reply, |hash: &Hash, cursor, options, found| {
        hash.scan(cursor, options.count, |(field, value)| {
            if options.matches(field) {
                found.push(field);
                found.push(value);
            }
        })
    })
}
