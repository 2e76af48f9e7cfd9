//! Turns a command's reply into Lua values, and a script's result into a reply.

use mlua::{Lua, Table, Value};

use super::{
    engine::describe,
    native::{Native, as_number, string, tagged},
};
use crate::{
    commands::Outcome,
    resp::{Replies, parse_double, parse_integer},
};

/// A table may hold itself.
const DEEPEST: usize = 1000;

/// Takes one reply from the front of `input`.
pub fn read_reply(lua: &Lua, input: &mut &[u8]) -> Native {
    const MALFORMED: &str = "the command gave no reply that a script can read";
    let mut take = |len: Option<usize>| {
        let len = len.or_else(|| memchr::memchr(b'\r', input))?;
        input.split_off(..len + 2).map(|line| &line[..len])
    };
    let (&kind, line) = take(None).and_then(<[u8]>::split_first).ok_or(MALFORMED)?;
    let number = parse_integer(line);
    Ok(match (kind, number.and_then(|len| usize::try_from(len).ok())) {
        (b':', _) => Value::Number(number.ok_or(MALFORMED)? as f64),
        (b'$' | b'*', None) => Value::Boolean(false),
        (b'$', len) => string(lua, take(len).ok_or(MALFORMED)?)?,
        (b'+', _) => tagged(lua, "ok", string(lua, line)?)?,
        (b'-', _) => tagged(lua, "err", string(lua, line)?)?,
        (b'_', _) => Value::Nil,
        (b'#', _) => Value::Boolean(line == b"t"),
        (b',', _) => tagged(lua, "double", Value::Number(parse_double(line).unwrap_or(f64::NAN)))?,
        (b'(', _) => tagged(lua, "big_number", string(lua, line)?)?,
        (b'=', len @ Some(4..)) => {
            let text = take(len).ok_or(MALFORMED)?;
            let parts = [("format", string(lua, &text[..3])?), ("string", string(lua, &text[4..])?)];
            tagged(lua, "verbatim_string", Value::Table(lua.create_table_from(parts)?))?
        }
        (b'*', Some(len)) => {
            let items = lua.create_table_with_capacity(len, 0)?;
            for index in 1..=len {
                items.raw_seti(index, read_reply(lua, input)?)?;
            }
            Value::Table(items)
        }
        (b'%' | b'~', Some(len)) => {
            let items = lua.create_table_with_capacity(0, len)?;
            for _ in 0..len {
                let key = read_reply(lua, input)?;
                items.raw_set(
                    key,
                    if kind == b'%' { read_reply(lua, input)? } else { Value::Boolean(true) },
                )?;
            }
            tagged(lua, if kind == b'%' { "map" } else { "set" }, Value::Table(items))?
        }
        _ => return Err(MALFORMED.into()),
    })
}

/// `is_resp3` is the protocol that the script chose, which decides what its booleans mean.
pub fn write_result(value: Value, is_resp3: bool, most_bytes: usize, reply: &mut Replies) -> Outcome {
    let start = reply.bytes().len();
    let mut writer = Writer { most_len: start.saturating_add(most_bytes), is_resp3, reply };
    writer.value(&value, 0).map_err(|cause| format!("ERR {}", describe(&cause)))?;
    match &reply.bytes()[start..] {
        [b'-', text @ .., b'\r', b'\n'] => Err(String::from_utf8_lossy(text).into_owned().into()),
        _ => Ok(()),
    }
}

struct Writer<'a> {
    reply: &'a mut Replies,
    is_resp3: bool,
    most_len: usize,
}

impl Writer<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> mlua::Result<()> {
        match *value {
            Value::String(ref text) => self.reply.bulk(text.as_bytes()),
            Value::Integer(whole) => self.reply.integer(whole),
            // What C's conversion gives on x86, and so what clients have seen.
            Value::Number(number) if number.is_nan() || number.abs() >= i64::MAX as f64 => {
                self.reply.integer(i64::MIN);
            }
            Value::Number(number) => self.reply.integer(number as i64),
            Value::Boolean(truth) if self.is_resp3 && self.reply.is_resp3() => {
                self.reply.raw(if truth { b"#t\r\n" } else { b"#f\r\n" });
            }
            Value::Boolean(truth) if truth || self.is_resp3 => self.reply.integer(truth.into()),
            Value::Table(_) if depth == DEEPEST => self.reply.error("ERR reached lua stack limit"),
            Value::Table(ref table) => self.table(table, depth + 1)?,
            _ => self.reply.null(),
        }
        let fits = self.reply.bytes().len() <= self.most_len;
        if fits { Ok(()) } else { Err(mlua::Error::MemoryError(String::new())) }
    }

    fn table(&mut self, table: &Table, depth: usize) -> mlua::Result<()> {
        let field = |name: &str| table.raw_get::<Value>(name);
        if let Value::String(text) = field("err")? {
            self.reply.error(text.as_bytes());
        } else if let Value::String(text) = field("ok")? {
            self.reply.status(text.as_bytes());
        } else if let Some(number) = as_number(&field("double")?) {
            self.reply.double(number);
        } else if let Value::String(digits) = field("big_number")? {
            let digits = digits.to_string_lossy().replace(['\r', '\n'], " ");
            match self.reply.is_resp3() {
                true => self.reply.raw(format!("({digits}\r\n").as_bytes()),
                false => self.reply.bulk(digits),
            }
        } else if let Value::Table(parts) = field("verbatim_string")?
            && let (Value::String(format), Value::String(text)) =
                (parts.raw_get("format")?, parts.raw_get("string")?)
        {
            self.verbatim(&format.as_bytes(), &text.as_bytes());
        } else if let Value::Table(map) = field("map")? {
            self.reply.map(map.pairs::<Value, Value>().count());
            map.for_each(|key, value| self.value(&key, depth).and_then(|()| self.value(&value, depth)))?;
        } else if let Value::Table(set) = field("set")? {
            self.reply.set(set.pairs::<Value, Value>().count());
            set.for_each(|member, _: Value| self.value(&member, depth))?;
        } else {
            let len = table.sequence_values::<Value>().count();
            self.reply.array(len);
            (1..=len).try_for_each(|index| self.value(&table.raw_get(index)?, depth))?;
        }
        Ok(())
    }

    fn verbatim(&mut self, format: &[u8], text: &[u8]) {
        if !self.reply.is_resp3() {
            return self.reply.bulk(text);
        }
        let (header, format) = (format!("={}\r\n", text.len() + 4), [format, b"   "].concat());
        [header.as_bytes(), &format[..3], b":", text, b"\r\n"]
            .into_iter()
            .for_each(|part| self.reply.raw(part));
    }
}
