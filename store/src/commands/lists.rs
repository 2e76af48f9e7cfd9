//! Lists.

use std::time::Duration;

use super::{
    Block, Command, Keys, NO_SUCH_KEY, Outcome, SYNTAX,
    flags::*,
    parse,
    popping::{self, ALL_BUT_LAST, EndNames, Pop},
    wrong_arity,
};
use crate::{
    collections::{
        End::{self, Back, Front},
        List,
    },
    keyspace::{Edit, Entry, Keyspace, Kind},
    resp::{Args, Replies},
};

const GROW: Flags = WRITE | DENYOOM;
const WAIT: Flags = WRITE | BLOCKING | NOSCRIPT;
const ENDS: EndNames = [b"left", b"right"];

pub const COMMANDS: &[Command] = &[
    Command::data("blmove", 6, WAIT | DENYOOM, Keys::FIRST_TWO, |keys, args, reply| {
        blmove(keys, args, ends(args)?, parse::timeout_seconds(&args[5])?, reply)
    }),
    Command::data(
        "blmpop",
        -5,
        WRITE | BLOCKING,
        Keys::Counted { at: 2, destination: false },
        |keys, args, reply| lmpop(keys, &Pop::many(args, true, ENDS)?, reply),
    ),
    Command::data("blpop", -3, WAIT, ALL_BUT_LAST, |keys, args, reply| bpop(keys, args, Front, reply)),
    Command::data("brpop", -3, WAIT, ALL_BUT_LAST, |keys, args, reply| bpop(keys, args, Back, reply)),
    Command::data("brpoplpush", 4, WAIT | DENYOOM, Keys::FIRST_TWO, |keys, args, reply| {
        blmove(keys, args, (Back, Front), parse::timeout_seconds(&args[3])?, reply)
    }),
    Command::data("lindex", 3, READONLY, Keys::FIRST, lindex),
    Command::data("linsert", 5, GROW, Keys::FIRST, linsert),
    Command::data("llen", 2, READONLY | FAST, Keys::FIRST, llen),
    Command::data("lmove", 5, GROW, Keys::FIRST_TWO, |keys, args, reply| {
        lmove(keys, args, ends(args)?, reply)
    }),
    Command::data("lmpop", -4, WRITE, Keys::Counted { at: 1, destination: false }, |keys, args, reply| {
        lmpop(keys, &Pop::many(args, false, ENDS)?, reply)
    }),
    Command::data("lpop", -2, WRITE | FAST, Keys::FIRST, |keys, args, reply| pop(keys, args, Front, reply)),
    Command::data("lpos", -3, READONLY, Keys::FIRST, lpos),
    Command::data("lpush", -3, GROW | FAST, Keys::FIRST, |keys, args, reply| push(keys, args, Front, reply)),
    Command::data("lpushx", -3, GROW | FAST, Keys::FIRST, |keys, args, reply| {
        pushx(keys, args, Front, reply)
    }),
    Command::data("lrange", 4, READONLY, Keys::FIRST, lrange),
    Command::data("lrem", 4, WRITE, Keys::FIRST, lrem),
    Command::data("lset", 4, GROW, Keys::FIRST, lset),
    Command::data("ltrim", 4, WRITE, Keys::FIRST, ltrim),
    Command::data("rpop", -2, WRITE | FAST, Keys::FIRST, |keys, args, reply| pop(keys, args, Back, reply)),
    Command::data("rpoplpush", 3, GROW, Keys::FIRST_TWO, |keys, args, reply| {
        lmove(keys, args, (Back, Front), reply)
    }),
    Command::data("rpush", -3, GROW | FAST, Keys::FIRST, |keys, args, reply| push(keys, args, Back, reply)),
    Command::data("rpushx", -3, GROW | FAST, Keys::FIRST, |keys, args, reply| pushx(keys, args, Back, reply)),
];

/// The name of the command, and of its event.
fn pop_name(end: End) -> &'static str {
    if end == Front { "lpop" } else { "rpop" }
}

