//! Reads a value, in whichever encoding, into the store's own containers.

use std::io::BufRead;

use super::{
    Error, Reader, Result, ensure, load_stream,
    packed::{Format, Packed},
    types::*,
};
use crate::{
    collections::{End, Hash, List, Millis, Packing, Set, SortedSet},
    keyspace::{Entry, Typed, Value},
    resp::parse_double,
};

/// How a node of a list is held.
const PLAIN_NODE: u64 = 1;
const PACKED_NODE: u64 = 2;
const BAD_SCORE: &str = "a score that is not a number";

/// Reads the value that follows the byte `encoding`, as the entry of `key`.
pub fn load(
    reader: &mut Reader<impl BufRead>,
    encoding: u8,
    key: &[u8],
    deadline: Option<Millis>,
    packing: &Packing,
) -> Result<Entry> {
    let mut loader = Loader { reader, packing, buffers: Default::default() };
    let value = match encoding {
        STRING => return Ok(Entry::string(key, loader.reader.string(&mut loader.buffers[0])?, deadline)),
        LIST => loader.plain::<List>(),
        LIST_ZIPLIST => loader.packed::<List>(Format::Ziplist),
        LIST_ZIPLISTS => loader.counted::<List>(|loader, list| loader.add_packed(list, Format::Ziplist)),
        LIST_LISTPACKS => loader.counted::<List>(|loader, list| match loader.reader.length()? {
            PLAIN_NODE => loader.add_plain(list),
            PACKED_NODE => loader.add_packed(list, Format::Listpack),
            _ => Err(Error::Corrupt("an unknown kind of list node")),
        }),
        SET => loader.plain::<Set>(),
        SET_INTSET => loader.packed::<Set>(Format::Intset),
        SET_LISTPACK => loader.packed::<Set>(Format::Listpack),
        HASH => loader.plain::<Hash>(),
        HASH_ZIPMAP => loader.packed::<Hash>(Format::Zipmap),
        HASH_ZIPLIST => loader.packed::<Hash>(Format::Ziplist),
        HASH_LISTPACK => loader.packed::<Hash>(Format::Listpack),
        SORTED_SET | SORTED_SET_TEXT => {
            loader.counted(|loader, set| loader.add_scored(set, encoding == SORTED_SET))
        }
        SORTED_SET_ZIPLIST => loader.packed::<SortedSet>(Format::Ziplist),
        SORTED_SET_LISTPACK => loader.packed::<SortedSet>(Format::Listpack),
        STREAM_1 | STREAM_2 | STREAM_3 | STREAM_4 | STREAM_5 => {
            load_stream::load(reader, encoding, packing.node_limits()).map(Value::from)
        }
        MODULE_1 | MODULE_2 => Err(Error::Unsupported("a module's type")),
        FIRST_EXPIRING_HASH..=LAST_EXPIRING_HASH => Err(Error::Unsupported("a hash with field expiry")),
        ARRAY => Err(Error::Unsupported("an array")),
        _ => Err(Error::Corrupt("an unknown type of value")),
    };
    Ok(Entry::boxed(key, value?, deadline))
}

/// A collection that is built from strings, one or two at a time.
trait Collect: Typed {
    const HAS_PAIRS: bool;

    fn add(&mut self, first: &[u8], second: &[u8], packing: &Packing) -> Result;
}

impl Collect for List {
    const HAS_PAIRS: bool = false;

    fn add(&mut self, item: &[u8], _: &[u8], _: &Packing) -> Result {
        self.push(End::Back, item);
        Ok(())
    }
}

impl Collect for Set {
    const HAS_PAIRS: bool = false;

    fn add(&mut self, member: &[u8], _: &[u8], packing: &Packing) -> Result {
        ensure(self.insert(member, packing), "a set has a member twice")
    }
}

impl Collect for Hash {
    const HAS_PAIRS: bool = true;

    fn add(&mut self, field: &[u8], value: &[u8], packing: &Packing) -> Result {
        ensure(self.insert(field, value, packing), "a hash has a field twice")
    }
}

impl Collect for SortedSet {
    const HAS_PAIRS: bool = true;

    fn add(&mut self, member: &[u8], score: &[u8], packing: &Packing) -> Result {
        add_member(self, member, parse_double(score).unwrap_or(f64::NAN), packing)
    }
}

fn add_member(set: &mut SortedSet, member: &[u8], score: f64, packing: &Packing) -> Result {
    ensure(!score.is_nan(), BAD_SCORE)?;
    ensure(set.insert(member, score, packing).is_none(), "a sorted set has a member twice")
}

struct Loader<'a, R> {
    reader: &'a mut Reader<R>,
    packing: &'a Packing,
    buffers: [Vec<u8>; 2],
}

fn build<T: Collect>(fill: impl FnOnce(&mut T) -> Result) -> Result<Value> {
    let mut collection = T::default();
    fill(&mut collection)?;
    if collection.is_spent() { Err(Error::Empty) } else { Ok(collection.into()) }
}

impl<R: BufRead> Loader<'_, R> {
    /// A count, and so many parts.
    fn counted<T: Collect>(&mut self, add: impl Fn(&mut Self, &mut T) -> Result) -> Result<Value> {
        build(|collection| (0..self.reader.length()?).try_for_each(|_| add(self, collection)))
    }

    fn plain<T: Collect>(&mut self) -> Result<Value> {
        self.counted::<T>(Self::add_plain)
    }

    fn packed<T: Collect>(&mut self, format: Format) -> Result<Value> {
        build::<T>(|collection| self.add_packed(collection, format))
    }

    fn add_plain<T: Collect>(&mut self, collection: &mut T) -> Result {
        let [first, second] = &mut self.buffers;
        let first = self.reader.string(first)?;
        collection.add(first, if T::HAS_PAIRS { self.reader.string(second)? } else { &[] }, self.packing)
    }

    fn add_packed<T: Collect>(&mut self, collection: &mut T, format: Format) -> Result {
        let mut items = Packed::open(format, self.reader.string(&mut self.buffers[0])?)?;
        while let Some(first) = items.next()? {
            let second = if T::HAS_PAIRS { items.item()? } else { first };
            collection.add(first.as_ref(), second.as_ref(), self.packing)?;
        }
        Ok(())
    }

    fn add_scored(&mut self, set: &mut SortedSet, is_binary: bool) -> Result {
        let [member, digits] = &mut self.buffers;
        let member = self.reader.string(member)?;
        if is_binary {
            return add_member(set, member, f64::from_le_bytes(self.reader.array()?), self.packing);
        }
        digits.clear();
        match self.reader.byte()? {
            253 => return Err(Error::Corrupt(BAD_SCORE)),
            254 => digits.extend(b"inf"),
            255 => digits.extend(b"-inf"),
            len => self.reader.append(len.into(), digits)?,
        }
        set.add(member, digits, self.packing)
    }
}
