//! Commands that set a node's role, and those that its replicas and its authority send.

use std::time::Duration;

use super::{ANY_TIME, OPERATOR};
use crate::{
    commands::{Command, Outcome, SYNTAX, flags::*, parse, quote},
    config,
    failover::{Address, DataId, Duty, Epoch},
    resp::{Args, Replies, parse_integer},
    server::{Handover, Link, Role, Server, Stage},
};

const CONTROL: Flags = ADMIN | NOSCRIPT | STALE;

pub const COMMANDS: &[Command] = &[
    Command::parent("authority"),
    Command::server("authority|forget", 2, CONTROL | STANDALONE | NO_MULTI, forget),
    Command::server("authority|order", 3, CONTROL | STANDALONE | NO_MULTI | UNPAUSED | SKIP_SLOWLOG, order),
    Command::server("authority|report", 2, CONTROL | UNPAUSED, report),
    Command::server("failover", -1, CONTROL | STANDALONE, failover),
    Command::server("psync", -3, ADMIN | NOSCRIPT | NO_MULTI, psync),
    Command::server("replconf", -1, OPERATOR | ALLOW_BUSY | UNPAUSED, replconf),
    Command::server("replicaof", 3, CONTROL | STANDALONE, replicaof),
    Command::server("role", 1, NOSCRIPT | ANY_TIME | FAST, role),
    Command::server("slaveof", 3, CONTROL | STANDALONE, replicaof),
    Command::server("sync", 1, ADMIN | NOSCRIPT | NO_MULTI, |server, _, _| server.attach_replica(None)),
];

fn report(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.bulk(postcard::to_vec(&server.report()).map_err(|cause| format!("ERR {cause}"))?);
    Ok(())
}

fn order(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    server.obey(
        postcard::from_bytes(&args[2]).map_err(|cause| format!("ERR the order cannot be read: {cause}"))?,
    )?;
    report(server, args, reply)
}

/// The node keeps its role. One that had none becomes a primary.
fn forget(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    server.set_primary(server.replication.upstream().map(|upstream| upstream.address.clone()))?;
    reply.ok();
    Ok(())
}

fn host(word: &[u8]) -> Outcome<String> {
    let host = config::host(&String::from_utf8_lossy(word)).ok().filter(|host| !host.is_empty());
    host.ok_or_else(|| format!("ERR '{}' is not a host name or an IP address", quote(word)).into())
}

pub fn address(name: &[u8], port: &[u8]) -> Outcome<Address> {
    let port = parse_integer(port).and_then(|port| port.try_into().ok()).ok_or("ERR Invalid master port")?;
    Ok(Address { host: host(name)?, port })
}

fn replicaof(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if server.replication.handover.is_some() {
        return Err("ERR REPLICAOF not allowed while failing over.".into());
    }
    let is_none = args[1].eq_ignore_ascii_case(b"no") && args[2].eq_ignore_ascii_case(b"one");
    let wanted = if is_none { None } else { Some(address(&args[1], &args[2])?) };
    match (&server.replication.role, &wanted) {
        (Role::Primary, None) => {}
        (Role::Replica(upstream), Some(wanted))
            if upstream.address == *wanted && !matches!(upstream.link, Link::Halted) =>
        {
            reply.status("OK Already connected to specified master");
            return Ok(());
        }
        _ => server.set_primary(wanted)?,
    }
    reply.ok();
    Ok(())
}

fn role(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let offset = server.replication.history.offset as i64;
    let Some(upstream) = server.replication.upstream() else {
        reply.array(3);
        reply.bulk("master");
        reply.integer(offset);
        reply.counted(Replies::array, |reply| {
            let online = server.listed_replicas().filter(|replica| replica.stage == Stage::Online);
            let words = online.map(|it| {
                [it.address.host.clone(), it.address.port.to_string(), it.confirmed.unwrap_or(0).to_string()]
            });
            words.map(|words| reply.bulks(words)).count()
        });
        return Ok(());
    };
    reply.array(5);
    ["slave", &upstream.address.host].into_iter().for_each(|word| reply.bulk(word));
    reply.count(upstream.address.port.into());
    reply.bulk(match &upstream.link {
        Link::Up(_) => "connected",
        Link::Dialing(dial) if dial.is_loading() => "sync",
        Link::Dialing(_) => "connecting",
        Link::Due(_) | Link::Halted => "connect",
    });
    reply.integer(if upstream.is_up() { offset } else { -1 });
    Ok(())
}

