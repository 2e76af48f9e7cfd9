//! Sets.

use super::{
    Command, Keys, Outcome, SYNTAX,
    flags::*,
    parse, popping,
    sampling::{self, Sample},
    scan,
};
use crate::{
    collections::{Member, Pack, Packing, Set},
    keyspace::{Class, Entry, Keyspace, Typed, WrongType},
    resp::{Args, Replies, Words},
};

const READ: Flags = READONLY | FAST;
const GROW: Flags = WRITE | DENYOOM;

pub const COMMANDS: &[Command] = &[
    Command::data("sadd", -3, GROW | FAST, Keys::FIRST, sadd),
    Command::data("scard", 2, READ, Keys::FIRST, scard),
    Command::data("sdiff", -2, READONLY, Keys::ALL, |keys, args, reply| show(keys, args, difference, reply)),
    Command::data("sdiffstore", -3, GROW, Keys::ALL, |keys, args, reply| {
        store(keys, args, difference, "sdiffstore", reply)
    }),
    Command::data("sinter", -2, READONLY, Keys::ALL, sinter),
    Command::data("sintercard", -3, READONLY, Keys::Counted { at: 1, destination: false }, sintercard),
    Command::data("sinterstore", -3, GROW, Keys::ALL, |keys, args, reply| {
        store(keys, args, |sets, packing| collect(common(sets), packing), "sinterstore", reply)
    }),
    Command::data("sismember", 3, READ, Keys::FIRST, sismember),
    Command::data("smembers", 2, READONLY, Keys::FIRST, smembers),
    Command::data("smismember", -3, READ, Keys::FIRST, smismember),
    Command::data("smove", 4, WRITE | FAST, Keys::FIRST_TWO, |keys, args, reply| {
        smove(keys, &args[1], &args[2], &args[3]).map(|is_moved| reply.count(is_moved.into()))
    }),
    Command::data("spop", -2, WRITE | FAST, Keys::FIRST, spop),
    Command::data("srandmember", -2, READONLY, Keys::FIRST, srandmember),
    Command::data("srem", -3, WRITE | FAST, Keys::FIRST, srem),
    Command::data("sscan", -3, READONLY, Keys::FIRST, sscan),
    Command::data("sunion", -2, READONLY, Keys::ALL, |keys, args, reply| show(keys, args, union, reply)),
    Command::data("sunionstore", -3, GROW, Keys::ALL, |keys, args, reply| {
        store(keys, args, union, "sunionstore", reply)
    }),
];

/// These two return how many members they added or removed.
#[inline]
fn add<'a>(keys: &mut Keyspace, key: &[u8], members: impl Iterator<Item = &'a [u8]>) -> Outcome<usize> {
    let (packing, mut set) = (keys.packing, keys.edit_or_create::<Set>(key)?);
    let added = members.filter(|member| set.insert(member, &packing)).count();
    Ok(set.changed_if_any(added, "sadd"))
}

fn remove<'a>(
    keys: &mut Keyspace,
    key: &[u8],
    members: impl Iterator<Item = &'a [u8]>,
    event: &'static str,
) -> Outcome<usize> {
    let mut set = keys.edit_or_create::<Set>(key)?;
    let removed = members.filter(|member| set.remove(member)).count();
    Ok(set.changed_if_any(removed, event))
}

fn sadd(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    add(keys, &args[1], args.from(2)).map(|added| reply.count(added))
}

fn srem(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    remove(keys, &args[1], args.from(2), "srem").map(|removed| reply.count(removed))
}

fn smove(keys: &mut Keyspace, from: &[u8], to: &[u8], member: &[u8]) -> Outcome<bool> {
    let Some(source) = keys.peek(from) else { return Ok(false) };
    let is_member = source.content::<Set>()?.contains(member);
    keys.peek(to).map(Entry::content::<Set>).transpose()?;
    if is_member && from != to {
        remove(keys, from, [member].into_iter(), "srem")?;
        add(keys, to, [member].into_iter())?;
    }
    Ok(is_member)
}

fn scard(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(keys.read(&args[1])?.map_or(0, Set::len));
    Ok(())
}

fn sismember(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(keys.read_or_empty::<Set>(&args[1])?.contains(&args[2]).into());
    Ok(())
}

fn smismember(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let set = keys.read_or_empty::<Set>(&args[1])?;
    reply.array(args.len() - 2);
    args.from(2).for_each(|member| reply.count(set.contains(member).into()));
    Ok(())
}

fn write_all(set: &Set, reply: &mut Replies) {
    reply.set(set.len());
    set.iter().for_each(|member| reply.bulk(member));
}

