//! `bit`: operations on 32-bit integers, as in LuaBitOp.

use mlua::{Lua, Table, Value};

use crate::scripting::native::{Arguments, Native, define, string};

type Unary = fn(u32) -> u32;
type Binary = fn(u32, u32) -> u32;

pub fn module(lua: &Lua) -> mlua::Result<Table> {
    let bit = lua.create_table()?;
    let unary: [(_, Unary); 3] = [("tobit", |x| x), ("bnot", |x| !x), ("bswap", u32::swap_bytes)];
    for (name, apply) in unary {
        define(lua, &bit, name, move |args| Ok(result(apply(bits(&args, 1)?))))?;
    }
    let folds: [(_, Binary); 3] = [("band", |x, y| x & y), ("bor", |x, y| x | y), ("bxor", |x, y| x ^ y)];
    for (name, apply) in folds {
        define(lua, &bit, name, move |args| {
            let mut rest = 2..=args.values.len();
            rest.try_fold(bits(&args, 1)?, |x, position| Ok(apply(x, bits(&args, position)?))).map(result)
        })?;
    }
    let shifts: [(_, Binary); 5] = [
        ("lshift", u32::wrapping_shl),
        ("rshift", u32::wrapping_shr),
        ("arshift", |x, by| (x as i32).wrapping_shr(by) as u32),
        ("rol", u32::rotate_left),
        ("ror", u32::rotate_right),
    ];
    for (name, apply) in shifts {
        define(lua, &bit, name, move |args| Ok(result(apply(bits(&args, 1)?, bits(&args, 2)?))))?;
    }
    define(lua, &bit, "tohex", tohex)?;
    Ok(bit)
}

/// Adding 2^52 + 2^51 rounds a number, and leaves it modulo 2^32 in the lowest bits.
fn bits(args: &Arguments<'_>, position: usize) -> Native<u32> {
    Ok((args.number(position)? + (3u64 << 51) as f64).to_bits() as u32)
}

fn result(bits: u32) -> Value {
    Value::Number((bits as i32).into())
}

/// A negative number of digits asks for capitals.
fn tohex(args: Arguments<'_>) -> Native {
    let (number, digits) = (bits(&args, 1)?, if args.values.len() < 2 { 8 } else { bits(&args, 2)? as i32 });
    let text = if digits < 0 { format!("{number:08X}") } else { format!("{number:08x}") };
    Ok(string(args.lua, &text[8 - digits.unsigned_abs().min(8) as usize..])?)
}
