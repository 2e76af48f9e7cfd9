//! Takes the deployment through one episode after another: faults, healing, recovery and a calm.

mod caller;
mod chores;
mod clocks;
mod deployment;
mod network;
mod plan;
mod strike;

use std::time::Duration;

use anyhow::Result;
pub use deployment::Deployment;
pub use network::{Doors, Service};
pub use plan::{Kind, Plan};
use strike::Strike;
use tokio::time::sleep;

use super::{NODES, checks::Checks, event::Event, history::History};
use crate::servers;

/// Some promises can be judged only while nothing is wrong.
const CALM: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const MOST_WEIGHINGS: u32 = 600;

/// A fault as it turned out.
pub struct Fault {
    pub kind: Kind,
    pub what: String,
    pub began: Duration,
    pub healed: Duration,
    /// When the nodes had settled again, if they did.
    pub settled: Option<Duration>,
    /// What shows that it took effect, if anything does.
    pub evidence: Option<String>,
}

pub struct Director<'a> {
    deployment: &'a mut Deployment,
    history: &'a History,
    length: Duration,
    next_weighing: Duration,
}

impl<'a> Director<'a> {
    pub fn new(deployment: &'a mut Deployment, history: &'a History, length: Duration) -> Self {
        Self { deployment, history, length, next_weighing: Duration::ZERO }
    }

    /// Runs at least one episode, and stops early if the deployment does not recover from one.
    pub async fn run(mut self, mut plan: Plan) -> Result<Vec<Fault>> {
        let mut faults: Vec<Fault> = Vec::new();
        self.history.record(Event::Healed);
        loop {
            let settled = self.settle().await?.map(|_| self.history.now());
            let unsettled = faults.iter_mut().rev().take_while(|fault| fault.settled.is_none());
            unsettled.for_each(|fault| fault.settled = settled);
            if settled.is_none() {
                return Ok(faults);
            }
            self.history.record(Event::Settled);
            self.wait(CALM).await?;
            while !self.history.ask(|checks| checks.progress.has_recovered() || is_stuck(checks)) {
                self.wait(LOOK_EVERY).await?;
            }
            if self.history.now() >= self.length && !faults.is_empty() {
                return Ok(faults);
            }
            // A stall may have unsettled the nodes since, and a wipe is safe only if every replica is in sync.
            let primary = self.deployment.settled_primary().await;
            match primary.filter(|_| !self.history.ask(is_stuck)) {
                Some(primary) => faults.extend(self.episode(&mut plan, primary).await?),
                None if self.history.ask(is_stuck) => return Ok(faults),
                None => {}
            }
            self.history.record(Event::Healed);
        }
    }

    async fn episode(&mut self, plan: &mut Plan, primary: usize) -> Result<Vec<Fault>> {
        // One node lives through the last two thirds of the run, so that a leak has time to show.
        let (draws, span) = plan.episode(primary, self.history.now() >= self.length / 3);
        let mut strikes = Vec::new();
        for draw in &draws {
            self.history.record(Event::Struck(draw.harm()));
            strikes.push((self.history.now(), Strike::begin(*draw, self.deployment).await?));
            self.wait(span / draws.len() as u32).await?;
        }
        let mut faults = Vec::new();
        for (draw, (began, strike)) in draws.into_iter().zip(strikes) {
            let role = if draw.kind.has_one_victim() && draw.node == primary { " (the primary)" } else { "" };
            let what = draw.describe(&format!("node {}{role}", draw.node));
            let evidence = strike.end(self.deployment).await?;
            let healed = self.history.now();
            faults.push(Fault { kind: draw.kind, what, began, healed, settled: None, evidence });
        }
        Ok(faults)
    }

    /// Gives the primary, or nothing once patience has run out.
    async fn settle(&mut self) -> Result<Option<usize>> {
        loop {
            let primary = self.deployment.settled_primary().await;
            if primary.is_some() || self.history.ask(is_stuck) {
                return Ok(primary);
            }
            self.wait(LOOK_EVERY).await?;
        }
    }

    /// Meanwhile it weighs the processes, and starts again any node that has ended by itself.
    async fn wait(&mut self, span: Duration) -> Result<()> {
        let end = self.history.now() + span;
        while self.history.now() < end {
            sleep(LOOK_EVERY).await;
            for node in 0..NODES {
                if let Some(status) = self.deployment.crash(node) {
                    self.history.record(Event::Crashed { node, status: status.to_string() });
                    self.deployment.restart(node)?;
                }
            }
            if self.history.now() >= self.next_weighing {
                self.next_weighing =
                    self.history.now() + Duration::from_secs(1).max(self.length / MOST_WEIGHINGS);
                self.weigh();
            }
        }
        Ok(())
    }

    fn weigh(&self) {
        let pids = (0..NODES).map(|node| self.deployment.pid(node)).chain([Some(std::process::id())]);
        for (process, pid) in pids.enumerate() {
            if let Some(pid) = pid
                && let Ok(bytes) = servers::resident_bytes(pid)
            {
                self.history.record(Event::Weighed { process, pid, bytes });
            }
        }
    }
}

fn is_stuck(checks: &Checks) -> bool {
    checks.progress.is_stuck()
}
