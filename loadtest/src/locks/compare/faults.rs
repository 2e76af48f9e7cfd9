//! The rows in which one of three nodes fails under load, and stays so to the end of the run.
//!
//! A client is attached to each node. A cycle's lease is too short-lived to need a renewal, so on lockd
//! further clients keep leases through the fault, each with a rival waiting on another node.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::Result;
use cache_sdk::{Client, Error};
use futures_util::future::{join_all, try_join_all};
use lockd::testing::Process;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{Bench, MANY_TASKS, our_worst};
use crate::{
    locks::{
        checker::{Checker, Role},
        clients::{WAIT, preference},
        load::{Load, Names},
        plan::{Plan, Protocol, Via},
        tally::{CYCLES_PER_S, Tally, Trouble, millis},
    },
    report::{Check, Figures, Fold, Metric, Row, Target},
    rounds::Best,
    servers::{self, Etcd, LOCKD, endpoints},
    threads::Threads,
};

const PAUSE_ELSEWHERE: Metric = Metric::new("pause_elsewhere_ms", "pause on other nodes ms", Fold::Median);
const PAUSE_ATTACHED: Metric = Metric::new("pause_attached_ms", "pause on the victim ms", Fold::Median);

const NODES: usize = 3;
const BEFORE_FAULT: Duration = Duration::from_secs(1);
/// Longer than every kept lease's TTL, so that none lasts without a renewal.
const SHORTEST_FAULT: Duration = Duration::from_secs(4);
/// These differ so that the fault finds the watchdogs at different points of their periods.
const KEPT_TTLS_MS: [u64; 6] = [3000, 3150, 3300, 3450, 3600, 3750];
/// Some ten times the latency of a call to etcd under this load, and half its election timeout.
const ETCD_RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum Fault {
    Kill,
    Freeze,
}

impl Fault {
    async fn strike(self, victim: &mut Process) {
        sleep(BEFORE_FAULT).await;
        match self {
            Self::Kill => victim.kill(),
            Self::Freeze => victim.freeze(),
        }
    }
}

#[derive(Clone, Copy)]
enum Victim<'a> {
    Lockd(usize),
    EtcdLeader(&'a Etcd),
}

pub async fn row(bench: &Bench, fault: Fault) -> Result<Row> {
    let (title, most_attached_ms) = match fault {
        Fault::Kill => ("One of 3 nodes killed under load", 100.0),
        Fault::Freeze => ("One of 3 nodes frozen under load", 1000.0),
    };
    let load = Load::exclusive(Names::Own, BEFORE_FAULT + bench.args.seconds.max(SHORTEST_FAULT));
    let plan = |protocol, threads| Plan { protocol, load, tasks: MANY_TASKS, clients: NODES, threads };
    let mut candidates = Vec::new();
    for node in 0..NODES {
        let plan = |threads| (Victim::Lockd(node), plan(Protocol::Lockd(Via::Sdk), threads));
        candidates.extend(bench.threadings(&format!("{LOCKD}, node {}", node + 1), "", plan));
    }
    if let Some(etcd) = &bench.etcd {
        let protocol = Protocol::Etcd { retry_after: Some(ETCD_RETRY) };
        let plan = |threads| (Victim::EtcdLeader(etcd), plan(protocol, threads));
        candidates.extend(bench.threadings(&format!("{}, the leader", etcd.name), "", plan));
    }

    let measure = async |&(victim, plan): &(Victim<'_>, Plan)| match victim {
        Victim::Lockd(node) => Ok(figures(&on_lockd(plan, fault, node).await?, node)),
        Victim::EtcdLeader(etcd) => {
            let mut nodes = etcd.start(NODES).await?;
            Ok(figures(&plan.run_with(endpoints(&nodes), fault.strike(&mut nodes[0].process)).await?, 0))
        }
    };
    let mut row = bench.measure(title, Best::Lowest(PAUSE_ELSEWHERE), &candidates, measure).await?;
    for (metric, most_ms) in [(PAUSE_ELSEWHERE, 100.0), (PAUSE_ATTACHED, most_attached_ms)] {
        let what = format!("{}: {LOCKD}, whichever node fails", metric.label);
        row.checks.push(Check::new(what, our_worst(&row.entries, metric), Target::AtMost(most_ms)));
    }
    Ok(row)
}

fn figures(tally: &Tally, victim: usize) -> Figures {
    tally.trouble.explain();
    let others = tally.pauses.iter().enumerate().filter(|&(client, _)| client != victim);
    let pauses = [
        (PAUSE_ELSEWHERE, millis(others.map(|(_, &pause)| pause).max().unwrap_or_default())),
        (PAUSE_ATTACHED, millis(tally.pauses[victim])),
        (CYCLES_PER_S, tally.cycles_per_s()),
    ];
    pauses.into_iter().chain(tally.trouble.figures()).collect()
}

async fn on_lockd(plan: Plan, fault: Fault, victim: usize) -> Result<Tally> {
    let mut cluster = servers::lockd(NODES).await?;
    let (endpoints, keepers) = (cluster.endpoints(), Threads::start(NonZeroUsize::MIN)?);
    let kept = keepers.run(keep_leases(endpoints.clone(), plan.load.warm_up() + plan.load.measured));
    let load = plan.run_with(endpoints, fault.strike(cluster.process(victim)));
    let (trouble, mut tally) = tokio::try_join!(kept, load)?;
    tally.trouble.add(&trouble);
    Ok(tally)
}

async fn keep_leases(endpoints: Vec<String>, hold: Duration) -> Result<Trouble> {
    let clients = try_join_all((0..NODES).map(|node| Client::connect(preference(&endpoints, node)))).await?;
    let trouble = Mutex::new(Trouble::default());
    let leases = (0..NODES).flat_map(|node| KEPT_TTLS_MS.map(|ttl_ms| (node, ttl_ms)));
    let kept = leases.map(|(node, ttl_ms)| {
        let (name, ttl) = (format!("kept:{node}:{ttl_ms}"), Duration::from_millis(ttl_ms));
        keep([&clients[node], &clients[(node + 1) % NODES]], name, ttl, hold, &trouble)
    });
    join_all(kept.collect::<Vec<_>>()).await;
    Ok(trouble.into_inner())
}

/// The first client holds `name` for `hold`, while the second waits for it.
async fn keep(clients: [&Client; 2], name: String, ttl: Duration, hold: Duration, trouble: &Mutex<Trouble>) {
    let checker = Mutex::new(Checker::default());
    let acquire = async |task: usize| {
        let guard = clients[task].lock(&name).ttl(ttl).wait(hold + WAIT).acquire().await?;
        if let Err(violation) = checker.lock().granted(task, Role::Writer, Some(guard.token().get())) {
            trouble.lock().violations.record(format_args!("{name}: {violation}"));
        }
        Ok::<_, Error>(guard)
    };
    let both = async {
        let guard = acquire(0).await?;
        let holder = async {
            let lost = timeout(hold, guard.lost()).await.is_ok();
            checker.lock().releases(0);
            if lost { Err(Error::Lost) } else { guard.release().await }
        };
        let (held, rival) = tokio::join!(holder, async { acquire(1).await?.release().await });
        held.and(rival)
    };
    match both.await {
        Ok(()) => {}
        Err(Error::Lost) => trouble.lock().lost.record(&name),
        Err(cause) => trouble.lock().errors.record(format_args!("{name}: {cause}")),
    }
}
