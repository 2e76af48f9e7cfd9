//! The `CLUSTER` commands that show the map, in the shapes that Redis's clients and tools read.

use std::fmt::Write;

use super::node_id;
use crate::{
    cluster::{Node, NodeId, ShardId, Slot, bus::View},
    commands::Outcome,
    resp::{Args, Replies},
    server::Server,
};

/// A lone node may not know its own address, but knows where its client has found it.
fn host(server: &Server, node: &Node) -> String {
    match &*node.address.host {
        "" => server.client().local_address.ip().to_canonical().to_string(),
        host => host.into(),
    }
}

/// The primary comes first.
fn members(view: &View, shard: ShardId) -> Vec<(NodeId, &Node)> {
    let mut nodes: Vec<_> = view.map.nodes_of(shard).collect();
    nodes.sort_by_key(|(id, _)| *id != view.map.shards[&shard].primary);
    nodes
}

pub fn info(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let cluster = server.cluster()?;
    let View { map, health, .. } = &cluster.view;
    let count = |is: &dyn Fn(&NodeId) -> bool| {
        map.serving().filter(|it| is(&it.primary)).map(|it| it.slots.len()).sum::<usize>()
    };
    let (assigned, suspect, failed) = (
        count(&|_| true),
        count(&|id| health.suspects.contains_key(id)),
        count(&|id| health.failed.contains(id)),
    );
    let fields = [
        ("state", if server.is_cluster_down() { "fail" } else { "ok" }.to_owned()),
        ("slots_assigned", assigned.to_string()),
        ("slots_ok", (assigned - suspect).to_string()),
        ("slots_pfail", (suspect - failed).to_string()),
        ("slots_fail", failed.to_string()),
        ("known_nodes", map.nodes.len().to_string()),
        ("size", map.serving().count().to_string()),
        ("current_epoch", map.epoch.to_string()),
        ("my_epoch", cluster.shard().map_or(0, |shard| shard.epoch).to_string()),
        ("authority_voters", cluster.view.voters.to_string()),
        ("map_version", map.version.to_string()),
    ];
    reply.text(fields.map(|(name, value)| format!("cluster_{name}:{value}\r\n")).concat());
    Ok(())
}

fn line(server: &Server, view: &View, id: NodeId, node: &Node) -> String {
    let (shard, port, is_suspect) =
        (&view.map.shards[&node.shard], node.address.port, view.health.suspects.contains_key(&id));
    let (role, primary) =
        if shard.primary == id { ("master", "-".into()) } else { ("slave", shard.primary.to_string()) };
    let own = if id == view.id { "myself," } else { "" };
    let failure = if view.health.failed.contains(&id) {
        ",fail"
    } else if is_suspect {
        ",fail?"
    } else {
        ""
    };
    let (heard, link) = if is_suspect { (0, "disconnected") } else { (server.keys.now, "connected") };
    let mut line = format!(
        "{id} {}:{port}@{port} {own}{role}{failure} {primary} 0 {heard} {} {link}",
        host(server, node),
        shard.epoch
    );
    for (first, last) in shard.slots.ranges().iter().filter(|_| shard.primary == id) {
        let _ = if first == last { write!(line, " {first}") } else { write!(line, " {first}-{last}") };
    }
    for (arrow, moves) in [("->-", &shard.migrating), ("-<-", &shard.importing)] {
        for (slot, other) in moves.iter().filter(|_| shard.primary == id && id == view.id) {
            let _ = write!(line, " [{slot}{arrow}{}]", view.map.shards[other].primary);
        }
    }
    line
}

pub fn nodes(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let view = &server.cluster()?.view;
    reply.text(
        view.map.nodes.iter().map(|(id, node)| line(server, view, *id, node) + "\n").collect::<String>(),
    );
    Ok(())
}

pub fn replicas(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (view, primary) = (&server.cluster()?.view, node_id(args, 2)?);
    let (id, shard) = view.map.shard_of(primary).ok_or_else(|| format!("ERR Unknown node {primary}"))?;
    if shard.primary != primary {
        return Err("ERR The specified node is not a master".into());
    }
    reply.bulks(members(view, id)[1..].iter().map(|(id, node)| line(server, view, *id, node)));
    Ok(())
}

pub fn count_failure_reports(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (view, id) = (&server.cluster()?.view, node_id(args, 2)?);
    view.map.nodes.get(&id).ok_or_else(|| format!("ERR Unknown node {id}"))?;
    reply.count(view.health.suspects.get(&id).copied().unwrap_or(0));
    Ok(())
}

pub fn slots(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let view = &server.cluster()?.view;
    let mut ranges: Vec<(&(Slot, Slot), Vec<_>)> = Vec::new();
    for (id, shard) in &view.map.shards {
        let mut nodes = members(view, *id);
        nodes.retain(|(id, _)| *id == shard.primary || !view.health.suspects.contains_key(id));
        ranges.extend(shard.slots.ranges().iter().map(|range| (range, nodes.clone())));
    }
    ranges.sort_by_key(|(range, _)| *range);
    reply.array(ranges.len());
    for ((first, last), nodes) in ranges {
        reply.array(2 + nodes.len());
        [first, last].into_iter().for_each(|slot| reply.count(slot.index()));
        for (id, node) in nodes {
            reply.array(4);
            reply.bulk(host(server, node));
            reply.count(node.address.port.into());
            reply.bulk(id.to_string());
            reply.map(0);
        }
    }
    Ok(())
}

pub fn shards(server: &mut Server, _: Args<'_>, reply: &mut Replies) -> Outcome {
    let view = &server.cluster()?.view;
    reply.array(view.map.shards.len());
    for (id, shard) in &view.map.shards {
        reply.map(2);
        reply.bulk("slots");
        reply.array(2 * shard.slots.ranges().len());
        shard
            .slots
            .ranges()
            .iter()
            .flat_map(|(first, last)| [first, last])
            .for_each(|slot| reply.count(slot.index()));
        reply.bulk("nodes");
        let nodes = members(view, *id);
        reply.array(nodes.len());
        for (id, node) in nodes {
            let offset =
                if id == view.id { Some(&server.replication.history.offset) } else { view.offsets.get(&id) };
            let (host, role) = (host(server, node), if id == shard.primary { "master" } else { "replica" });
            let health = if view.health.failed.contains(&id) { "fail" } else { "online" };
            reply.map(7);
            ["id", &id.to_string(), "port"].into_iter().for_each(|word| reply.bulk(word));
            reply.count(node.address.port.into());
            ["ip", &host, "endpoint", &host, "role", role, "replication-offset"]
                .into_iter()
                .for_each(|word| reply.bulk(word));
            reply.integer(offset.map_or(0, |offset| *offset as i64));
            ["health", health].into_iter().for_each(|word| reply.bulk(word));
        }
    }
    Ok(())
}