/// Returns the new length.
#[inline]
fn push_all<'a>(list: &mut Edit<'_, List>, end: End, items: impl Iterator<Item = &'a [u8]>) -> usize {
    items.for_each(|item| list.push(end, item));
    list.changed(if end == Front { "lpush" } else { "rpush" });
    list.len()
}

fn push(keys: &mut Keyspace, args: Args<'_>, end: End, reply: &mut Replies) -> Outcome {
    reply.count(push_all(&mut keys.edit_or_create(&args[1])?, end, args.from(2)));
    Ok(())
}

fn pushx(keys: &mut Keyspace, args: Args<'_>, end: End, reply: &mut Replies) -> Outcome {
    reply.count(keys.edit(&args[1])?.map_or(0, |mut list| push_all(&mut list, end, args.from(2))));
    Ok(())
}

/// Pops one item as a string, or up to `count` as an array.
#[inline]
fn pop_into(list: &mut Edit<'_, List>, end: End, count: Option<usize>, reply: &mut Replies) {
    let taken = count.unwrap_or(1).min(list.len());
    if count.is_some() {
        reply.array(taken);
    }
    if taken > 0 {
        list.walk(end).take(taken).for_each(|item| reply.bulk(item));
        list.trim(end, taken);
        list.changed(pop_name(end));
    }
}

fn pop(keys: &mut Keyspace, args: Args<'_>, end: End, reply: &mut Replies) -> Outcome {
    if args.len() > 3 {
        return Err(wrong_arity(pop_name(end)));
    }
    let count = popping::count(args)?;
    match keys.edit(&args[1])? {
        Some(mut list) => pop_into(&mut list, end, count, reply),
        None if count.is_some() => reply.null_array(),
        None => reply.null(),
    }
    Ok(())
}

fn bpop(keys: &mut Keyspace, args: Args<'_>, end: End, reply: &mut Replies) -> Outcome {
    pop_first(keys, &Pop::one(args, end)?, None, reply)
}

fn lmpop(keys: &mut Keyspace, pop: &Pop<'_>, reply: &mut Replies) -> Outcome {
    pop_first(keys, pop, Some(pop.count), reply)
}

fn pop_first(keys: &mut Keyspace, pop: &Pop<'_>, count: Option<usize>, reply: &mut Replies) -> Outcome {
    pop.run(keys, reply, pop_name(pop.end), |list, name, reply| {
        reply.array(2);
        reply.bulk(name);
        pop_into(list, pop.end, count, reply);
    })
}

fn ends(args: Args<'_>) -> Outcome<(End, End)> {
    Ok((popping::end(&args[3], ENDS)?, popping::end(&args[4], ENDS)?))
}

fn lmove(keys: &mut Keyspace, args: Args<'_>, (from, to): (End, End), reply: &mut Replies) -> Outcome {
    let source = keys.peek(&args[1]).map(Entry::content::<List>).transpose()?;
    let item = source.and_then(|list| list.walk(from).next()).map(<[u8]>::to_vec);
    if let Some(item) = &item {
        // Pushing first keeps a list of one item alive while it is rotated.
        push_all(&mut keys.edit_or_create(&args[2])?, to, [&item[..]].into_iter());
        let mut source = keys.edit_or_create::<List>(&args[1])?;
        source.trim(from, 1);
        source.changed(pop_name(from));
    }
    reply.bulk_or_null(item);
    Ok(())
}

fn blmove(
    keys: &mut Keyspace,
    args: Args<'_>,
    (from, to): (End, End),
    timeout: Option<Duration>,
    reply: &mut Replies,
) -> Outcome {
    if keys.peek(&args[1]).is_none() {
        return Err(
            Block { null_string: true, ..Block::on(args.from(1).take(1), Kind::List, timeout) }.into()
        );
    }
    lmove(keys, args, (from, to), reply)?;
    let name = |end| ENDS[usize::from(end == Back)];
    keys.record_as([b"LMOVE", &args[1], &args[2], name(from), name(to)]);
    Ok(())
}

