//! `CLUSTER`, and the commands that a cluster's clients send beside it.

mod changing;
mod describing;
mod skew;

use super::{Command, Outcome, flags::*};
use crate::{
    cluster::{NodeId, Slot},
    resp::{Args, Replies, parse_integer},
    server::{Client, Server},
};

const CHANGE: Flags = ADMIN | STALE;

pub const COMMANDS: &[Command] = &[
    Command::server("asking", 1, FAST, |server, _, reply| mark(server, reply, |it| it.is_asking = true)),
    Command::server("readonly", 1, LOADING | STALE | FAST, |server, _, reply| {
        mark(server, reply, |it| it.reads_replicas = true)
    }),
    Command::server("readwrite", 1, LOADING | STALE | FAST, |server, _, reply| {
        mark(server, reply, |it| it.reads_replicas = false)
    }),
    Command::parent("cluster"),
    Command::server("cluster|addslots", -3, CHANGE, changing::slots),
    Command::server("cluster|addslotsrange", -4, CHANGE, changing::slots),
    Command::server("cluster|bumpepoch", 2, CHANGE, changing::bumpepoch),
    Command::server("cluster|count-failure-reports", 3, CHANGE, describing::count_failure_reports),
    Command::server("cluster|countkeysinslot", 3, STALE, skew::countkeysinslot),
    Command::server("cluster|delslots", -3, CHANGE, changing::slots),
    Command::server("cluster|delslotsrange", -4, CHANGE, changing::slots),
    Command::server("cluster|failover", -2, CHANGE, changing::failover),
    Command::server("cluster|flushslots", 2, CHANGE, changing::flushslots),
    Command::server("cluster|forget", 3, CHANGE, changing::forget),
    Command::server("cluster|getkeysinslot", 4, STALE, skew::getkeysinslot),
    Command::server("cluster|info", 2, STALE, describing::info),
    Command::server("cluster|keyslot", 3, STALE, |server, args, reply| {
        server.cluster().map(|_| reply.count(Slot::of(&args[2]).index()))
    }),
    Command::server("cluster|meet", -4, CHANGE, changing::meet),
    Command::server("cluster|myid", 2, STALE, |server, _, reply| {
        server.cluster().map(|it| reply.bulk(it.view.id.to_string()))
    }),
    Command::server("cluster|nodes", 2, STALE, describing::nodes),
    Command::server("cluster|replicas", 3, CHANGE, describing::replicas),
    Command::server("cluster|replicate", 3, CHANGE, changing::replicate),
    Command::server("cluster|reset", -2, CHANGE | NOSCRIPT, changing::reset),
    // Each map is saved before it is used.
    Command::server("cluster|saveconfig", 2, CHANGE, |server, _, reply| server.cluster().map(|_| reply.ok())),
    Command::server("cluster|set-config-epoch", 3, CHANGE, changing::set_config_epoch),
    Command::server("cluster|setslot", -4, CHANGE, changing::setslot),
    Command::server("cluster|shards", 2, STALE, describing::shards),
    Command::server("cluster|slaves", 3, CHANGE, describing::replicas),
    Command::server("cluster|slot-stats", -4, STALE, skew::slot_stats),
    Command::server("cluster|slots", 2, STALE, describing::slots),
    Command::server("cluster|trip", 5, STALE, changing::trip),
];

fn mark(server: &mut Server, reply: &mut Replies, set: fn(&mut Client)) -> Outcome {
    server.cluster()?;
    set(server.client_mut());
    reply.ok();
    Ok(())
}

fn slot(word: &[u8]) -> Outcome<Slot> {
    Ok(parse_integer(word).and_then(Slot::new).ok_or("ERR Invalid or out of range slot")?)
}

fn node_id(args: Args<'_>, at: usize) -> Outcome<NodeId> {
    let word = args.get(at).ok_or(super::SYNTAX)?;
    NodeId::parse(word).ok_or_else(|| format!("ERR Unknown node {}", super::quote(word)).into())
}
