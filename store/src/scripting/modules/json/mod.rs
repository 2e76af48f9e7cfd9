//! `cjson`. Its strings may hold any bytes and scripts match on its errors, so serde_json does not fit.

mod decode;
mod encode;

use std::{cell::Cell, ops::RangeInclusive, rc::Rc};

use mlua::{Lua, MultiValue, Table, Value};

use super::DEEPEST;
use crate::scripting::native::{Arguments, Native, Raise, define, string};

/// Each is a number. A switch is 0 for off and 1 for on; `invalid_out` may also be 2, for `null`.
#[derive(Default)]
struct Settings {
    sparse_as_object: Cell<usize>,
    sparse_ratio: Cell<usize>,
    sparse_safe: Cell<usize>,
    encode_depth: Cell<usize>,
    decode_depth: Cell<usize>,
    precision: Cell<usize>,
    keep_buffer: Cell<usize>,
    invalid_out: Cell<usize>,
    invalid_in: Cell<usize>,
}

enum Values {
    Switch(&'static [&'static str]),
    Within(RangeInclusive<usize>),
}

/// A setting, what it takes, and its default.
type Parameter = (fn(&Settings) -> &Cell<usize>, Values, usize);

const SWITCH: Values = Values::Switch(&["off", "on"]);
const COUNT: Values = Values::Within(0..=i32::MAX as usize);
const DEPTH: Values = Values::Within(1..=i32::MAX as usize);

static SETTERS: [(&str, &[Parameter]); 7] = [
    (
        "encode_sparse_array",
        &[
            (|it| &it.sparse_as_object, SWITCH, 0),
            (|it| &it.sparse_ratio, COUNT, 2),
            (|it| &it.sparse_safe, COUNT, 10),
        ],
    ),
    ("encode_max_depth", &[(|it| &it.encode_depth, DEPTH, DEEPEST)]),
    ("decode_max_depth", &[(|it| &it.decode_depth, DEPTH, DEEPEST)]),
    ("encode_number_precision", &[(|it| &it.precision, Values::Within(1..=14), 14)]),
    ("encode_keep_buffer", &[(|it| &it.keep_buffer, SWITCH, 1)]),
    ("encode_invalid_numbers", &[(|it| &it.invalid_out, Values::Switch(&["off", "on", "null"]), 0)]),
    ("decode_invalid_numbers", &[(|it| &it.invalid_in, SWITCH, 1)]),
];

/// Each instance, as `cjson.new` makes them, has settings of its own.
pub fn module(lua: &Lua) -> mlua::Result<Table> {
    let cjson = lua.create_table_from([("_NAME", "cjson"), ("_VERSION", "2.1.0")])?;
    cjson.set("null", Value::NULL)?;
    define(lua, &cjson, "new", |args| Ok(Value::Table(module(args.lua)?)))?;
    let settings = Rc::new(Settings::default());
    for &(name, parameters) in &SETTERS {
        parameters.iter().for_each(|(setting, _, default)| setting(&settings).set(*default));
        let settings = settings.clone();
        define(lua, &cjson, name, move |args| configure(&args, &settings, parameters))?;
    }
    let shared = settings.clone();
    define(lua, &cjson, "encode", move |args| encode::encode(args.lua, only(&args)?, &shared))?;
    define(lua, &cjson, "decode", move |args| {
        only(&args)?;
        decode::decode(args.lua, &args.string(1)?.as_bytes(), &settings)
    })?;
    Ok(cjson)
}

fn only<'a>(args: &'a Arguments<'_>) -> Native<&'a Value> {
    let only = args.values.front().filter(|_| args.values.len() == 1);
    only.ok_or_else(|| Raise::Argument(1, "expected 1 argument".into()))
}

/// Sets those that are given, and returns them all.
fn configure(args: &Arguments<'_>, settings: &Settings, parameters: &[Parameter]) -> Native<MultiValue> {
    if args.values.len() > parameters.len() {
        return Err(Raise::Argument(parameters.len() + 1, "found too many arguments".into()));
    }
    let configure_one = |((setting, values, _), position): (&Parameter, usize)| {
        let setting = setting(settings);
        match (values, args.get(position)) {
            (_, None) => {}
            (Values::Switch(_), Some(&Value::Boolean(on))) => setting.set(on.into()),
            (Values::Switch(names), _) => {
                let given = args.string(position)?.to_string_lossy();
                let unknown = || Raise::Argument(position, format!("invalid option '{given}'"));
                setting.set(names.iter().position(|name| *name == given).ok_or_else(unknown)?);
            }
            (Values::Within(range), _) => {
                let number =
                    usize::try_from(args.number(position)? as i64).ok().filter(|it| range.contains(it));
                let expected = format!("expected integer between {} and {}", range.start(), range.end());
                setting.set(number.ok_or(Raise::Argument(1, expected))?);
            }
        }
        Ok(match (values, setting.get()) {
            (Values::Switch(_), on @ (0 | 1)) => Value::Boolean(on == 1),
            (Values::Switch(names), other) => string(args.lua, names[other])?,
            (Values::Within(_), number) => Value::Number(number as f64),
        })
    };
    parameters.iter().zip(1..).map(configure_one).collect()
}
