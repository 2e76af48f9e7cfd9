//! Reading entries: by range, after an id, or for a group.

use std::time::Duration;

use super::{
    count_or_all, ids, no_key_or_group,
    turn::{self, Names, Turn},
    write_each, write_record,
};
use crate::{
    collections::stream::{Id, Log, Record, Stream},
    commands::{Block, Listed, Outcome, SYNTAX, flags::BLOCKING, parse},
    keyspace::{Keyspace, Kind},
    resp::{Args, OwnedArgs, Replies},
};

pub fn xrange(keys: &mut Keyspace, args: Args<'_>, is_reversed: bool, reply: &mut Replies) -> Outcome {
    let (start, end) = if is_reversed { (&args[3], &args[2]) } else { (&args[2], &args[3]) };
    let (start, end, mut count, mut words) = (ids::start(start)?, ids::end(end)?, usize::MAX, args.from(4));
    while let Some(word) = words.next() {
        let number = words.next().filter(|_| word.eq_ignore_ascii_case(b"count")).ok_or(SYNTAX)?;
        count = parse::integer(number)?.max(0) as usize;
    }
    match keys.read::<Stream>(&args[1])? {
        None => reply.array(0),
        Some(_) if count == 0 => reply.null_array(),
        Some(stream) if is_reversed => {
            write_each(stream.range_back(start, end).take(count), reply, write_record)
        }
        Some(stream) => write_each(stream.range(start, end).take(count), reply, write_record),
    }
    Ok(())
}

/// The words of `XREAD` or `XREADGROUP`.
struct Request<'a> {
    count: usize,
    /// Whether to block, and for how long.
    block: Option<Option<Duration>>,
    /// With the consumer.
    group: Option<(&'a [u8], &'a [u8])>,
    needs_ack: bool,
    keys: Args<'a>,
    ids: Args<'a>,
}

impl<'a> Request<'a> {
    fn parse(args: Args<'a>, for_group: bool) -> Outcome<Self> {
        let (mut count, mut block, mut group, mut needs_ack, mut words) = (0, None, None, true, args.from(1));
        let misplaced = |option| {
            format!("ERR The {option} option is only supported by XREADGROUP. You called XREAD instead.")
        };
        loop {
            let (option, left) = (parse::keyword(words.next().ok_or(SYNTAX)?), words.len());
            let mut value = || words.next().ok_or(SYNTAX);
            match (option.as_bytes(), left) {
                (b"block", _) => block = Some(parse::timeout_millis(value()?)?),
                (b"count", _) => count = parse::integer(value()?)?,
                (b"group", 2..) if for_group => group = Some((value()?, value()?)),
                (b"group", 2..) => return Err(misplaced("GROUP").into()),
                (b"noack", _) if for_group => needs_ack = false,
                (b"noack", _) => return Err(misplaced("NOACK").into()),
                (b"streams", 1..) => break,
                _ => return Err(SYNTAX.into()),
            }
        }
        if !words.len().is_multiple_of(2) {
            let needed = "for each stream key an ID or '$' must be specified.";
            return Err(format!("ERR Unbalanced XREAD list of streams: {needed}").into());
        }
        let (first, middle) = (args.len() - words.len(), args.len() - words.len() / 2);
        let (keys, ids) = (args.slice(first..middle), args.slice(middle..args.len()));
        Ok(Self { count: count_or_all(count), block, group, needs_ack, keys, ids })
    }

    /// Answers with the streams for which `write` gives entries, or else says how to block.
    fn answer(
        &self,
        reply: &mut Replies,
        mut write: impl FnMut(usize, &mut Replies) -> bool,
    ) -> Option<Block> {
        let (start, mut served) = (reply.bytes().len(), 0);
        reply.counted(if reply.is_resp3() { Replies::map } else { Replies::array }, |reply| {
            for (index, key) in self.keys.from(0).enumerate() {
                let start = reply.bytes().len();
                if !reply.is_resp3() {
                    reply.array(2);
                }
                reply.bulk(key);
                if write(index, reply) { served += 1 } else { reply.truncate(start) }
            }
            served
        });
        if served > 0 {
            return None;
        }
        reply.truncate(start);
        reply.null_array();
        self.block.map(|timeout| Block::on(self.keys.from(0), Kind::Stream, timeout))
    }
}

pub fn key_positions(args: Args<'_>) -> Vec<usize> {
    let count = Request::parse(args, true).map_or(0, |request| request.keys.len());
    (args.len() - 2 * count..args.len() - count).collect()
}

