//! The Redis protocol, versions 2 and 3, from the server's side.

mod args;
mod double;
mod framing;
mod inline;
mod parse;
mod reply;

pub use args::{Args, OwnedArgs, Words};
pub use double::{DoubleText, parse_double};
pub use framing::Framer;
pub use inline::split_words;
pub use parse::{BATCH, MOST_BULK, Parser, parse_bulk, parse_integer};
pub use reply::{Protocol, Replies};
