//! The interpreter: its sandbox, its memory, and one run of Lua code in it.

use std::cell::Cell;

use mlua::{Function, Lua, LuaOptions, RegistryKey, StdLib, Table, Value, chunk::ChunkMode};

use super::{
    Script, api,
    bridge::{self, Passing, Word},
    call::Call,
    modules,
};
use crate::{clock::Moment, resp::Words};

const SANDBOX: &str = "=sandbox";
/// Less garbage than this is left to the incremental collector.
const SPARE_BYTES: usize = 8 << 20;

pub struct Engine {
    pub lua: Lua,
    pub globals: Table,
    set_loading: Function,
    error_handler: Function,
    limit: Cell<usize>,
    /// What was in use after the last full collection.
    live_bytes: Cell<usize>,
}

/// What the callbacks of running Lua code work on.
pub struct Run<'a> {
    pub task: Task<'a>,
    /// The longest text that Rust may build for the script, since Lua's own limit does not see it.
    pub most_bytes: usize,
    /// The error with which the script is being ended from outside.
    pub ended: Option<&'static str>,
    failure: Option<Failure>,
}

pub enum Task<'a> {
    Call(Call<'a>),
    /// The body of a library, which may only register functions.
    Load {
        deadline: Moment,
        functions: Vec<Script>,
    },
}

/// An error that the script did not catch.
pub struct Failure {
    pub text: String,
    /// Such as `@user_script:1`.
    pub place: Option<String>,
}

impl<'a> Run<'a> {
    pub fn new(task: Task<'a>, most_bytes: usize) -> Self {
        Self { task, most_bytes, ended: None, failure: None }
    }

    pub fn may_continue(&mut self) -> bool {
        self.ended = self.ended.or_else(|| match &mut self.task {
            Task::Call(call) => call.reason_to_end(),
            Task::Load { deadline, .. } => (Moment::now() > *deadline).then_some("ERR FUNCTION LOAD timeout"),
        });
        self.ended.is_none()
    }

    pub fn add_word(&mut self, word: Word<'_>) {
        if let Task::Call(call) = &mut self.task {
            call.add_word(word, self.most_bytes);
        }
    }
}

impl Engine {
    pub fn new() -> mlua::Result<Self> {
        let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH, LuaOptions::default())?;
        let modules = modules::all(&lua)?;
        modules.set("redis", api::for_calls(&lua)?)?;
        let is_ended = lua.create_function(|_, ()| Ok(bridge::with_run(|run| run.ended.is_some())))?;
        let parts = (modules, api::for_loading(&lua)?, lua.create_function(bridge::guarded)?, is_ended);
        let (globals, set_loading) = lua.load(include_str!("sandbox.lua")).set_name(SANDBOX).call(parts)?;
        let (error_handler, live_bytes) = (lua.create_function(note_failure)?, lua.used_memory().into());
        Ok(Self { lua, globals, set_loading, error_handler, limit: Cell::new(0), live_bytes })
    }

    pub fn limit(&self, bytes: usize) {
        // To mlua, 0 is no limit. It refuses only for an interpreter that it did not make.
        let bytes = bytes.max(1);
        if self.limit.replace(bytes) != bytes {
            let _ = self.lua.set_memory_limit(bytes);
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.lua.used_memory()
    }

    pub fn compile(&self, source: &[u8], name: &str) -> Result<RegistryKey, String> {
        let chunk = self.lua.load(source).set_name(name).set_mode(ChunkMode::Text);
        let compiled = chunk.into_function().and_then(|function| self.lua.create_registry_value(function));
        self.tidy();
        compiled.map_err(|cause| describe(&cause))
    }

    pub fn run(
        &self,
        run: &mut Run<'_>,
        function: &RegistryKey,
        passing: Passing<'_>,
        lists: [Words<'_>; 2],
    ) -> Result<Value, Failure> {
        let result =
            bridge::lend(run, || bridge::enter(&self.lua, (&self.error_handler, function), passing, lists));
        // Lua calls no handler when it is out of memory or of stack.
        let unhandled = |text| Failure { text: format!("ERR {text}"), place: None };
        let failure = match result {
            Ok((true, value)) if run.ended.is_none() => return Ok(value),
            Ok((_, value)) => run.failure.take().unwrap_or_else(|| unhandled(show(&self.lua, &value))),
            Err(cause) => unhandled(describe(&cause)),
        };
        Err(Failure { text: run.ended.map_or(failure.text, Into::into), ..failure })
    }

    /// Does `work` with the few globals that the body of a library sees.
    pub fn loading<R>(&self, work: impl FnOnce() -> R) -> Result<R, String> {
        self.set_loading.call::<()>(true).map_err(|cause| describe(&cause))?;
        let result = work();
        self.tidy();
        self.set_loading.call::<()>(false).map_err(|cause| describe(&cause))?;
        Ok(result)
    }

    /// Lua 5.1 does not collect when an allocation is refused, so one script's garbage could fail the next.
    pub fn tidy(&self) {
        let live = self.live_bytes.get();
        let spare = (2 * live).max(SPARE_BYTES).min(self.limit.get().saturating_sub(live) / 2);
        if self.used_bytes() > live + spare {
            self.collect();
        }
    }

    pub fn collect(&self) {
        // Collecting allocates a little, and that must not be refused.
        let _ = self.lua.set_memory_limit(0);
        self.lua.expire_registry_values();
        let _ = self.lua.gc_collect();
        let _ = self.lua.set_memory_limit(self.limit.get());
        self.live_bytes.set(self.used_bytes());
    }
}

/// Runs where the error was raised, while the script's line can still be told.
fn note_failure(lua: &Lua, error: Value) -> mlua::Result<()> {
    let text = match &error {
        Value::Table(table) => match table.raw_get("err")? {
            Value::String(text) => text.to_string_lossy(),
            _ => "ERR unknown error".into(),
        },
        other => format!("ERR {}", show(lua, other)),
    };
    let place = (1..8).find_map(|level| {
        lua.inspect_stack(level, |frame| {
            let source = frame.source().source.filter(|source| source != SANDBOX)?;
            Some(format!("{source}:{}", frame.current_line()?))
        })?
    });
    bridge::with_run(|run| run.failure = Some(Failure { text, place }));
    Ok(())
}

fn show(lua: &Lua, value: &Value) -> String {
    match (value, lua.coerce_string(value.clone())) {
        (_, Ok(Some(text))) => text.to_string_lossy(),
        (Value::Boolean(truth), _) => truth.to_string(),
        (Value::Error(cause), _) => describe(cause),
        _ => value.type_name().into(),
    }
}

/// Lua's own words for an error, without mlua's around them.
pub fn describe(error: &mlua::Error) -> String {
    match error {
        mlua::Error::SyntaxError { message, .. } => message.clone(),
        mlua::Error::MemoryError(_) => "not enough memory".into(),
        mlua::Error::CallbackError { cause, .. } => describe(cause),
        other => other.to_string(),
    }
}
