//! Writes a stream a small piece at a time.
//!
//! The layout is: the nodes, each an id and a listpack; the stream's counts; and the groups. A group is its
//! progress, its pending entries, and its consumers, each with the ids that it has pending.

use std::{
    ops::Bound::{self, Excluded, Unbounded},
    sync::Arc,
};

use super::{SHARES_NAMES, Writer, listpack::Listpack};
use crate::collections::stream::{Group, Id, Log, Stream};

/// How many pending entries make a piece.
const PIECE: usize = 256;

/// What is to be written next.
pub enum Place {
    Node(usize),
    /// The pending entries from an id on: the group's own, or else a consumer's.
    Pending {
        group: Box<[u8]>,
        consumer: Option<Arc<[u8]>>,
        from: Id,
    },
}

impl Default for Place {
    fn default() -> Self {
        Self::Node(0)
    }
}

impl Place {
    /// Writes one piece, and says whether it was the last.
    pub fn advance(&mut self, stream: &Stream, out: &mut Vec<u8>) -> bool {
        let next = match self {
            Self::Node(index) if *index < stream.node_count() => {
                put_node(stream, *index, out);
                *index += 1;
                return false;
            }
            Self::Node(_) => {
                out.put_count(stream.len());
                [stream.last_id, stream.first_id(), stream.max_deleted]
                    .into_iter()
                    .for_each(|id| put_id(id, out));
                out.put_length(stream.entries_added as u64);
                out.put_count(stream.groups().len());
                begin_group(stream, Unbounded, out)
            }
            Self::Pending { group: name, consumer, from } => {
                let group = &stream.groups()[name];
                let rest = put_pending(group, consumer.as_deref(), *from, out);
                *from = rest.unwrap_or(Id::ZERO);
                if rest.is_some() {
                    return false;
                }
                *consumer = begin_consumer(group, consumer.as_deref(), out);
                if consumer.is_some() {
                    return false;
                }
                begin_group(stream, Excluded(name), out)
            }
        };
        next.map(|next| *self = next).is_none()
    }
}

fn put_id(id: Id, out: &mut Vec<u8>) {
    out.put_length(id.millis);
    out.put_length(id.sequence);
}

fn raw(id: Id) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}

/// The counts of live and deleted entries and the first entry's names; then for each entry its flags, its id
/// less the first's, its fields, and how many items that was.
fn put_node(log: &Log, index: usize, out: &mut Vec<u8>) {
    let (first, mut pack) = (log.node(index).next().expect("a node has an entry"), Listpack::new());
    [log.node(index).count(), 0, first.field_count].into_iter().for_each(|count| pack.integer(count as i64));
    first.fields().for_each(|(name, _)| pack.string(name));
    pack.integer(0);
    for record in log.node(index) {
        let shares_names = record.fields().map(|(name, _)| name).eq(first.fields().map(|(name, _)| name));
        let count = record.field_count as i64;
        pack.integer(if shares_names { SHARES_NAMES } else { 0 });
        pack.integer(record.id.millis.wrapping_sub(first.id.millis) as i64);
        pack.integer(record.id.sequence.wrapping_sub(first.id.sequence) as i64);
        if !shares_names {
            pack.integer(count);
        }
        for (name, value) in record.fields() {
            if !shares_names {
                pack.string(name);
            }
            pack.string(value);
        }
        pack.integer(if shares_names { 3 + count } else { 4 + 2 * count });
    }
    out.put_string(&raw(first.id));
    out.put_string(&pack.finish());
}

fn begin_group(stream: &Stream, after: Bound<&[u8]>, out: &mut Vec<u8>) -> Option<Place> {
    let (name, group) = stream.groups().range::<[u8], _>((after, Unbounded)).next()?;
    out.put_string(name);
    put_id(group.last_delivered, out);
    out.put_length(group.entries_read.unwrap_or(-1) as u64);
    out.put_count(group.pending().len());
    Some(Place::Pending { group: name.clone(), consumer: None, from: Id::ZERO })
}

fn begin_consumer(group: &Group, after: Option<&[u8]>, out: &mut Vec<u8>) -> Option<Arc<[u8]>> {
    if after.is_none() {
        out.put_count(group.consumers().len());
    }
    let (name, consumer) =
        group.consumers().range::<[u8], _>((after.map_or(Unbounded, Excluded), Unbounded)).next()?;
    out.put_string(name);
    out.extend(consumer.seen_at.to_le_bytes());
    out.put_count(consumer.pending.len());
    Some(Arc::clone(name))
}

/// Returns the id to go on from, if any is left.
fn put_pending(group: &Group, consumer: Option<&[u8]>, from: Id, out: &mut Vec<u8>) -> Option<Id> {
    if let Some(name) = consumer {
        let mut ids = group.consumers()[name].pending.from(from).map(|(id, ())| id);
        out.extend(ids.by_ref().take(PIECE).flat_map(raw));
        return ids.next();
    }
    let mut pending = group.pending().from(from);
    for (id, delivery) in pending.by_ref().take(PIECE) {
        out.extend(raw(id));
        out.extend(delivery.at.to_le_bytes());
        out.put_length(delivery.count as u64);
    }
    pending.next().map(|(id, _)| id)
}
