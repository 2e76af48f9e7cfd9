//! Writes a value a piece at a time, so that a big one holds no command up.

use super::{Writer, save_stream, types};
use crate::keyspace::{Kind, Value};

/// A step ends once it has written this much.
const STEP_BYTES: usize = 64 << 10;
/// How many items of a table are visited between two looks at the size.
const SCAN_COUNT: usize = 16;

/// The byte that goes before a value of this kind.
pub fn type_of(kind: Kind) -> u8 {
    match kind {
        Kind::String => types::STRING,
        Kind::List => types::LIST,
        Kind::Set => types::SET,
        Kind::SortedSet => types::SORTED_SET,
        Kind::Hash => types::HASH,
        Kind::Stream => types::STREAM_2,
    }
}

/// How far a value has been written. Every step must see the same value, so whoever lets commands run
/// between steps keeps a clone.
#[derive(Default)]
pub struct Cursor {
    has_begun: bool,
    /// An offset, an index or a scan's cursor.
    position: u64,
    stream: save_stream::Place,
}

impl Cursor {
    /// Appends about 64 KiB, and says whether that was the last of the value.
    pub fn step(&mut self, value: &Value, out: &mut Vec<u8>) -> bool {
        let full = out.len() + STEP_BYTES;
        if !std::mem::replace(&mut self.has_begun, true) {
            out.put_count(match value {
                Value::String(text) => text.len(),
                Value::List(list) => list.len(),
                Value::Set(set) => set.len(),
                Value::SortedSet(set) => set.len(),
                Value::Hash(hash) => hash.len(),
                Value::Stream(stream) => stream.node_count(),
            });
        }
        let done = self.position as usize;
        match value {
            Value::String(text) => self.write(text[done..].chunks(STEP_BYTES), out, full, |piece, out| {
                out.extend_from_slice(piece);
                piece.len()
            }),
            Value::List(list) => self.write(list.iter_from(done), out, full, |item, out| {
                out.put_string(item);
                1
            }),
            Value::SortedSet(set) => {
                self.write(set.range(done..set.len()), out, full, |(member, score), out| {
                    out.put_string(member);
                    out.extend(score.to_le_bytes());
                    1
                })
            }
            Value::Set(set) => repeat(out, full, |out| {
                self.position = set.scan(self.position, SCAN_COUNT, |member| out.put_string(member.as_ref()));
                self.position == 0
            }),
            Value::Hash(hash) => repeat(out, full, |out| {
                self.position = hash.scan(self.position, SCAN_COUNT, |(field, value)| {
                    out.put_string(field);
                    out.put_string(value);
                });
                self.position == 0
            }),
            Value::Stream(stream) => repeat(out, full, |out| self.stream.advance(stream, out)),
        }
    }

    /// `write` says by how much an item moves the position.
    fn write<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        out: &mut Vec<u8>,
        full: usize,
        write: impl Fn(T, &mut Vec<u8>) -> usize,
    ) -> bool {
        let mut items = items.peekable();
        repeat(out, full, |out| {
            self.position += items.next().map_or(0, |item| write(item, out) as u64);
            items.peek().is_none()
        })
    }
}

/// Writes until `write` says that it is done, or `out` is `full`. Says which.
fn repeat(out: &mut Vec<u8>, full: usize, mut write: impl FnMut(&mut Vec<u8>) -> bool) -> bool {
    while out.len() < full {
        if write(out) {
            return true;
        }
    }
    false
}
