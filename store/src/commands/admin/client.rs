//! `CLIENT`.

use std::time::Duration;

use super::{ANY_TIME, OPERATOR, tracking};
use crate::{
    commands::{
        Command, Outcome, SYNTAX, connection::checked_name, flags::*, parse, quote, subcommand_syntax,
    },
    resp::{Args, Replies, parse_integer},
    server::{Client, ClientKey, Ending, Pause, Peer, ReplyMode, Server},
};

const OWN: Flags = NOSCRIPT | ANY_TIME;

pub const COMMANDS: &[Command] = &[
    Command::parent("client"),
    Command::server("client|caching", 3, OWN, tracking::caching),
    Command::server("client|getname", 2, OWN, getname),
    Command::server("client|getredir", 2, OWN, tracking::getredir),
    Command::server("client|id", 2, OWN, id),
    Command::server("client|info", 2, OWN, info),
    Command::server("client|kill", -3, OPERATOR, kill),
    Command::server("client|list", -2, OPERATOR, list),
    Command::server("client|no-evict", 3, OPERATOR, no_evict),
    Command::server("client|no-sync", 3, OWN, no_sync),
    Command::server("client|pause", -3, OPERATOR, pause),
    Command::server("client|reply", 3, OWN, reply_mode),
    Command::server("client|setname", 3, OWN, setname),
    Command::server("client|tracking", -3, OWN, tracking::tracking),
    Command::server("client|trackinginfo", 2, OWN, tracking::trackinginfo),
    Command::server("client|unblock", -3, OPERATOR, unblock),
    Command::server("client|unpause", 2, OPERATOR, unpause),
];

fn id(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.integer(server.client().id);
    Ok(())
}

fn getname(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.bulk_or_null(Some(&server.client().name).filter(|name| !name.is_empty()));
    Ok(())
}

fn setname(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    server.client_mut().name = checked_name(&args[2])?;
    reply.ok();
    Ok(())
}

pub fn on_or_off(word: &[u8]) -> Outcome<bool> {
    match parse::keyword(word).as_bytes() {
        b"on" => Ok(true),
        b"off" => Ok(false),
        _ => Err(SYNTAX.into()),
    }
}

fn no_evict(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    server.client_mut().no_evict = on_or_off(&args[2])?;
    reply.ok();
    Ok(())
}

fn no_sync(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    server.client_mut().no_sync = on_or_off(&args[2])?;
    reply.ok();
    Ok(())
}

fn reply_mode(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let mode = &mut server.client_mut().reply_mode;
    *mode = match args[2].eq_ignore_ascii_case(b"skip") {
        true if *mode == ReplyMode::Off => ReplyMode::Off,
        true => ReplyMode::SkipNext,
        false if on_or_off(&args[2])? => ReplyMode::On,
        false => ReplyMode::Off,
    };
    reply.ok();
    Ok(())
}

/// `command` is what the current client is running.
fn describe(server: &Server, key: ClientKey, command: &'static str) -> String {
    let client = &server.clients[key];
    let (db, command) = match key == server.current {
        true => (server.keys.selected, command),
        false => (client.db, client.last_command.map_or("NULL", |command| command.name)),
    };
    let tracking = client.tracking.as_deref();
    let flags = [
        ('O', client.is_monitor),
        ('S', client.peer == Some(Peer::Replica)),
        ('M', client.peer == Some(Peer::Primary)),
        ('P', client.is_subscribed()),
        ('x', client.transaction.is_some()),
        ('b', client.blocked.is_some() || client.postponed.is_some() || client.is_awaiting),
        ('t', tracking.is_some()),
        ('R', tracking.is_some_and(|tracking| tracking.is_redirect_broken)),
        ('B', tracking.is_some_and(|tracking| tracking.broadcast)),
        ('d', client.watch.is_broken),
        ('c', client.ending.is_some()),
        ('e', client.no_evict),
    ];
    let flags: String = flags.into_iter().filter_map(|(letter, is_set)| is_set.then_some(letter)).collect();
    let [sub, psub, ssub] = client.subscriptions.each_ref().map(|names| names.len());
    let (multi, multi_mem) =
        client.transaction.as_ref().map_or((-1, 0), |it| (it.queued.len() as i64, it.queued_bytes));
    format!(
        "id={} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={db} sub={sub} psub={psub} ssub={ssub} \
         multi={multi} qbuf={} qbuf-free=0 argv-mem=0 multi-mem={multi_mem} rbs={} rbp=0 obl={} oll=0 omem={} tot-mem={} \
         events={} cmd={command} user=default redir={} resp={}\n",
        client.id,
        client.address,
        client.local_address,
        client.descriptor(),
        client.name.escape_ascii(),
        (server.clock - client.connected_at).as_secs(),
        (server.clock - client.active_at).as_secs(),
        if flags.is_empty() { "N" } else { &flags },
        client.input.len(),
        client.out.tail.heap_bytes(),
        client.out.tail.bytes().len(),
        client.out.len() - client.out.tail.bytes().len(),
        client.counted_bytes + size_of::<Client>(),
        if client.out.is_empty() { "r" } else { "rw" },
        tracking::redirection(client),
        if client.out.tail.is_resp3() { 3 } else { 2 },
    )
}

