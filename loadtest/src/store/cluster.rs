//! The rows for a cluster of three primaries and three replicas.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use lockd::testing::Shards;
use lockd_store::cluster::Slot;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    Bench, NO_PERSISTENCE, ask, check_against_peers,
    load::{Batches, Load, fill},
    speed::{CONNECTIONS, PER_CPU_SECOND, PER_SECOND, PIPELINE, rates},
    start,
    workloads::{self, Commands, key, set_key},
    writer::{self, DOWN_AFTER_MS, KEY, LOOK_EVERY, LOST, PATIENCE, Writer},
};
use crate::{
    report::{Figures, Fold, Metric, Row, Target},
    rounds::{self, Best, Candidate},
    servers::{LOCKD, PeerNode, Redis},
};

const SECONDS: Metric = Metric::new("seconds", "seconds", Fold::Median);
const PRIMARIES: usize = 3;
const PROXIED: &str = "lockd, through the proxy";

struct Cluster {
    nodes: Vec<PeerNode>,
    shards: Shards,
}

impl Cluster {
    async fn start(contender: &Redis, directives: &[(&str, &str)]) -> Result<Self> {
        let directives =
            [&[("cluster-enabled", "yes"), ("repl-diskless-sync-delay", "0")], directives].concat();
        let nodes = try_join_all((0..2 * PRIMARIES).map(|_| start(contender, &directives))).await?;
        let shards = Shards(nodes.iter().map(PeerNode::address).collect());
        shards.form().await?;
        Ok(Self { nodes, shards })
    }

    /// Also gives the proxy that it was filled through, which is the store's for every contender.
    async fn filled(contender: &Redis, keys: usize) -> Result<(Self, PeerNode)> {
        let cluster = Self::start(contender, &[]).await?;
        let proxy = start(&Redis::ours()?, &[("proxy", &cluster.nodes[0].address().to_string())]).await?;
        fill(proxy.address(), keys, set_key, "+OK").await?;
        Ok((cluster, proxy))
    }

    /// Sends each command to its own node, as a cluster client does.
    async fn load(&self, Commands { count, command, expected }: &Commands) -> Result<Vec<Load>> {
        let primary = |number: &usize| {
            let slot = Slot::of(command(*number).split(' ').nth(1).unwrap_or_default().as_bytes());
            (1..PRIMARIES).filter(|at| slot.index() >= at * Slot::COUNT / PRIMARIES).count()
        };
        let (mut shares, mut batches) = (vec![Vec::new(); PRIMARIES], Vec::new());
        (0..*count).for_each(|number| shares[primary(&number)].push(number));
        for share in shares {
            batches.push(Arc::new(Batches::new(
                share.len(),
                PIPELINE,
                |at| command(share[at % share.len()]),
                expected,
            )));
        }
        let connections = CONNECTIONS.div_ceil(PRIMARIES);
        try_join_all(
            self.nodes
                .iter()
                .zip(&batches)
                .map(|(node, work)| Load::start(node.address(), connections, work)),
        )
        .await
    }
}

async fn load_at(address: SocketAddr, connections: usize, commands: &Commands) -> Result<Load> {
    Load::start(
        address,
        connections,
        &Arc::new(Batches::new(commands.count, PIPELINE, &commands.command, commands.expected)),
    )
    .await
}

pub async fn speed(bench: &mut Bench) -> Result<()> {
    let (keys, span) = (bench.args.keys / 3, bench.args.seconds);
    for workload in workloads::get_and_set(keys) {
        let run = async |contender: &Redis| {
            let (cluster, _) = Cluster::filled(contender, keys).await?;
            rates(cluster.load(&workload.load).await?, &cluster.nodes, span).await
        };
        let title = format!("{} on 3 + 3 nodes, pipeline {PIPELINE}", workload.title);
        let mut row = bench.measure(&title, NO_PERSISTENCE, Best::Highest(PER_CPU_SECOND), run).await?;
        check_against_peers(&mut row, PER_CPU_SECOND, Target::AtLeast(1.5));
        bench.report.add(&format!("cluster-{}", workload.name), row)?;
    }
    Ok(())
}

