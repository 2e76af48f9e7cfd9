//! `BITFIELD`: integers of any width at any bit of a string.

use super::{bit, offset, put_bit};
use crate::{
    collections::Text,
    commands::{Outcome, SYNTAX, parse, strings::extend},
    keyspace::Keyspace,
    resp::{Args, Replies, parse_integer},
};

const BAD_TYPE: &str =
    "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.";

#[derive(Clone, Copy)]
struct Field {
    start: usize,
    width: usize,
    is_signed: bool,
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64, Overflow),
    Add(i64, Overflow),
}

impl Field {
    fn parse(kind: &[u8], place: &[u8]) -> Outcome<Self> {
        let (is_signed, width) = match kind.split_first().map(|(sign, width)| (sign, parse_integer(width))) {
            Some((b'i', Some(width @ 1..=64))) => (true, width as usize),
            Some((b'u', Some(width @ 1..=63))) => (false, width as usize),
            _ => return Err(BAD_TYPE.into()),
        };
        let start =
            place.strip_prefix(b"#").map_or_else(|| offset(place, 1), |index| offset(index, width))?;
        Ok(Self { start, width, is_signed })
    }

    fn end(self) -> usize {
        self.start + self.width
    }

    /// The value in its range that has the same low bits.
    fn wrap(self, number: i128) -> i64 {
        let least = self.least();
        ((number - least).rem_euclid(1 << self.width) + least) as i64
    }

    fn least(self) -> i128 {
        if self.is_signed { -(1 << (self.width - 1)) } else { 0 }
    }

    fn fit(self, number: i128, overflow: Overflow) -> Option<i64> {
        let nearest = number.clamp(self.least(), self.least() + (1 << self.width) - 1);
        match overflow {
            Overflow::Wrap => Some(self.wrap(number)),
            Overflow::Fail if nearest != number => None,
            _ => Some(nearest as i64),
        }
    }

    fn read(self, text: &[u8]) -> i64 {
        self.wrap((self.start..self.end()).fold(0, |number, at| number << 1 | i128::from(bit(text, at))))
    }

    fn write(self, text: &mut [u8], number: i64) {
        (0..self.width).for_each(|shift| put_bit(text, self.end() - 1 - shift, number >> shift & 1 == 1));
    }
}

fn parse_actions(args: Args<'_>) -> Outcome<Vec<(Field, Action)>> {
    let (mut actions, mut overflow, mut words) = (Vec::new(), Overflow::Wrap, args.from(2));
    while let Some(word) = words.next() {
        let (name, left) = (parse::keyword(word), words.len());
        let mut next = || words.next().ok_or(SYNTAX);
        match (name.as_bytes(), left) {
            (b"get", 2..) => actions.push((Field::parse(next()?, next()?)?, Action::Get)),
            (name @ (b"set" | b"incrby"), 3..) => {
                let action = if name == b"set" { Action::Set } else { Action::Add };
                actions.push((Field::parse(next()?, next()?)?, action(parse::integer(next()?)?, overflow)));
            }
            (b"overflow", _) => {
                overflow = match parse::keyword(next()?).as_bytes() {
                    b"wrap" => Overflow::Wrap,
                    b"sat" => Overflow::Saturate,
                    b"fail" => Overflow::Fail,
                    _ => return Err("ERR Invalid OVERFLOW type specified".into()),
                };
            }
            _ => return Err(SYNTAX.into()),
        }
    }
    Ok(actions)
}

/// How long the string must be for the writes, if there are any.
fn needed_len(actions: &[(Field, Action)]) -> Option<usize> {
    let writes = actions.iter().filter(|(_, action)| !matches!(action, Action::Get));
    writes.map(|(field, _)| field.end().div_ceil(8)).max()
}

fn read_all(keys: &mut Keyspace, key: &[u8], actions: &[(Field, Action)], reply: &mut Replies) -> Outcome {
    let text = keys.text(key)?.unwrap_or_default();
    reply.array(actions.len());
    actions.iter().for_each(|(field, _)| reply.integer(field.read(text)));
    Ok(())
}

pub fn bitfield_ro(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let actions = parse_actions(args)?;
    if needed_len(&actions).is_some() {
        return Err("ERR BITFIELD_RO only supports the GET subcommand".into());
    }
    read_all(keys, &args[1], &actions, reply)
}

pub fn bitfield(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let actions = parse_actions(args)?;
    let Some(len) = needed_len(&actions) else { return read_all(keys, &args[1], &actions, reply) };
    let mut text = keys.edit_or_create::<Text>(&args[1])?;
    let (has_grown, mut is_written) = (len > text.len(), false);
    extend(&mut text, len)?;
    reply.array(actions.len());
    for (field, action) in actions {
        let before = field.read(&text);
        let after = match action {
            Action::Get => {
                reply.integer(before);
                continue;
            }
            Action::Set(number, overflow) if field.is_signed => field.fit(number.into(), overflow),
            // To an unsigned field, a negative number is a very large one.
            Action::Set(number, overflow) => field.fit((number as u64).into(), overflow),
            Action::Add(step, overflow) => field.fit(i128::from(before) + i128::from(step), overflow),
        };
        let Some(after) = after else {
            reply.null();
            continue;
        };
        field.write(&mut text, after);
        is_written |= has_grown || after != before;
        reply.integer(if matches!(action, Action::Set(..)) { before } else { after });
    }
    if is_written || has_grown {
        text.changed(if is_written { "setbit" } else { "" });
    }
    Ok(())
}
