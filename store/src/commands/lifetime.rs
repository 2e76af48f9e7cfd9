//! Commands about when keys expire.

use super::{Command, Keys, Outcome, Stop, flags::*, parse, quote};
use crate::{
    collections::Millis,
    keyspace::{Class, Entry, Keyspace},
    resp::{Args, Replies},
};

const READ: Flags = READONLY | FAST;

pub const COMMANDS: &[Command] = &[
    Command::data("expire", -3, WRITE | FAST, Keys::FIRST, |keys, args, reply| {
        expire(keys, args, Unit::Seconds, reply)
    }),
    Command::data("expireat", -3, WRITE | FAST, Keys::FIRST, |keys, args, reply| {
        expire(keys, args, Unit::UnixSeconds, reply)
    }),
    Command::data("expiretime", 2, READ, Keys::FIRST, |keys, args, reply| {
        ttl(keys, args, Unit::UnixSeconds, reply)
    }),
    Command::data("persist", 2, WRITE | FAST, Keys::FIRST, persist),
    Command::data("pexpire", -3, WRITE | FAST, Keys::FIRST, |keys, args, reply| {
        expire(keys, args, Unit::Millis, reply)
    }),
    Command::data("pexpireat", -3, WRITE | FAST, Keys::FIRST, |keys, args, reply| {
        expire(keys, args, Unit::UnixMillis, reply)
    }),
    Command::data("pexpiretime", 2, READ, Keys::FIRST, |keys, args, reply| {
        ttl(keys, args, Unit::UnixMillis, reply)
    }),
    Command::data("pttl", 2, READ, Keys::FIRST, |keys, args, reply| ttl(keys, args, Unit::Millis, reply)),
    Command::data("ttl", 2, READ, Keys::FIRST, |keys, args, reply| ttl(keys, args, Unit::Seconds, reply)),
];

/// The ways in which a command states a deadline.
#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl Unit {
    /// The milliseconds in one, and the moment from which they count.
    fn scale(self, now: Millis) -> (Millis, Millis) {
        match self {
            Self::Seconds => (1000, now),
            Self::Millis => (1, now),
            Self::UnixSeconds => (1000, 0),
            Self::UnixMillis => (1, 0),
        }
    }

    fn deadline(self, amount: i64, now: Millis) -> Option<Millis> {
        let (millis, origin) = self.scale(now);
        amount.checked_mul(millis)?.checked_add(origin)
    }

    #[inline]
    pub fn positive_deadline(self, amount: i64, now: Millis, command: &str) -> Outcome<Millis> {
        self.deadline(amount, now).filter(|_| amount > 0).ok_or_else(|| invalid_time(command))
    }
}

fn invalid_time(command: &str) -> Stop {
    format!("ERR invalid expire time in '{command}' command").into()
}

/// Gives a key that is there a deadline, or deletes it if that has passed.
pub fn expire_at(keys: &mut Keyspace, key: &[u8], deadline: Millis) {
    if keys.has_passed(deadline) {
        keys.delete(key);
        keys.record_as([b"DEL", key]);
    } else {
        keys.set_deadline(key, Some(deadline));
        keys.changed(Class::Generic, "expire", key);
        keys.record_as([b"PEXPIREAT", key, itoa::Buffer::new().format(deadline).as_bytes()]);
    }
}

/// Says whether the key had a deadline.
pub fn make_persistent(keys: &mut Keyspace, key: &[u8]) -> bool {
    let had_one = keys.peek(key).and_then(Entry::deadline).is_some();
    if had_one {
        keys.set_deadline(key, None);
        keys.changed(Class::Generic, "persist", key);
        keys.record_as([b"PERSIST", key]);
    }
    had_one
}

fn persist(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(make_persistent(keys, &args[1]).into());
    Ok(())
}

fn expire(keys: &mut Keyspace, args: Args<'_>, unit: Unit, reply: &mut Replies) -> Outcome {
    let [mut nx, mut xx, mut gt, mut lt] = [false; 4];
    for option in args.from(3) {
        match parse::keyword(option).as_bytes() {
            b"nx" => nx = true,
            b"xx" => xx = true,
            b"gt" => gt = true,
            b"lt" => lt = true,
            _ => return Err(format!("ERR Unsupported option {}", quote(option)).into()),
        }
    }
    if nx && (xx || gt || lt) {
        return Err("ERR NX and XX, GT or LT options at the same time are not compatible".into());
    }
    if gt && lt {
        return Err("ERR GT and LT options at the same time are not compatible".into());
    }
    let deadline = unit.deadline(parse::integer(&args[2])?, keys.now);
    let deadline = deadline.ok_or_else(|| invalid_time(&quote(&args[0]).to_lowercase()))?;
    let applies = keys.peek(&args[1]).is_some_and(|entry| match entry.deadline() {
        Some(current) => !(nx || gt && deadline <= current || lt && deadline >= current),
        None => !(xx || gt),
    });
    if applies {
        expire_at(keys, &args[1], deadline);
    }
    reply.count(applies.into());
    Ok(())
}

fn ttl(keys: &mut Keyspace, args: Args<'_>, unit: Unit, reply: &mut Replies) -> Outcome {
    let (millis, origin) = unit.scale(keys.now);
    reply.integer(match keys.inspect(&args[1]).map(Entry::deadline) {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => (deadline - origin).max(0).saturating_add(millis / 2) / millis,
    });
    Ok(())
}
