//! The command table against Redis 7.0's.

use std::collections::BTreeMap;

use super::Redis;
use crate::harness::{Client, Node, Reply};

/// The arity, flags and key range of each command and subcommand.
fn table(mut client: Client) -> BTreeMap<String, String> {
    let commands = client.run("COMMAND");
    let all = commands
        .items()
        .iter()
        .flat_map(|command| std::iter::once(command).chain(command.items()[9].items()));
    let facts = |command: &[Reply]| {
        let mut flags: Vec<String> = command[2].items().iter().map(Reply::text).collect();
        // These two follow from how Redis itself is built.
        flags.retain(|flag| flag != "no_mandatory_keys" && flag != "no_async_loading");
        format!("{} {flags:?} {:?}", command[1], &command[3..6])
    };
    all.map(|command| (command.items()[0].text(), facts(command.items()))).collect()
}

#[test]
fn every_command_has_the_arity_flags_and_keys_that_it_has_in_redis() {
    let (node, redis) = (Node::start(""), Redis::start());
    let (ours, theirs) = (table(node.client()), table(redis.client()));
    let own: Vec<&str> = ours.keys().filter(|name| !theirs.contains_key(*name)).map(String::as_str).collect();
    let authority =
        ["authority", "authority|forget", "authority|help", "authority|order", "authority|report"];
    assert_eq!(
        own,
        [
            &authority[..],
            &[
                "client|no-sync",
                "cluster|slot-stats",
                "cluster|trip",
                "delex",
                "delifeq",
                "fencedset",
                "voter",
                "waitaof"
            ]
        ]
        .concat()
    );
    let differing = ours
        .iter()
        .filter_map(|(name, facts)| Some((name, facts, theirs.get(name).filter(|wanted| *wanted != facts)?)));
    let differing: Vec<String> =
        differing.map(|(name, ours, theirs)| format!("{name}: {ours}, not {theirs}")).collect();
    assert!(differing.is_empty(), "{}", differing.join("\n"));
}
