//! The little of scripting that mlua's safe interface cannot do.
//!
//! - Callbacks are made once and live as long as the interpreter, so the server is lent to them by pointer.
//! - Scripts expect errors as plain strings and tables, with their own line in them. mlua raises userdata, and
//!   a wrapper in Lua would lose the line to a tail call.
//! - mlua panics when it holds some 8,000 values at once, and a command may have as many words.
//!
//! Lua raises an error with `longjmp`, so no function here has a value with a destructor alive when it calls
//! Lua. Each uses fewer than the 20 stack slots that Lua guarantees it.

use std::{
    cell::Cell,
    ffi::{CStr, c_int},
    ptr::NonNull,
    slice,
};

use mlua::{Function, Lua, RegistryKey, Table, Value, ffi::*};

use super::engine::Run;
use crate::resp::Words;

/// The most arguments or results of a Rust function, other than a command's words.
pub const MOST_VALUES: usize = 4000;
/// Lua's matcher recurses once for each item of a pattern, without a limit of its own.
const LONGEST_PATTERN: usize = 32 << 10;
/// So many instructions run between two looks at the clock.
const HOOK_PERIOD: c_int = 2000;

/// The first result of a function under [`raising`]. A status from 0 up blames that argument.
pub mod status {
    pub const RETURN: i32 = -1;
    pub const RAISE: i32 = -2;
    pub const RAISE_WITH_LINE: i32 = -3;
}

thread_local! {
    static LENT: Cell<Option<NonNull<Run<'static>>>> = const { Cell::new(None) };
}

/// Lets [`with_run`] reach `run` while `work` lasts.
pub fn lend<R>(run: &mut Run<'_>, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<NonNull<Run<'static>>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            LENT.set(self.0);
        }
    }
    let _restore = Restore(LENT.replace(Some(NonNull::from(run).cast())));
    work()
}

