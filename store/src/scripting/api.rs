//! The `redis` table: one for running scripts, and a smaller one for the body of a library.

use mlua::{Lua, MultiValue, Table, Value};

use super::{
    Script, bridge,
    call::Call,
    convert,
    engine::Task,
    libraries::check_name,
    native::{Arguments, Budget, Native, Raise, define, string, tagged, with_status},
    sha1_hex,
    shebang::Flags,
};
use crate::{
    commands::{self, Stop},
    resp::{OwnedArgs, Protocol},
    server::REDIS_VERSION,
};

pub fn for_calls(lua: &Lua) -> mlua::Result<Table> {
    let redis = shared(lua)?;
    for (name, is_raised) in [("call", true), ("pcall", false)] {
        let inner = with_status(lua, move |args| run_command(args.lua, is_raised))?;
        redis.set(name, bridge::raising_with_words(lua, inner)?)?;
    }
    define(lua, &redis, "error_reply", |args| make_reply(&args, "err"))?;
    define(lua, &redis, "status_reply", |args| make_reply(&args, "ok"))?;
    define(lua, &redis, "sha1hex", sha1hex)?;
    define(lua, &redis, "setresp", setresp)?;
    define(lua, &redis, "set_repl", set_repl)?;
    define(lua, &redis, "acl_check_cmd", acl_check_cmd)?;
    // Effects are always what is replicated.
    define(lua, &redis, "replicate_commands", |_| Ok(Value::Boolean(true)))?;
    // What these two do in Redis outside a debugging session.
    define(lua, &redis, "breakpoint", |_| Ok(Value::Boolean(false)))?;
    define(lua, &redis, "debug", |_| Ok(MultiValue::new()))?;
    for (name, value) in [("NONE", 0), ("AOF", 1), ("SLAVE", 2), ("REPLICA", 2), ("ALL", 3)] {
        redis.set(format!("REPL_{name}"), value)?;
    }
    Ok(redis)
}

pub fn for_loading(lua: &Lua) -> mlua::Result<Table> {
    let redis = shared(lua)?;
    define(lua, &redis, "register_function", register_function)?;
    Ok(redis)
}

fn shared(lua: &Lua) -> mlua::Result<Table> {
    let redis = lua
        .create_table_from(["LOG_DEBUG", "LOG_VERBOSE", "LOG_NOTICE", "LOG_WARNING"].into_iter().zip(0..))?;
    let parts = REDIS_VERSION.split('.').filter_map(|part| part.parse::<u32>().ok());
    redis.set("REDIS_VERSION_NUM", parts.fold(0, |number, part| number << 8 | part))?;
    redis.set("REDIS_VERSION", REDIS_VERSION)?;
    define(lua, &redis, "log", log)?;
    Ok(redis)
}

fn refuse(text: &str) -> Raise {
    Raise::Reply(format!("ERR {text}"))
}

/// `work` is also told why the script is being ended, if it is.
fn with_call<R>(work: impl FnOnce(&mut Call<'_>, Option<&'static str>) -> Native<R>) -> Native<R> {
    let result = bridge::with_run(|run| match &mut run.task {
        Task::Call(call) => Some(work(call, run.ended)),
        Task::Load { .. } => None,
    });
    result.flatten().unwrap_or_else(|| Err(refuse("this can only be called inside a script invocation")))
}

fn run_command(lua: &Lua, is_raised: bool) -> Native {
    with_call(|call, ended| match call.run_command(is_raised, ended) {
        Err(Stop::Error(text)) if is_raised => Err(Raise::Reply(text.into())),
        Err(Stop::Error(text)) => Ok(tagged(lua, "err", string(lua, &*text)?)?),
        _ => convert::read_reply(lua, &mut call.reply.bytes()),
    })
}

fn make_reply(args: &Arguments<'_>, tag: &str) -> Native {
    let (Some(Value::String(text)), 1) = (args.get(1), args.values.len()) else {
        return Ok(tagged(args.lua, "err", string(args.lua, "ERR wrong number or type of arguments")?)?);
    };
    let text = text.as_bytes();
    let text = match text.strip_prefix(b"-").unwrap_or(&text) {
        _ if tag == "ok" => text.to_vec(),
        coded if coded.contains(&b' ') => coded.to_vec(),
        bare => [b"ERR ", bare].concat(),
    };
    Ok(tagged(args.lua, tag, string(args.lua, text)?)?)
}

fn sha1hex(args: Arguments<'_>) -> Native {
    if args.values.len() != 1 {
        return Err(refuse("wrong number of arguments"));
    }
    let digest = args.string(1).map_or_else(|_| sha1_hex(b""), |text| sha1_hex(&text.as_bytes()));
    Ok(string(args.lua, digest)?)
}

fn setresp(args: Arguments<'_>) -> Native<MultiValue> {
    let protocol = match (args.values.len(), args.number(1).map(|version| version as i64)) {
        (1, Ok(2)) => Protocol::Resp2,
        (1, Ok(3)) => Protocol::Resp3,
        (1, _) => return Err(refuse("RESP version must be 2 or 3.")),
        _ => return Err(refuse("redis.setresp() requires one argument.")),
    };
    with_call(|call, _| {
        call.reply.protocol = protocol;
        Ok(MultiValue::new())
    })
}

