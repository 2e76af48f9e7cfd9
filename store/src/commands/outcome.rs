//! How a command ends without its reply: with an error, or by blocking.

use std::{borrow::Cow, time::Duration};

use crate::{
    keyspace::{Kind, WrongType},
    resp::{Args, OwnedArgs},
};

/// A command writes its own reply, or says why not. Whatever it has written is then taken back.
pub type Outcome<T = ()> = Result<T, Stop>;

pub enum Stop {
    /// An error reply, beginning with its code. Clients match on these texts, so they are Redis's.
    Error(Cow<'static, str>),
    Block(Box<Block>),
}

/// The command is run again whenever one of its keys has changed and is of its kind, until it answers.
pub struct Block {
    pub keys: OwnedArgs,
    pub kind: Kind,
    /// `None` waits for ever.
    pub timeout: Option<Duration>,
    /// What to run instead, if the same words would mean something else later.
    pub retry: Option<OwnedArgs>,
    /// The error with which to end the wait if a key is deleted.
    pub if_deleted: Option<&'static str>,
    /// Where it may not block, as in a transaction, it answers a null string instead of a null array.
    pub null_string: bool,
}

impl Block {
    pub fn on<'a>(keys: impl Iterator<Item = &'a [u8]>, kind: Kind, timeout: Option<Duration>) -> Self {
        Self { keys: keys.collect(), kind, timeout, retry: None, if_deleted: None, null_string: false }
    }
}

impl From<Block> for Stop {
    fn from(block: Block) -> Self {
        Self::Block(Box::new(block))
    }
}

impl From<&'static str> for Stop {
    fn from(text: &'static str) -> Self {
        Self::Error(text.into())
    }
}

impl From<String> for Stop {
    fn from(text: String) -> Self {
        Self::Error(text.into())
    }
}

impl From<WrongType> for Stop {
    fn from(_: WrongType) -> Self {
        "WRONGTYPE Operation against a key holding the wrong kind of value".into()
    }
}

pub const SYNTAX: &str = "ERR syntax error";
pub const NOT_INTEGER: &str = "ERR value is not an integer or out of range";
pub const NOT_FLOAT: &str = "ERR value is not a valid float";
pub const NOT_POSITIVE: &str = "ERR value is out of range, must be positive";
pub const OVERFLOW: &str = "ERR increment or decrement would overflow";
pub const BAD_PAYLOAD: &str = "ERR DUMP payload version or checksum are wrong";
pub const NO_SUCH_KEY: &str = "ERR no such key";
pub const OUT_OF_MEMORY: &str = "OOM command not allowed when used memory > 'maxmemory'.";

pub fn wrong_arity(name: &str) -> Stop {
    format!("ERR wrong number of arguments for '{name}' command").into()
}

/// For a subcommand that was given words it does not take.
pub fn subcommand_syntax(args: Args<'_>) -> Stop {
    let (parent, name) = (quote(&args[0]).to_uppercase(), quote(&args[1]));
    format!("ERR unknown subcommand or wrong number of arguments for '{name}'. Try {parent} HELP.").into()
}

/// An error repeats at most this much of a client's word.
pub const QUOTED: usize = 128;

pub fn quote(word: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&word[..word.len().min(QUOTED)])
}
