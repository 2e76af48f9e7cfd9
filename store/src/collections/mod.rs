//! The containers behind the value types. They know nothing of commands or replies.
//!
//! A large one is made of chunks behind `Arc`s. So it grows a chunk at a time, and `clone` copies only
//! pointers, which is how a snapshot keeps an old version while writes go on. Each knows its heap size
//! without a walk.

mod blob;
mod dict;
mod hash;
mod integers;
mod list;
mod pack;
mod packing;
mod pair;
mod set;
mod sorted_set;
pub mod stream;
mod text;

pub use blob::{Blob, footprint, prefetch};
pub use dict::{Dict, Hashed, Item, Place};
pub use hash::Hash;
pub use list::{End, List};
pub use pack::Pack;
pub use packing::Packing;
pub use pair::{Pair, length_prefix, split_prefixed};
pub use set::{Member, Set};
pub use sorted_set::{Scored, SortedSet};
pub use text::Text;

/// Milliseconds since 1970.
pub type Millis = i64;

/// What the keyspace needs to know of any value. Each answer must be quick, whatever the size.
pub trait Content: Clone + Default {
    /// What it has allocated, in the allocator's sizes.
    fn heap_bytes(&self) -> usize;
    /// Whether its key is to be deleted.
    fn is_spent(&self) -> bool;
    /// As `OBJECT ENCODING` says it in Redis 7.0.
    fn encoding(&self) -> &'static str;
}