/// One stream feeds both the AOF and the replicas, so a write that goes to either goes to both.
fn set_repl(args: Arguments<'_>) -> Native<MultiValue> {
    if args.values.len() != 1 {
        return Err(refuse("redis.set_repl() requires two arguments."));
    }
    let targets @ 0..=3 = args.number(1).unwrap_or(0.0) as i64 else {
        return Err(refuse("Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE."));
    };
    with_call(|call, _| {
        call.is_recorded = targets != 0;
        Ok(MultiValue::new())
    })
}

/// The one user may run every command that exists.
fn acl_check_cmd(args: Arguments<'_>) -> Native {
    let name =
        args.string(1).map_err(|_| refuse("Please specify at least one argument for this redis lib call"))?;
    let words: OwnedArgs =
        [name].into_iter().chain(args.string(2).ok()).map(|word| word.as_bytes()).collect();
    match commands::resolve(words.args()) {
        Err((None, _)) => Err(refuse("Invalid command passed to redis.acl_check_cmd()")),
        _ => Ok(Value::Boolean(true)),
    }
}

fn log(args: Arguments<'_>) -> Native<MultiValue> {
    if args.values.len() < 2 {
        return Err(refuse("redis.log() requires two arguments or more."));
    }
    let level = args.number(1).map_err(|_| refuse("First argument must be a number (log level)."))?;
    let (mut line, budget) = (String::new(), Budget::of_run());
    for part in (2..=args.values.len()).filter_map(|position| args.string(position).ok()) {
        line.extend([" ", &part.to_string_lossy()]);
        budget.allows(line.len())?;
    }
    match level as i64 {
        0 => tracing::trace!("script:{line}"),
        1 => tracing::debug!("script:{line}"),
        2 => tracing::info!("script:{line}"),
        3 => tracing::warn!("script:{line}"),
        _ => return Err(refuse("Invalid debug level.")),
    }
    Ok(MultiValue::new())
}

fn register_function(args: Arguments<'_>) -> Native<MultiValue> {
    let script = match (args.values.len(), args.get(1), args.get(2)) {
        (1, Some(Value::Table(named)), _) => read_named(args.lua, named)?,
        (1, ..) => {
            return Err(refuse(
                "calling redis.register_function with a single argument is only applicable to Lua table \
                (representing named arguments).",
            ));
        }
        (2, Some(Value::String(name)), Some(callback @ Value::Function(_))) => Script {
            name: name.to_string_lossy(),
            description: None,
            flags: Some(Flags::default()),
            function: args.lua.create_registry_value(callback)?,
        },
        (2, Some(Value::String(_)), _) => {
            return Err(refuse("second argument to redis.register_function must be a function"));
        }
        (2, ..) => return Err(refuse("first argument to redis.register_function must be a string")),
        _ => return Err(refuse("wrong number of arguments to redis.register_function")),
    };
    check_name(&script.name).map_err(|text| Raise::Reply(text.into()))?;
    let added = bridge::with_run(|run| {
        let Task::Load { functions, .. } = &mut run.task else { return None };
        if functions.iter().any(|other| other.name.eq_ignore_ascii_case(&script.name)) {
            return Some(Err(refuse("Function already exists in the library")));
        }
        // The copies of its texts are outside Lua's own limit.
        let bytes = script.name.len() + script.description.as_ref().map_or(0, Vec::len);
        let left = run.most_bytes.checked_sub(bytes);
        run.most_bytes = left.unwrap_or(0);
        functions.push(script);
        Some(left.map(|_| MultiValue::new()).ok_or_else(|| refuse("not enough memory")))
    });
    let elsewhere = || Err(refuse("redis.register_function can only be called on FUNCTION LOAD command"));
    added.flatten().unwrap_or_else(elsewhere)
}

fn read_named(lua: &Lua, named: &Table) -> Native<Script> {
    let (mut name, mut callback, mut description, mut flags) = (None, None, None, Flags::default());
    let wrong =
        |key, kind| refuse(&format!("{key} argument given to redis.register_function must be a {kind}"));
    for pair in named.pairs::<Value, Value>() {
        let (Value::String(key), value) = pair? else {
            return Err(refuse("unknown argument given to redis.register_function"));
        };
        match (key.to_string_lossy().to_ascii_lowercase().as_str(), value) {
            ("function_name", Value::String(text)) => name = Some(text.to_string_lossy()),
            ("description", Value::String(text)) => description = Some(text.as_bytes().to_vec()),
            ("callback", Value::Function(function)) => callback = Some(function),
            ("flags", Value::Table(names)) => {
                for name in names.sequence_values::<Value>() {
                    let known = name?.as_string().and_then(|name| flags.with(&name.as_bytes()));
                    flags = known.ok_or_else(|| refuse("unknown flag given"))?;
                }
            }
            (key @ ("function_name" | "description"), _) => return Err(wrong(key.to_owned(), "string")),
            ("callback", _) => return Err(wrong("callback".into(), "function")),
            ("flags", _) => {
                return Err(refuse(
                    "flags argument to redis.register_function must be a table representing function flags",
                ));
            }
            _ => return Err(refuse("unknown argument given to redis.register_function")),
        }
    }
    let name = name.ok_or_else(|| refuse("redis.register_function must get a function name argument"))?;
    let callback = callback.ok_or_else(|| refuse("redis.register_function must get a callback argument"))?;
    Ok(Script { name, description, flags: Some(flags), function: lua.create_registry_value(callback)? })
}
