//! `FCALL` and `FUNCTION`. Libraries are data, so changing them is a write.

use std::mem;

use super::{
    BAD_PAYLOAD, Command, Outcome,
    databases::is_flush_mode,
    flags::*,
    parse::keyword,
    quote,
    scripts::{KEYS, READS, RUNS, kill, request},
    subcommand_syntax,
};
use crate::{
    glob,
    rdb::{self, Reader, Writer},
    resp::{Args, Replies, parse_integer},
    scripting::{Libraries, Library},
    server::Server,
};

const ENGINE: &str = "LUA";

pub const COMMANDS: &[Command] = &[
    Command::server("fcall", -3, RUNS, fcall::<false>).with_keys(KEYS),
    Command::server("fcall_ro", -3, READS, fcall::<true>).with_keys(KEYS),
    Command::parent("function"),
    Command::server("function|delete", 3, NOSCRIPT | WRITE, delete),
    Command::server("function|dump", 2, NOSCRIPT, dump),
    Command::server("function|flush", -2, NOSCRIPT | WRITE, flush),
    Command::server("function|kill", 2, NOSCRIPT | ALLOW_BUSY, kill::<true>),
    Command::server("function|list", -2, NOSCRIPT, list),
    Command::server("function|load", -3, NOSCRIPT | WRITE | DENYOOM, load),
    Command::server("function|restore", -3, NOSCRIPT | WRITE | DENYOOM, restore),
    Command::server("function|stats", 2, NOSCRIPT | ALLOW_BUSY, stats),
];

fn fcall<const READ_ONLY: bool>(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let function = server.scripting.libraries.function(&args[1]).ok_or("ERR Function not found")?;
    let keys = parse_integer(&args[2]).ok_or("ERR Bad number of keys provided")?;
    server.run_script(&function, request(args, keys, true, READ_ONLY)?, reply)
}

fn load(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let last = args.len() - 1;
    if let Some(option) = args.slice(2..last).from(0).find(|option| !option.eq_ignore_ascii_case(b"replace"))
    {
        return Err(format!("ERR Unknown option given: {}", quote(option)).into());
    }
    reply.bulk(server.scripting.load_library(&args[last], last > 2, server.config.script_max_memory)?);
    server.keys.effects.changes += 1;
    Ok(())
}

fn delete(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if !server.scripting.libraries.remove(&String::from_utf8_lossy(&args[2])) {
        return Err("ERR Library not found".into());
    }
    after_removal(server, reply)
}

fn flush(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if !is_flush_mode(args.from(2)) {
        return Err("ERR FUNCTION FLUSH only supports SYNC|ASYNC option".into());
    }
    mem::take(&mut server.scripting.libraries);
    after_removal(server, reply)
}

fn dump(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let mut payload = Vec::new();
    for library in server.scripting.libraries.iter() {
        payload.push(rdb::FUNCTION);
        payload.put_string(&library.source);
    }
    reply.bulk(rdb::seal(payload));
    Ok(())
}

/// Restores all of the payload's libraries, or none.
fn restore(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if args.len() > 4 {
        return Err(subcommand_syntax(args));
    }
    let (mut libraries, may_replace) = match keyword(args.get(3).unwrap_or(b"append")).as_bytes() {
        b"append" => (server.scripting.libraries.clone(), false),
        b"replace" => (server.scripting.libraries.clone(), true),
        b"flush" => (Libraries::default(), false),
        _ => {
            return Err(
                "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.".into()
            );
        }
    };
    let restored = compile_payload(server, &args[2])?;
    // All go first, since a function may have moved from one library to another.
    for library in &restored {
        if libraries.remove(&library.name) && !may_replace {
            return Err(format!("ERR Library {} already exists", library.name).into());
        }
    }
    restored.into_iter().try_for_each(|library| libraries.insert(library))?;
    server.scripting.libraries = libraries;
    after_removal(server, reply)
}

fn compile_payload(server: &Server, payload: &[u8]) -> Outcome<Vec<Library>> {
    let body = rdb::unseal(payload).ok_or(BAD_PAYLOAD)?;
    let (mut reader, mut buffer, mut libraries) = (Reader::new(body), Vec::new(), Vec::new());
    let mut memory = server.config.script_max_memory;
    while let Ok(kind) = reader.byte() {
        if kind != rdb::FUNCTION {
            return Err("ERR given type is not a function".into());
        }
        let source = reader.string(&mut buffer).map_err(|_| "ERR Failed loading library payload")?;
        libraries.push(server.scripting.compile_library(source, memory)?);
        memory = memory.saturating_sub(source.len());
    }
    Ok(libraries)
}

fn after_removal(server: &mut Server, reply: &mut Replies) -> Outcome {
    server.scripting.collect_garbage();
    server.keys.effects.changes += 1;
    reply.ok();
    Ok(())
}

fn list(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (mut words, mut with_code, mut pattern) = (args.from(2), false, None);
    while let Some(word) = words.next() {
        match keyword(word).as_bytes() {
            b"withcode" if !with_code => with_code = true,
            b"libraryname" if pattern.is_none() => {
                pattern =
                    Some(words.next().ok_or("ERR library name argument was not given")?.to_ascii_lowercase());
            }
            _ => return Err(format!("ERR Unknown argument {}", quote(word)).into()),
        }
    }
    let is_wanted = |library: &&Library| {
        pattern
            .as_ref()
            .is_none_or(|pattern| glob::matches(pattern, library.name.to_ascii_lowercase().as_bytes()))
    };
    let libraries: Vec<_> = server.scripting.libraries.iter().filter(is_wanted).collect();
    reply.array(libraries.len());
    libraries.into_iter().for_each(|library| describe(library, with_code, reply));
    Ok(())
}

fn describe(library: &Library, with_code: bool, reply: &mut Replies) {
    reply.map(3 + usize::from(with_code));
    ["library_name", &library.name, "engine", ENGINE, "functions"].iter().for_each(|text| reply.bulk(text));
    reply.array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        ["name", &function.name, "description"].iter().for_each(|text| reply.bulk(text));
        reply.bulk_or_null(function.description.as_ref());
        reply.bulk("flags");
        let flags = function.flags.unwrap_or_default().names();
        reply.set(flags.len());
        flags.iter().for_each(|flag| reply.status(flag));
    }
    if with_code {
        reply.bulk("library_code");
        reply.bulk(&library.source);
    }
}

fn stats(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.map(2);
    reply.bulk("running_script");
    match &server.scripting.busy {
        None => reply.null(),
        Some(busy) if !busy.is_function => return Err(busy.error().into()),
        Some(busy) => {
            reply.map(3);
            ["name", &busy.name, "command"].iter().for_each(|text| reply.bulk(text));
            reply.bulks(busy.command.args().from(0));
            reply.bulk("duration_ms");
            reply.integer((server.clock - busy.began).as_millis() as i64);
        }
    }
    let libraries = &server.scripting.libraries;
    reply.bulk("engines");
    reply.map(1);
    reply.bulk(ENGINE);
    reply.map(2);
    for (name, count) in
        [("libraries_count", libraries.iter().len()), ("functions_count", libraries.function_count())]
    {
        reply.bulk(name);
        reply.count(count);
    }
    Ok(())
}
