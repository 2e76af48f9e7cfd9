//! The Redis protocol, versions 2 and 3, from the server's side.

mod inline;
mod parse;
mod reply;

pub use inline::split_words;
pub use parse::{Args, Parser, parse_bulk, parse_integer};
pub use reply::{Protocol, Replies};
