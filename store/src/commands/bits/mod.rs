//! Strings as arrays of bits. Bit 0 is the highest of the first byte.

mod fields;

use std::ops::Range;

use super::{Command, Keys, Outcome, SYNTAX, flags::*, parse, strings::extend};
use crate::{
    collections::Text,
    keyspace::{Class, Entry, Keyspace},
    resp::{Args, MOST_BULK, Replies, parse_integer},
};

pub const COMMANDS: &[Command] = &[
    Command::data("bitcount", -2, READONLY, Keys::FIRST, bitcount),
    Command::data("bitfield", -2, WRITE | DENYOOM, Keys::FIRST, fields::bitfield),
    Command::data("bitfield_ro", -2, READONLY | FAST, Keys::FIRST, fields::bitfield_ro),
    Command::data("bitop", -4, WRITE | DENYOOM, Keys::Range { first: 2, last: -1, step: 1 }, bitop),
    Command::data("bitpos", -3, READONLY, Keys::FIRST, bitpos),
    Command::data("getbit", 3, READONLY | FAST, Keys::FIRST, getbit),
    Command::data("setbit", 4, WRITE | DENYOOM, Keys::FIRST, setbit),
];

/// A bit's offset, given in units of so many bits.
fn offset(word: &[u8], unit: usize) -> Outcome<usize> {
    let offset = parse_integer(word).and_then(|number| usize::try_from(number).ok()?.checked_mul(unit));
    Ok(offset
        .filter(|offset| offset / 8 < MOST_BULK)
        .ok_or("ERR bit offset is not an integer or out of range")?)
}

/// Past the end, bits are clear.
fn bit(text: &[u8], at: usize) -> bool {
    text.get(at / 8).is_some_and(|byte| byte & (0x80 >> (at % 8)) != 0)
}

fn put_bit(text: &mut [u8], at: usize, is_set: bool) {
    let mask = 0x80 >> (at % 8);
    text[at / 8] = if is_set { text[at / 8] | mask } else { text[at / 8] & !mask };
}

fn getbit(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let at = offset(&args[2], 1)?;
    reply.count(bit(keys.text(&args[1])?.unwrap_or_default(), at).into());
    Ok(())
}

fn setbit(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let at = offset(&args[2], 1)?;
    let (b"0" | b"1") = &args[3] else { return Err("ERR bit is not an integer or out of range".into()) };
    let mut text = keys.edit_or_create::<Text>(&args[1])?;
    let (was_set, is_set) = (bit(&text, at), &args[3] == b"1");
    if was_set != is_set || at / 8 >= text.len() {
        extend(&mut text, at / 8 + 1)?;
        put_bit(&mut text, at, is_set);
        text.changed("setbit");
    }
    reply.count(was_set.into());
    Ok(())
}

/// How many bits a range's unit has.
fn unit(word: Option<&[u8]>) -> Outcome<usize> {
    match parse::keyword(word.unwrap_or(b"byte")).as_bytes() {
        b"byte" => Ok(8),
        b"bit" => Ok(1),
        _ => Err(SYNTAX.into()),
    }
}

/// Splits a range of bits into those before its first whole byte, its whole bytes, and the bits after them.
fn split(units: Range<usize>, unit: usize) -> [Range<usize>; 3] {
    let (start, end) = (units.start * unit, units.end * unit);
    let (first, last) = (start.div_ceil(8), end / 8);
    if first > last { [start..end, 0..0, 0..0] } else { [start..first * 8, first..last, last * 8..end] }
}

fn bitcount(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let Some(text) = keys.text(&args[1])? else {
        reply.count(0);
        return Ok(());
    };
    let (start, end) = match args.len() {
        2 => (0, -1),
        4 | 5 => (parse::integer(&args[2])?, parse::integer(&args[3])?),
        _ => return Err(SYNTAX.into()),
    };
    // Redis answers for a range that is plainly empty before it reads the unit.
    let unit = unit(args.get(4).filter(|_| start >= 0 || start <= end))?;
    let [before, bytes, after] = split(parse::offsets(start, end, text.len() * 8 / unit), unit);
    let (words, rest) = text[bytes].as_chunks();
    let words =
        words.iter().map(|word| u64::from_ne_bytes(*word)).chain(rest.iter().map(|&byte| byte.into()));
    let whole: usize = words.map(|word| word.count_ones() as usize).sum();
    reply.count(whole + before.chain(after).filter(|&at| bit(text, at)).count());
    Ok(())
}

fn bitpos(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let wanted = match parse::integer(&args[2])? {
        number @ (0 | 1) => number == 1,
        _ => return Err("ERR The bit argument must be 1 or 0.".into()),
    };
    let Some(text) = keys.text(&args[1])? else {
        reply.integer(-i64::from(wanted));
        return Ok(());
    };
    if args.len() > 6 {
        return Err(SYNTAX.into());
    }
    let (start, unit) = (args.get(3).map_or(Ok(0), parse::integer)?, unit(args.get(5))?);
    let (end, len) = (args.get(4).map(parse::integer).transpose()?, text.len() * 8 / unit);
    let units = parse::ranks(start, end.unwrap_or(-1).max(-(len as i64)), len);
    // With no end given, the string counts as followed by zeros.
    let beyond = (!wanted && end.is_none() && !units.is_empty()).then_some(text.len() * 8);
    let [before, bytes, after] = split(units, unit);
    let dull = if wanted { 0 } else { u8::MAX };
    let skipped =
        text[bytes.clone()].as_chunks().0.iter().take_while(|block| **block == [dull; 16]).count() * 16;
    let found = before
        .chain((bytes.start + skipped) * 8..bytes.end * 8)
        .chain(after)
        .find(|&at| bit(text, at) == wanted);
    reply.integer(found.or(beyond).map_or(-1, |at| at as i64));
    Ok(())
}

/// Generic, so that each operation is vectorised. The shorter string counts as followed by zeros.
fn combine(result: &mut Vec<u8>, text: &[u8], operation: impl Fn(u8, u8) -> u8) {
    result.resize(result.len().max(text.len()), 0);
    let (shared, rest) = result.split_at_mut(text.len());
    shared.iter_mut().zip(text).for_each(|(byte, other)| *byte = operation(*byte, *other));
    rest.iter_mut().for_each(|byte| *byte = operation(*byte, 0));
}

fn bitop(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let name = parse::keyword(&args[1]);
    let fold: fn(&mut Vec<u8>, &[u8]) = match name.as_bytes() {
        b"and" => |result, text| combine(result, text, |one, other| one & other),
        b"or" => |result, text| combine(result, text, |one, other| one | other),
        b"xor" => |result, text| combine(result, text, |one, other| one ^ other),
        b"not" if args.len() == 4 => |_, _| {},
        b"not" => return Err("ERR BITOP NOT must be called with a single source key.".into()),
        _ => return Err(SYNTAX.into()),
    };
    let (key, mut result) = (&args[2], keys.text(&args[3])?.unwrap_or_default().to_vec());
    for source in args.from(4) {
        fold(&mut result, keys.text(source)?.unwrap_or_default());
    }
    if name.as_bytes() == b"not" {
        result.iter_mut().for_each(|byte| *byte = !*byte);
    }
    reply.count(result.len());
    if result.is_empty() {
        keys.delete(key);
    } else {
        keys.put(Entry::boxed(key, Text::from(result).into(), None));
        keys.changed(Class::String, "set", key);
    }
    Ok(())
}