fn smembers(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    write_all(keys.read_or_empty(&args[1])?, reply);
    Ok(())
}

/// A member as sampling takes it: with a value, which here is nothing.
fn bare(member: Member<'_>) -> (Member<'_>, ()) {
    (member, ())
}

fn spop(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (key, count) = (&args[1], popping::count(args)?);
    let set = keys.peek(key).map_or(Ok(Set::empty()), Entry::content)?;
    let chosen: Pack = match count {
        None => {
            let member = set.random();
            reply.bulk_or_null(member);
            member.into_iter().collect()
        }
        Some(count) if count >= set.len() && set.len() > 0 => {
            write_all(set, reply);
            keys.changed(Class::Set, "spop", key);
            keys.delete(key);
            keys.record_as([b"DEL", key]);
            return Ok(());
        }
        Some(count) => {
            let chosen =
                sampling::distinct(count, set.len(), set.iter().map(bare), || set.random().map(bare));
            reply.set(chosen.len());
            chosen.into_iter().map(|(member, ())| member).inspect(|member| reply.bulk(member)).collect()
        }
    };
    if remove(keys, key, chosen.iter(), "spop")? > 0 {
        keys.record_as([b"SREM", key].into_iter().chain(chosen.iter()));
    }
    Ok(())
}

fn srandmember(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if args.len() > 3 {
        return Err(SYNTAX.into());
    }
    let sample = Sample::parse(args, b"")?;
    let set = keys.read_or_empty::<Set>(&args[1])?;
    if let Some(sample) = sample {
        return sample.reply(reply, set.len(), set.iter().map(bare), || set.random().map(bare), |_, ()| {});
    }
    reply.bulk_or_null(set.random());
    Ok(())
}

fn sscan(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    scan::collection(keys, args, reply, |set: &Set, cursor, options, found| {
        set.scan(cursor, options.count, |member| {
            if options.matches(member.as_ref()) {
                found.push(member.as_ref());
            }
        })
    })
}

/// Makes one set of several, of which there is at least one.
type Combine = fn(Vec<&Set>, &Packing) -> Set;

fn read_all<'a>(keys: &'a mut Keyspace, names: Words<'_>) -> Result<Vec<&'a Set>, WrongType> {
    keys.get_all(names).map(|entry| entry.map_or(Ok(Set::empty()), Entry::content)).collect()
}

fn collect<'a>(members: impl Iterator<Item = Member<'a>>, packing: &Packing) -> Set {
    let mut set = Set::default();
    members.for_each(|member| _ = set.insert(member.as_ref(), packing));
    set
}

fn common(mut sets: Vec<&Set>) -> impl Iterator<Item = Member<'_>> {
    sets.sort_by_key(|set| set.len());
    sets[0].iter().filter(move |member| sets[1..].iter().all(|set| set.contains(member.as_ref())))
}

fn union(sets: Vec<&Set>, packing: &Packing) -> Set {
    collect(sets.into_iter().flat_map(Set::iter), packing)
}

fn difference(sets: Vec<&Set>, packing: &Packing) -> Set {
    collect(
        sets[0].iter().filter(|member| !sets[1..].iter().any(|set| set.contains(member.as_ref()))),
        packing,
    )
}

fn show(keys: &mut Keyspace, args: Args<'_>, combine: Combine, reply: &mut Replies) -> Outcome {
    let packing = keys.packing;
    write_all(&combine(read_all(keys, args.from(1))?, &packing), reply);
    Ok(())
}

fn store(
    keys: &mut Keyspace,
    args: Args<'_>,
    combine: Combine,
    event: &'static str,
    reply: &mut Replies,
) -> Outcome {
    let packing = keys.packing;
    let result = combine(read_all(keys, args.from(2))?, &packing);
    reply.count(result.len());
    keys.store(&args[1], result, event);
    Ok(())
}

fn sinter(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let members = common(read_all(keys, args.from(1))?);
    reply.counted(Replies::set, |reply| members.map(|member| reply.bulk(member)).count());
    Ok(())
}

fn sintercard(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let after = 2 + parse::key_count(&args[1])?;
    if after > args.len() {
        return Err("ERR Number of keys can't be greater than number of args".into());
    }
    let (mut options, mut limit) = (args.from(after), usize::MAX);
    while let Some(option) = options.next() {
        limit =
            parse::limit(options.next().filter(|_| option.eq_ignore_ascii_case(b"limit")).ok_or(SYNTAX)?)?;
    }
    reply.count(common(read_all(keys, args.slice(2..after).from(0))?).take(limit).count());
    Ok(())
}