fn info(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.text(describe(server, server.current, "client|info"));
    Ok(())
}

type Filter<'a> = Box<dyn Fn(&Client) -> bool + 'a>;

fn of_type(word: &[u8]) -> Outcome<Filter<'static>> {
    Ok(match parse::keyword(word).as_bytes() {
        b"normal" => Box::new(|client| !client.is_subscribed() && client.peer.is_none()),
        b"pubsub" => Box::new(Client::is_subscribed),
        b"master" => Box::new(|client| client.peer == Some(Peer::Primary)),
        b"replica" | b"slave" => Box::new(|client| client.peer == Some(Peer::Replica)),
        _ => return Err(format!("ERR Unknown client type '{}'", quote(word)).into()),
    })
}

/// The clients that pass every filter, oldest first.
fn select(server: &Server, filters: &[Filter<'_>]) -> Vec<ClientKey> {
    let passes =
        |client: &Client| client.ending != Some(Ending::Now) && filters.iter().all(|filter| filter(client));
    let mut keys: Vec<ClientKey> =
        server.clients.iter().filter(|(_, client)| passes(client)).map(|(key, _)| key).collect();
    keys.sort_by_key(|&key| server.clients[key].id);
    keys
}

pub fn with_id(server: &Server, id: i64) -> Option<ClientKey> {
    select(server, &[Box::new(|client| client.id == id)]).pop()
}

fn list(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let filter: Filter<'_> =
        match (args.len(), args.get(2).map(parse::keyword).as_ref().map(|word| word.as_bytes())) {
            (2, _) => Box::new(|_| true),
            (4, Some(b"type")) => of_type(&args[3])?,
            (4.., Some(b"id")) => {
                let ids: Vec<i64> =
                    args.from(3).map(parse_integer).collect::<Option<_>>().ok_or("ERR Invalid client ID")?;
                Box::new(move |client| ids.contains(&client.id))
            }
            _ => return Err(SYNTAX.into()),
        };
    reply.text(
        select(server, &[filter])
            .into_iter()
            .map(|key| describe(server, key, "client|list"))
            .collect::<String>(),
    );
    Ok(())
}

fn kill(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let at =
        |address| -> Filter<'_> { Box::new(move |client| client.address.to_string().as_bytes() == address) };
    let (mut filters, mut skip_me, is_old_form) = (Vec::new(), args.len() > 3, args.len() == 3);
    if is_old_form {
        filters.push(at(&args[2]));
    } else if !args.len().is_multiple_of(2) {
        return Err(SYNTAX.into());
    }
    for (option, value) in args.from(2).pairs() {
        match (parse::keyword(option).as_bytes(), parse::keyword(value).as_bytes()) {
            (b"id", _) => {
                let id = parse::at_least(value, 1, "ERR client-id should be greater than 0")?;
                filters.push(Box::new(move |client| client.id == id as i64));
            }
            (b"type", _) => filters.push(of_type(value)?),
            (b"addr", _) => filters.push(at(value)),
            (b"laddr", _) => {
                filters.push(Box::new(move |client| client.local_address.to_string().as_bytes() == value))
            }
            (b"user", _) if value == b"default" => {}
            (b"user", _) => return Err(format!("ERR No such user '{}'", quote(value)).into()),
            (b"skipme", answer @ (b"yes" | b"no")) => skip_me = answer == b"yes",
            _ => return Err(SYNTAX.into()),
        }
    }
    let mut doomed = select(server, &filters);
    doomed.retain(|&key| !skip_me || key != server.current);
    for &key in &doomed {
        server.end(key, if key == server.current { Ending::AfterReplies } else { Ending::Now });
    }
    match (is_old_form, doomed.len()) {
        (true, 0) => return Err("ERR No such client".into()),
        (true, _) => reply.ok(),
        (false, count) => reply.count(count),
    }
    Ok(())
}

fn unblock(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let error = match args.get(3).map(parse::keyword).as_ref().map(|word| word.as_bytes()) {
        _ if args.len() > 4 => return Err(subcommand_syntax(args)),
        None | Some(b"timeout") => None,
        Some(b"error") => Some("UNBLOCKED client unblocked via CLIENT UNBLOCK"),
        Some(_) => return Err("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR".into()),
    };
    let blocked =
        with_id(server, parse::integer(&args[2])?).filter(|&key| server.clients[key].blocked.is_some());
    blocked.into_iter().for_each(|key| server.unblock(key, error));
    reply.count(blocked.is_some().into());
    Ok(())
}

/// A pause that is under way is only ever made longer or stricter.
fn pause(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let all = match args.get(3).map(parse::keyword).as_ref().map(|word| word.as_bytes()) {
        _ if args.len() > 4 => return Err(subcommand_syntax(args)),
        None | Some(b"all") => true,
        Some(b"write") => false,
        Some(_) => return Err("ERR CLIENT PAUSE mode must be WRITE or ALL".into()),
    };
    let until = server.clock + parse::timeout_millis(&args[2])?.unwrap_or(Duration::ZERO);
    let before = server.pause.unwrap_or(Pause { until, all });
    server.pause = Some(Pause { until: until.max(before.until), all: all || before.all });
    reply.ok();
    Ok(())
}

fn unpause(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    server.unpause();
    reply.ok();
    Ok(())
}
