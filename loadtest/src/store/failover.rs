//! The row that kills and cuts off primaries under writes, and counts the acknowledged writes that are lost.
//!
//! Three nodes and three sentinels reach each node through a relay. The writer goes round the relays, so a primary
//! that is cut off from all the others still has its client.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, ensure};
use lockd::testing::{Ports, Relay};
use redis::InfoDict;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    Bench, ask, start,
    writer::{self, DOWN_AFTER_MS, LOOK_EVERY, LOST, PATIENCE, Writer},
};
use crate::{
    report::Figures,
    rounds::Best,
    servers::{PeerNode, Redis},
};

pub async fn row(bench: &mut Bench) -> Result<()> {
    let (kills, partitions) = (bench.args.kills, bench.args.partitions);
    let title = format!("{kills} primary kills and {partitions} partitions, under writes");
    let run = async |contender: &Redis| measure(contender, kills, partitions).await;
    let mut row = bench.measure(&title, "appendfsync always", Best::Lowest(LOST), run).await?;
    writer::check(&mut row);
    bench.report.add("failover", row)
}

struct Member {
    node: PeerNode,
    relay: Relay,
    _ports: Ports,
}

struct Deployment {
    members: Vec<Member>,
    sentinels: Vec<PeerNode>,
}

impl Deployment {
    async fn start(contender: &Redis) -> Result<Self> {
        let mut members = Vec::new();
        for _ in 0..3 {
            let ports = Ports::reserve()?;
            let port = ports.address(0).port().to_string();
            let directives = [
                ("appendonly", "yes"),
                ("appendfsync", "always"),
                ("repl-diskless-sync-delay", "0"),
                ("replica-announce-port", &port),
            ];
            let node = start(contender, &directives).await?;
            members.push(Member {
                relay: Relay::start_at(ports.address(0), node.address()).await?,
                node,
                _ports: ports,
            });
        }
        let mut deployment = Self { members, sentinels: Vec::new() };
        for replica in 1..3 {
            deployment.point(replica, 0).await?;
        }
        deployment.settle(0).await?;
        let first = deployment.members[0].relay.address();
        let settings = format!(
            "sentinel monitor main {} {} 2\nsentinel down-after-milliseconds main {DOWN_AFTER_MS}\n\
             sentinel failover-timeout main 2000\nsentinel parallel-syncs main 2\n",
            first.ip(),
            first.port()
        );
        for _ in 0..3 {
            deployment.sentinels.push(contender.start_sentinel(&settings).await?);
        }
        deployment.settle(0).await?;
        Ok(deployment)
    }

    async fn point(&self, replica: usize, primary: usize) -> Result<()> {
        let primary = self.members[primary].relay.address();
        ask(&self.members[replica].node, &format!("REPLICAOF {} {}", primary.ip(), primary.port())).await
    }

    /// Whom a sentinel names.
    async fn primary(&self, sentinel: usize) -> Result<usize> {
        let (_, port): (String, u16) =
            ask(&self.sentinels[sentinel], "SENTINEL GET-MASTER-ADDR-BY-NAME main").await?;
        self.members
            .iter()
            .position(|member| member.relay.address().port() == port)
            .context("an unknown primary")
    }

    /// Waits until both replicas follow, and every sentinel knows them and the other sentinels.
    async fn settle(&self, primary: usize) -> Result<()> {
        let is_settled = async || -> Result<bool> {
            let info: InfoDict = ask(&self.members[primary].node, "INFO replication").await?;
            let is_online = |name| info.get::<String>(name).is_some_and(|line| line.contains("state=online"));
            let mut is_settled =
                is_online("slave0") && is_online("slave1") && info.get("in_sync_replicas").unwrap_or(2) == 2;
            for (place, sentinel) in self.sentinels.iter().enumerate() {
                let info: InfoDict = ask(sentinel, "INFO sentinel").await?;
                let line = info.get::<String>("master0").unwrap_or_default();
                is_settled &= line.contains("status=ok") && line.contains("slaves=2,sentinels=3");
                is_settled &= self.primary(place).await? == primary;
                // Only the store's sentinels have this field.
                let replicas: Vec<HashMap<String, String>> = ask(sentinel, "SENTINEL REPLICAS main").await?;
                is_settled &=
                    replicas.iter().all(|replica| replica.get("in-sync").is_none_or(|it| it == "1"));
            }
            Ok(is_settled)
        };
        let settling = async {
            while !is_settled().await.unwrap_or(false) {
                sleep(5 * LOOK_EVERY).await;
            }
        };
        timeout(PATIENCE, settling).await.context("the deployment did not settle")
    }
}

async fn measure(contender: &Redis, kills: usize, partitions: usize) -> Result<Figures> {
    let (mut deployment, mut writer) = (Deployment::start(contender).await?, Writer::default());
    let first = deployment.members[0].node.address();
    let ((target, targeted), (answering, answered)) = (watch::channel(first), watch::channel(first));
    let (mut primary, mut gaps) = (0, Vec::new());
    let faults = async {
        for fault in 0..kills + partitions {
            sleep(Duration::from_millis(fastrand::u64(300..500))).await;
            let (old, began) = (primary, Instant::now());
            match fault < kills {
                true => deployment.members[old].node.process.kill(),
                false => deployment.members[old].relay.partition(),
            }
            while primary == old || *answered.borrow() != deployment.members[primary].node.address() {
                ensure!(began.elapsed() < PATIENCE, "writes did not resume after fault {fault}");
                sleep(LOOK_EVERY).await;
                for sentinel in 0..3 {
                    primary =
                        Some(deployment.primary(sentinel).await?).filter(|&it| it != old).unwrap_or(primary);
                }
                let address = deployment.members[primary].node.address();
                target.send_if_modified(|target| std::mem::replace(target, address) != address);
            }
            // Redis's sentinels take ten seconds to turn an old primary into a replica, so it is told at once.
            let new = deployment.members[primary].relay.address();
            if fault < kills {
                gaps.push(1e3 * began.elapsed().as_secs_f64());
                let order = ["--replicaof".into(), new.ip().to_string(), new.port().to_string()];
                deployment.members[old].node.respawn(if contender.is_ours() { &[] } else { &order })?;
            } else {
                if !contender.is_ours() {
                    deployment.point(old, primary).await?;
                }
                deployment.members[old].relay.cut();
                deployment.members[old].relay.heal();
            }
            deployment.settle(primary).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        () = writer.run(targeted, answering) => {}
        done = faults => done?,
    }
    writer.figures(&deployment.members[primary].node, gaps).await
}
