//! Runs the real voter, coordinator and SDK through faults that one seed decides, and checks the promises.
//!
//! A run has a storm of faults under contention. Then everything heals, and it demands progress and order.
//! `SIM_SEEDS=100000` runs more seeds; `SIM_SEED=N` replays one and prints every event.
//! [`failover`] does the same for the replication of the keys.

mod checker;
mod clients;
mod failover;
mod faults;
mod network;
mod nodes;
mod seeds;
mod time;
mod voters;
mod weather;
mod world;

use cache_sdk::Mode;

use self::{
    checker::conflict,
    clients::Job,
    world::{MS, World},
};

const SEEDS: u64 = 2000;

/// Returns what the clients were granted, as tokens in order.
fn run(seed: u64, trace: bool) -> Vec<u64> {
    let mut world = World::new(seed, trace);
    world.storm(5000 * MS);
    world.heal();
    every_client_gets_every_lock(&mut world);
    waiters_are_served_in_order_and_promptly(&mut world);
    no_waiter_of_any_kind_passes_one_that_it_conflicts_with(&mut world);
    world.assert_nothing_is_left();
    world.checker.tokens()
}

fn every_client_gets_every_lock(world: &mut World) {
    for (&names, &mode) in world.names.iter().zip(world.modes.iter().cycle()) {
        let (name, mode) = (names[0], if names.len() > 1 { Mode::Exclusive } else { mode });
        let before = world.checker.holders(name).len();
        (0..world.clients.len())
            .for_each(|client| world.begin_job(client, Job::patient(names, mode, 5 * MS)));
        world.run_until("all clients are done", 1000 * MS, World::clients_are_idle);
        assert_eq!(
            world.checker.holders(name).len() - before,
            world.clients.len(),
            "a client was not served"
        );
    }
}

/// L5. The nodes' wall clocks still differ by up to hours.
fn waiters_are_served_in_order_and_promptly(world: &mut World) {
    const NAME: &str = "queue";
    let mut arrivals: Vec<usize> = (0..world.clients.len()).collect();
    world.random.shuffle(&mut arrivals);
    for (place, &client) in arrivals.iter().enumerate() {
        world.begin_job(
            client,
            Job::patient(&[NAME], Mode::Exclusive, if place == 0 { 200 * MS } else { 5 * MS }),
        );
        world.run_for(15 * MS);
    }
    world.woken.clear();
    world.run_until("the queue is served", 250 * MS, World::clients_are_idle);
    assert_eq!(world.checker.holders(NAME), arrivals, "L5: served out of order");
    // A waiter that was woken too early would appear again at its turn.
    for woken in world.woken.values_mut() {
        woken.dedup();
        assert!(woken.len() < arrivals.len(), "L5: a release woke a waiter that could not be granted");
    }
}

/// L5 for readers, permits and several names in either order. A lost wake would show as a wait of a second.
fn no_waiter_of_any_kind_passes_one_that_it_conflicts_with(world: &mut World) {
    let kinds: [(&[&str], Mode); 5] = [
        (&["x", "y"], Mode::Exclusive),
        (&["y", "x"], Mode::Exclusive),
        (&["x", "y"], Mode::Shared),
        (&["x"], Mode::Shared),
        (&["x"], Mode::Permit(2)),
    ];
    let mut modes = Vec::new();
    for client in 0..world.clients.len() {
        let (names, mode) = kinds[if client == 0 { 0 } else { world.random.usize(..7).min(4) }];
        world.begin_job(client, Job::patient(names, mode, if client == 0 { 200 * MS } else { 20 * MS }));
        world.run_for(15 * MS);
        modes.push(mode);
    }
    world.run_until("the mixed queue is served", 400 * MS, World::clients_are_idle);
    let served = world.checker.holders("x");
    assert_eq!(served.len(), modes.len(), "a client was not served");
    for (at, &first) in served.iter().enumerate() {
        let is_passed = |&later: &usize| later < first && conflict(modes[first], modes[later]);
        assert!(!served[at..].iter().any(is_passed), "L5: {modes:?} were served as {served:?}");
    }
}

#[test]
fn the_promises_hold_under_every_seed() {
    let Some((seeds, grants)) = seeds::run_all("the_promises", SEEDS, |seed, trace| run(seed, trace).len())
    else {
        return;
    };
    assert!(grants as u64 > 20 * seeds, "only {grants} grants: the storms let too little happen");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(run(seed, false), run(seed, false));
    }
    assert_ne!(run(0, false), run(1, false));
}
