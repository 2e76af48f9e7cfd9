//! Commands as data. Each family lists its own; together they drive dispatch, arity checks, key positions
//! and `COMMAND`.

use std::sync::LazyLock;

use super::{FAMILIES, Outcome};
use crate::{
    keyspace::{FENCE_PREFIX, Keyspace},
    resp::{Args, OwnedArgs, Replies, parse_integer},
    server::Server,
};

/// A command's properties. Those up to `MAY_REPLICATE` mean what they do in Redis.
pub mod flags {
    pub type Flags = u32;

    pub const WRITE: Flags = 1;
    pub const READONLY: Flags = 1 << 1;
    pub const DENYOOM: Flags = 1 << 2;
    pub const ADMIN: Flags = 1 << 3;
    pub const PUBSUB: Flags = 1 << 4;
    pub const NOSCRIPT: Flags = 1 << 5;
    pub const BLOCKING: Flags = 1 << 6;
    pub const LOADING: Flags = 1 << 7;
    pub const STALE: Flags = 1 << 8;
    pub const SKIP_MONITOR: Flags = 1 << 9;
    pub const SKIP_SLOWLOG: Flags = 1 << 10;
    pub const FAST: Flags = 1 << 11;
    pub const NO_AUTH: Flags = 1 << 12;
    pub const NO_MULTI: Flags = 1 << 13;
    pub const ALLOW_BUSY: Flags = 1 << 14;
    pub const MAY_REPLICATE: Flags = 1 << 15;
    /// Runs at once inside `MULTI`.
    pub const UNQUEUED: Flags = 1 << 16;
    /// A RESP2 client may send it while subscribed.
    pub const SUBSCRIBED: Flags = 1 << 17;
    /// Runs other commands, which write their own records.
    pub const NESTS: Flags = 1 << 18;
    /// Its words may hold a password, so no monitor or log shows it.
    pub const SECRET: Flags = 1 << 19;
    /// As quick as `FAST`, though Redis does not say so.
    pub const BRIEF: Flags = 1 << 20;
    /// Nodes send it to each other, so no pause holds it.
    pub const UNPAUSED: Flags = 1 << 21;
    /// A node of a cluster refuses it.
    pub const STANDALONE: Flags = 1 << 22;
    /// It runs as if it came after `ASKING`.
    pub const ASKING: Flags = 1 << 23;
    /// It also uses its key's fence.
    pub const FENCED: Flags = 1 << 24;
}
use flags::Flags;

