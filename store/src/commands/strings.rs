//! Strings and counters.

use super::{
    Command, Keys, NOT_FLOAT, NOT_INTEGER, OVERFLOW, Outcome, SYNTAX, flags::*, lifetime::Unit,
    long_double::LongDouble, parse, wrong_arity,
};
use crate::{
    collections::{Millis, Text},
    keyspace::{Class, Entry, Keyspace, Value, WrongType},
    resp::{Args, MOST_BULK, Replies, Words, parse_integer},
};

const READ: Flags = READONLY | FAST;
const GROW: Flags = WRITE | DENYOOM;
const PAIRS: Keys = Keys::Range { first: 1, last: -1, step: 2 };

pub const COMMANDS: &[Command] = &[
    Command::data("append", 3, GROW | FAST, Keys::FIRST, append),
    Command::data("decr", 2, GROW | FAST, Keys::FIRST, |keys, args, reply| add(keys, &args[1], -1, reply)),
    Command::data("decrby", 3, GROW | FAST, Keys::FIRST, decrby),
    Command::data("delex", -2, WRITE | FAST, Keys::FIRST, delex),
    Command::data("delifeq", 3, WRITE | FAST, Keys::FIRST, |keys, args, reply| {
        delete_if(keys, &args[1], Condition::Equal(&args[2]), reply)
    }),
    Command::data("get", 2, READ, Keys::FIRST, get),
    Command::data("getdel", 2, WRITE | FAST, Keys::FIRST, getdel),
    Command::data("getex", -2, WRITE | FAST, Keys::FIRST, getex),
    Command::data("getrange", 4, READONLY, Keys::FIRST, getrange),
    Command::data("getset", 3, GROW | FAST, Keys::FIRST, getset),
    Command::data("incr", 2, GROW | FAST, Keys::FIRST, |keys, args, reply| add(keys, &args[1], 1, reply)),
    Command::data("incrby", 3, GROW | FAST, Keys::FIRST, |keys, args, reply| {
        add(keys, &args[1], parse::integer(&args[2])?, reply)
    }),
    Command::data("incrbyfloat", 3, GROW | FAST, Keys::FIRST, incrbyfloat),
    Command::data("mget", -2, READ, Keys::ALL, mget),
    Command::data("mset", -3, GROW, PAIRS, mset),
    Command::data("msetnx", -3, GROW, PAIRS, msetnx),
    Command::data("psetex", 4, GROW, Keys::FIRST, |keys, args, reply| {
        setex(keys, args, Unit::Millis, "psetex", reply)
    }),
    Command::data("set", -3, GROW | BRIEF, Keys::FIRST, set),
    Command::data("setex", 4, GROW, Keys::FIRST, |keys, args, reply| {
        setex(keys, args, Unit::Seconds, "setex", reply)
    }),
    Command::data("setnx", 3, GROW | FAST, Keys::FIRST, msetnx),
    Command::data("setrange", 4, GROW, Keys::FIRST, setrange),
    Command::data("strlen", 2, READ, Keys::FIRST, strlen),
    Command::data("substr", 4, READONLY, Keys::FIRST, getrange),
];

fn get(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    Ok(answer_text(keys.get(&args[1]), reply)?)
}

#[inline]
fn answer_text(entry: Option<&Entry>, reply: &mut Replies) -> Result<(), WrongType> {
    match entry.and_then(Entry::value) {
        Some(Value::String(text)) => reply.shared_bulk(text),
        Some(_) => return Err(WrongType),
        None => reply.bulk_or_null(entry.and_then(Entry::text)),
    }
    Ok(())
}

fn mget(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.array(args.len() - 1);
    args.from(1).for_each(|key| answer_text(keys.get(key), reply).unwrap_or_else(|_| reply.null()));
    Ok(())
}

fn strlen(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(keys.text(&args[1])?.map_or(0, <[u8]>::len));
    Ok(())
}

fn getrange(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (start, end) = (parse::integer(&args[2])?, parse::integer(&args[3])?);
    let text = keys.text(&args[1])?.unwrap_or_default();
    reply.bulk(&text[parse::offsets(start, end, text.len())]);
    Ok(())
}

#[derive(Clone, Copy)]
enum Condition<'a> {
    Absent,
    Present,
    Equal(&'a [u8]),
    Unequal(&'a [u8]),
}

impl Condition<'_> {
    fn holds(self, entry: Option<&Entry>) -> Result<bool, WrongType> {
        let text = || entry.map(|entry| entry.text().ok_or(WrongType)).transpose();
        Ok(match self {
            Self::Absent => entry.is_none(),
            Self::Present => entry.is_some(),
            Self::Equal(expected) => text()? == Some(expected),
            Self::Unequal(expected) => text()? != Some(expected),
        })
    }
}

