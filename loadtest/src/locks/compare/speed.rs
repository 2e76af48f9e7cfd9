//! The rows that are about speed. Every run gets servers of its own, and nothing else runs meanwhile.

use anyhow::{Result, ensure};

use super::{Bench, MANY_TASKS};
use crate::{
    locks::{
        clients::{Patience, Redlock},
        kind::Kind,
        load::{Load, Names},
        plan::{Plan, Protocol, Via},
        tally::{CYCLES_PER_S, MOST_OVERTAKEN, OUT_OF_ORDER},
    },
    report::{Check, Figures, P50, Row, Target},
    rounds::{Best, Candidate},
    servers::{self, Etcd, LOCKD, Redis, endpoints},
};

const FASTEST: Best = Best::Highest(CYCLES_PER_S);

pub async fn three_nodes(bench: &Bench) -> Result<Row> {
    let race = Race::new(bench, 3, MANY_TASKS, Names::Own).lockd(LOCKD, Via::Sdk, 1).redlock().etcd();
    let mut row = race.run("3 nodes, 256 tasks, a name each", FASTEST).await?;
    against_redlock(bench, &mut row, Target::AtLeast(2.5));
    against_etcd(bench, &mut row, LOCKD, 25.0);
    Ok(row)
}

pub async fn one_node(bench: &Bench) -> Result<Row> {
    let race = Race::new(bench, 1, MANY_TASKS, Names::Own).lockd(LOCKD, Via::Sdk, 1).redlock();
    let mut row = race.run("1 node, 256 tasks, a name each", FASTEST).await?;
    against_redlock(bench, &mut row, Target::AtLeast(1.5));
    Ok(row)
}

pub async fn one_task(bench: &Bench) -> Result<Row> {
    let race = Race::new(bench, 3, 1, Names::Own).lockd(LOCKD, Via::Sdk, 1).redlock().etcd();
    let mut row = race.run("3 nodes, one task", Best::Lowest(P50)).await?;
    against_redlock(bench, &mut row, Target::AtMost(1.0));
    Ok(row)
}

/// Redlock on Redis has no queue, so it has no part in this.
pub async fn one_name(bench: &Bench) -> Result<Row> {
    const TASKS: usize = 64;
    let (one, three) = ("lockd through one node", "lockd through three nodes");
    let race =
        Race::new(bench, 3, TASKS, Names::One).lockd(one, Via::Sdk, 1).lockd(three, Via::Sdk, 3).etcd();
    let mut row = race.run("3 nodes, 64 tasks on one name", FASTEST).await?;
    against_etcd(bench, &mut row, one, 8.0);
    against_etcd(bench, &mut row, three, 4.0);
    // Requests can pass each other between threads and between nodes, but nobody may lose a whole turn.
    let turn = Target::AtMost((TASKS - 1) as f64);
    for (ours, metric, target) in
        [(one, OUT_OF_ORDER, Target::AtMost(1.0)), (one, MOST_OVERTAKEN, turn), (three, MOST_OVERTAKEN, turn)]
    {
        row.checks.push(Check::new(format!("{}: {ours}", metric.label), row.figure(ours, metric), target));
    }
    Ok(row)
}

pub async fn plain_calls(bench: &Bench) -> Result<Row> {
    let (grpc, http) = ("lockd by gRPC calls", "lockd by HTTP");
    let race =
        Race::new(bench, 3, MANY_TASKS, Names::Own).lockd(grpc, Via::Grpc, 1).lockd(http, Via::Http, 1);
    let mut row = race.etcd().run("3 nodes, 256 tasks, plain calls", FASTEST).await?;
    against_etcd(bench, &mut row, grpc, 4.0);
    against_etcd(bench, &mut row, http, 4.0);
    Ok(row)
}

/// No task ever waits. On one name, 10 permits are too few for that.
pub async fn kinds(bench: &Bench) -> Result<Row> {
    let kinds = [
        ("lockd, shared", Kind::Shared, 1, Names::Own),
        ("lockd, 10 permits", Kind::Semaphore, 10, Names::Own),
        ("lockd, 1,000 permits", Kind::Semaphore, 1000, Names::Own),
        ("lockd, shared, one name", Kind::Shared, 1, Names::One),
        ("lockd, 1,000 permits, one name", Kind::Semaphore, 1000, Names::One),
    ];
    let mut race = Race::new(bench, 3, MANY_TASKS, Names::Own).lockd(LOCKD, Via::Sdk, 1);
    for (name, kind, permits, names) in kinds {
        race.load = Load { names, kind, permits, ..race.load };
        race = race.lockd(name, Via::Sdk, 1);
    }
    let mut row = race.run("3 nodes, 256 tasks, each kind without contention", FASTEST).await?;
    kinds.iter().for_each(|(name, ..)| row.check_ratio(name, LOCKD, Target::AtLeast(0.7)));
    Ok(row)
}

