//! The longest common subsequence of two strings.

use super::{Command, Keys, Outcome, SYNTAX, flags::*, parse};
use crate::{
    keyspace::{Entry, Keyspace},
    resp::{Args, MOST_BULK, Replies},
};

pub const COMMANDS: &[Command] = &[Command::data("lcs", -3, READONLY, Keys::FIRST_TWO, lcs)];

/// Redis's limit, at four bytes for each pair of positions. Here a pair takes one bit.
const MOST_PAIRS: usize = MOST_BULK / 4;

/// Bytes that the two strings share: where they start in each, and how many there are.
struct Run {
    starts: [usize; 2],
    len: usize,
}

/// The runs of the subsequence, the last first.
fn common_runs(one: &[u8], other: &[u8]) -> Vec<Run> {
    let mut shortens_one = vec![0u64; (one.len() * other.len()).div_ceil(64)];
    let mut row = vec![0u16; if one.is_empty() { 0 } else { other.len() }];
    for (i, byte) in one.iter().enumerate() {
        let (mut diagonal, mut left) = (0, 0);
        for (j, (cell, other_byte)) in row.iter_mut().zip(other).enumerate() {
            let (pair, above) = (i * other.len() + j, *cell);
            shortens_one[pair / 64] |= u64::from(above > left) << (pair % 64);
            // Under `MOST_PAIRS`, the shorter string's length fits.
            left = if byte == other_byte { diagonal + 1 } else { above.max(left) };
            (*cell, diagonal) = (left, above);
        }
    }
    let (mut runs, mut ends) = (Vec::<Run>::new(), [one.len(), other.len()]);
    while let [Some(i), Some(j)] = ends.map(|end| end.checked_sub(1)) {
        let pair = i * other.len() + j;
        if one[i] != other[j] {
            ends[usize::from(shortens_one[pair / 64] >> (pair % 64) & 1 == 0)] -= 1;
            continue;
        }
        match runs.last_mut().filter(|run| run.starts == ends) {
            Some(run) => *run = Run { starts: [i, j], len: run.len + 1 },
            None => runs.push(Run { starts: [i, j], len: 1 }),
        }
        ends = [i, j];
    }
    runs
}

fn lcs(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    keys.get(&args[1]);
    keys.get(&args[2]);
    let text = |key| {
        keys.view(key)
            .map_or(Some(&[][..]), Entry::text)
            .ok_or("ERR The specified keys must contain string values")
    };
    let (one, other) = (text(&args[1])?, text(&args[2])?);
    let (mut wants_len, mut wants_runs, mut with_lens, mut shortest) = (false, false, false, 0);
    let mut words = args.from(3);
    while let Some(word) = words.next() {
        match parse::keyword(word).as_bytes() {
            b"idx" => wants_runs = true,
            b"len" => wants_len = true,
            b"withmatchlen" => with_lens = true,
            b"minmatchlen" => shortest = parse::integer(words.next().ok_or(SYNTAX)?)?.max(0) as usize,
            _ => return Err(SYNTAX.into()),
        }
    }
    if wants_len && wants_runs {
        return Err("ERR If you want both the length and indexes, please just use IDX.".into());
    }
    if (one.len() + 1).saturating_mul(other.len() + 1) > MOST_PAIRS {
        return Err("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len".into());
    }
    let mut runs = common_runs(one, other);
    let common: Vec<u8> =
        runs.iter().rev().flat_map(|run| &one[run.starts[0]..][..run.len]).copied().collect();
    if wants_runs {
        runs.retain(|run| run.len >= shortest);
        reply.map(2);
        reply.bulk("matches");
        reply.array(runs.len());
        runs.iter().for_each(|run| run.write(with_lens, reply));
        reply.bulk("len");
    }
    if wants_len || wants_runs {
        reply.count(common.len());
    } else {
        reply.bulk(common);
    }
    Ok(())
}

impl Run {
    fn write(&self, with_len: bool, reply: &mut Replies) {
        reply.array(2 + usize::from(with_len));
        for start in self.starts {
            reply.array(2);
            reply.count(start);
            reply.count(start + self.len - 1);
        }
        if with_len {
            reply.count(self.len);
        }
    }
}
