//! Rust functions for scripts, which take their arguments and fail as Lua's own C functions do.

use mlua::{Function, IntoLuaMulti, Lua, LuaString, MultiValue, Table, Value};

use super::{
    bridge::{self, status},
    engine::describe,
};

pub type Native<T = Value> = Result<T, Raise>;

/// An error to raise in the script.
pub enum Raise {
    /// A string that begins with the script's line.
    Text(String),
    /// The same, blaming the argument at this position.
    Argument(usize, String),
    /// An error reply, as the table `{err = text}`.
    Reply(String),
}

impl From<&str> for Raise {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<mlua::Error> for Raise {
    fn from(cause: mlua::Error) -> Self {
        Self::Text(describe(&cause))
    }
}

/// What a function returns: one value, or several.
pub trait Results: IntoLuaMulti {
    fn one(value: Value) -> Self;
}

impl Results for Value {
    fn one(value: Value) -> Self {
        value
    }
}

impl Results for MultiValue {
    fn one(value: Value) -> Self {
        Self::from_vec(vec![value])
    }
}

/// Adds a function to a module.
pub fn define<R: Results>(
    lua: &Lua,
    module: &Table,
    name: &str,
    body: impl Fn(Arguments<'_>) -> Native<R> + 'static,
) -> mlua::Result<()> {
    module.raw_set(name, bridge::raising(lua, with_status(lua, body)?)?)
}

/// The inner function for [`bridge::raising`].
pub fn with_status<R: Results>(
    lua: &Lua,
    body: impl Fn(Arguments<'_>) -> Native<R> + 'static,
) -> mlua::Result<Function> {
    lua.create_function(move |lua, values| {
        let (status, error) = match body(Arguments { lua, values }) {
            Ok(results) => return Ok((status::RETURN, results)),
            Err(Raise::Text(text)) => (status::RAISE_WITH_LINE, string(lua, text)?),
            Err(Raise::Argument(position, text)) => (position as i32, string(lua, text)?),
            Err(Raise::Reply(text)) => (status::RAISE, tagged(lua, "err", string(lua, text)?)?),
        };
        Ok((status, R::one(error)))
    })
}

pub fn string(lua: &Lua, bytes: impl AsRef<[u8]>) -> mlua::Result<Value> {
    lua.create_string(bytes).map(Value::String)
}

/// A table of one field, which is how Lua holds the replies that it has no type for.
pub fn tagged(lua: &Lua, tag: &str, value: Value) -> mlua::Result<Value> {
    lua.create_table_from([(tag, value)]).map(Value::Table)
}

/// Lua 5.1 has only doubles, but mlua presents the whole ones as integers.
pub fn as_number(value: &Value) -> Option<f64> {
    match *value {
        Value::Integer(whole) => Some(whole as f64),
        Value::Number(number) => Some(number),
        _ => None,
    }
}

/// As Lua's `type` names it.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Integer(_) => "number",
        Value::LightUserData(_) | Value::Error(_) => "userdata",
        other => other.type_name(),
    }
}

/// Bounds a text built in Rust. A small table that holds another many times can stand for a vast one.
#[derive(Clone, Copy)]
pub struct Budget(usize);

impl Budget {
    pub fn of_run() -> Self {
        Self(bridge::with_run(|run| run.most_bytes).unwrap_or(0))
    }

    pub fn allows(self, bytes: usize) -> Native<()> {
        if bytes <= self.0 { Ok(()) } else { Err("not enough memory".into()) }
    }
}

/// Positions count from 1, as in Lua's messages.
pub struct Arguments<'a> {
    pub lua: &'a Lua,
    pub values: MultiValue,
}

impl Arguments<'_> {
    /// `None` if it is nil or missing.
    pub fn get(&self, position: usize) -> Option<&Value> {
        self.values.get(position - 1).filter(|value| !value.is_nil())
    }

    pub fn number(&self, position: usize) -> Native<f64> {
        let value = self.get(position).cloned().unwrap_or_default();
        self.lua.coerce_number(value)?.ok_or_else(|| self.mismatch(position, "number"))
    }

    pub fn number_or(&self, position: usize, default: f64) -> Native<f64> {
        self.get(position).map_or(Ok(default), |_| self.number(position))
    }

    pub fn string(&self, position: usize) -> Native<LuaString> {
        let value = self.get(position).cloned().unwrap_or_default();
        self.lua.coerce_string(value)?.ok_or_else(|| self.mismatch(position, "string"))
    }

    fn mismatch(&self, position: usize, expected: &str) -> Raise {
        let found = self.values.get(position - 1).map_or("no value", type_name);
        Raise::Argument(position, format!("{expected} expected, got {found}"))
    }
}