#[derive(Clone, Copy)]
enum Lifetime<'a> {
    Keep,
    Persist,
    Until(Unit, &'a [u8]),
}

/// The options of `SET` and `GETEX`.
#[derive(Default)]
struct Options<'a> {
    condition: Option<Condition<'a>>,
    lifetime: Option<Lifetime<'a>>,
    get: bool,
}

impl<'a> Options<'a> {
    /// An option may be repeated, but not contradicted.
    #[inline]
    fn parse(mut words: Words<'a>, is_set: bool) -> Outcome<Self> {
        let (mut options, mut condition_word, mut lifetime_word) = (Self::default(), None, None);
        while let Some(word) = words.next() {
            let mut value = || words.next().ok_or(SYNTAX);
            let (condition, lifetime) = match (parse::keyword(word).as_bytes(), is_set) {
                (b"get", true) => {
                    options.get = true;
                    continue;
                }
                (b"nx", true) => (Some(Condition::Absent), None),
                (b"xx", true) => (Some(Condition::Present), None),
                (b"ifeq", true) => (Some(Condition::Equal(value()?)), None),
                (b"ifne", true) => (Some(Condition::Unequal(value()?)), None),
                (b"keepttl", true) => (None, Some(Lifetime::Keep)),
                (b"persist", false) => (None, Some(Lifetime::Persist)),
                (b"ex", _) => (None, Some(Lifetime::Until(Unit::Seconds, value()?))),
                (b"px", _) => (None, Some(Lifetime::Until(Unit::Millis, value()?))),
                (b"exat", _) => (None, Some(Lifetime::Until(Unit::UnixSeconds, value()?))),
                (b"pxat", _) => (None, Some(Lifetime::Until(Unit::UnixMillis, value()?))),
                _ => return Err(SYNTAX.into()),
            };
            let earlier = if condition.is_some() { &mut condition_word } else { &mut lifetime_word };
            if earlier.replace(word).is_some_and(|earlier| !earlier.eq_ignore_ascii_case(word)) {
                return Err(SYNTAX.into());
            }
            (options.condition, options.lifetime) =
                (condition.or(options.condition), lifetime.or(options.lifetime));
        }
        Ok(options)
    }

    #[inline]
    fn deadline(&self, now: Millis, command: &str) -> Outcome<Option<Millis>> {
        let Some(Lifetime::Until(unit, word)) = self.lifetime else { return Ok(None) };
        unit.positive_deadline(parse::integer(word)?, now, command).map(Some)
    }
}

fn set(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (key, text, options) = (&args[1], &args[2], Options::parse(args.from(3), true)?);
    let deadline = options.deadline(keys.now, "set")?;
    if options.get {
        reply.bulk_or_null(keys.text(key)?);
    }
    let goes_ahead = options.condition.map_or(Ok(true), |condition| condition.holds(keys.peek(key)))?;
    match options.lifetime {
        _ if !goes_ahead => {}
        Some(Lifetime::Keep) => {
            let deadline = keys.peek(key).and_then(Entry::deadline);
            keys.put_text(key, text, deadline);
            keys.changed(Class::String, "set", key);
            keys.record_as([b"SET", key, text, b"KEEPTTL"]);
        }
        _ => write(keys, key, text, deadline),
    }
    match (options.get, goes_ahead) {
        (true, _) => {}
        (false, true) => reply.ok(),
        (false, false) => reply.null(),
    }
    Ok(())
}

#[inline]
fn write(keys: &mut Keyspace, key: &[u8], text: &[u8], deadline: Option<Millis>) {
    keys.put_text(key, text, deadline);
    keys.changed(Class::String, "set", key);
    match deadline {
        None => keys.record_as([b"SET", key, text]),
        Some(deadline) => {
            keys.changed(Class::Generic, "expire", key);
            if keys.is_recording() {
                keys.record_as([b"SET", key, text, b"PXAT", itoa::Buffer::new().format(deadline).as_bytes()]);
            }
        }
    }
}

fn setex(keys: &mut Keyspace, args: Args<'_>, unit: Unit, command: &str, reply: &mut Replies) -> Outcome {
    let deadline = unit.positive_deadline(parse::integer(&args[2])?, keys.now, command)?;
    write(keys, &args[1], &args[3], Some(deadline));
    reply.ok();
    Ok(())
}

fn getset(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    get(keys, args, reply)?;
    write(keys, &args[1], &args[2], None);
    Ok(())
}

fn getdel(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    get(keys, args, reply)?;
    keys.delete(&args[1]);
    Ok(())
}

