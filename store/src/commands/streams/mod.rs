//! Streams and their consumer groups.

mod claiming;
mod entries;
mod groups;
mod ids;
mod info;
mod reading;
#[cfg(test)]
mod tests;
mod turn;

pub use self::reading::asks_to_block;
use super::{Command, Keys, Stop, flags::*, quote, subcommand_syntax};
use crate::{
    collections::stream::Record,
    resp::{Args, Replies},
};

const GROW: Flags = WRITE | DENYOOM;

pub const COMMANDS: &[Command] = &[
    Command::data("xack", -4, WRITE | FAST, Keys::FIRST, claiming::xack),
    Command::data("xadd", -5, GROW | FAST, Keys::FIRST, entries::xadd),
    Command::data("xautoclaim", -6, WRITE | FAST, Keys::FIRST, claiming::xautoclaim),
    Command::data("xclaim", -6, WRITE | FAST, Keys::FIRST, claiming::xclaim),
    Command::data("xdel", -3, WRITE | FAST, Keys::FIRST, entries::xdel),
    Command::parent("xgroup"),
    Command::data("xgroup|create", -5, GROW, Keys::SECOND, groups::create),
    Command::data("xgroup|createconsumer", 5, GROW, Keys::SECOND, groups::createconsumer),
    Command::data("xgroup|delconsumer", 5, WRITE, Keys::SECOND, groups::delconsumer),
    Command::data("xgroup|destroy", 4, WRITE, Keys::SECOND, groups::destroy),
    Command::data("xgroup|setid", -5, WRITE, Keys::SECOND, groups::setid),
    Command::parent("xinfo"),
    Command::data("xinfo|consumers", 4, READONLY, Keys::SECOND, info::consumers),
    Command::data("xinfo|groups", 3, READONLY, Keys::SECOND, info::groups),
    Command::data("xinfo|stream", -3, READONLY, Keys::SECOND, info::stream),
    Command::data("xlen", 2, READONLY | FAST, Keys::FIRST, entries::xlen),
    Command::data("xpending", -3, READONLY, Keys::FIRST, info::xpending),
    Command::data("xrange", -4, READONLY, Keys::FIRST, |keys, args, reply| {
        reading::xrange(keys, args, false, reply)
    }),
    Command::data("xread", -4, READONLY | BLOCKING, Keys::Search(reading::key_positions), reading::xread),
    Command::data(
        "xreadgroup",
        -7,
        WRITE | BLOCKING,
        Keys::Search(reading::key_positions),
        reading::xreadgroup,
    ),
    Command::data("xrevrange", -4, READONLY, Keys::FIRST, |keys, args, reply| {
        reading::xrange(keys, args, true, reply)
    }),
    Command::data("xsetid", -3, GROW | FAST, Keys::FIRST, entries::xsetid),
    Command::data("xtrim", -4, WRITE, Keys::FIRST, entries::xtrim),
];

fn write_record(record: Record<'_>, reply: &mut Replies) {
    reply.array(2);
    reply.bulk(record.id.text());
    reply.array(2 * record.field_count);
    for (name, value) in record.fields() {
        reply.bulk(name);
        reply.bulk(value);
    }
}

/// An array with one reply for each item.
fn write_each<T>(
    items: impl Iterator<Item = T>,
    reply: &mut Replies,
    mut write: impl FnMut(T, &mut Replies),
) {
    reply.counted(Replies::array, |reply| items.map(|item| write(item, reply)).count());
}

/// A `COUNT` of which 0 or less means all.
fn count_or_all(count: i64) -> usize {
    if count > 0 { count as usize } else { usize::MAX }
}

fn no_key_or_group(key: &[u8], group: &[u8], context: &str) -> Stop {
    format!("NOGROUP No such key '{}' or consumer group '{}'{context}", quote(key), quote(group)).into()
}

/// For a subcommand, whose key and group follow its name.
fn no_group(args: Args<'_>) -> Stop {
    format!("NOGROUP No such consumer group '{}' for key name '{}'", quote(&args[3]), quote(&args[2])).into()
}