pub async fn proxy(bench: &mut Bench) -> Result<()> {
    let (keys, title) = (
        bench.args.keys / 3,
        format!("GET on 3 + 3 nodes, direct and through the proxy, pipeline {PIPELINE}"),
    );
    let ([get, _], (mut cluster, proxy)) =
        (workloads::get_and_set(keys), Cluster::filled(&Redis::ours()?, keys).await?);
    let address = proxy.address();
    cluster.nodes.push(proxy);
    let run = async |name: &&str| {
        let loads = if *name == PROXIED {
            vec![load_at(address, CONNECTIONS, &get.load).await?]
        } else {
            cluster.load(&get.load).await?
        };
        rates(loads, &cluster.nodes, bench.args.seconds).await
    };
    let candidates = [LOCKD, PROXIED].map(|plan| Candidate {
        contender: plan.into(),
        setting: NO_PERSISTENCE.into(),
        plan,
    });
    let entries =
        rounds::alternate(&title, bench.args.rounds, Best::Highest(PER_SECOND), &candidates, run).await?;
    let mut row = Row { title, headline: PER_SECOND, entries, checks: Vec::new() };
    row.check_ratio(PROXIED, LOCKD, Target::AtLeast(0.5));
    bench.report.add("proxy", row)
}

/// An error that reaches the client, or a missing key, fails the run.
pub async fn reshard(bench: &mut Bench) -> Result<()> {
    let (keys, slots) = (bench.args.keys / 3, (bench.args.keys * 4096 / 3_000_000).min(4096));
    let run = async |contender: &Redis| {
        let ((cluster, proxy), [get, set]) =
            (Cluster::filled(contender, keys).await?, workloads::get_and_set(keys));
        let mut loads =
            [load_at(proxy.address(), 1, &get.load).await?, load_at(proxy.address(), 1, &set.load).await?];
        let began = Instant::now();
        cluster.shards.move_slots(0..slots, 0, 1).await?;
        let (seconds, answered) =
            (began.elapsed().as_secs_f64(), loads[0].answered()? + loads[1].answered()?);
        drop(loads);
        fill(proxy.address(), keys, |number| format!("GET {}", key(number)), "$32\r\n").await?;
        ensure!(ask::<usize>(&proxy, "DBSIZE").await? == keys, "a key is on two nodes");
        Ok(Figures::from_iter([(SECONDS, seconds), (PER_SECOND, answered as f64 / seconds)]))
    };
    let title = format!("Moving {slots} slots of a cluster with {keys} keys, under load");
    let mut row = bench.measure(&title, NO_PERSISTENCE, Best::Lowest(SECONDS), run).await?;
    check_against_peers(&mut row, SECONDS, Target::AtMost(1.0));
    bench.report.add("reshard", row)
}

pub async fn failover(bench: &mut Bench) -> Result<()> {
    let (kills, timeout) = (bench.args.kills, DOWN_AFTER_MS.to_string());
    let run = async |contender: &Redis| {
        let directives =
            [("appendonly", "yes"), ("appendfsync", "always"), ("cluster-node-timeout", &timeout)];
        kill_primaries(Cluster::start(contender, &directives).await?, kills).await
    };
    let title = format!("{kills} kills of a primary in a cluster, under writes");
    let mut row = bench.measure(&title, "appendfsync always", Best::Lowest(LOST), run).await?;
    writer::check(&mut row);
    bench.report.add("cluster-failover", row)
}

async fn kill_primaries(Cluster { mut nodes, shards }: Cluster, kills: usize) -> Result<Figures> {
    let (mut primary, mut writer, mut gaps) = (shards.owner(KEY, 0).await?, Writer::default(), Vec::new());
    let ((target, targeted), (answering, answered)) =
        (watch::channel(shards.0[primary]), watch::channel(shards.0[primary]));
    let faults = async {
        for kill in 0..kills {
            sleep(Duration::from_millis(fastrand::u64(300..500))).await;
            let (old, began) = (primary, Instant::now());
            nodes[old].process.kill();
            while primary == old || *answered.borrow() != shards.0[primary] {
                ensure!(began.elapsed() < PATIENCE, "writes did not resume after kill {kill}");
                sleep(LOOK_EVERY).await;
                primary = shards.owner(KEY, (old + 1) % PRIMARIES).await?;
                target.send_if_modified(|target| {
                    std::mem::replace(target, shards.0[primary]) != shards.0[primary]
                });
            }
            gaps.push(1e3 * began.elapsed().as_secs_f64());
            nodes[old].respawn(&[])?;
            shards.settle().await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        () = writer.run(targeted, answering) => {}
        done = faults => done?,
    }
    writer.figures(&nodes[primary], gaps).await
}
