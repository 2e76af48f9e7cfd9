//! `CONFIG`.

use std::collections::{BTreeMap, BTreeSet};

use super::OPERATOR;
use crate::{
    commands::{Command, Outcome, SYNTAX, quote},
    config::{self, Refusal},
    glob,
    resp::{Args, Replies},
    server::Server,
};

pub const COMMANDS: &[Command] = &[
    Command::parent("config"),
    Command::server("config|get", -3, OPERATOR, get),
    Command::server("config|resetstat", 2, OPERATOR, resetstat),
    Command::server("config|rewrite", 2, OPERATOR, rewrite),
    Command::server("config|set", -4, OPERATOR, set),
];

fn get(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let patterns: Vec<Vec<u8>> = args.from(2).map(<[u8]>::to_ascii_lowercase).collect();
    let mut found = BTreeMap::new();
    for (name, value) in server.config.values() {
        let names = config::names(name)
            .filter(|name| patterns.iter().any(|pattern| glob::matches(pattern, name.as_bytes())));
        found.extend(names.map(|name| (name, value.clone())));
    }
    // A name that is asked for in full comes back as it was spelt, since clients look it up that way.
    for word in args.from(2).map(quote) {
        if let Some(value) = found.remove(&word.to_ascii_lowercase()) {
            found.insert(word.into_owned(), value);
        }
    }
    reply.map(found.len());
    found.into_iter().flat_map(<[String; 2]>::from).for_each(|word| reply.bulk(word));
    Ok(())
}

/// Sets all or none.
fn set(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(SYNTAX.into());
    }
    let (mut config, mut seen) = (server.config.clone(), BTreeSet::new());
    for (word, value) in args.from(2).pairs() {
        let (word, name) = (quote(word), config::canonical(&quote(word)));
        let refused = |cause: &str| Err(Refusal::Value(cause.into()));
        let set = match std::str::from_utf8(value) {
            _ if config::is_fixed(&name) => refused("can't set immutable config"),
            _ if !seen.insert(name.clone()) => refused("duplicate parameter"),
            Ok(value) => config.set(&name, value),
            Err(_) => refused("argument is not UTF-8"),
        };
        set.map_err(|refusal| match refusal {
            Refusal::Unknown => {
                format!("ERR Unknown option or number of arguments for CONFIG SET - '{word}'")
            }
            Refusal::Unsupported(cause) | Refusal::Value(cause) => {
                format!("ERR CONFIG SET failed (possibly related to argument '{word}') - {cause}")
            }
        })?;
    }
    config.changed.extend(seen);
    config.log_inert(&server.config);
    server.config = config;
    server.apply_config();
    reply.ok();
    Ok(())
}

fn resetstat(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    server.stats.reset();
    server.keys.counts = Default::default();
    reply.ok();
    Ok(())
}

fn rewrite(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let path = server.config.file.as_ref().ok_or("ERR The server is running without a config file")?;
    server.config.rewrite(path).map_err(|cause| format!("ERR Rewriting config file: {cause}"))?;
    reply.ok();
    Ok(())
}
