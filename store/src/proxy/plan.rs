//! What the proxy does with each command that is not about the connection itself.

use std::{collections::BTreeMap, iter};

use super::{
    Shared,
    round::{Merge, Round},
};
use crate::{
    cluster::Slot,
    commands::{Keys, Listed, Outcome, flags::*},
    resp::{Args, OwnedArgs},
};

pub fn refusal(command: &Listed) -> String {
    let why = match command.group {
        "transactions" => "a script does the same",
        _ => "send it to the nodes, or use a cluster client",
    };
    format!("ERR the proxy does not pass on '{}': {why}", command.name)
}

/// Says whether it has: a command for every shard cannot be planned while none is known.
pub fn plan(round: &mut Round, shared: &Shared, command: &Listed, args: Args<'_>) -> Outcome<bool> {
    let writes = command.is(WRITE | MAY_REPLICATE | NESTS);
    let mut keyless = |slots: Vec<Slot>, merge| {
        slots
            .into_iter()
            .for_each(|slot| round.add_part(slot, iter::empty(), writes, args.len(), args.from(0)));
        merge
    };
    let merge = match (command.name, command.keys) {
        _ if command.is(SUBSCRIBED | STANDALONE)
            || command.group == "transactions"
            || command.name == "migrate" =>
        {
            return Err(refusal(command).into());
        }
        (_, Keys::Range { first: 1, last: 1, .. }) if !command.is(FENCED) => {
            round.add_part(Slot::of(&args[1]), iter::once(&args[1]), writes, args.len(), args.from(0));
            Merge::Same
        }
        ("mget", _) => Merge::Gather(split(round, args, 1, writes)),
        ("mset", _) if args.len() % 2 == 1 => {
            split(round, args, 2, writes);
            Merge::Same
        }
        ("del" | "unlink" | "exists" | "touch", _) => {
            split(round, args, 1, writes);
            Merge::Sum
        }
        ("dbsize" | "script|load" | "script|flush" | "function|load" | "function|delete", _) => {
            let slots = shared.topology.borrow().samples();
            if slots.is_empty() {
                return Ok(false);
            }
            keyless(slots, if command.name == "dbsize" { Merge::Sum } else { Merge::Same })
        }
        (name, Keys::None) if !(matches!(name, "time" | "publish") || name.starts_with("command")) => {
            return Err(refusal(command).into());
        }
        // If its keys are in several slots, the node says so.
        _ => {
            let mut keys = OwnedArgs::default();
            command.gather_keys(args, &mut keys);
            match keys.args().get(0) {
                Some(key) => {
                    round.add_part(Slot::of(key), keys.args().from(0), writes, args.len(), args.from(0))
                }
                None => _ = keyless(Slot::all().take(1).collect(), Merge::Same),
            }
            Merge::Same
        }
    };
    round.end_command(merge);
    Ok(true)
}

/// Makes a part for each slot, and says which part has each key. `step` is the number of words to a key.
fn split(round: &mut Round, args: Args<'_>, step: usize, writes: bool) -> Vec<usize> {
    let mut by_slot: BTreeMap<Slot, Vec<usize>> = BTreeMap::new();
    (1..args.len()).step_by(step).for_each(|at| by_slot.entry(Slot::of(&args[at])).or_default().push(at));
    let mut parts = vec![0; (args.len() - 1) / step];
    for (part, (slot, places)) in by_slot.into_iter().enumerate() {
        places.iter().for_each(|at| parts[(at - 1) / step] = part);
        let (keys, words) =
            (places.iter().map(|&at| &args[at]), places.iter().flat_map(|&at| args.from(at).take(step)));
        round.add_part(slot, keys, writes, 1 + places.len() * step, args.from(0).take(1).chain(words));
    }
    parts
}