fn getex(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (key, options) = (&args[1], Options::parse(args.from(2), false)?);
    let text = keys.text(key)?;
    reply.bulk_or_null(text);
    if text.is_some() {
        match (options.deadline(keys.now, "getex")?, options.lifetime) {
            (Some(deadline), _) => super::lifetime::expire_at(keys, key, deadline),
            (None, Some(Lifetime::Persist)) => drop(super::lifetime::make_persistent(keys, key)),
            (None, _) => {}
        }
    }
    Ok(())
}

fn write_all(keys: &mut Keyspace, args: Args<'_>) {
    for (key, text) in args.from(1).pairs() {
        keys.put_text(key, text, None);
        keys.changed(Class::String, "set", key);
    }
}

fn mset(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(wrong_arity("mset"));
    }
    write_all(keys, args);
    reply.ok();
    Ok(())
}

fn msetnx(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(wrong_arity("msetnx"));
    }
    let are_absent = args.from(1).pairs().all(|(key, _)| keys.peek(key).is_none());
    if are_absent {
        write_all(keys, args);
    }
    reply.count(are_absent.into());
    Ok(())
}

fn delex(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let condition = match args.len() {
        2 => Condition::Present,
        4 if args[2].eq_ignore_ascii_case(b"ifeq") => Condition::Equal(&args[3]),
        4 if args[2].eq_ignore_ascii_case(b"ifne") => Condition::Unequal(&args[3]),
        4 => return Err("ERR Invalid condition. Use IFEQ or IFNE".into()),
        _ => return Err(wrong_arity("delex")),
    };
    delete_if(keys, &args[1], condition, reply)
}

fn delete_if(keys: &mut Keyspace, key: &[u8], condition: Condition<'_>, reply: &mut Replies) -> Outcome {
    let deleted = condition.holds(keys.peek(key))? && keys.delete(key);
    if deleted {
        keys.record_as([b"DEL", key]);
    }
    reply.count(deleted.into());
    Ok(())
}

fn decrby(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    add(keys, &args[1], parse::integer(&args[2])?.checked_neg().ok_or("ERR decrement would overflow")?, reply)
}

#[inline]
fn add(keys: &mut Keyspace, key: &[u8], step: i64, reply: &mut Replies) -> Outcome {
    let (before, deadline) = match keys.peek(key) {
        Some(entry) => (parse_integer(entry.text().ok_or(WrongType)?).ok_or(NOT_INTEGER)?, entry.deadline()),
        None => (0, None),
    };
    let after = before.checked_add(step).ok_or(OVERFLOW)?;
    keys.put_text(key, itoa::Buffer::new().format(after).as_bytes(), deadline);
    keys.changed(Class::String, "incrby", key);
    reply.integer(after);
    Ok(())
}

fn incrbyfloat(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (key, number) = (&args[1], |word| LongDouble::parse(word).ok_or(NOT_FLOAT));
    let (before, deadline) = match keys.peek(key) {
        Some(entry) => (number(entry.text().ok_or(WrongType)?)?, entry.deadline()),
        None => (LongDouble::ZERO, None),
    };
    let after = before.sum_text(number(&args[2])?)?;
    keys.put_text(key, after.as_bytes(), deadline);
    keys.changed(Class::String, "incrbyfloat", key);
    keys.record_as([b"SET", key, after.as_bytes(), b"KEEPTTL"]);
    reply.bulk(after);
    Ok(())
}

/// Makes a string at least `len` long, with zeros. It leaves room to grow, but never much.
pub fn extend(text: &mut Vec<u8>, len: usize) -> Outcome {
    if len > MOST_BULK {
        return Err("ERR string exceeds maximum allowed size (proto-max-bulk-len)".into());
    }
    if len > text.capacity() {
        let spare = if text.is_empty() { 0 } else { len.min(1 << 20).max(len / 8) };
        text.reserve_exact(len + spare - text.len());
    }
    text.resize(len.max(text.len()), 0);
    Ok(())
}

fn append(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (key, more) = (&args[1], &args[2]);
    if let Some(mut text) = keys.edit::<Text>(key)? {
        let start = text.len();
        extend(&mut text, start + more.len())?;
        text[start..].copy_from_slice(more);
        text.changed("append");
        reply.count(text.len());
        return Ok(());
    }
    keys.put_text(key, more, None);
    keys.changed(Class::String, "append", key);
    reply.count(more.len());
    Ok(())
}

fn setrange(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (key, patch) = (&args[1], &args[3]);
    let start = usize::try_from(parse::integer(&args[2])?).map_err(|_| "ERR offset is out of range")?;
    if patch.is_empty() {
        reply.count(keys.peek(key).map_or(Some(&[][..]), Entry::text).ok_or(WrongType)?.len());
        return Ok(());
    }
    let mut text = keys.edit_or_create::<Text>(key)?;
    extend(&mut text, start + patch.len())?;
    text[start..][..patch.len()].copy_from_slice(patch);
    text.changed("setrange");
    reply.count(text.len());
    Ok(())
}
