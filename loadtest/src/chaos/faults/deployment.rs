//! The three nodes behind their relays, and a way to them that no fault of the network cuts.

use std::{
    env,
    net::SocketAddr,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use lockd::testing::{Cluster, Program, poll_until};
use lockd_proto::v1::{StatusReply, StatusRequest, locks_client::LocksClient, store::Role, voter::State};
use lockd_store::sentinel::EMBEDDED_NAME;
use redis::FromRedisValue;
use rustix::process::Signal;
use tokio::time::timeout;

use super::{clocks::Clocks, network::Network};
use crate::{
    chaos::{NODES, load::connect_to_store},
    servers::{self, NODE_SUBCOMMAND},
};

const PATIENCE: Duration = Duration::from_secs(2);

pub struct Deployment {
    pub cluster: Cluster,
    pub network: Network,
    clocks: Result<Clocks>,
}

impl Deployment {
    pub async fn start() -> Result<Self> {
        // With the signal ignored, a write past the limit on file size fails as on a full disk.
        let shell = Program::new("sh").arg("-c").arg("trap '' XFSZ; exec \"$@\"").arg("sh");
        let mut cluster = Cluster::plan(shell.arg(env::current_exe()?).arg(NODE_SUBCOMMAND), NODES)?;
        let (network, clocks) = (Network::start(&cluster).await?, Clocks::find());
        let peers = network.peers();
        cluster.set_peers(&peers);
        for (node, address) in peers.iter().enumerate() {
            cluster.set_args(node, ["--advertise", address]);
            for (name, value) in clocks.iter().flat_map(|clocks| clocks.env(node)) {
                cluster.set_env(node, name, value);
            }
        }
        let mut deployment = Self { cluster, network, clocks };
        (0..NODES).try_for_each(|node| deployment.restart(node))?;
        let settled = poll_until(async || deployment.settled_primary().await).await;
        let logs = || deployment.logs().collect::<Vec<_>>().join("\n");
        settled.with_context(|| format!("the nodes did not form a deployment. Their logs:\n{}", logs()))?;
        Ok(deployment)
    }

    /// Or why there are none to move.
    pub fn clocks(&self) -> Result<&Clocks, String> {
        self.clocks.as_ref().map_err(|cause| format!("{cause:#}"))
    }

    pub fn logs(&self) -> impl Iterator<Item = String> {
        (0..NODES).map(|node| self.cluster.log(node))
    }

    /// None while the node is meant to be down.
    pub fn pid(&self, node: usize) -> Option<u32> {
        self.network.pid(node)
    }

    /// Gives the process's id, if it was the signal that ended it.
    pub fn kill(&mut self, node: usize) -> Option<u32> {
        let pid = self.pid(node)?;
        self.cluster.kill(node);
        self.network.set_pid(node, None);
        self.clocks.iter().for_each(|clocks| clocks.clean_up_after(pid));
        let signal = self.cluster.process(node).exit_status()?.signal();
        (signal == Some(Signal::KILL.as_raw())).then_some(pid)
    }

    pub fn restart(&mut self, node: usize) -> Result<()> {
        self.kill(node);
        let pid = self.cluster.spawn(node)?.pid();
        self.network.set_pid(node, Some(pid));
        Ok(())
    }

    /// How a node has ended that is meant to be up.
    pub fn crash(&mut self, node: usize) -> Option<ExitStatus> {
        self.pid(node).and_then(|_| self.cluster.process(node).exit_status())
    }

    pub fn set_disk_full(&mut self, node: usize, is_full: bool) -> Result<()> {
        self.cluster.process(node).limit_files(is_full.then_some(0)).context("cannot limit a node's files")
    }

    /// The primary, if every node sees all voters and sentinels voting, and both replicas in sync with it.
    pub async fn settled_primary(&self) -> Option<usize> {
        let mut primaries = Vec::new();
        for node in 0..NODES {
            let StatusReply { ready, voters, stores, .. } = self.status(node).await?;
            let voting = voters.iter().filter(|voter| voter.state() == State::Voting).count();
            let in_sync = stores.iter().filter(|store| store.role() == Role::Replica).count();
            if !ready || voting < NODES || in_sync < NODES - 1 {
                return None;
            }
            let quorum: String =
                ask(self.cluster.sentinel(node), &["SENTINEL", "CKQUORUM", EMBEDDED_NAME]).await?;
            let primary = stores.iter().position(|store| store.role() == Role::Primary);
            primaries.push(primary.filter(|_| quorum.starts_with(&format!("OK {NODES} ")))?);
        }
        primaries.dedup();
        (primaries.len() == 1).then(|| primaries[0])
    }

    pub async fn voter_id(&self, node: usize) -> Option<String> {
        self.status(node)
            .await?
            .voters
            .into_iter()
            .nth(node)
            .map(|voter| voter.id)
            .filter(|id| !id.is_empty())
    }

    /// How far the node's wall clock is ahead.
    pub async fn clock_lead_s(&self, node: usize) -> Option<i64> {
        let (seconds, micros): (f64, f64) = self.ask_store(node, &["TIME"]).await?;
        Some((seconds + micros / 1e6 - SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs_f64()).round() as i64)
    }

    pub async fn ask_store<T: FromRedisValue>(&self, node: usize, command: &[&str]) -> Option<T> {
        ask(self.cluster.resp(node), command).await
    }

    async fn status(&self, node: usize) -> Option<StatusReply> {
        let mut stub = LocksClient::new(servers::channel(&self.cluster.endpoint(node)).ok()?);
        Some(timeout(PATIENCE, stub.status(StatusRequest {})).await.ok()?.ok()?.into_inner())
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        (0..NODES).for_each(|node| _ = self.kill(node));
    }
}

async fn ask<T: FromRedisValue>(address: SocketAddr, command: &[&str]) -> Option<T> {
    let mut connection = connect_to_store(address, PATIENCE).await.ok()?;
    redis::Cmd::new().arg(command).query_async(&mut connection).await.ok()
}
