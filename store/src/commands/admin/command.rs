//! `COMMAND`: the command table, as clients read it.

use super::ANY_TIME;
use crate::{
    commands::{self, Command, Keys, Listed, Outcome, SYNTAX, flags::*, parse},
    glob,
    keyspace::Keyspace,
    resp::{Args, Replies},
};

pub const COMMANDS: &[Command] = &[
    Command::data("command", -1, ANY_TIME, Keys::None, info),
    Command::data("command|count", 2, ANY_TIME, Keys::None, count),
    Command::data("command|docs", -2, ANY_TIME, Keys::None, docs),
    Command::data("command|getkeys", -4, ANY_TIME, Keys::None, getkeys),
    Command::data("command|getkeysandflags", -4, ANY_TIME, Keys::None, getkeys),
    Command::data("command|info", -2, ANY_TIME, Keys::None, info),
    Command::data("command|list", -2, ANY_TIME, Keys::None, list),
];

const FLAG_NAMES: [(Flags, &str); 16] = [
    (WRITE, "write"),
    (READONLY, "readonly"),
    (DENYOOM, "denyoom"),
    (ADMIN, "admin"),
    (PUBSUB, "pubsub"),
    (NOSCRIPT, "noscript"),
    (BLOCKING, "blocking"),
    (LOADING, "loading"),
    (STALE, "stale"),
    (SKIP_MONITOR, "skip_monitor"),
    (SKIP_SLOWLOG, "skip_slowlog"),
    (ASKING, "asking"),
    (FAST, "fast"),
    (NO_AUTH, "no_auth"),
    (NO_MULTI, "no_multi"),
    (ALLOW_BUSY, "allow_busy"),
];

fn top_level() -> impl Iterator<Item = &'static Listed> {
    commands::all().iter().filter(|command| !command.name.contains('|'))
}

/// Those that the words name, or all if there are none.
fn named(args: Args<'_>) -> Vec<Option<&'static Listed>> {
    let find = |word: &[u8]| {
        commands::all().iter().find(|command| command.name.as_bytes().eq_ignore_ascii_case(word))
    };
    if args.len() > 2 { args.from(2).map(find).collect() } else { top_level().map(Some).collect() }
}

fn count(_: &mut Keyspace, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(top_level().count());
    Ok(())
}

fn info(_: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let commands = named(args);
    reply.array(commands.len());
    for command in commands {
        match command {
            Some(command) => describe(command, reply),
            None => reply.null(),
        }
    }
    Ok(())
}

fn categories(command: &Listed) -> impl Iterator<Item = &'static str> {
    let family = match command.group {
        "generic" => Some("keyspace"),
        "sorted-set" => Some("sortedset"),
        "transactions" => Some("transaction"),
        "server" => None,
        group => Some(group),
    };
    let by_flag = [
        (READONLY, "read"),
        (WRITE, "write"),
        (ADMIN, "admin"),
        (ADMIN, "dangerous"),
        (BLOCKING, "blocking"),
    ];
    let by_flag = by_flag.into_iter().filter(|(flag, _)| command.is(*flag)).map(|(_, name)| name);
    by_flag.chain(family).chain([if command.is(FAST) { "fast" } else { "slow" }])
}

fn describe(command: &Listed, reply: &mut Replies) {
    reply.array(10);
    reply.bulk(command.name);
    reply.integer(command.arity.into());
    let (range, are_movable) = match command.keys {
        Keys::None => ([0; 3], false),
        Keys::Range { first, last, step } => ([first.into(), last.into(), step.into()], false),
        Keys::Counted { destination, .. } => ([destination.into(); 3], true),
        Keys::Search(_) if command.name == "migrate" => ([3, 3, 1], true),
        Keys::Search(_) => ([(command.group != "stream").into(); 3], true),
    };
    let flags = FLAG_NAMES.iter().filter(|(flag, _)| command.is(*flag)).map(|(_, name)| *name);
    reply.counted(Replies::set, |reply| {
        flags.chain(are_movable.then_some("movablekeys")).map(|flag| reply.status(flag)).count()
    });
    range.into_iter().for_each(|position| reply.integer(position));
    reply.counted(Replies::set, |reply| {
        categories(command).map(|name| reply.status(format!("@{name}"))).count()
    });
    // No tips and no key specifications: clients fall back on the range above, and on GETKEYS.
    reply.set(0);
    reply.set(0);
    reply.array(command.subcommands.len());
    command.subcommands().for_each(|subcommand| describe(subcommand, reply));
}

fn docs(_: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    document(named(args).into_iter().flatten(), reply);
    Ok(())
}

fn document(commands: impl Iterator<Item = &'static Listed>, reply: &mut Replies) {
    let commands: Vec<&Listed> = commands.collect();
    reply.map(commands.len());
    for command in commands {
        reply.bulk(command.name);
        reply.map(2 + usize::from(!command.subcommands.is_empty()));
        let summary =
            format!("See Redis's documentation of {}", command.name.replace('|', " ").to_uppercase());
        ["summary", &summary, "group", command.group].into_iter().for_each(|word| reply.bulk(word));
        if !command.subcommands.is_empty() {
            reply.bulk("subcommands");
            document(command.subcommands(), reply);
        }
    }
}

fn list(_: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let filter = match args.len() {
        2 => None,
        5 if args[2].eq_ignore_ascii_case(b"filterby") => {
            Some((parse::keyword(&args[3]), args[4].to_ascii_lowercase()))
        }
        _ => return Err(SYNTAX.into()),
    };
    let mut names = Vec::new();
    for command in commands::all() {
        let passes = match filter.as_ref().map(|(by, value)| (by.as_bytes(), value)) {
            None => true,
            Some((b"pattern", pattern)) => glob::matches(pattern, command.name.as_bytes()),
            Some((b"aclcat", category)) => categories(command).any(|name| name.as_bytes() == category),
            Some((b"module", _)) => false,
            Some(_) => return Err(SYNTAX.into()),
        };
        names.extend(passes.then_some(command.name));
    }
    reply.bulks(names);
    Ok(())
}

fn getkeys(_: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let words = args.slice(2..args.len());
    let command = commands::resolve(words).map_err(|(command, _)| match command {
        None => "ERR Invalid command specified",
        Some(_) => "ERR Invalid number of arguments specified for command",
    })?;
    if matches!(command.keys, Keys::None) {
        return Err("ERR The command has no key arguments".into());
    }
    let positions = command.keys.positions(words);
    if positions.is_empty() && !command.is(NESTS) {
        return Err("ERR Invalid arguments specified for command".into());
    }
    reply.array(positions.len());
    for at in positions {
        if args[1].eq_ignore_ascii_case(b"getkeys") {
            reply.bulk(&words[at]);
            continue;
        }
        // The table does not tell a command's keys apart, so each gets the widest access of any.
        let flags: &[&str] =
            if command.is(READONLY) { &["RO", "access"] } else { &["RW", "access", "update"] };
        reply.array(2);
        reply.bulk(&words[at]);
        reply.set(flags.len());
        flags.iter().for_each(|flag| reply.status(flag));
    }
    Ok(())
}
