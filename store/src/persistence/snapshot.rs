//! Encodes a walk of the keyspace as an RDB file, a slice at a time, and hands the pieces to a thread.

use std::{
    io, mem,
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
};

use super::{Sinks, Written};
use crate::{
    clock::Moment,
    collections::Item,
    keyspace::{Entry, Keyspace},
    rdb::{self, Cursor, Writer, opcodes::*},
};

const PIECE: usize = 128 << 10;
/// A larger value is cloned, which shares its chunks, and encoded on the other thread.
const LARGE: usize = 32 << 10;
/// The walk waits while so many pieces do. Writes' copies do not, so with many more a receiver is too slow.
const MOST_QUEUED: usize = 32;

enum Piece {
    Bytes(Vec<u8>),
    Value(Entry),
    End,
}

pub struct Snapshot {
    bytes: Vec<u8>,
    db: Option<usize>,
    /// How many keys each database has, and how many with a deadline, until that has been written.
    sizes: Vec<Option<[usize; 2]>>,
    pieces: mpsc::Sender<Piece>,
    queued: Arc<AtomicUsize>,
}

impl Snapshot {
    /// `done` is called once the files are synced.
    pub fn begin<'a>(
        keys: &mut Keyspace,
        aux: &[(&str, String)],
        libraries: impl Iterator<Item = &'a [u8]>,
        sinks: Sinks,
        done: impl FnOnce(Written) + Send + 'static,
    ) -> io::Result<Self> {
        let ((pieces, queue), queued) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        let waiting = queued.clone();
        thread::Builder::new()
            .name("snapshot".into())
            .spawn(move || write(queue, &waiting, sinks).map(done))?;
        let mut bytes = format!("REDIS{:04}", rdb::VERSION).into_bytes();
        for (name, value) in aux {
            bytes.push(AUX);
            [name.as_bytes(), value.as_bytes()].into_iter().for_each(|text| bytes.put_string(text));
        }
        for source in libraries {
            bytes.push(rdb::FUNCTION);
            bytes.put_string(source);
        }
        let sizes = keys.dbs().iter().map(|db| Some([db.len(), db.volatile()])).collect();
        keys.begin_walk();
        Ok(Self { bytes, db: None, sizes, pieces, queued })
    }

    /// Whether the walk is waiting for the other thread.
    pub fn is_held(&self) -> bool {
        self.queued.load(Relaxed) >= MOST_QUEUED
    }

    /// Walks on until about `end`, and says whether there is more.
    pub fn advance(&mut self, keys: &mut Keyspace, end: Moment) -> bool {
        keys.walk_copies(|db, entry| _ = self.add(db, entry));
        while !self.is_held() {
            if !keys.walk(|db, entry| self.add(db, entry)) {
                self.bytes.push(END);
                self.send_bytes();
                self.send(Piece::End);
                return false;
            }
            if Moment::now() >= end {
                break;
            }
        }
        true
    }

    /// Breaks when a piece has been sent.
    #[inline]
    fn add(&mut self, db: usize, entry: &Entry) -> ControlFlow<()> {
        let bytes = &mut self.bytes;
        if self.db.replace(db) != Some(db) {
            bytes.push(SELECT);
            bytes.put_count(db);
            if let Some(sizes) = self.sizes[db].take() {
                bytes.push(COUNTS);
                sizes.into_iter().for_each(|size| bytes.put_count(size));
            }
        }
        if let Some(deadline) = entry.deadline() {
            bytes.push(DEADLINE_MILLIS);
            bytes.extend_from_slice(&deadline.to_le_bytes());
        }
        bytes.push(rdb::type_of(entry.kind()));
        bytes.put_string(entry.key());
        let is_large = entry.value().is_some_and(|value| value.heap_bytes() >= LARGE);
        if !is_large {
            rdb::put_value(entry, bytes);
            if bytes.len() < PIECE {
                return ControlFlow::Continue(());
            }
        }
        self.send_bytes();
        if is_large {
            self.send(Piece::Value(entry.clone()));
        }
        ControlFlow::Break(())
    }

    fn send_bytes(&mut self) {
        let room = if self.bytes.len() >= PIECE { PIECE + 4096 } else { 0 };
        let bytes = mem::replace(&mut self.bytes, Vec::with_capacity(room));
        self.send(Piece::Bytes(bytes));
    }

    fn send(&mut self, piece: Piece) {
        self.queued.fetch_add(1, Relaxed);
        let _ = self.pieces.send(piece);
    }
}

/// Gives nothing if the server has stopped before the end.
fn write(queue: mpsc::Receiver<Piece>, queued: &AtomicUsize, sinks: Sinks) -> Option<Written> {
    let (mut sinks, mut digest, mut bytes) = (sinks.open(), rdb::digest(), Vec::new());
    for piece in queue {
        let mut pass_on = |bytes: &mut Vec<u8>, least: usize| {
            if bytes.len() >= least {
                digest.update(bytes);
                sinks.write(bytes, queued.load(Relaxed) < 4 * MOST_QUEUED);
                bytes.clear();
            }
        };
        match piece {
            Piece::Bytes(more) if bytes.is_empty() => bytes = more,
            Piece::Bytes(more) => bytes.extend_from_slice(&more),
            Piece::Value(entry) => {
                let mut cursor = Cursor::default();
                while entry.value().is_some_and(|value| !cursor.step(value, &mut bytes)) {
                    pass_on(&mut bytes, PIECE);
                }
            }
            Piece::End => {
                pass_on(&mut bytes, 0);
                sinks.write(&digest.finalize().to_le_bytes(), true);
                return Some(sinks.finish());
            }
        }
        pass_on(&mut bytes, PIECE);
        queued.fetch_sub(1, Relaxed);
    }
    None
}
