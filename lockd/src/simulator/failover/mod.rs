//! Runs the real decisions of replication and failover through faults, and checks that no acknowledged write is
//! lost, that no read is stale, and that no two nodes lead at once.
//!
//! `Standing`, `InSync`, `Judge` and `Record` are the store's own. The write stream is a list of numbers, and the
//! authority is one consistent record, of which each sentinel has a view that lags.

mod checker;
mod cluster;
mod faults;
mod links;
mod nodes;
mod sentinels;
mod world;

use self::world::World;
use super::{seeds, time::MS};

const SEEDS: u64 = 400;

fn run(seed: u64, trace: bool) -> World {
    let mut world = World::new(seed, trace);
    world.run_until("all replicas are members", 1000 * MS, World::is_whole);
    world.storm(12_000 * MS);
    world.heal();
    // Otherwise only an operator can accept the loss, and the checker has seen to it that nobody else did.
    if world.has_complete_copy() {
        world.run_until("all replicas are members again", 10_000 * MS, World::is_whole);
        a_dead_primary_is_replaced_promptly(&mut world);
    }
    world
}

fn a_dead_primary_is_replaced_promptly(world: &mut World) {
    world.run_for(300 * MS);
    let record = world.record.clone();
    let successors = world.nodes.iter().filter(|node| record.members.contains_key(&node.data));
    if successors.map(|node| node.priority).max() > Some(0) {
        world.stop_node(world::index_of(&record.primary.address), faults::Crash::Power);
        let limit = world.rules.down_after.as_micros() as u64 + 500 * MS;
        world.run_until("a successor acknowledges", limit, |world| world.checker.wrote_in > record.epoch);
    }
}

#[test]
fn failover_loses_nothing_under_every_seed() {
    let promotions = |seed, trace| run(seed, trace).record.epoch.0 as usize - 1;
    let Some((seeds, promotions)) = seeds::run_all("failover_loses", SEEDS, promotions) else { return };
    assert!(promotions as u64 > 2 * seeds, "only {promotions} promotions: the storms let too little happen");
}

#[test]
fn a_seed_replays_exactly() {
    let outcome = |seed| {
        let world = run(seed, false);
        (world.record, world.checker.settled)
    };
    for seed in 0..5 {
        assert_eq!(outcome(seed), outcome(seed));
    }
    assert_ne!(outcome(0), outcome(1));
}
