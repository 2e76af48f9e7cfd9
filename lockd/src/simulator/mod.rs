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

use self::{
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
    world.assert_nothing_is_left();
    world.checker.tokens()
}

fn every_client_gets_every_lock(world: &mut World) {
    for name in world.names {
        let before = world.checker.holders(name).len();
        (0..world.clients.len()).for_each(|client| world.begin_job(client, Job::patient(name, 5 * MS)));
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
        world.begin_job(client, Job::patient(NAME, if place == 0 { 200 * MS } else { 5 * MS }));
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
