//! Scripts and functions: the sandbox, its bounds, and what a runaway can and cannot hold up.

use std::time::{Duration, Instant};

use crate::harness::{Client, Node, Reply, encode, eventually};

fn eval(client: &mut Client, script: &str) -> Reply {
    client.call(["EVAL", script, "0"])
}

#[track_caller]
fn assert_fails(reply: Reply, part: &str) {
    assert!(reply.is_error() && reply.text().contains(part), "{reply} is no error with {part:?}");
}

/// Starts a command that does not end. Returns its client, and another that has been told `BUSY`.
fn spin(node: &Node, words: &[&str]) -> (Client, Client) {
    let (mut runner, mut other) = (node.client(), node.client());
    runner.write(&encode(words)).unwrap();
    eventually("the server is busy", || other.run("PING").text().starts_with("BUSY"));
    (runner, other)
}

const IMPATIENT: &str = "--busy-reply-threshold 10";

#[test]
fn a_script_reaches_no_files_and_loads_no_bytecode() {
    let node = Node::start("");
    let mut client = node.client();
    for name in ["io", "os", "debug", "package", "require", "dofile", "loadfile", "newproxy", "getfenv"] {
        assert_fails(eval(&mut client, &format!("return {name}")), "nonexistent global variable");
        assert_fails(eval(&mut client, &format!("return loadstring('return {name}')()")), "nonexistent");
    }
    let dump = "local code = string.dump(function() return 1 end)";
    for load in ["loadstring(code)", "load(function() local all = code; code = nil; return all end)"] {
        let reply = eval(&mut client, &format!("{dump}; return select(2, {load})"));
        assert_eq!(reply, "binary chunks are not allowed");
    }
    let bytecode = eval(&mut client, &format!("{dump}; return code"));
    assert_fails(client.call([b"EVAL", bytecode.bytes(), b"0"]), "Error compiling script");
}

#[test]
fn a_script_leaves_nothing_behind_for_the_next() {
    let node = Node::start("");
    let mut client = node.client();
    for change in [
        "x = 1",
        "redis = nil",
        "redis.call = nil",
        "string.rep = nil",
        "rawset(_G, 'x', 1)",
        "table.insert(math, 1)",
        "setmetatable(_G, nil)",
        "getmetatable(_G).__index = {}",
        "getmetatable('').__index.rep = nil",
    ] {
        assert_fails(eval(&mut client, change), "Attempt to modify a readonly table");
    }
    assert_eq!(eval(&mut client, "redis.call('select', 1) return redis.call('set', 'k', 'v')"), "+OK");
    assert_eq!(client.run("EXISTS k"), ":0");
}

#[test]
fn a_script_that_wants_too_much_memory_fails_and_the_next_one_runs() {
    let node = Node::start("--script-max-memory 4mb");
    let mut client = node.client();
    let vast = "local t = {('x'):rep(1000)} for _ = 1, 15 do t = {t, t, t, t} end";
    for script in [
        "local t = {} for i = 1, 1e8 do t[i] = {i} end",
        "return ('x'):rep(1e8)",
        "local s, t = ('x'):rep(1e5), {} for i = 1, 100 do t[i] = s end redis.call('del', unpack(t))",
        &format!("{vast} return t"),
        &format!("{vast} return cjson.encode(t)"),
        &format!("{vast} return cmsgpack.pack(t)"),
    ] {
        assert_fails(eval(&mut client, script), "not enough memory");
        assert_eq!(eval(&mut client, "return #('y'):rep(5e5)"), ":500000", "after {script}");
    }
}

#[test]
fn deep_and_wide_values_give_errors() {
    let node = Node::start("");
    let mut client = node.client();
    for (script, error) in [
        ("local t = {} t[1] = t return cjson.encode(t)", "excessive nesting"),
        ("cjson.decode_max_depth(1e9) return cjson.decode(('['):rep(1e6))", "too many nested"),
        ("return cmsgpack.unpack(('\\145'):rep(1e6))", "Too many nested"),
        ("return cmsgpack.unpack(('\\161a'):rep(1e5))", "too many results"),
        ("return cmsgpack.pack(('a'):rep(7000):byte(1, -1))", "too many arguments"),
        ("return ('a'):rep(1e6):find(('a?'):rep(1e6))", "pattern too complex"),
        ("return unpack({}, -2^31, 2^31 - 1)", "too many results"),
        ("local function f() return 1 + f() end return f()", "stack overflow"),
        ("error({})", "unknown error"),
    ] {
        assert_fails(eval(&mut client, script), error);
    }
    let nested = eval(&mut client, "local t = {} t[1] = t return t");
    let innermost =
        std::iter::successors(Some(&nested), |it| (!it.is_error()).then(|| &it.items()[0])).last();
    assert_eq!(*innermost.unwrap(), "-ERR reached lua stack limit");
    let wide = "local t = {} for i = 1, 7990 do t[i] = 'k' .. i end return redis.call('del', unpack(t))";
    assert_eq!(eval(&mut client, wide), ":0");
}

