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
pub use pair::{Pair, length_prefix, split_prefixed};
pub use set::{Member, Set};
pub use sorted_set::{Scored, SortedSet};
pub use text::Text;
