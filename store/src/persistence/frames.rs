//! What the log's journals hold. Each frame begins with a byte that says which of these it is.

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::{
    clock::BootId,
    failover::{DataId, Offset},
    journal::Format,
    replication::History,
};

pub const LOG: Format = Format { magic: *b"LOCKDLOG", version: 1 };

/// What holds for the frames that follow.
#[derive(Serialize, Deserialize)]
pub struct Head {
    /// None once the node acknowledges writes that this log will not get.
    pub data: Option<DataId>,
    /// Under this boot, writes are acknowledged before they are synced.
    pub unsynced_in: Option<BootId>,
    pub history: History,
    /// The database that the stream has selected.
    pub db: usize,
}

pub enum Frame<'a> {
    /// In postcard.
    Head(Head),
    /// The offset at their end in eight bytes, little-endian, and whole commands of the write stream in RESP.
    Stream(Offset, &'a [u8]),
    /// A replica's own writes, which are no part of the stream.
    Local(&'a [u8]),
    /// The node stopped with everything synced.
    Closed,
}

impl<'a> Frame<'a> {
    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        match *self {
            Self::Head(ref head) => bytes = postcard::to_vec(&(0u8, head)).expect("a head is plain data"),
            Self::Stream(offset, commands) => {
                bytes.reserve_exact(9 + commands.len());
                bytes.put_u8(1);
                bytes.put_u64_le(offset);
                bytes.extend_from_slice(commands);
            }
            Self::Local(commands) => bytes = [&[2], commands].concat(),
            Self::Closed => bytes.push(3),
        }
        bytes.into()
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        match bytes.split_first()? {
            (0, head) => postcard::from_bytes(head).ok().map(Self::Head),
            (1, rest) => {
                rest.split_first_chunk().map(|(at, rest)| Self::Stream(u64::from_le_bytes(*at), rest))
            }
            (2, commands) => Some(Self::Local(commands)),
            (3, []) => Some(Self::Closed),
            _ => None,
        }
    }
}