/// Whether these are the words of an `XREAD` or `XREADGROUP` with `BLOCK`.
pub fn asks_to_block(command: &Listed, args: Args<'_>) -> bool {
    command.is(BLOCKING)
        && command.group == "stream"
        && Request::parse(args, true).is_ok_and(|request| request.block.is_some())
}

fn records_after(log: &Log, id: Id) -> impl Iterator<Item = Record<'_>> {
    id.next().into_iter().flat_map(|start| log.range(start, Id::MAX))
}

pub fn xread(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (request, mut seen) = (Request::parse(args, false)?, Vec::new());
    for (key, word) in request.keys.from(0).zip(request.ids.from(0)) {
        let last_id = keys.read::<Stream>(key)?.map_or(Id::ZERO, |stream| stream.last_id);
        seen.push(match word {
            b"$" => last_id,
            b">" => {
                let option = "using the GROUP <group> <consumer> option.";
                return Err(
                    format!("ERR The > ID can be specified only when calling XREADGROUP {option}").into()
                );
            }
            _ => ids::strict(word)?,
        });
    }
    let block = request.answer(reply, |index, reply| {
        let stream = keys.view(&request.keys[index]).and_then(|entry| entry.content::<Stream>().ok());
        let Some(stream) = stream else { return false };
        let mut records = records_after(stream, seen[index]).take(request.count).peekable();
        records.peek().is_some() && {
            write_each(records, reply, write_record);
            true
        }
    });
    let Some(block) = block else { return Ok(()) };
    // `$` stands for the last id of now, not of when the client is woken.
    let mut retry: OwnedArgs = args.from(0).take(args.len() - seen.len()).collect();
    seen.iter().for_each(|id| retry.push(id.text().as_ref()));
    Err(Block { retry: Some(retry), ..block }.into())
}

const MEANINGLESS_END: &str = "ERR The $ ID is meaningless in the context of XREADGROUP: you want to read the \
    history of this consumer by specifying a proper ID, or use the > ID to get new messages. The $ ID would \
    just return an empty result set.";

pub fn xreadgroup(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (request, mut seen) = (Request::parse(args, true)?, Vec::new());
    let (group, consumer) = request.group.ok_or("ERR Missing GROUP option for XREADGROUP")?;
    for (key, word) in request.keys.from(0).zip(request.ids.from(0)) {
        if !keys.read::<Stream>(key)?.is_some_and(|stream| stream.groups().contains_key(group)) {
            return Err(no_key_or_group(key, group, " in XREADGROUP with GROUP option"));
        }
        seen.push(match word {
            b"$" => return Err(MEANINGLESS_END.into()),
            b">" => Id::MAX,
            _ => ids::strict(word)?,
        });
    }
    let block = request.answer(reply, |index, reply| {
        let names = Names { key: &request.keys[index], group, consumer };
        let served = turn::take(keys, names, |turn, log| match seen[index].next() {
            Some(start) => {
                write_history(turn, log, start, request.count, reply);
                true
            }
            None => write_news(turn, log, &request, reply),
        });
        matches!(served, Ok(Some(true)))
    });
    let if_deleted = Some("UNBLOCKED the stream key no longer exists");
    block.map_or(Ok(()), |block| Err(Block { if_deleted, ..block }.into()))
}

/// Says whether there were any.
fn write_news(turn: &mut Turn<'_>, log: &Log, request: &Request<'_>, reply: &mut Replies) -> bool {
    let before = turn.group.last_delivered;
    write_each(records_after(log, before).take(request.count), reply, |record, reply| {
        turn.group.advance(record.id, log);
        if request.needs_ack {
            turn.deliver(record.id, turn.now, 1);
        } else {
            turn.consumer();
        }
        write_record(record, reply);
    });
    turn.group.last_delivered != before
}

/// Delivers the consumer's pending entries again.
fn write_history(turn: &mut Turn<'_>, log: &Log, start: Id, count: usize, reply: &mut Replies) {
    let consumer = turn.consumer();
    let pending = turn.group.pending_of(&consumer, start).take(count);
    let pending: Vec<(Id, i64)> = pending.map(|(id, delivery)| (id, delivery.count)).collect();
    reply.array(pending.len());
    for (id, deliveries) in pending {
        if let Some(record) = log.get(id) {
            turn.deliver(id, turn.now, deliveries.saturating_add(1));
            write_record(record, reply);
        } else {
            reply.array(2);
            reply.bulk(id.text());
            reply.null_array();
        }
    }
}
