//! HyperLogLog: counts distinct elements to about 1%, in a string with Redis's layout.

mod estimate;
mod sketch;

use self::sketch::{Corrupt, REGISTERS};
use super::{Command, Keys, Outcome, Stop, flags::*};
use crate::{
    collections::Text,
    keyspace::{Edit, Keyspace},
    resp::{Args, Replies},
};

pub const COMMANDS: &[Command] = &[
    Command::data("pfadd", -2, WRITE | DENYOOM | FAST, Keys::FIRST, pfadd),
    Command::data("pfcount", -2, READONLY | MAY_REPLICATE, Keys::ALL, pfcount),
    Command::data("pfmerge", -2, WRITE | DENYOOM, Keys::ALL, pfmerge),
];

const NOT_SKETCH: &str = "WRONGTYPE Key is not a valid HyperLogLog string value.";

impl From<Corrupt> for Stop {
    fn from(_: Corrupt) -> Self {
        "INVALIDOBJ Corrupted HLL object detected".into()
    }
}

fn read<'a>(keys: &'a mut Keyspace, key: &[u8]) -> Outcome<Option<&'a [u8]>> {
    let text = keys.text(key)?;
    if text.is_none_or(sketch::is_sketch) { Ok(text) } else { Err(NOT_SKETCH.into()) }
}

fn open<'a>(keys: &'a mut Keyspace, key: &'a [u8]) -> Outcome<Edit<'a, Text>> {
    let mut text = keys.edit_or_create::<Text>(key)?;
    if text.is_new() {
        *text = sketch::empty().into();
    }
    if sketch::is_sketch(&text) { Ok(text) } else { Err(NOT_SKETCH.into()) }
}

/// Raises registers. A corrupt sketch may be changed in part, and that too must reach the write stream.
fn raise_all(
    text: &mut Edit<'_, Text>,
    mut ranks: impl Iterator<Item = (usize, u8)>,
    mut is_changed: bool,
) -> Outcome<bool> {
    let most_sparse = text.packing().hll_sparse_max_bytes;
    let raised = ranks.try_for_each(|(register, rank)| {
        sketch::raise(text, register, rank, most_sparse).map(|is_raised| is_changed |= is_raised)
    });
    if is_changed {
        sketch::forget_count(text);
        text.changed("pfadd");
    }
    raised?;
    Ok(is_changed)
}

fn pfadd(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let mut text = open(keys, &args[1])?;
    let is_new = text.is_new();
    reply.count(raise_all(&mut text, args.from(2).map(estimate::observe), is_new)?.into());
    Ok(())
}

/// The registers of all the keys together, and whether any is dense.
fn union(keys: &mut Keyspace, args: Args<'_>) -> Outcome<([u8; REGISTERS], bool)> {
    let (mut registers, mut is_dense) = ([0; REGISTERS], false);
    for key in args.from(1) {
        if let Some(text) = read(keys, key)? {
            sketch::merge_into(text, &mut registers)?;
            is_dense |= sketch::is_dense(text);
        }
    }
    Ok((registers, is_dense))
}

fn pfcount(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let count = if args.len() > 2 {
        estimate::count(&union(keys, args)?.0)
    } else if let Some(count) = read(keys, &args[1])?.map_or(Some(0), sketch::known_count) {
        count
    } else {
        let (mut text, mut registers) = (open(keys, &args[1])?, [0; REGISTERS]);
        sketch::merge_into(&text, &mut registers)?;
        let count = estimate::count(&registers);
        sketch::remember_count(&mut text, count);
        text.changed("");
        count
    };
    reply.integer(count);
    Ok(())
}

fn pfmerge(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (registers, is_dense) = union(keys, args)?;
    let mut text = open(keys, &args[1])?;
    if is_dense {
        sketch::make_dense(&mut text)?;
    }
    raise_all(&mut text, registers.into_iter().enumerate().filter(|&(_, rank)| rank > 0), true)?;
    reply.ok();
    Ok(())
}
