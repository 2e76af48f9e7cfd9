//! The clients' work, which is paced so that it leaves the machine mostly idle. It judges nothing, and only records.

mod cache;
mod guard;
mod locks;
mod plain;
mod store;

use std::{convert::Infallible, ops::Range, os::unix::fs::FileExt, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use cache_sdk::Client;
use fastrand::Rng;
pub use store::connect as connect_to_store;
use tokio::{
    task::{JoinSet, spawn_blocking},
    time::sleep,
};

use super::{
    CLIENTS, NODES,
    checks::PULSE,
    event::Event,
    faults::{Deployment, Service},
    history::History,
};

/// Tasks act on a common beat. Their calls then collide more often, and share batches, which costs far less.
const BEAT: Duration = Duration::from_millis(100);

/// They end only with an error of the harness's own.
type Tasks = JoinSet<Result<Infallible>>;

/// What each task has for itself.
struct Actor {
    history: History,
    random: Rng,
}

impl Actor {
    fn fork(&mut self) -> Self {
        Self { history: self.history.clone(), random: self.random.fork() }
    }

    fn span(&mut self, millis: Range<u64>) -> Duration {
        Duration::from_millis(self.random.u64(millis))
    }

    /// A random time from now, put off to the next beat.
    fn deadline(&mut self, millis: Range<u64>) -> Duration {
        let end = self.history.now() + self.span(millis);
        BEAT * end.div_duration_f64(BEAT).ceil() as u32
    }

    async fn pause(&mut self, millis: Range<u64>) {
        sleep(self.deadline(millis).saturating_sub(self.history.now())).await;
    }
}

pub async fn start(deployment: &Deployment, history: &History, random: Rng) -> Result<Tasks> {
    let (mut tasks, mut actor, mut clients) =
        (Tasks::new(), Actor { history: history.clone(), random }, Vec::new());
    tasks.spawn(pulse(history.clone()));
    for client in 0..CLIENTS {
        let doors = deployment.network.doors(client);
        // If all went round the nodes the same way, they would soon stay together.
        let step = if client % 2 == 0 { 1 } else { NODES - 1 };
        let endpoint = |turn| doors.to((client + turn * step) % NODES, Service::Grpc).to_string();
        let endpoints: Vec<_> = (0..NODES).map(endpoint).collect();
        clients.push(Client::connect(&endpoints).await?);
        tasks.spawn(plain::outstay(actor.fork(), client, endpoints));
        tasks.spawn(store::write(actor.fork(), client, doors));
    }
    for node in 0..NODES {
        tasks.spawn(plain::probe(actor.fork(), node, deployment.cluster.endpoint(node)));
    }
    locks::start(&mut tasks, &mut actor, &clients);
    cache::start(&mut tasks, &mut actor, &clients);
    guard::start(&mut tasks, &mut actor, &clients);
    Ok(tasks)
}

/// Needs what the nodes need, a processor and their disk, and nothing of lockd. A late pulse is the machine's fault.
async fn pulse(history: History) -> Result<Infallible> {
    let file = Arc::new(tempfile::tempfile()?);
    loop {
        let file = file.clone();
        let synced = spawn_blocking(move || file.write_all_at(b"pulse", 0).and_then(|()| file.sync_all()));
        synced.await?.context("cannot write to the temporary directory")?;
        history.record(Event::Pulse);
        sleep(PULSE).await;
    }
}