#[derive(Clone, Copy)]
pub enum Run {
    /// Works on keys alone.
    Data(fn(&mut Keyspace, Args<'_>, &mut Replies) -> Outcome),
    Server(fn(&mut Server, Args<'_>, &mut Replies) -> Outcome),
    /// Is nothing without a subcommand.
    Parent,
}

/// Which words are keys.
#[derive(Clone, Copy)]
pub enum Keys {
    None,
    /// A negative `last` counts from the end.
    Range {
        first: u8,
        last: i8,
        step: u8,
    },
    /// The word `at` says how many follow it. With `destination`, word 1 is a key too.
    Counted {
        at: u8,
        destination: bool,
    },
    /// Found among the options.
    Search(fn(Args<'_>) -> Vec<usize>),
}

impl Keys {
    pub const FIRST: Self = Self::Range { first: 1, last: 1, step: 1 };
    pub const FIRST_TWO: Self = Self::Range { first: 1, last: 2, step: 1 };
    pub const SECOND: Self = Self::Range { first: 2, last: 2, step: 1 };
    pub const ALL: Self = Self::Range { first: 1, last: -1, step: 1 };

    /// Of a malformed command, those that can be told.
    pub fn positions(self, args: Args<'_>) -> Vec<usize> {
        let mut positions: Vec<usize> = match self {
            Self::None => Vec::new(),
            Self::Range { first, last, step } => {
                let last =
                    usize::try_from(last).unwrap_or_else(|_| args.len().saturating_add_signed(last.into()));
                (first.into()..=last).step_by(step.into()).collect()
            }
            Self::Counted { at, destination } => {
                let count =
                    args.get(at.into()).and_then(parse_integer).and_then(|count| usize::try_from(count).ok());
                let first = usize::from(at) + 1;
                let count = count.filter(|count| *count <= args.len() - first);
                count.map_or_else(Vec::new, |count| {
                    destination.then_some(1).into_iter().chain(first..first + count).collect()
                })
            }
            Self::Search(search) => search(args),
        };
        positions.retain(|&at| at < args.len());
        positions
    }
}

#[derive(Clone, Copy)]
pub struct Command {
    /// In lower case; a subcommand is `parent|name`.
    pub name: &'static str,
    /// The number of words, the name included. A negative arity is a minimum.
    pub arity: i8,
    pub flags: Flags,
    pub keys: Keys,
    pub run: Run,
}

impl Command {
    pub const fn data(
        name: &'static str,
        arity: i8,
        flags: Flags,
        keys: Keys,
        run: fn(&mut Keyspace, Args<'_>, &mut Replies) -> Outcome,
    ) -> Self {
        Self { name, arity, flags, keys, run: Run::Data(run) }
    }

    pub const fn server(
        name: &'static str,
        arity: i8,
        flags: Flags,
        run: fn(&mut Server, Args<'_>, &mut Replies) -> Outcome,
    ) -> Self {
        Self { name, arity, flags, keys: Keys::None, run: Run::Server(run) }
    }

    /// Its subcommands follow it in the list. `HELP` is added to them.
    pub const fn parent(name: &'static str) -> Self {
        Self { name, arity: -2, flags: 0, keys: Keys::None, run: Run::Parent }
    }

    pub const fn with_keys(self, keys: Keys) -> Self {
        Self { keys, ..self }
    }

    #[inline]
    pub fn accepts(&self, words: usize) -> bool {
        let arity = usize::from(self.arity.unsigned_abs());
        if self.arity < 0 { words >= arity } else { words == arity }
    }

    /// Adds every key that it uses, named or not.
    pub fn gather_keys(&self, args: Args<'_>, keys: &mut OwnedArgs) {
        self.keys.positions(args).into_iter().for_each(|at| keys.push(&args[at]));
        if self.is(flags::FENCED) {
            keys.push(&[FENCE_PREFIX, &args[1]].concat());
        }
    }

    /// Whether it has any of these flags.
    #[inline]
    pub fn is(&self, flags: Flags) -> bool {
        self.flags & flags != 0
    }
}

/// A command in its place among all others.
pub struct Listed {
    pub command: Command,
    /// Its index in [`all`].
    pub id: usize,
    /// Its family, as `COMMAND DOCS` names groups.
    pub group: &'static str,
    pub subcommands: Vec<usize>,
}

impl std::ops::Deref for Listed {
    type Target = Command;

    #[inline]
    fn deref(&self) -> &Command {
        &self.command
    }
}

impl Listed {
    pub fn subcommands(&self) -> impl ExactSizeIterator<Item = &'static Self> {
        self.subcommands.iter().map(|&id| &all()[id])
    }

    pub fn subcommand(&self, word: &[u8]) -> Option<&'static Self> {
        self.subcommands().find(|sub| sub.name.as_bytes()[self.name.len() + 1..].eq_ignore_ascii_case(word))
    }
}

const SLOTS: usize = 2048;

struct Table {
    all: Vec<Listed>,
    /// Indexes into `all`, by the hash of the name, with linear probing.
    slots: [Option<u16>; SLOTS],
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table { all: Vec::new(), slots: [None; SLOTS] };
    for &(group, commands) in FAMILIES {
        for &command in commands {
            table.add(group, command);
            if table.all[table.all.len() - 1].name.contains('|') {
                continue;
            }
            if commands
                .iter()
                .any(|sub| sub.name.split_once('|').is_some_and(|(parent, _)| parent == command.name))
            {
                let name = format!("{}|help", command.name).leak();
                table.add(group, Command::data(name, 2, flags::LOADING | flags::STALE, Keys::None, help));
            }
        }
    }
    table
});

impl Table {
    fn add(&mut self, group: &'static str, command: Command) {
        let id = self.all.len();
        self.all.push(Listed { command, id, group, subcommands: Vec::new() });
        if let Some((parent, _)) = command.name.split_once('|') {
            let parent = self.all.iter_mut().find(|listed| listed.name == parent);
            parent.expect("a parent comes before its subcommands").subcommands.push(id);
        } else {
            let free =
                (slot(command.name.as_bytes())..).map(|at| at % SLOTS).find(|&at| self.slots[at].is_none());
            self.slots[free.expect("most slots are free")] = Some(id as u16);
        }
    }
}

#[inline]
fn slot(name: &[u8]) -> usize {
    name.iter().fold(0usize, |hash, byte| hash.wrapping_mul(33).wrapping_add((byte | 0x20).into())) % SLOTS
}

/// Every command and subcommand.
pub fn all() -> &'static [Listed] {
    &TABLE.all
}

#[inline]
pub fn find(name: &[u8]) -> Option<&'static Listed> {
    let table = &*TABLE;
    let mut at = slot(name.get(..name.len().min(32))?);
    loop {
        let listed = &table.all[usize::from(table.slots[at]?)];
        if listed.name.as_bytes().eq_ignore_ascii_case(name) {
            return Some(listed);
        }
        at = (at + 1) % SLOTS;
    }
}

fn help(_: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let Some(parent) = find(&args[0]) else { return Ok(()) };
    reply.array(parent.subcommands.len() + 1);
    reply.status(format!(
        "{} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:",
        parent.name.to_uppercase()
    ));
    parent.subcommands().for_each(|sub| reply.status(sub.name[parent.name.len() + 1..].to_uppercase()));
    Ok(())
}
