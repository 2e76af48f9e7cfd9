//! The containers behind the value types. They know nothing of commands or replies.
//!
//! A large one is made of chunks behind `Arc`s. So it grows a chunk at a time, and `clone` copies only
//! pointers, which is how a snapshot keeps an old version while writes go on. Each knows its heap size
//! without a walk.

mod blob;
mod dict;
mod pair;

pub use blob::{Blob, footprint};
pub use dict::{Dict, Hashed, Item, Place};
pub use pair::{Pair, length_prefix, split_prefixed};
