//! The rows that are about speed. The client shares the cores, so what counts is work per second of server CPU.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

use super::{
    Bench, ask, check_against_peers,
    load::{Batches, Load, fill},
    start,
    wire::{Connection, encode},
    workloads::{self, CHANNEL, Commands, SCRIPT, Workload},
};
use crate::{
    report::{Check, Figures, Fold, Metric, Row, Target},
    rounds::Best,
    servers::{PeerNode, Redis, cpu_time},
};

pub const PER_CPU_SECOND: Metric = Metric::new("ops_per_cpu_s", "ops a CPU second", Fold::Median);
pub const PER_SECOND: Metric = Metric::new("ops_per_s", "ops a second", Fold::Median);
const CPU_EACH: Metric = Metric::new("cpu_ns_per_op", "CPU ns an op", Fold::Median);

pub const CONNECTIONS: usize = 50;
pub const PIPELINE: usize = 32;
const WARM_UP: Duration = Duration::from_millis(250);

pub async fn pipelined(bench: &mut Bench) -> Result<()> {
    for workload in workloads::get_and_set(bench.args.keys) {
        let mut row = race(bench, &workload, PIPELINE, false).await?;
        check_against_peers(&mut row, PER_CPU_SECOND, Target::AtLeast(2.0));
        bench.report.add(&format!("pipelined-{}", workload.name), row)?;
    }
    Ok(())
}

pub async fn unpipelined(bench: &mut Bench) -> Result<()> {
    for workload in workloads::get_and_set(bench.args.keys) {
        let mut row = race(bench, &workload, 1, false).await?;
        check_against_peers(&mut row, PER_CPU_SECOND, Target::AtLeast(1.0));
        check_against_peers(&mut row, PER_SECOND, Target::AtLeast(1.0));
        bench.report.add(&format!("unpipelined-{}", workload.name), row)?;
    }
    Ok(())
}

pub async fn commands(bench: &mut Bench) -> Result<()> {
    let (mut chosen, mut logarithms) = (workloads::others(bench.args.keys / 3), Vec::new());
    chosen.retain(|workload| bench.args.only.as_ref().is_none_or(|part| workload.name.contains(part)));
    ensure!(!chosen.is_empty(), "no load has that in its name");
    for workload in &chosen {
        let mut row = race(bench, workload, PIPELINE, false).await?;
        logarithms.push(check_against_peers(&mut row, PER_CPU_SECOND, Target::AtLeast(1.0)).map(f64::ln));
        bench.report.add(&workload.name, row)?;
    }
    // The target is for all the loads together.
    let sum = logarithms.into_iter().sum::<Option<f64>>().filter(|_| bench.args.only.is_none());
    let mean = sum.map(|sum| (sum / chosen.len() as f64).exp());
    let checks = vec![Check::new("geometric mean of the ratios", mean, Target::AtLeast(1.5))];
    let title = "The commands together".into();
    bench.report.add("commands", Row { title, headline: PER_CPU_SECOND, entries: Vec::new(), checks })
}

/// The disk sets the pace here, so what counts is work per second.
pub async fn durable(bench: &mut Bench) -> Result<()> {
    let [_, set] = workloads::get_and_set(bench.args.keys);
    for (name, pipeline, least) in [("durable-pipelined", PIPELINE, 1.5), ("durable-unpipelined", 1, 1.0)] {
        let mut row = race(bench, &set, pipeline, true).await?;
        check_against_peers(&mut row, PER_SECOND, Target::AtLeast(least));
        bench.report.add(name, row)?;
    }
    Ok(())
}

async fn race(bench: &Bench, workload: &Workload, pipeline: usize, is_durable: bool) -> Result<Row> {
    let Commands { count, command, expected } = &workload.load;
    let batches = Arc::new(Batches::new(*count, pipeline, command, expected));
    let title = format!("{}, pipeline {pipeline}", workload.title);
    let (setting, directives, metric) = match is_durable {
        true => ("appendfsync always", &[("appendonly", "yes"), ("appendfsync", "always")][..], PER_SECOND),
        false => (super::NO_PERSISTENCE, &[][..], PER_CPU_SECOND),
    };
    let run = async |contender: &Redis| {
        measure(start(contender, directives).await?, workload, &batches, bench.args.seconds).await
    };
    bench.measure(&title, setting, Best::Highest(metric), run).await
}

async fn measure(
    node: PeerNode,
    workload: &Workload,
    batches: &Arc<Batches>,
    span: Duration,
) -> Result<Figures> {
    if let Some(Commands { count, command, expected }) = &workload.fill {
        fill(node.address(), *count, command, expected).await?;
    }
    // Every load gets the script and the subscriber, which cost nothing to those that do not use them.
    ask::<String>(&node, &format!("SCRIPT LOAD {SCRIPT}")).await?;
    let (mut subscriber, mut subscribe) = (Connection::open(node.address()).await?, Vec::new());
    encode(&format!("SUBSCRIBE {CHANNEL}"), &mut subscribe);
    subscriber.expect(&subscribe, 1, "*3\r\n").await?;
    let mut load = Load::start(node.address(), CONNECTIONS, batches).await?;
    load.read_messages(subscriber);
    rates(vec![load], &[node], span).await
}

/// The CPU time is that of all the nodes.
pub async fn rates(mut loads: Vec<Load>, nodes: &[PeerNode], span: Duration) -> Result<Figures> {
    let mut so_far = || {
        let answered = loads.iter_mut().map(Load::answered).sum::<Result<usize>>()?;
        let cpu = nodes.iter().map(|node| cpu_time(node.process.pid())).sum::<Result<Duration>>()?;
        anyhow::Ok((answered, cpu, Instant::now()))
    };
    sleep(WARM_UP).await;
    let before = so_far()?;
    sleep(span).await;
    let after = so_far()?;
    let (ops, cpu, wall) =
        ((after.0 - before.0) as f64, (after.1 - before.1).as_secs_f64(), (after.2 - before.2).as_secs_f64());
    ensure!(ops > 0.0 && cpu > 0.0, "too little was done to measure: raise --seconds");
    Ok([(PER_CPU_SECOND, ops / cpu), (PER_SECOND, ops / wall), (CPU_EACH, 1e9 * cpu / ops)]
        .into_iter()
        .collect())
}