pub async fn long_queue(bench: &Bench) -> Result<Row> {
    let (short, long) = ("lockd, 64 waiters", "lockd, 10,000 waiters");
    let mut race = Race::new(bench, 3, 64, Names::One).lockd(short, Via::Sdk, 1);
    race.tasks = 10_000;
    let mut row = race.lockd(long, Via::Sdk, 1).run("3 nodes, a long queue on one name", FASTEST).await?;
    row.check_ratio(short, long, Target::AtMost(2.0));
    Ok(row)
}

fn against_redlock(bench: &Bench, row: &mut Row, target: Target) {
    if bench.redises.is_empty() {
        row.check_ratio(LOCKD, "Redis (not on PATH)", target);
    }
    bench.redises.iter().for_each(|redis| row.check_ratio(LOCKD, &redis.name, target));
}

fn against_etcd(bench: &Bench, row: &mut Row, ours: &str, factor: f64) {
    let etcd = bench.etcd.as_ref().map_or("etcd (not on PATH)", |etcd| &etcd.name);
    row.check_ratio(ours, etcd, Target::AtLeast(factor));
}

#[derive(Clone, Copy)]
enum Service<'a> {
    Lockd,
    Redis(&'a Redis),
    Etcd(&'a Etcd),
}

/// One kind of work, and who is to do it.
struct Race<'a> {
    bench: &'a Bench,
    nodes: usize,
    tasks: usize,
    load: Load,
    candidates: Vec<Candidate<(Service<'a>, Plan)>>,
}

impl<'a> Race<'a> {
    fn new(bench: &'a Bench, nodes: usize, tasks: usize, names: Names) -> Self {
        Self { bench, nodes, tasks, load: Load::exclusive(names, bench.args.seconds), candidates: Vec::new() }
    }

    fn lockd(mut self, name: &str, via: Via, clients: usize) -> Self {
        self.enter(name, "", Service::Lockd, Protocol::Lockd(via), clients);
        self
    }

    fn redlock(mut self) -> Self {
        let forms: &[_] = match self.nodes {
            1 => &[("", Patience::All)],
            _ => &[(", awaits all", Patience::All), (", awaits a majority", Patience::Majority)],
        };
        for redis in &self.bench.redises {
            for &(detail, patience) in forms {
                self.enter(&redis.name, detail, Service::Redis(redis), Protocol::Redlock(patience), 1);
            }
        }
        self
    }

    /// Its one client talks to the leader, which saves every call a hop.
    fn etcd(mut self) -> Self {
        if let Some(etcd) = &self.bench.etcd {
            self.enter(&etcd.name, "", Service::Etcd(etcd), Protocol::Etcd { retry_after: None }, 1);
        }
        self
    }

    fn enter(&mut self, name: &str, detail: &str, service: Service<'a>, protocol: Protocol, clients: usize) {
        let plan =
            |threads| (service, Plan { protocol, load: self.load, tasks: self.tasks, clients, threads });
        self.candidates.extend(self.bench.threadings(name, detail, plan));
    }

    async fn run(self, title: &str, best: Best) -> Result<Row> {
        let measure =
            async |&(service, plan): &(Service<'_>, Plan)| run_once(service, self.nodes, plan).await;
        self.bench.measure(title, best, &self.candidates, measure).await
    }
}

async fn run_once(service: Service<'_>, nodes: usize, plan: Plan) -> Result<Figures> {
    let tally = match service {
        Service::Lockd => {
            let cluster = servers::lockd(nodes).await?;
            plan.run(cluster.endpoints()).await?
        }
        Service::Redis(redis) => {
            let nodes = redis.start(nodes, Redlock::DIRECTIVES).await?;
            plan.run(endpoints(&nodes)).await?
        }
        Service::Etcd(etcd) => {
            let nodes = etcd.start(nodes).await?;
            plan.run(endpoints(&nodes)).await?
        }
    };
    tally.trouble.explain();
    // A run without a cycle has a latency of zero, which would win.
    ensure!(!tally.latency.is_empty(), "no cycle succeeded");
    Ok(tally.figures())
}
