//! The `CLUSTER` commands that change the map. Each is answered once the change is committed, and this node has it.

use super::{node_id, slot};
use crate::{
    cluster::{Edit, SlotState, Slots, bus::Errand},
    commands::{Outcome, SYNTAX, admin::replication::address, parse, subcommand_syntax},
    resp::{Args, Replies},
    server::Server,
};

fn run(server: &mut Server, errand: Errand, reply: &mut Replies) -> Outcome {
    server.run_errand(errand, |_, reply| reply.ok(), reply)
}

fn edit(server: &mut Server, edit: Edit, reply: &mut Replies) -> Outcome {
    run(server, Errand::Edit(edit), reply)
}

/// Whether the keys here are its own, and not a primary's.
fn has_own_keys(server: &Server) -> bool {
    server.replication.upstream().is_none() && server.keys.db().len() > 0
}

/// `ADDSLOTS`, `DELSLOTS`, and both with ranges.
pub fn slots(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (id, name) = (server.cluster()?.view.id, args[1].to_ascii_lowercase());
    let (ends, step) =
        (args.from(2).map(slot).collect::<Outcome<Vec<_>>>()?, 1 + usize::from(name.ends_with(b"range")));
    let mut slots = std::collections::BTreeSet::new();
    for range in ends.chunks(step) {
        let (first, last) = (range[0], *range.get(step - 1).ok_or_else(|| subcommand_syntax(args))?);
        if first > last {
            return Err(
                format!("ERR start slot number {first} is greater than end slot number {last}").into()
            );
        } else if let Some(again) = first.through(last).find(|slot| !slots.insert(*slot)) {
            return Err(format!("ERR Slot {again} specified multiple times").into());
        }
    }
    let slots = Slots::from_iter(slots);
    edit(
        server,
        if name.starts_with(b"add") { Edit::AddSlots(id, slots) } else { Edit::DelSlots(slots) },
        reply,
    )
}

pub fn flushslots(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let own = server.cluster()?.shard().filter(|_| server.is_primary()).map(|shard| shard.slots.clone());
    if server.keys.db().len() > 0 {
        return Err("ERR DB must be empty to perform CLUSTER FLUSHSLOTS.".into());
    }
    edit(server, Edit::DelSlots(own.unwrap_or_default()), reply)
}

pub fn setslot(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (cluster, slot) = (server.cluster()?, slot(&args[2])?);
    let state = match (parse::keyword(&args[3]).as_bytes(), args.len()) {
        (b"migrating", 5) => SlotState::Migrating(node_id(args, 4)?),
        (b"importing", 5) => SlotState::Importing(node_id(args, 4)?),
        (b"node", 5) => SlotState::Node(node_id(args, 4)?),
        (b"stable", 4) => SlotState::Stable,
        _ => return Err("ERR Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP".into()),
    };
    let (id, is_own) = (cluster.view.id, cluster.shard().is_some_and(|shard| shard.slots.contains(slot)));
    if !server.is_primary() {
        return Err("ERR Please use SETSLOT only with masters.".into());
    }
    let has_keys = server.keys.db().keys_in(slot).next().is_some();
    match state {
        SlotState::Node(to) if to != id && is_own && has_keys => {
            let cause = format!(
                "ERR Can't assign hashslot {slot} to a different node while I still hold keys for this hash slot."
            );
            return Err(cause.into());
        }
        SlotState::Node(to) if to != id && is_own => server.close_slot(slot),
        _ => {}
    }
    edit(server, Edit::SetSlot(id, slot, state), reply)
}

/// `TRIP shard epoch since`, which another node sends before the keys of a `MIGRATE`.
pub fn trip(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let number = |at: usize| str::from_utf8(&args[at]).ok().and_then(|text| text.parse().ok()).ok_or(SYNTAX);
    server.note_trip(crate::failover::AuthorityId(number(2)?), [number(3)?, number(4)?])?;
    reply.ok();
    Ok(())
}

pub fn meet(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    // A third word is the port of Redis's bus. This one has none of its own.
    let other = if args.len() > 5 { Err(subcommand_syntax(args)) } else { address(&args[2], &args[3]) };
    run(server, Errand::Meet(other?), reply)
}

pub fn forget(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (cluster, node) = (server.cluster()?, node_id(args, 2)?);
    if node == cluster.view.id {
        return Err("ERR I tried hard but I can't forget myself...".into());
    } else if cluster.shard().is_some_and(|shard| shard.primary == node) {
        return Err("ERR Can't forget my master!".into());
    }
    let is_down = cluster.view.health.failed.contains(&node);
    edit(server, Edit::Forget { node, is_down }, reply)
}

pub fn replicate(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (id, primary) = (server.cluster()?.view.id, node_id(args, 2)?);
    if has_own_keys(server) {
        return Err("ERR To set a master the node must be empty and without assigned slots.".into());
    }
    edit(server, Edit::Replicate(id, primary), reply)
}

fn option(args: Args<'_>, known: [&str; 2]) -> Outcome<Option<usize>> {
    let word = args.get(2).map(|word| known.iter().position(|it| it.as_bytes().eq_ignore_ascii_case(word)));
    Ok(word.map(|found| found.filter(|_| args.len() == 3).ok_or(SYNTAX)).transpose()?)
}

/// `FORCE` changes nothing: a replica in sync needs no word from its primary.
pub fn failover(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    run(server, Errand::Failover { takes_over: option(args, ["force", "takeover"])? == Some(1) }, reply)
}

pub fn reset(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let is_hard = server.cluster().and(option(args, ["soft", "hard"]))? == Some(1);
    if has_own_keys(server) {
        return Err("ERR CLUSTER RESET can't be called with master nodes containing keys".into());
    }
    run(server, Errand::Reset { is_hard }, reply)
}

pub fn set_config_epoch(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (cluster, epoch) =
        (server.cluster()?, parse::at_least(&args[2], 0, "ERR Invalid config epoch specified")?);
    if cluster.view.map.nodes.len() > 1 {
        return Err(
            "ERR The user can assign a config epoch only when the node does not know any other node.".into(),
        );
    } else if cluster.shard().is_some_and(|shard| shard.epoch > 0) {
        return Err("ERR Node config epoch is already non-zero".into());
    }
    edit(server, Edit::Epoch(cluster.view.id, Some(epoch as u64)), reply)
}

pub fn bumpepoch(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let cluster = server.cluster()?;
    if cluster.shard().is_some_and(|shard| shard.epoch > 0 && shard.epoch == cluster.view.map.epoch) {
        reply.status(format!("STILL {}", cluster.view.map.epoch));
        return Ok(());
    }
    let bumped = |server: &mut Server, reply: &mut Replies| {
        reply.status(format!("BUMPED {}", server.cluster().map_or(0, |cluster| cluster.view.map.epoch)))
    };
    server.run_errand(Errand::Edit(Edit::Epoch(cluster.view.id, None)), bumped, reply)
}
