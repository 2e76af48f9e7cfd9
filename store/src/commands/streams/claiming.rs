//! Settling pending entries: acknowledging them, or handing them to another consumer.

use super::{
    ids, no_key_or_group,
    turn::{self, Names, Turn},
    write_record,
};
use crate::{
    collections::{
        Millis,
        stream::{Id, Log, Stream},
    },
    commands::{Outcome, SYNTAX, parse, quote},
    keyspace::Keyspace,
    resp::{Args, Replies, parse_integer},
};

/// `XAUTOCLAIM` looks at this many entries for each that it is asked for.
const ATTEMPTS: usize = 10;

pub fn xack(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let mut acknowledged = 0;
    if let Some(mut stream) = keys.edit::<Stream>(&args[1])?
        && stream.groups().contains_key(&args[2])
    {
        let ids = args.from(3).map(ids::strict).collect::<Outcome<Vec<Id>>>()?;
        stream.edit_group(&args[2], |group, _| {
            acknowledged = ids.iter().filter(|&&id| group.acknowledge(id)).count()
        });
        if acknowledged > 0 {
            stream.changed("");
        }
    }
    reply.count(acknowledged);
    Ok(())
}

#[derive(Default)]
struct Claim {
    min_idle: Millis,
    /// When the entries are to count as delivered, if not now.
    at: Option<Millis>,
    deliveries: Option<i64>,
    is_forced: bool,
    just_ids: bool,
}

enum Verdict {
    Claimed,
    Left,
    Deleted,
}

impl Claim {
    /// Writes the entry if it is claimed.
    fn apply(&self, id: Id, turn: &mut Turn<'_>, log: &Log, reply: &mut Replies) -> Verdict {
        let Some(record) = log.get(id) else {
            turn.forget(id);
            return Verdict::Deleted;
        };
        let before = match turn.group.pending().get(id) {
            Some(delivery) if delivery.idle(turn.now) >= self.min_idle => delivery.count,
            None if self.is_forced => 1,
            _ => return Verdict::Left,
        };
        let at = self.at.filter(|at| (0..turn.now).contains(at)).unwrap_or(turn.now);
        turn.deliver(id, at, self.deliveries.unwrap_or(before.saturating_add((!self.just_ids).into())));
        if self.just_ids {
            reply.bulk(id.text())
        } else {
            write_record(record, reply)
        }
        Verdict::Claimed
    }
}

fn number(word: &[u8], what: &str, command: &str) -> Outcome<i64> {
    parse_integer(word).ok_or_else(|| format!("ERR Invalid {what} argument for {command}").into())
}

fn with_turn(
    keys: &mut Keyspace,
    args: Args<'_>,
    work: impl FnOnce(&mut Turn<'_>, &Log) -> Outcome,
) -> Outcome {
    let names = Names { key: &args[1], group: &args[2], consumer: &args[3] };
    turn::take(keys, names, work)?.ok_or_else(|| no_key_or_group(names.key, names.group, ""))?
}

pub fn xclaim(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    with_turn(keys, args, |turn, log| {
        let mut claim = Claim { min_idle: number(&args[4], "min-idle-time", "XCLAIM")?, ..Claim::default() };
        let ids: Vec<Id> = args.from(5).map_while(|word| ids::strict(word).ok()).collect();
        let (mut words, mut last_id) = (args.from(5 + ids.len()), Id::ZERO);
        while let Some(word) = words.next() {
            let unknown = || format!("ERR Unrecognized XCLAIM option '{}'", quote(word));
            let mut value = |what| number(words.next().ok_or_else(unknown)?, what, "XCLAIM");
            match parse::keyword(word).as_bytes() {
                b"force" => claim.is_forced = true,
                b"justid" => claim.just_ids = true,
                b"idle" => claim.at = turn.now.checked_sub(value("IDLE option")?),
                b"time" => claim.at = Some(value("TIME option")?),
                b"retrycount" => {
                    claim.deliveries = Some(value("RETRYCOUNT option")?).filter(|&count| count >= 0)
                }
                b"lastid" => last_id = ids::strict(words.next().ok_or_else(unknown)?)?,
                _ => return Err(unknown().into()),
            }
        }
        turn.group.last_delivered = turn.group.last_delivered.max(last_id);
        reply.counted(Replies::array, |reply| {
            ids.iter().filter(|&&id| matches!(claim.apply(id, turn, log, reply), Verdict::Claimed)).count()
        });
        Ok(())
    })
}

pub fn xautoclaim(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    const BAD_COUNT: &str = "ERR COUNT must be > 0";
    let mut claim = Claim { min_idle: number(&args[4], "min-idle-time", "XAUTOCLAIM")?, ..Claim::default() };
    let (start, mut count, mut words) = (ids::start(&args[5])?, 100, args.from(6));
    while let Some(word) = words.next() {
        match parse::keyword(word).as_bytes() {
            b"count" => count = parse::at_least(words.next().ok_or(SYNTAX)?, 1, BAD_COUNT)?,
            b"justid" => claim.just_ids = true,
            _ => return Err(SYNTAX.into()),
        }
        if count > i64::MAX as usize / size_of::<Id>() {
            return Err(BAD_COUNT.into());
        }
    }
    with_turn(keys, args, |turn, log| {
        let pending_from = |turn: &Turn<'_>, id| turn.group.pending().from(id).next().map(|(id, _)| id);
        let (mut entries, mut claimed, mut deleted) = (Replies::new(reply.protocol), 0, Vec::new());
        let mut cursor = pending_from(turn, start);
        for _ in 0..count * ATTEMPTS {
            let Some(id) = cursor.filter(|_| claimed + deleted.len() < count) else { break };
            match claim.apply(id, turn, log, &mut entries) {
                Verdict::Claimed => claimed += 1,
                Verdict::Deleted => deleted.push(id.text()),
                Verdict::Left => {}
            }
            cursor = id.next().and_then(|next| pending_from(turn, next));
        }
        reply.array(3);
        reply.bulk(cursor.unwrap_or_default().text());
        reply.array(claimed);
        reply.raw(entries.bytes());
        reply.bulks(deleted);
        Ok(())
    })
}
