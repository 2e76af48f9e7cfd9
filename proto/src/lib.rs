//! The gRPC API of lockd, generated from `lockd/v1/*.proto`.

#![forbid(unsafe_code)]

pub mod cache;

/// Package `lockd.v1`.
#[allow(missing_docs)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/lockd.v1.rs"));
}

/// The encoded descriptors of every service, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The HTTP/2 flow-control window that both ends use. It is large and fixed because h2 closes a
/// connection that holds too many small unread frames for its window.
pub const WINDOW_BYTES: u32 = 8 << 20;

/// The most requests that one message of the `Batch` stream may carry.
pub const MAX_BATCH: usize = 1024;

/// The longest that one acquire may wait, in milliseconds: a day. To wait longer, ask again.
pub const MAX_WAIT_MS: u64 = 24 * 60 * 60 * 1000;

/// The longest name of a lock.
pub const MAX_NAME_BYTES: usize = 1024;

/// The most names that one lease may be for.
pub const MAX_NAMES: usize = 256;

/// The most bytes of those names together.
pub const MAX_NAMES_BYTES: usize = 32 << 10;

/// The most permits of a semaphore, and the most readers of a name at once.
pub const MAX_PERMITS: u32 = 10_000;

/// The longest value of a fenced key.
pub const MAX_FENCED_BYTES: usize = 1 << 20;

/// The longest label of an owner.
pub const MAX_OWNER_BYTES: usize = 256;

/// The TTL of a lease that asks for none, in milliseconds.
pub const DEFAULT_TTL_MS: u64 = 30_000;

/// The shortest TTL, in milliseconds.
pub const MIN_TTL_MS: u64 = 10;

/// The longest TTL, in milliseconds: a day.
pub const MAX_TTL_MS: u64 = 24 * 60 * 60 * 1000;
