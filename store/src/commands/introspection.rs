//! Commands that describe the server.

use std::sync::atomic::Ordering;

use super::{
    Call, Outcome,
    table::{self, COMMANDS, Command},
};
use crate::{clock::Moment, resp::Replies};

/// The version of Redis whose behaviour the commands follow.
pub const REDIS_VERSION: &str = "7.0.15";

pub fn command_count(call: &mut Call<'_>) -> Outcome {
    call.reply.integer(COMMANDS.len() as i64);
    Ok(())
}

pub fn command_info(call: &mut Call<'_>) -> Outcome {
    if call.args.len() <= 2 {
        describe_all(COMMANDS, call.reply);
        return Ok(());
    }
    call.reply.array(call.args.len() - 2);
    for name in call.args.from(2) {
        match table::find(COMMANDS, name) {
            Some(command) => describe(command, call.reply),
            None => call.reply.null(),
        }
    }
    Ok(())
}

fn describe_all(commands: &[Command], reply: &mut Replies) {
    reply.array(commands.len());
    commands.iter().for_each(|command| describe(command, reply));
}

fn describe(command: &Command, reply: &mut Replies) {
    reply.array(10);
    reply.bulk(command.name);
    reply.integer(command.arity.into());
    reply.set(command.flags.len());
    command.flags.iter().for_each(|flag| reply.status(flag));
    // First key, last key and step; then categories, tips and key specifications. No command has any.
    (0..3).for_each(|_| reply.integer(0));
    (0..3).for_each(|_| reply.set(0));
    describe_all(command.subcommands, reply);
}

pub fn info(call: &mut Call<'_>) -> Outcome {
    let facts = call.facts;
    let server = format!(
        "# Server\r\nredis_version:{REDIS_VERSION}\r\nlockd_version:{}\r\nredis_mode:standalone\r\n\
         process_id:{}\r\ntcp_port:{}\r\nuptime_in_seconds:{}\r\n",
        env!("CARGO_PKG_VERSION"),
        std::process::id(),
        facts.port,
        (Moment::now() - facts.started).as_secs(),
    );
    let clients = format!(
        "# Clients\r\nconnected_clients:{}\r\nmaxclients:{}\r\n",
        facts.clients.load(Ordering::Relaxed),
        facts.max_clients,
    );
    let asked = |name: &str| call.args.from(1).any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let all = call.args.len() == 1 || ["all", "default", "everything"].into_iter().any(asked);
    let sections = [("server", server), ("clients", clients)].into_iter();
    let chosen: Vec<String> = sections.filter(|(name, _)| all || asked(name)).map(|(_, text)| text).collect();
    call.reply.text(&chosen.join("\r\n"));
    Ok(())
}
