//! `cmsgpack`: MessagePack, in which strings may hold any bytes.

use mlua::{Lua, MultiValue, Table, Value};
use rmp::{
    Marker,
    encode::{self, ByteBuf},
};

use super::{DEEPEST, add_result, array_shape, big_endian, signed};
use crate::scripting::native::{Arguments, Budget, Native, Raise, define, string};

/// A table nested deeper is packed as nil, which is how one that holds itself ends.
const DEEPEST_PACKED: usize = 16;

pub fn module(lua: &Lua) -> mlua::Result<Table> {
    let module = lua.create_table_from([("_NAME", "cmsgpack"), ("_VERSION", "lua-cmsgpack 0.4.0")])?;
    define(lua, &module, "pack", pack)?;
    define(lua, &module, "unpack", |args| unpack(&args, 0.0, 0.0))?;
    define(lua, &module, "unpack_one", |args| unpack(&args, 1.0, args.number_or(2, 0.0)?))?;
    define(lua, &module, "unpack_limit", |args| unpack(&args, args.number(2)?, args.number_or(3, 0.0)?))?;
    Ok(module)
}

fn pack(args: Arguments<'_>) -> Native {
    if args.values.is_empty() {
        return Err(Raise::Argument(0, "MessagePack pack needs input.".into()));
    }
    let (mut out, budget) = (ByteBuf::new(), Budget::of_run());
    args.values.iter().try_for_each(|value| write(&mut out, value, 0, budget))?;
    Ok(string(args.lua, out.as_slice())?)
}

/// Writing to a `ByteBuf` cannot fail.
fn write(out: &mut ByteBuf, value: &Value, depth: usize, budget: Budget) -> Native<()> {
    let length = |len: usize| u32::try_from(len).map_err(|_| Raise::from("too long for MessagePack"));
    match *value {
        Value::Boolean(truth) => _ = encode::write_bool(out, truth),
        Value::Integer(whole) => _ = encode::write_sint(out, whole),
        Value::Number(0.0) => _ = encode::write_sint(out, 0),
        Value::Number(number) if f64::from(number as f32) == number => {
            _ = encode::write_f32(out, number as f32)
        }
        Value::Number(number) => _ = encode::write_f64(out, number),
        Value::String(ref text) => {
            let _ = encode::write_str_len(out, length(text.as_bytes().len())?);
            out.as_mut_vec().extend_from_slice(&text.as_bytes());
        }
        Value::Table(ref table) if depth < DEEPEST_PACKED => match array_shape(table)? {
            Some((len, greatest)) if len == greatest => {
                let _ = encode::write_array_len(out, length(len)?);
                (1..=len).try_for_each(|index| write(out, &table.raw_get(index)?, depth + 1, budget))?;
            }
            _ => {
                let _ = encode::write_map_len(out, length(table.pairs::<Value, Value>().count())?);
                for pair in table.pairs() {
                    <[Value; 2]>::from(pair?)
                        .iter()
                        .try_for_each(|part| write(out, part, depth + 1, budget))?;
                }
            }
        },
        _ => _ = encode::write_nil(out),
    }
    budget.allows(out.as_slice().len())
}

/// With neither a limit nor an offset, all the values. Otherwise the next offset comes first, or -1 at the end.
fn unpack(args: &Arguments<'_>, limit: f64, offset: f64) -> Native<MultiValue> {
    let (bytes, limit, offset) = (args.string(1)?.as_bytes(), limit as i64, offset as i64);
    let len = bytes.len();
    if limit < 0 || offset < 0 {
        return Err(Raise::Text(format!(
            "Invalid request to unpack with offset of {offset} and limit of {len}."
        )));
    }
    let beyond = || Raise::Text(format!("Start offset {offset} greater than input length {len}."));
    let mut reader = Reader { lua: args.lua, input: bytes.get(offset as usize..).ok_or_else(beyond)? };
    let (mut results, wants_all) = (MultiValue::new(), limit == 0 && offset == 0);
    while !reader.input.is_empty() && (wants_all || results.len() < limit as usize) {
        add_result(&mut results, reader.value(0)?)?;
    }
    if !wants_all {
        let next = if reader.input.is_empty() { -1.0 } else { (len - reader.input.len()) as f64 };
        results.push_front(Value::Number(next));
    }
    Ok(results)
}

struct Reader<'a> {
    lua: &'a Lua,
    input: &'a [u8],
}

impl<'a> Reader<'a> {
    fn take(&mut self, len: u64) -> Native<&'a [u8]> {
        Ok(self.input.split_off(..len as usize).ok_or("Missing bytes in input.")?)
    }

    fn value(&mut self, depth: usize) -> Native {
        use Marker::*;
        if depth > DEEPEST {
            return Err("Too many nested data structures in input.".into());
        }
        let marker = Marker::from_u8(self.take(1)?[0]);
        let size = match marker {
            U8 | I8 | Str8 => 1,
            U16 | I16 | Str16 | Array16 | Map16 => 2,
            U32 | I32 | F32 | Str32 | Array32 | Map32 => 4,
            U64 | I64 | F64 => 8,
            _ => 0,
        };
        let number = match marker {
            FixPos(small) | FixStr(small) | FixArray(small) | FixMap(small) => small.into(),
            _ => big_endian(self.take(size)?),
        };
        Ok(match marker {
            Null => Value::Nil,
            True | False => Value::Boolean(marker == True),
            FixNeg(small) => Value::Number(small.into()),
            FixPos(_) | U8 | U16 | U32 | U64 => Value::Number(number as f64),
            I8 | I16 | I32 | I64 => Value::Number(signed(number, size as usize) as f64),
            F32 => Value::Number(f32::from_bits(number as u32).into()),
            F64 => Value::Number(f64::from_bits(number)),
            FixStr(_) | Str8 | Str16 | Str32 => string(self.lua, self.take(number)?)?,
            FixArray(_) | Array16 | Array32 | FixMap(_) | Map16 | Map32 => {
                let (table, is_map) = (self.lua.create_table()?, matches!(marker, FixMap(_) | Map16 | Map32));
                for index in 1..=number {
                    let key = if is_map { self.value(depth + 1)? } else { Value::Number(index as f64) };
                    table.raw_set(key, self.value(depth + 1)?)?;
                }
                Value::Table(table)
            }
            _ => return Err("Bad data format in input.".into()),
        })
    }
}
