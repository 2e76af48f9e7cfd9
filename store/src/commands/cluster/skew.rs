//! What each slot has: its keys, its bytes and its share of the commands.

use super::slot;
use crate::{
    cluster::Slot,
    commands::{Outcome, SYNTAX, parse},
    resp::{Args, Replies},
    server::Server,
};

const METRICS: [&str; 3] = ["key-count", "memory-bytes", "operations"];

pub fn countkeysinslot(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let slot = server.cluster().and(slot(&args[2]))?;
    reply.count(server.keys.db().tenants(slot).map_or(0, |tenants| tenants.len()));
    Ok(())
}

pub fn getkeysinslot(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (slot, most) =
        (server.cluster().and(slot(&args[2]))?, parse::at_least(&args[3], 0, "ERR Invalid number of keys")?);
    let keys: Vec<Vec<u8>> = server.keys.db().keys_in(slot).take(most).map(Vec::from).collect();
    // A short list says that there are no more, on which a tool gives the slot away. So no deletion may still be taken back.
    if keys.len() < most {
        server.keys.effects.pending.read_all();
    }
    // A full one waits only for writes to the keys that it names.
    keys.iter().for_each(|key| _ = server.keys.peek(key));
    reply.bulks(keys);
    Ok(())
}

/// `SLOTSRANGE first last`, or `ORDERBY metric [LIMIT count] [ASC | DESC]`, of this shard's slots.
pub fn slot_stats(server: &mut Server, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let cluster = server.cluster()?;
    let figures = |slot: Slot| {
        let (keys, bytes) = server.keys.db().tenants(slot).map_or((0, 0), |it| (it.len(), it.bytes));
        (slot, [keys, bytes, cluster.operations[slot.index()] as usize])
    };
    let mut rows: Vec<_> =
        cluster.shard().into_iter().flat_map(|shard| shard.slots.iter()).map(figures).collect();
    match (parse::keyword(&args[2]).as_bytes(), args.len()) {
        (b"slotsrange", 5) => {
            let range = slot(&args[3])?..=slot(&args[4])?;
            rows.retain(|(slot, _)| range.contains(slot));
        }
        (b"orderby", _) => {
            let metric = METRICS.iter().position(|name| name.as_bytes().eq_ignore_ascii_case(&args[3]));
            let metric =
                metric.ok_or_else(|| format!("ERR the metric must be one of {}", METRICS.join(", ")))?;
            let (mut words, mut most, mut rises) = (args.from(4), 16, false);
            while let Some(word) = words.next() {
                match parse::keyword(word).as_bytes() {
                    b"limit" => {
                        most = parse::at_least(words.next().ok_or(SYNTAX)?, 1, "ERR LIMIT must be positive")?
                    }
                    order @ (b"asc" | b"desc") => rises = order == b"asc",
                    _ => return Err(SYNTAX.into()),
                }
            }
            rows.sort_by_key(|(_, figures)| if rises { figures[metric] } else { !figures[metric] });
            rows.truncate(most);
        }
        _ => return Err(SYNTAX.into()),
    }
    reply.array(rows.len());
    for (slot, figures) in rows {
        reply.array(2);
        reply.count(slot.index());
        reply.map(METRICS.len());
        for (name, figure) in METRICS.into_iter().zip(figures) {
            reply.bulk(name);
            reply.count(figure);
        }
    }
    Ok(())
}
