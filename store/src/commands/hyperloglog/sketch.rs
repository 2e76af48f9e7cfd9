//! The bytes of a HyperLogLog.
//!
//! A header of 16 bytes holds `HYLL`, the encoding and the last count. A dense sketch then has six bits for
//! each register, and a sparse one has runs of equal registers. Any client can write these bytes, so nothing
//! past [`is_sketch`] is taken on trust.

use std::ops::Range;

pub const REGISTERS: usize = 1 << 14;

const MAGIC: &[u8] = b"HYLL";
const ENCODING: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
/// Little-endian. Its top bit says that it is stale.
const COUNT: Range<usize> = 8..16;
const HEADER: usize = COUNT.end;
const DENSE_LEN: usize = HEADER + REGISTERS * 6 / 8;
const HIGHEST_SPARSE_RANK: u8 = 32;
const LONGEST_RANKED_RUN: usize = 4;
/// After a change, Redis joins neighbours among so many runs. Doing the same gives the same bytes.
const JOIN_REACH: usize = 5;

pub struct Corrupt;

/// Written as `00llllll` or `01llllll llllllll` for rank 0, and otherwise as `1rrrrrll`, each number less one.
#[derive(Clone, Copy)]
struct Run {
    rank: u8,
    len: usize,
}

impl Run {
    /// With the offset after it.
    fn at(text: &[u8], at: usize) -> Option<(Self, usize)> {
        let byte = *text.get(at)?;
        let low = usize::from(byte & 0x3f);
        Some(match byte >> 6 {
            0 => (Self { rank: 0, len: low + 1 }, at + 1),
            1 => (Self { rank: 0, len: (low << 8 | usize::from(*text.get(at + 1)?)) + 1 }, at + 2),
            _ => (Self { rank: (byte >> 2 & 0x1f) + 1, len: low % 4 + 1 }, at + 1),
        })
    }

    fn bytes(self) -> impl Iterator<Item = u8> + Clone {
        let less = self.len.saturating_sub(1);
        let (bytes, width) = match (self.rank, self.len) {
            (_, 0) => ([0, 0], 0),
            (0, ..=64) => ([less as u8, 0], 1),
            (0, _) => ([0x40 | (less >> 8) as u8, less as u8], 2),
            (rank, _) => ([0x80 | (rank - 1) << 2 | less as u8, 0], 1),
        };
        bytes.into_iter().take(width)
    }
}

pub fn empty() -> Vec<u8> {
    let mut text = [MAGIC, &[SPARSE]].concat();
    text.resize(HEADER, 0);
    text.extend(Run { rank: 0, len: REGISTERS }.bytes());
    text
}

pub fn is_sketch(text: &[u8]) -> bool {
    text.starts_with(MAGIC)
        && text.len() >= HEADER
        && (text[ENCODING] == SPARSE || (is_dense(text) && text.len() == DENSE_LEN))
}

pub fn is_dense(text: &[u8]) -> bool {
    text[ENCODING] == DENSE
}

pub fn known_count(text: &[u8]) -> Option<i64> {
    text[COUNT].try_into().ok().map(i64::from_le_bytes).filter(|&count| count >= 0)
}

pub fn remember_count(text: &mut [u8], count: i64) {
    text[COUNT].copy_from_slice(&count.to_le_bytes());
}

pub fn forget_count(text: &mut [u8]) {
    text[COUNT.end - 1] |= 0x80;
}

/// Four registers share three bytes, the first in the lowest bits.
fn quad(bytes: [u8; 3]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0])
}

/// Raises each of `registers` to the sketch's.
pub fn merge_into(text: &[u8], registers: &mut [u8; REGISTERS]) -> Result<(), Corrupt> {
    if is_dense(text) {
        for (four, bytes) in registers.as_chunks_mut::<4>().0.iter_mut().zip(text[HEADER..].as_chunks().0) {
            *four = std::array::from_fn(|at| four[at].max((quad(*bytes) >> (6 * at)) as u8 & 0x3f));
        }
        return Ok(());
    }
    let (mut at, mut left) = (HEADER, &mut registers[..]);
    while at < text.len() {
        let (run, covered);
        (run, at) = Run::at(text, at).ok_or(Corrupt)?;
        (covered, left) = left.split_at_mut_checked(run.len).ok_or(Corrupt)?;
        covered.iter_mut().for_each(|rank| *rank = run.rank.max(*rank));
    }
    if left.is_empty() { Ok(()) } else { Err(Corrupt) }
}

pub fn make_dense(text: &mut Vec<u8>) -> Result<(), Corrupt> {
    if !is_dense(text) {
        let mut registers = [0; REGISTERS];
        merge_into(text, &mut registers)?;
        let mut dense = vec![0; DENSE_LEN];
        dense[..HEADER].copy_from_slice(&text[..HEADER]);
        dense[ENCODING] = DENSE;
        for (register, rank) in registers.into_iter().enumerate() {
            raise_dense(&mut dense, register, rank);
        }
        *text = dense;
    }
    Ok(())
}

fn raise_dense(text: &mut [u8], register: usize, rank: u8) -> bool {
    let bytes = &mut text[HEADER..].as_chunks_mut().0[register / 4];
    let (quad, shift) = (quad(*bytes), register % 4 * 6);
    let rise = u32::from(rank).saturating_sub(quad >> shift & 0x3f);
    bytes.copy_from_slice(&(quad + (rise << shift)).to_le_bytes()[..3]);
    rise > 0
}

/// Says whether the register was lower. A sparse sketch that would pass `most_sparse` bytes becomes dense.
pub fn raise(text: &mut Vec<u8>, register: usize, rank: u8, most_sparse: usize) -> Result<bool, Corrupt> {
    if !is_dense(text) && rank <= HIGHEST_SPARSE_RANK {
        let (mut previous, mut at, mut before) = (HEADER, HEADER, register);
        let (run, end) = loop {
            let (run, end) = Run::at(text, at).ok_or(Corrupt)?;
            if before < run.len {
                break (run, end);
            }
            (previous, at, before) = (at, end, before - run.len);
        };
        if run.rank >= rank {
            return Ok(false);
        }
        let parts =
            [Run { len: before, ..run }, Run { rank, len: 1 }, Run { len: run.len - before - 1, ..run }];
        let bytes = parts.into_iter().flat_map(Run::bytes);
        let growth = bytes.clone().count().saturating_sub(end - at);
        if growth == 0 || text.len() + growth <= most_sparse {
            text.splice(at..end, bytes);
            join_runs(text, previous);
            return Ok(true);
        }
    }
    make_dense(text)?;
    Ok(raise_dense(text, register, rank))
}

fn join_runs(text: &mut Vec<u8>, mut at: usize) {
    for _ in 0..JOIN_REACH {
        let Some((run, middle)) = Run::at(text, at) else { return };
        match Run::at(text, middle) {
            Some((next, end))
                if run.rank > 0 && run.rank == next.rank && run.len + next.len <= LONGEST_RANKED_RUN =>
            {
                text.splice(at..end, Run { len: run.len + next.len, ..run }.bytes());
            }
            _ => at = middle,
        }
    }
}