#[test]
fn old_evaluated_scripts_are_dropped_but_loaded_ones_stay() {
    let node = Node::start("");
    let mut client = node.client();
    let loaded = client.call(["SCRIPT", "LOAD", "return 'loaded'"]).text();
    let script = |number| format!("return {number}");
    (0..1100).for_each(|number| drop(eval(&mut client, &script(number))));
    let [first, last] = [0, 1099].map(|n| sha1_smol::Sha1::from(script(n)).digest().to_string());
    assert_eq!(client.call(["SCRIPT", "EXISTS", &loaded, &first, &last]), "[:1, :0, :1]");
}

#[test]
fn a_runaway_is_killed_wherever_it_loops() {
    let node = Node::start(IMPATIENT);
    for body in [
        "spin()",
        "while true do pcall(spin) end",
        "while true do xpcall(spin, spin) end",
        "xpcall(error, spin)",
        "while true do coroutine.resume(coroutine.create(spin)) end",
        "coroutine.resume(coroutine.create(spin)) redis.call('set', 'k', 'v')",
    ] {
        let script = format!("local function spin() while true do end end {body}");
        let (mut runner, mut other) = spin(&node, &["EVAL", &script, "0"]);
        assert_fails(other.run("FUNCTION KILL"), "BUSY");
        assert_eq!(other.run("SCRIPT KILL"), "+OK");
        assert_fails(runner.read(), "Script killed by user");
        assert_eq!(eval(&mut other, "return redis.call('exists', 'k')"), ":0");
    }
}

#[test]
fn a_runaway_function_is_shown_and_killed() {
    let node = Node::start(IMPATIENT);
    let library = "#!lua name=lib\nredis.register_function('spin', function() while true do end end)";
    assert_eq!(node.client().call(["FUNCTION", "LOAD", library]), "lib");
    let (mut runner, mut other) = spin(&node, &["FCALL", "spin", "0"]);
    assert_eq!(other.run("FUNCTION STATS").items()[1].items()[3], "[FCALL, spin, 0]");
    assert_eq!(other.run("FUNCTION KILL"), "+OK");
    assert_fails(runner.read(), "Script killed by user");
}

#[test]
fn a_script_that_has_written_cannot_be_killed_but_the_server_can_stop() {
    let node = Node::start(IMPATIENT);
    let (mut runner, mut other) =
        spin(&node, &["EVAL", "redis.call('set', 'k', 'v') while true do end", "0"]);
    assert_fails(other.run("GET k"), "BUSY");
    assert_fails(other.run("SCRIPT KILL"), "UNKILLABLE");
    drop(node);
    assert!(runner.try_read().ok().is_none_or(|reply| reply.is_error()));
}

#[test]
fn a_full_server_refuses_only_a_first_write() {
    let node = Node::start("--maxmemory 1mb");
    let mut client = node.client();
    assert_eq!(client.run("SETRANGE big 2000000 x"), ":2000001");
    let set = "return redis.call('set', 'k', 'v')";
    assert_fails(eval(&mut client, set), "OOM");
    assert_fails(eval(&mut client, "#!lua\nreturn 1"), "OOM");
    assert_eq!(eval(&mut client, &format!("#!lua flags=allow-oom\n{set}")), "+OK");
    assert_eq!(eval(&mut client, &format!("redis.call('del', 'k') {set}")), "+OK");
}

#[test]
fn the_voter_answers_while_a_script_holds_the_server() {
    // Until the threshold the server's thread answers nobody, and after it the script can be killed.
    let node = Node::start("--busy-reply-threshold 3000");
    let (mut runner, began) = (node.client(), Instant::now());
    assert_eq!(runner.run("PING"), "+PONG");
    runner.write(&encode(["EVAL", "while true do end", "0"])).unwrap();
    while began.elapsed() < Duration::from_millis(200) {
        let mut coordinator = node.client();
        coordinator.write(b"VOTER 2\r\n").unwrap();
        assert_eq!(coordinator.read(), "+OK");
    }
    assert!(began.elapsed() < Duration::from_secs(3), "the voter waited for the script");
    assert_eq!(node.client().run("SCRIPT KILL"), "+OK");
    assert_fails(runner.read(), "Script killed by user");
}
