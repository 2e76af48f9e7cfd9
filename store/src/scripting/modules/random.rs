//! `math.random` on POSIX's `lrand48`, so that a seed gives the numbers that it gives in Redis.

use std::{cell::Cell, rc::Rc};

use mlua::{Lua, MultiValue, Table, Value};

use crate::scripting::native::{Arguments, Native, Raise, define};

fn seeded(seed: u32) -> u64 {
    u64::from(seed) << 16 | 0x330E
}

pub fn module(lua: &Lua) -> mlua::Result<Table> {
    let (module, state) = (lua.create_table()?, Rc::new(Cell::new(seeded(0x1234_ABCD))));
    let shared = state.clone();
    define(lua, &module, "random", move |args| random(&args, &shared))?;
    define(lua, &module, "randomseed", move |args| {
        state.set(seeded(args.number(1)? as i64 as u32));
        Ok(MultiValue::new())
    })?;
    Ok(module)
}

fn random(args: &Arguments<'_>, state: &Cell<u64>) -> Native {
    state.set(state.get().wrapping_mul(0x5_DEEC_E66D).wrapping_add(11) % (1 << 48));
    let fraction = ((state.get() >> 17) % i32::MAX as u64) as f64 / f64::from(i32::MAX);
    let (least, most) = match args.values.len() {
        0 => return Ok(Value::Number(fraction)),
        1 => (1.0, args.number(1)?.trunc()),
        2 => (args.number(1)?.trunc(), args.number(2)?.trunc()),
        _ => return Err("wrong number of arguments".into()),
    };
    if least > most {
        return Err(Raise::Argument(args.values.len(), "interval is empty".into()));
    }
    Ok(Value::Number((fraction * (most - least + 1.0)).floor() + least))
}