fn llen(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(keys.read(&args[1])?.map_or(0, List::len));
    Ok(())
}

/// A negative index counts from the back. The result may be past the end.
fn index_in(list: &List, word: &[u8]) -> Outcome<usize> {
    let index = parse::integer(word)?;
    Ok(usize::try_from(if index < 0 { index + list.len() as i64 } else { index }).unwrap_or(list.len()))
}

fn lindex(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    match keys.read::<List>(&args[1])? {
        Some(list) => reply.bulk_or_null(list.iter_from(index_in(list, &args[2])?).next()),
        None => reply.null(),
    }
    Ok(())
}

fn lset(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let mut list = keys.edit::<List>(&args[1])?.ok_or(NO_SUCH_KEY)?;
    let index = index_in(&list, &args[2])?;
    if !list.set(index, &args[3]) {
        return Err("ERR index out of range".into());
    }
    list.changed("lset");
    reply.ok();
    Ok(())
}

fn linsert(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let side = popping::end(&args[2], [b"before", b"after"])?;
    let Some(mut list) = keys.edit::<List>(&args[1])? else {
        reply.count(0);
        return Ok(());
    };
    let pivot = list.iter().position(|item| *item == args[3]);
    if let Some(pivot) = pivot {
        list.insert(pivot + usize::from(side == Back), &args[4]);
        list.changed("linsert");
    }
    reply.integer(pivot.map_or(-1, |_| list.len() as i64));
    Ok(())
}

fn lrange(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (start, stop) = (parse::integer(&args[2])?, parse::integer(&args[3])?);
    let list = keys.read_or_empty::<List>(&args[1])?;
    let ranks = parse::ranks(start, stop, list.len());
    reply.array(ranks.len());
    list.iter_from(ranks.start).take(ranks.len()).for_each(|item| reply.bulk(item));
    Ok(())
}

fn ltrim(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (start, stop) = (parse::integer(&args[2])?, parse::integer(&args[3])?);
    if let Some(mut list) = keys.edit::<List>(&args[1])? {
        let len = list.len();
        let kept = parse::ranks(start, stop, len);
        list.trim(Back, len - kept.end);
        list.trim(Front, kept.start);
        list.changed("ltrim");
    }
    reply.ok();
    Ok(())
}

fn lrem(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let count = parse::integer(&args[2])?;
    let most = if count == 0 { usize::MAX } else { count.unsigned_abs() as usize };
    let mut list = keys.edit_or_create::<List>(&args[1])?;
    let removed = list.remove_equal(&args[3], if count < 0 { Back } else { Front }, most);
    reply.count(list.changed_if_any(removed, "lrem"));
    Ok(())
}

fn lpos(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (mut options, mut rank, mut count, mut reach) = (args.from(3), 1, None, 0);
    while let Some(option) = options.next() {
        match (parse::keyword(option).as_bytes(), options.next().ok_or(SYNTAX)?) {
            (b"rank", b"0") => {
                return Err(
                    "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
                            or use negative to start from the end of the list"
                        .into(),
                );
            }
            (b"rank", word) => rank = parse::negatable(word)?,
            (b"count", word) => count = Some(parse::at_least(word, 0, "ERR COUNT can't be negative")?),
            (b"maxlen", word) => reach = parse::at_least(word, 0, "ERR MAXLEN can't be negative")?,
            _ => return Err(SYNTAX.into()),
        }
    }
    let list = keys.read_or_empty::<List>(&args[1])?;
    let limit = |most| if most == 0 { usize::MAX } else { most };
    let mut found = (list.walk(if rank < 0 { Back } else { Front }).take(limit(reach)).enumerate())
        .filter(|(_, item)| **item == args[2])
        .map(|(steps, _)| if rank < 0 { list.len() - 1 - steps } else { steps })
        .skip(rank.unsigned_abs() as usize - 1);
    match count {
        Some(count) => {
            reply.counted(Replies::array, |reply| found.take(limit(count)).map(|at| reply.count(at)).count());
        }
        None => reply.count_or_null(found.next()),
    }
    Ok(())
}