/// `None` if nothing is lent, or it is in use.
pub fn with_run<R>(work: impl FnOnce(&mut Run<'_>) -> R) -> Option<R> {
    let mut run = LENT.take()?;
    // SAFETY: `lend` holds the only other borrow, unused, for as long as the pointer is set. It is taken out
    // meanwhile, so this is the only reference, and `work` must accept any lifetime, so it can keep nothing.
    let result = work(unsafe { run.as_mut() });
    LENT.set(Some(run));
    Some(result)
}

/// Where a script finds its keys and arguments.
pub enum Passing<'a> {
    Globals(&'a Table),
    Parameters,
}

/// Calls `function` until it ends or [`Run::may_continue`] says no. Returns whether it succeeded, and its
/// result or what `handler` made of its error.
pub fn enter(
    lua: &Lua,
    (handler, function): (&Function, &RegistryKey),
    passing: Passing<'_>,
    lists: [Words<'_>; 2],
) -> mlua::Result<(bool, Value)> {
    const NAMES: [&CStr; 2] = [c"KEYS", c"ARGV"];
    let (globals, parameters) =
        if let Passing::Globals(table) = passing { (Some(table), 0) } else { (None, 2) };
    // SAFETY: `exec_raw` protects the closure, and puts the three values at 1, 2 and 3. The first is used as a
    // table only if it is one.
    unsafe {
        lua.exec_raw((globals, handler, function), |state| {
            for (words, name) in lists.into_iter().zip(NAMES) {
                lua_createtable(state, words.len() as c_int, 0);
                for (word, index) in words.zip(1..) {
                    lua_pushlstring_(state, word.as_ptr().cast(), word.len());
                    lua_rawseti_(state, -2, index);
                }
                if globals.is_some() {
                    lua_setfield(state, 1, name.as_ptr());
                }
            }
            lua_sethook(state, Some(hook), LUA_MASKCOUNT, HOOK_PERIOD);
            let succeeded = lua_pcall(state, parameters, 1, 2) == LUA_OK;
            lua_sethook(state, None, 0, 0);
            for name in NAMES.iter().filter(|_| globals.is_some()) {
                lua_pushnil(state);
                lua_setfield(state, 1, name.as_ptr());
            }
            lua_remove(state, 1);
            lua_pushboolean(state, succeeded.into());
            lua_replace(state, 1);
        })
    }
}

/// Coroutines inherit it. Once the script is to end, every instruction fails, so `pcall` cannot keep it alive.
unsafe extern "C-unwind" fn hook(state: *mut lua_State, _: *mut lua_Debug) {
    if with_run(|run| run.may_continue()) == Some(false) {
        // SAFETY: a count hook may raise an error.
        unsafe {
            lua_sethook(state, Some(hook), LUA_MASKCOUNT, 1);
            lua_pushliteral(state, c"the script was ended");
            lua_error(state)
        }
    }
}

/// Makes a function that returns or raises what `inner` returns after its [`status`].
pub fn raising(lua: &Lua, inner: Function) -> mlua::Result<Function> {
    // SAFETY: the one upvalue is on the stack.
    unsafe { lua.exec_raw(inner, |state| lua_pushcclosure(state, call_inner, 1)) }
}

/// As [`raising`], but the arguments go to [`Run::add_word`], and `inner` gets none.
pub fn raising_with_words(lua: &Lua, inner: Function) -> mlua::Result<Function> {
    // SAFETY: the one upvalue is on the stack.
    unsafe { lua.exec_raw(inner, |state| lua_pushcclosure(state, take_words, 1)) }
}

unsafe extern "C-unwind" fn call_inner(state: *mut lua_State) -> c_int {
    // SAFETY: Lua calls this as a closure with one upvalue. A result that is missing reads as 0 or null.
    unsafe {
        let arguments = lua_gettop(state);
        if arguments as usize > MOST_VALUES {
            return luaL_error(state, c"too many arguments".as_ptr());
        }
        lua_pushvalue(state, lua_upvalueindex(1));
        lua_insert(state, 1);
        lua_call(state, arguments, LUA_MULTRET);
        match lua_tonumber(state, 1) as c_int {
            status::RETURN => lua_gettop(state) - 1,
            status::RAISE => lua_error(state),
            status::RAISE_WITH_LINE => luaL_error(state, c"%s".as_ptr(), lua_tostring(state, 2)),
            argument => luaL_argerror(state, argument, lua_tostring(state, 2)),
        }
    }
}

/// An argument of `redis.call`.
pub enum Word<'a> {
    Text(&'a [u8]),
    Number(f64),
    Other,
}

unsafe extern "C-unwind" fn take_words(state: *mut lua_State) -> c_int {
    // SAFETY: a string's bytes stay in place while it is on the stack, and reading it raises no error.
    unsafe {
        with_run(|run| {
            for at in 1..=lua_gettop(state) {
                run.add_word(match lua_type(state, at) {
                    LUA_TSTRING => {
                        let mut len = 0;
                        let start = lua_tolstring(state, at, &mut len);
                        Word::Text(slice::from_raw_parts(start.cast(), len))
                    }
                    LUA_TNUMBER => Word::Number(lua_tonumber(state, at)),
                    _ => Word::Other,
                });
            }
        });
        lua_settop(state, 0);
        call_inner(state)
    }
}

/// Makes a function that checks its arguments and then is `original`, a C function without upvalues. `check`
/// is `pattern`, `range`, or a table whose keys are the tables that the first argument must not be.
pub fn guarded(lua: &Lua, (original, check): (Function, Value)) -> mlua::Result<Function> {
    let guard: lua_CFunction = match &check {
        Value::Table(_) => guard_table,
        Value::String(name) if name == "pattern" => guard_pattern,
        _ => guard_range,
    };
    // SAFETY: the two upvalues are on the stack.
    unsafe { lua.exec_raw((original, check), |state| lua_pushcclosure(state, guard, 2)) }
}

unsafe extern "C-unwind" fn guard_table(state: *mut lua_State) -> c_int {
    // SAFETY: the second upvalue is a table, and the first argument is read only if there is one.
    unsafe {
        if lua_type(state, 1) == LUA_TTABLE {
            lua_pushvalue(state, 1);
            if lua_rawget(state, lua_upvalueindex(2)) != LUA_TNIL {
                lua_pushliteral(state, c"Attempt to modify a readonly table");
                lua_error(state);
            }
            lua_pop(state, 1);
        }
        proceed_unless(state, false, c"")
    }
}

unsafe extern "C-unwind" fn guard_pattern(state: *mut lua_State) -> c_int {
    // SAFETY: the length is read only of a string.
    unsafe {
        let is_long = lua_type(state, 2) == LUA_TSTRING && lua_objlen(state, 2) > LONGEST_PATTERN;
        proceed_unless(state, is_long, c"pattern too complex")
    }
}

/// `unpack` subtracts its bounds as 32-bit integers, and trusts the difference.
unsafe extern "C-unwind" fn guard_range(state: *mut lua_State) -> c_int {
    // SAFETY: an argument that is missing reads as 0.
    unsafe {
        let is_near = |at| lua_tonumber(state, at).abs() < f64::from(1 << 30);
        proceed_unless(state, !is_near(2) || !is_near(3), c"too many results to unpack")
    }
}

/// The original runs in the guard's own frame, so its errors name the script's line and the function.
unsafe fn proceed_unless(state: *mut lua_State, refused: bool, error: &CStr) -> c_int {
    // SAFETY: the caller is a closure made by `guarded`.
    unsafe {
        match lua_tocfunction(state, lua_upvalueindex(1)) {
            Some(original) if !refused => original(state),
            _ => luaL_error(state, error.as_ptr()),
        }
    }
}