fn replconf(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(SYNTAX.into());
    }
    let number = |word: &[u8]| std::str::from_utf8(word).ok()?.parse::<u64>().ok();
    for (option, value) in args.from(1).pairs() {
        let option_name = parse::keyword(option);
        if let b"ack" | b"getack" = option_name.as_bytes() {
            number(value).into_iter().for_each(|offset| server.confirm(offset, args.get(4).and_then(number)));
            return Ok(());
        }
        let greeting = server.client_mut().greeting.get_or_insert_default();
        let id = || number(value).ok_or(SYNTAX);
        match option_name.as_bytes() {
            b"listening-port" => greeting.port = id()?.try_into().map_err(|_| "ERR Invalid port")?,
            b"ip-address" => greeting.host = Some(host(value)?),
            b"capa" => greeting.takes_mark |= value.eq_ignore_ascii_case(b"eof"),
            b"rdb-only" => greeting.wants_only_snapshot = id()? == 1,
            b"lockd-data" => greeting.data = Some(DataId(id()?)),
            b"lockd-epoch" => greeting.epoch = Some(Epoch(id()?)),
            b"lockd-primary" => greeting.primary = Some(DataId(id()?)),
            _ => return Err(format!("ERR Unrecognized REPLCONF option: {}", quote(option)).into()),
        }
    }
    reply.ok();
    Ok(())
}

fn psync(server: &mut Server, args: Args<'_>, _: &mut Replies) -> Outcome {
    // It names the first byte that it lacks, counting from 1.
    let offset = u64::try_from(parse::integer(&args[2])?).ok().and_then(|next| next.checked_sub(1));
    if args.get(3).is_some_and(|word| word.eq_ignore_ascii_case(b"failover")) {
        if server.replication.upstream().is_none() || server.replication.standing.duty() != Duty::Free {
            return Err("ERR PSYNC FAILOVER can't be sent to a master.".into());
        }
        if args[1] != *server.replication.history.id.as_bytes() {
            return Err("ERR PSYNC FAILOVER replid must match my replid.".into());
        }
        server.set_primary(None)?;
    }
    server.attach_replica(Some((&args[1], offset)))
}

fn failover(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    if args.len() == 2 && args[1].eq_ignore_ascii_case(b"abort") {
        server.replication.handover.as_ref().ok_or("ERR No failover in progress.")?;
        server.abort_handover();
        reply.ok();
        return Ok(());
    }
    let (mut handover, mut words) =
        (Handover { target: None, deadline: None, is_forced: false }, args.from(1));
    while let Some(word) = words.next() {
        let mut value = || words.next().ok_or(SYNTAX);
        match parse::keyword(word).as_bytes() {
            b"to" => handover.target = Some(address(value()?, value()?)?),
            b"force" => handover.is_forced = true,
            b"timeout" => {
                let millis = parse::at_least(value()?, 1, "ERR FAILOVER timeout must be greater than 0")?;
                handover.deadline = Some(server.clock + Duration::from_millis(millis as u64));
            }
            _ => return Err(SYNTAX.into()),
        }
    }
    let target =
        handover.target.as_ref().map(|target| server.listed_replicas().find(|it| it.address == *target));
    let refusal = match target {
        _ if server.replication.handover.is_some() => "ERR FAILOVER already in progress.",
        _ if !server.is_primary() => "ERR FAILOVER is not valid when server is a replica.",
        _ if server.replication.standing.duty() != Duty::Free => {
            "ERR this node has sentinels: use SENTINEL FAILOVER"
        }
        _ if server.listed_replicas().next().is_none() => "ERR FAILOVER requires connected replicas.",
        _ if handover.is_forced && (target.is_none() || handover.deadline.is_none()) => {
            "ERR FAILOVER with force option requires both a timeout and target HOST and IP."
        }
        Some(None) => "ERR FAILOVER target HOST and PORT is not a replica.",
        Some(Some(replica)) if replica.stage != Stage::Online => "ERR FAILOVER target replica is not online.",
        _ => {
            server.begin_handover(handover);
            reply.ok();
            return Ok(());
        }
    };
    Err(refusal.into())
}
