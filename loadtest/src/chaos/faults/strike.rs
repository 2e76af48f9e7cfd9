//! Begins and ends each kind of fault, and looks for proof that it took effect.

use std::{fs, time::Duration};

use anyhow::Result;
use redis::InfoDict;
use tokio::{task::JoinHandle, time::sleep};

use super::{
    Deployment, chores,
    network::Party,
    plan::{Draw, Kind},
};
use crate::chaos::{CLIENTS, NODES};

/// A fault that is at work.
pub struct Strike {
    draw: Draw,
    state: State,
}

enum State {
    Killed(Vec<(usize, u32)>),
    Frozen,
    /// From whom to whom, and how many bytes had been withheld there before.
    Silenced(Vec<(Party, Party)>, u64),
    Full,
    /// The id that its voter had.
    Wiped(Option<String>),
    Jumped,
    Busy(JoinHandle<Result<String>>),
}

impl Strike {
    pub async fn begin(draw: Draw, deployment: &mut Deployment) -> Result<Self> {
        let node = draw.node;
        let mut kill = |node| deployment.kill(node).map(|pid| (node, pid));
        let state = match draw.kind {
            Kind::Kill => State::Killed(kill(node).into_iter().collect()),
            Kind::Blackout => {
                State::Killed((0..NODES).filter(|&node| Some(node) != draw.spared).filter_map(kill).collect())
            }
            Kind::Freeze => {
                deployment.cluster.freeze(node);
                State::Frozen
            }
            Kind::Partition | Kind::OneWay | Kind::CutOff | Kind::BrokenLink => {
                let (paths, network) = (paths(&draw), &deployment.network);
                let before = network.withheld(&paths);
                network.silence(&paths);
                State::Silenced(paths, before)
            }
            Kind::FullDisk => {
                deployment.set_disk_full(node, true)?;
                State::Full
            }
            Kind::Wipe => {
                let id = deployment.voter_id(node).await;
                deployment.kill(node);
                fs::remove_dir_all(deployment.cluster.dir(node))?;
                State::Wiped(id)
            }
            Kind::ClockJump => {
                deployment.clocks().map_err(anyhow::Error::msg)?.set(node, draw.jump_s)?;
                State::Jumped
            }
            Kind::Chores => {
                let stores = (0..NODES).map(|node| deployment.cluster.resp(node)).collect();
                State::Busy(tokio::spawn(chores::run(stores)))
            }
        };
        Ok(Self { draw, state })
    }

    /// Heals it, and gives the proof, if there is any.
    pub async fn end(self, deployment: &mut Deployment) -> Result<Option<String>> {
        let Draw { node, jump_s, is_lossy, .. } = self.draw;
        Ok(match self.state {
            State::Killed(killed) => {
                killed.iter().try_for_each(|&(node, _)| deployment.restart(node))?;
                let pids: Vec<_> = killed.iter().map(|(_, pid)| pid.to_string()).collect();
                (!pids.is_empty()).then(|| format!("SIGKILL ended process {}", pids.join(", ")))
            }
            State::Frozen => {
                let status = fs::read_to_string(format!("/proc/{}/status", deployment.cluster.pid(node)))?;
                deployment.cluster.thaw(node);
                status.contains("(stopped)").then(|| "the kernel had the process as stopped".into())
            }
            State::Silenced(paths, before) => {
                let bytes = deployment.network.withheld(&paths) - before;
                deployment.network.heal(&paths, is_lossy);
                let fate = if is_lossy { "lost" } else { "delivered late" };
                (bytes > 0).then(|| format!("{bytes} bytes were withheld, and {fate}"))
            }
            State::Full => {
                let about: Option<InfoDict> = deployment.ask_store(node, &["INFO", "persistence"]).await;
                deployment.set_disk_full(node, false)?;
                let status = about.and_then(|about| about.get::<String>("aof_last_write_status"));
                status.filter(|status| status == "err").map(|_| "INFO had aof_last_write_status:err".into())
            }
            State::Wiped(old) => {
                deployment.restart(node)?;
                let new = soon(async || deployment.voter_id(node).await).await;
                let ids = old.zip(new).filter(|(old, new)| old != new);
                ids.map(|(old, new)| format!("voter {old} came back as {new}"))
            }
            State::Jumped => {
                let lead = deployment.clock_lead_s(node).await.filter(|lead| lead.abs_diff(jump_s) < 10);
                deployment.clocks().map_err(anyhow::Error::msg)?.set(node, 0)?;
                // A node reads its offset once a second, and the fault lasts until it has.
                soon(async || deployment.clock_lead_s(node).await.filter(|lead| lead.abs() < 10)).await;
                lead.map(|lead| format!("TIME was off by {lead:+} s"))
            }
            State::Busy(chores) => chores.await?.ok(),
        })
    }
}

/// Asks for a few seconds.
async fn soon<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    for _ in 0..50 {
        if let found @ Some(_) = probe().await {
            return found;
        }
        sleep(Duration::from_millis(100)).await;
    }
    None
}

/// From whom to whom nothing gets through.
fn paths(draw: &Draw) -> Vec<(Party, Party)> {
    let (node, client) = (Party::Node(draw.node), Party::Client(draw.client));
    let is_apart = |from: Party, to: Party| match (draw.kind, draw.heads) {
        (Kind::Partition, heads) => {
            let is_outside = |party| matches!(party, Party::Node(_)) || heads;
            [(from, to), (to, from)].into_iter().any(|(inner, outer)| {
                [node, client].contains(&inner) && ![node, client].contains(&outer) && is_outside(outer)
            })
        }
        (Kind::OneWay, true) => from == node,
        (Kind::OneWay, false) => to == node,
        (Kind::BrokenLink, heads) => {
            let neighbour = Party::Node(draw.neighbour());
            (from, to) == (node, neighbour) || (heads && (to, from) == (node, neighbour))
        }
        _ => from == client || to == client,
    };
    let parties = (0..NODES).map(Party::Node).chain((0..CLIENTS).map(Party::Client));
    let pairs = parties.clone().flat_map(|from| parties.clone().map(move |to| (from, to)));
    pairs.filter(|&(from, to)| from != to && is_apart(from, to)).collect()
}
