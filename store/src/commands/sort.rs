//! `SORT`, of a list, a set or a sorted set.

use std::cmp::Ordering;

use memchr::{memchr, memmem};

use super::{Command, Keys, Outcome, SYNTAX, flags::*, parse};
use crate::{
    collections::{End, Hash, List, Pack, Set, SortedSet},
    keyspace::{Entry, Keyspace, Kind, WrongType},
    resp::{Args, Replies},
};

pub const COMMANDS: &[Command] = &[
    Command::data("sort", -2, WRITE | DENYOOM, Keys::Search(key_positions), |keys, args, reply| {
        sort(keys, &args[1], &Options::parse(args, true)?, reply)
    }),
    // Redis calls its keys movable, since `BY` and `GET` read others.
    Command::data("sort_ro", -2, READONLY, Keys::Search(|_| vec![1]), |keys, args, reply| {
        sort(keys, &args[1], &Options::parse(args, false)?, reply)
    }),
];

fn key_positions(args: Args<'_>) -> Vec<usize> {
    let destination = Options::parse(args, true).ok().and_then(|options| options.store);
    [1].into_iter().chain(destination.map(|(at, _)| at)).collect()
}

#[derive(Default)]
struct Options<'a> {
    descending: bool,
    alphabetic: bool,
    /// Asked for with a `BY` pattern that is the same for every item.
    unsorted: bool,
    by: Option<&'a [u8]>,
    gets: Vec<&'a [u8]>,
    window: Option<(i64, i64)>,
    /// The destination, with its position among the words.
    store: Option<(usize, &'a [u8])>,
}

impl<'a> Options<'a> {
    fn parse(args: Args<'a>, may_store: bool) -> Outcome<Self> {
        let (mut options, mut words) = (Self::default(), args.from(2));
        while let Some(word) = words.next() {
            match parse::keyword(word).as_bytes() {
                b"asc" => options.descending = false,
                b"desc" => options.descending = true,
                b"alpha" => options.alphabetic = true,
                b"limit" => options.window = Some(parse::window(&mut words)?),
                b"get" => options.gets.push(words.next().ok_or(SYNTAX)?),
                b"store" if may_store => {
                    options.store = Some((args.len() - words.len(), words.next().ok_or(SYNTAX)?))
                }
                b"by" => {
                    let pattern = words.next().ok_or(SYNTAX)?;
                    options.unsorted |= !pattern.contains(&b'*');
                    options.by = Some(pattern);
                }
                _ => return Err(SYNTAX.into()),
            }
        }
        if options.gets.is_empty() {
            options.gets.push(b"#");
        }
        Ok(options)
    }
}

/// What a pattern names for an item: the item itself (`#`), a string (`a*`) or a hash's field (`a*->b`).
fn look_up<'a>(keys: &'a mut Keyspace, pattern: &[u8], item: &'a [u8]) -> Option<&'a [u8]> {
    if pattern == b"#" {
        return Some(item);
    }
    let star = memchr(b'*', pattern)?;
    let (prefix, rest) = (&pattern[..star], &pattern[star + 1..]);
    let arrow = memmem::find(rest, b"->").filter(|arrow| arrow + 2 < rest.len());
    let entry = keys.get(&[prefix, item, &rest[..arrow.unwrap_or(rest.len())]].concat())?;
    match arrow {
        Some(arrow) => entry.content::<Hash>().ok()?.get(&rest[arrow + 2..]),
        None => entry.text(),
    }
}

/// A copy of the items, since looking up other keys may change the keyspace.
fn items_of(entry: &Entry) -> Result<Pack, WrongType> {
    Ok(match entry.kind() {
        Kind::List => entry.content::<List>()?.iter().collect(),
        Kind::Set => entry.content::<Set>()?.iter().collect(),
        _ => entry.content::<SortedSet>()?.iter().map(|(member, _)| member).collect(),
    })
}

fn arrange(keys: &mut Keyspace, items: &mut Vec<&[u8]>, options: &Options<'_>) -> Outcome {
    let directed = |order: Ordering| if options.descending { order.reverse() } else { order };
    let by = options.by.unwrap_or(b"#");
    if options.alphabetic {
        let mut weighed: Vec<_> =
            items.iter().map(|&item| (look_up(keys, by, item).map(<[u8]>::to_vec), item)).collect();
        weighed.sort_by(|one, other| directed(one.0.cmp(&other.0)));
        *items = weighed.into_iter().map(|(_, item)| item).collect();
    } else {
        let weigh = |&item| Some((look_up(keys, by, item).map_or(Some(0.0), weight)?, item));
        let weighed: Option<Vec<_>> = items.iter().map(weigh).collect();
        let mut weighed = weighed.ok_or("ERR One or more scores can't be converted into double")?;
        weighed.sort_unstable_by(|one, other| directed(one.partial_cmp(other).unwrap_or(Ordering::Equal)));
        *items = weighed.into_iter().map(|(_, item)| item).collect();
    }
    Ok(())
}

/// As a bound of a range of scores, except that a number too large to keep is refused.
fn weight(text: &[u8]) -> Option<f64> {
    parse::lenient_double(text).filter(|number| number.is_finite() || !text.iter().any(u8::is_ascii_digit))
}

fn sort(keys: &mut Keyspace, key: &[u8], options: &Options<'_>, reply: &mut Replies) -> Outcome {
    if keys.db().has_slots() && options.by.iter().chain(&options.gets).any(|pattern| pattern.contains(&b'*'))
    {
        return Err("ERR the patterns of SORT are denied in a cluster, as their keys may be elsewhere".into());
    }
    let entry = keys.get(key);
    let is_set = entry.is_some_and(|entry| entry.kind() == Kind::Set);
    let copy = entry.map(items_of).transpose()?.unwrap_or_default();
    let mut items: Vec<&[u8]> = copy.iter().collect();
    // A set's own order differs between processes, and must not show in what is stored.
    if is_set && options.store.is_some() {
        items.sort_unstable();
    }
    if !options.unsorted {
        arrange(keys, &mut items, options)?;
    } else if options.descending {
        items.reverse();
    }

    let (offset, limit) = options.window.unwrap_or((0, -1));
    let items = items.iter().skip(offset.max(0) as usize).take(usize::try_from(limit).unwrap_or(usize::MAX));
    let len = items.len() * options.gets.len();
    let wanted = items.flat_map(|item| options.gets.iter().map(move |pattern| (*pattern, *item)));
    if let Some((_, destination)) = options.store {
        let mut list = List::default();
        wanted.for_each(|(pattern, item)| {
            list.push(End::Back, look_up(keys, pattern, item).unwrap_or_default())
        });
        keys.store(destination, list, "sortstore");
        reply.count(len);
    } else {
        reply.array(len);
        wanted.for_each(|(pattern, item)| reply.bulk_or_null(look_up(keys, pattern, item)));
    }
    Ok(())
}
