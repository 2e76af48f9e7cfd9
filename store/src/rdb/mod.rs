//! Redis's binary format for values, as in `DUMP` payloads and RDB files.
//!
//! It writes version 10, which Redis 7.0 loads, and reads every encoding up to those of Redis 8.8 and Valkey
//! 9.1. Input is never trusted: memory grows only with the bytes that have come.

mod file;
#[cfg(test)]
mod file_tests;
pub mod foreign;
mod listpack;
mod load;
mod load_stream;
mod packed;
mod reader;
mod save;
mod save_stream;
mod summed;
#[cfg(test)]
mod tests;
mod writer;

use std::io;

use crc_fast::{CrcAlgorithm, Digest};

pub use self::file::{Dataset, FileError, Plan, read_file};
pub use self::{
    load::load,
    reader::Reader,
    save::{Cursor, type_of},
    writer::Writer,
};
use crate::{
    collections::{Millis, Packing},
    keyspace::Entry,
};

/// The version that is written.
pub const VERSION: u16 = 10;

/// How many bytes of a file are read at a time.
pub const READ_BUFFER: usize = 256 << 10;

/// Comes before the source of a function library.
pub const FUNCTION: u8 = 245;

/// Redis counts from 1, and Valkey has gone on from 80.
pub fn is_readable(version: u16) -> bool {
    matches!(version, 0..=14 | 80)
}

/// The bytes that begin the parts of a file other than keys.
pub mod opcodes {
    /// Redis and Valkey have each given this one a meaning.
    pub const KEY_METADATA: u8 = 243;
    pub const SLOT_IMPORT: u8 = 243;
    pub const SLOT_COUNTS: u8 = 244;
    pub const EARLY_FUNCTION: u8 = 246;
    pub const MODULE_AUX: u8 = 247;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    /// How many keys the database has, and how many of them expire.
    pub const COUNTS: u8 = 251;
    pub const DEADLINE_MILLIS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const SELECT: u8 = 254;
    pub const END: u8 = 255;
}

/// The byte that says how a value is encoded.
mod types {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const SORTED_SET_TEXT: u8 = 3;
    pub const HASH: u8 = 4;
    pub const SORTED_SET: u8 = 5;
    pub const MODULE_1: u8 = 6;
    pub const MODULE_2: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const SORTED_SET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_ZIPLISTS: u8 = 14;
    pub const STREAM_1: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const SORTED_SET_LISTPACK: u8 = 17;
    pub const LIST_LISTPACKS: u8 = 18;
    /// Adds the counts for lag.
    pub const STREAM_2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    /// Adds when a consumer was last active.
    pub const STREAM_3: u8 = 21;
    pub const FIRST_EXPIRING_HASH: u8 = 22;
    pub const LAST_EXPIRING_HASH: u8 = 25;
    /// Adds what idempotent producers have sent.
    pub const STREAM_4: u8 = 26;
    /// Adds pending entries that no consumer has.
    pub const STREAM_5: u8 = 27;
    pub const ARRAY: u8 = 28;
}

/// The flags of an entry in a stream's node.
const DELETED: i64 = 1;
const SHARES_NAMES: i64 = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Input that ends too soon is among these.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("damaged data: {0}")]
    Corrupt(&'static str),
    #[error("damaged data: an empty collection")]
    Empty,
    #[error("{0} is not supported")]
    Unsupported(&'static str),
}

pub type Result<T = ()> = std::result::Result<T, Error>;

fn ensure(holds: bool, or_else: &'static str) -> Result {
    if holds { Ok(()) } else { Err(Error::Corrupt(or_else)) }
}

/// The CRC-64 that ends a payload or a file.
pub fn digest() -> Digest {
    Digest::new(CrcAlgorithm::Crc64Redis)
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    let mut digest = digest();
    digest.update(bytes);
    digest.finalize().to_le_bytes()
}

/// A key's value, then the version and a checksum.
pub fn dump(entry: &Entry) -> Vec<u8> {
    let mut payload = vec![type_of(entry.kind())];
    put_value(entry, &mut payload);
    seal(payload)
}

#[inline]
pub fn put_value(entry: &Entry, out: &mut Vec<u8>) {
    match entry.value() {
        Some(value) => {
            let mut cursor = Cursor::default();
            while !cursor.step(value, out) {}
        }
        None => out.put_string(entry.text().unwrap_or_default()),
    }
}

/// Ends a payload with the version and a checksum.
pub fn seal(mut payload: Vec<u8>) -> Vec<u8> {
    payload.extend(VERSION.to_le_bytes());
    payload.extend(checksum(&payload));
    payload
}

/// What a payload has before its version and checksum, if those are right.
pub fn unseal(payload: &[u8]) -> Option<&[u8]> {
    let (summed, sum) = payload.split_last_chunk()?;
    let (body, version) = summed.split_last_chunk()?;
    (is_readable(u16::from_le_bytes(*version)) && checksum(summed) == *sum).then_some(body)
}

/// Reads what [`unseal`] gave.
pub fn restore(body: &[u8], key: &[u8], deadline: Option<Millis>, packing: &Packing) -> Result<Entry> {
    let mut reader = Reader::new(body);
    let encoding = reader.byte()?;
    load(&mut reader, encoding, key, deadline, packing)
}
