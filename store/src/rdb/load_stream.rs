//! Reads a stream, in any of its five encodings. [`super::save_stream`] describes the layout.

use std::{collections::BTreeMap, io::BufRead};

use super::{
    DELETED, Error, Reader, Result, SHARES_NAMES, ensure,
    packed::{Format, Packed},
    types::*,
};
use crate::{
    collections::{
        Member, Millis,
        stream::{Delivery, Group, Id, Log, NodeLimits, Stream},
    },
    resp::parse_integer,
};

/// Shared names may be copied for each entry. No node that Redis makes comes near this many times its size.
const MOST_EXPANSION: usize = 1024;

pub fn load(reader: &mut Reader<impl BufRead>, encoding: u8, limits: NodeLimits) -> Result<Stream> {
    let (mut stream, mut buffer) = (Stream::default(), Vec::new());
    let log = stream.log_mut();
    for _ in 0..reader.length()? {
        let base =
            reader.string(&mut buffer)?.try_into().map_err(|_| Error::Corrupt("a stream node has no id"))?;
        load_node(u128::from_be_bytes(base).into(), reader.string(&mut buffer)?, log, limits)?;
    }
    let (len, last_id) = (reader.length()?, reader.id()?);
    ensure(last_id >= log.last_id, "a stream's last id is below an entry's")?;
    // Early versions of Redis miscounted deleted entries, so the entries decide the length.
    (log.last_id, log.entries_added) = (last_id, log.entries_added.max(len as i64));
    if encoding >= STREAM_2 {
        let _first_id = reader.id()?;
        (log.max_deleted, log.entries_added) = (reader.id()?, reader.length()? as i64);
        ensure(log.entries_added >= log.len() as i64, "a stream has more entries than were added")?;
    }
    for _ in 0..reader.length()? {
        let name = reader.string(&mut buffer)?;
        let group = load_group(reader, encoding, &stream)?;
        ensure(stream.add_group(name, group), "a stream has a group twice")?;
    }
    if encoding >= STREAM_4 {
        skip_producers(reader, &mut buffer)?;
    }
    Ok(stream)
}

impl<R: BufRead> Reader<R> {
    fn id(&mut self) -> Result<Id> {
        Ok(Id { millis: self.length()?, sequence: self.length()? })
    }

    fn raw_id(&mut self) -> Result<Id> {
        Ok(u128::from_be_bytes(self.array()?).into())
    }

    fn moment(&mut self) -> Result<Millis> {
        self.array().map(Millis::from_le_bytes)
    }
}

fn number(item: Member<'_>) -> Result<i64> {
    parse_integer(item.as_ref()).ok_or(Error::Corrupt("a stream node has text for a number"))
}

fn load_node(base: Id, bytes: &[u8], log: &mut Log, limits: NodeLimits) -> Result {
    let mut items = Packed::open(Format::Listpack, bytes)?;
    let (_live, _deleted) = (items.item()?, items.item()?);
    let names = (0..number(items.item()?)?).map(|_| items.item()).collect::<Result<Vec<_>>>()?;
    ensure(number(items.item()?)? == 0, "a stream node's names do not end")?;
    let names_size: usize = names.iter().map(|name| name.as_ref().len()).sum();
    let (mut fields, mut allowance) = (Vec::new(), bytes.len() * MOST_EXPANSION);
    while let Some(flags) = items.next()? {
        let (flags, millis, sequence) = (number(flags)?, number(items.item()?)?, number(items.item()?)?);
        let id = Id {
            millis: base.millis.wrapping_add_signed(millis),
            sequence: base.sequence.wrapping_add_signed(sequence),
        };
        fields.clear();
        if flags & SHARES_NAMES == 0 {
            for _ in 0..number(items.item()?)? {
                fields.push((items.item()?, items.item()?));
            }
        } else {
            allowance =
                allowance.checked_sub(names_size).ok_or(Error::Corrupt("a stream node is too dense"))?;
            for &name in &names {
                fields.push((name, items.item()?));
            }
        }
        let _item_count = items.item()?;
        if flags & DELETED == 0 {
            ensure(id > log.last_id, "a stream's ids do not rise")?;
            log.append(id, fields.iter().map(|(name, value)| (name.as_ref(), value.as_ref())), limits);
        }
    }
    Ok(())
}

fn load_group(reader: &mut Reader<impl BufRead>, encoding: u8, log: &Log) -> Result<Group> {
    let last_delivered = reader.id()?;
    let entries_read =
        if encoding >= STREAM_2 { Some(reader.length()? as i64) } else { log.position_of(last_delivered) };
    let mut group = Group::new(last_delivered, entries_read.filter(|&read| read >= 0));
    let (mut unowned, mut buffer) = (BTreeMap::new(), Vec::new());
    for _ in 0..reader.length()? {
        let earlier = unowned.insert(reader.raw_id()?, (reader.moment()?, reader.length()? as i64));
        ensure(earlier.is_none(), "an entry is pending twice")?;
    }
    let mut own = |group: &mut Group, name: &[u8], seen_at, id| {
        let (at, count) = unowned.remove(&id).ok_or(Error::Corrupt("a consumer has what is not pending"))?;
        let (consumer, _) = group.see(name, seen_at);
        group.assign(id, Delivery { consumer, at, count });
        Ok::<_, Error>(())
    };
    for _ in 0..reader.length()? {
        let (name, seen_at) = (reader.string(&mut buffer)?, reader.moment()?);
        ensure(group.see(name, seen_at).1, "a group has a consumer twice")?;
        if encoding >= STREAM_3 {
            let _active_at = reader.moment()?;
        }
        (0..reader.length()?).try_for_each(|_| own(&mut group, name, seen_at, reader.raw_id()?))?;
    }
    if encoding >= STREAM_5 {
        // Entries that were handed back go to a consumer with no name, from which any other can claim them.
        (0..reader.length()?).try_for_each(|_| own(&mut group, b"", 0, reader.raw_id()?))?;
    }
    ensure(unowned.is_empty(), "a pending entry has no consumer")?;
    Ok(group)
}

/// What idempotent producers sent lately serves only an option of `XADD` that Redis 7.0 lacks.
fn skip_producers(reader: &mut Reader<impl BufRead>, buffer: &mut Vec<u8>) -> Result {
    let (_duration, _most) = (reader.length()?, reader.length()?);
    for _ in 0..reader.length()? {
        reader.string(buffer)?;
        for _ in 0..reader.length()? {
            reader.string(buffer)?;
            reader.id()?;
        }
    }
    let (_added, _duplicates) = (reader.length()?, reader.length()?);
    Ok(())
}
