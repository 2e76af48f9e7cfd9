//! Describes primaries, replicas, sentinels and this process, with the fields that Redis's clients read.

use std::fmt::Write;

use super::{Server, commands::keyword};
use crate::{
    clock::Moment,
    failover::{Address, Answer, Sight},
    sentinel::watch::{Other, View, Watch},
    server::REDIS_VERSION,
};

pub type Fields = Vec<(&'static str, String)>;

macro_rules! fields {
    ($($name:literal: $value:expr),* $(,)?) => { vec![$(($name, $value.to_string())),*] };
}

fn flags(kind: &str, states: &[(bool, &str)]) -> String {
    states.iter().filter(|(holds, _)| *holds).fold(kind.into(), |flags, (_, flag)| flags + "," + flag)
}

fn node(watch: &Watch, view: &View, address: &Address, sight: &Sight) -> Fields {
    let (is_primary, shown) = (address == view.judge.primary(), watch.shown(view, address));
    let states = [
        (sight.is_down || is_primary && view.primary().is_none(), "s_down"),
        (is_primary && view.judge.is_objectively_down(), "o_down"),
        (sight.has_failed || sight.answer.is_none(), "disconnected"),
    ];
    let run = match &sight.answer {
        Some(Answer::Report(report)) => format!("{:0>40}", report.run.to_string()),
        Some(Answer::Stock(stock)) => stock.run.clone(),
        None => String::new(),
    };
    let follows = sight.answer.as_ref().map_or(!is_primary, |answer| answer.follows().is_some());
    let silence = (Moment::now() - sight.answered_at).as_millis();
    fields! {
        "name": if is_primary { watch.name.clone() } else { shown.to_string() },
        "ip": shown.host,
        "port": shown.port,
        "runid": run,
        "flags": flags(if is_primary { "master" } else { "slave" }, &states),
        "link-pending-commands": 0,
        "link-refcount": 1,
        "last-ping-sent": 0,
        "last-ok-ping-reply": silence,
        "last-ping-reply": silence,
        "down-after-milliseconds": view.judge.rules.down_after.as_millis(),
        "info-refresh": silence,
        "role-reported": if follows { "slave" } else { "master" },
    }
}

pub fn primary(watch: &Watch) -> Fields {
    let view = watch.view.lock();
    let (address, rules, seating) = (view.judge.primary(), view.judge.rules, &view.seating);
    let leader = seating.leader.and_then(|seat| seating.servers.get(&seat));
    let own = fields! {
        "config-epoch": view.epoch(),
        "num-slaves": view.replicas().len(),
        "num-other-sentinels": view.others.len(),
        "quorum": rules.quorum,
        "failover-timeout": rules.failover_timeout.as_millis(),
        "parallel-syncs": rules.parallel_syncs,
        "authority": view.authority.map(|authority| authority.to_string()).unwrap_or_default(),
        "authority-leader": leader.map_or("", |leader| &leader.id),
        "num-voters": seating.voters.len(),
        "num-in-sync": view.judge.order().map_or(0, |order| order.record.members.len()),
    };
    [node(watch, &view, address, &view.judge.nodes()[address]), own].concat()
}

pub fn replicas(watch: &Watch) -> Vec<Fields> {
    let view = watch.view.lock();
    let describe = |(address, sight): (&Address, &Sight)| {
        let answer = sight.answer.as_ref();
        let followed = answer.and_then(Answer::follows).map(|followed| watch.shown(&view, followed));
        let own = fields! {
            "master-link-down-time": 0,
            "master-link-status": if answer.is_some_and(Answer::is_linked) { "ok" } else { "err" },
            "master-host": followed.as_ref().map_or("?", |followed| &followed.host),
            "master-port": followed.as_ref().map_or(0, |followed| followed.port),
            "slave-priority": answer.map_or(100, Answer::priority),
            "slave-repl-offset": answer.map_or(0, Answer::offset),
            "replica-announced": 1,
            "in-sync": u8::from(view.is_member(sight)),
        };
        [node(watch, &view, address, sight), own].concat()
    };
    view.replicas().into_iter().map(describe).collect()
}

pub fn others(watch: &Watch) -> Vec<Fields> {
    let (view, now) = (watch.view.lock(), Moment::now());
    let describe = |(address, other): (&Address, &Other)| {
        fields! {
            "name": other.id,
            "ip": address.host,
            "port": address.port,
            "runid": other.id,
            "flags": flags("sentinel", &[(other.is_down, "s_down"), (!other.is_present(now), "disconnected")]),
            "last-ok-ping-reply": other.silence(now).as_millis(),
            "last-ping-reply": other.silence(now).as_millis(),
            "down-after-milliseconds": view.judge.rules.down_after.as_millis(),
            "last-hello-message": other.silence(now).as_millis(),
            "voter": u8::from(other.seat.is_some_and(|seat| view.seating.voters.contains(&seat))),
        }
    };
    view.others.iter().map(describe).collect()
}

pub fn info(server: &Server, asked: &[&[u8]]) -> String {
    let (context, watches) = (&server.registry.context, server.registry.all());
    let process = fields! {
        "redis_version": REDIS_VERSION,
        "lockd_version": env!("CARGO_PKG_VERSION"),
        "redis_mode": "sentinel",
        "process_id": std::process::id(),
        "run_id": context.id,
        "tcp_port": context.listeners[0].port(),
        "uptime_in_seconds": (Moment::now() - server.started_at).as_secs(),
    };
    let clients = fields! { "connected_clients": server.clients.lock().len(), "maxclients": context.config.server.max_clients };
    let lines =
        |fields: Fields| fields.iter().map(|(name, value)| format!("{name}:{value}\r\n")).collect::<String>();
    let mut names = lines(fields! { "sentinel_masters": watches.len(), "sentinel_tilt": 0 });
    for (place, watch) in watches.iter().enumerate() {
        let view = watch.view.lock();
        let status = if view.judge.is_objectively_down() { "odown" } else { "ok" };
        let _ = write!(
            names,
            "master{place}:name={},status={status},address={},slaves={},sentinels={}\r\n",
            watch.name,
            watch.shown(&view, view.judge.primary()),
            view.replicas().len(),
            view.others.len() + 1
        );
    }
    let is_asked = |title: &str| {
        let names = ["all", "default", "everything", &title.to_ascii_lowercase()];
        asked.is_empty() || asked.iter().any(|word| names.contains(&keyword(word).as_str()))
    };
    let sections = [("Server", lines(process)), ("Clients", lines(clients)), ("Sentinel", names)];
    let sections = sections.iter().filter(|(title, _)| is_asked(title));
    sections.map(|(title, lines)| format!("# {title}\r\n{lines}")).collect::<Vec<_>>().join("\r\n")
}
