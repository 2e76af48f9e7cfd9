//! `loadtest compare cache`: the same reads through lockd, through plain cache-aside on Redis, and through that with a
//! moka cache in front.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::Result;
use clap::ValueEnum;
use lockd::testing::Cluster;

use super::{
    Work,
    clients::Server,
    replay::{ERRORS, LOADS, Load, PACE, STALE},
    single, storms,
};
use crate::{
    report::{Check, Metric, Output, Report, Row, Target},
    rounds::{self, Best, Candidate},
    servers::{self, LOCKD, PeerNode, Redis},
    threads,
};

#[derive(clap::Args)]
pub struct Args {
    /// Which rows to measure [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    rows: Vec<Kind>,
    #[command(flatten)]
    work: Work,
    /// How often each contender runs in each setting
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// How long the rows that do not end with their keys are measured
    #[arg(long, default_value = "3", value_parser = rounds::seconds)]
    seconds: Duration,
    /// The numbers of client threads to try. Each contender is reported with its best
    #[arg(long, default_value = "1,2", value_delimiter = ',', value_parser = threads::count)]
    threads: Vec<NonZeroUsize>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// The keys once, from cold
    Cold,
    /// The keys again
    Warm,
    /// Hits in the shared tier alone
    Shared,
    /// Readers and writers on 10 keys
    Race,
    /// A local hit, beside a bare moka cache
    Local,
    /// How soon an invalidation reaches 8 other clients
    Spread,
    /// As many distinct absent keys as there are reads, behind a guard
    Absent,
    /// The database's load while a hot key expires
    HotKey,
    /// The database's load in a flood of absent keys
    Flood,
    /// The database's load when many keys expire together
    MassExpiry,
    /// The database's load when the cache is killed
    Outage,
}

/// One way to cache.
pub struct Contender {
    pub name: String,
    /// None is lockd.
    redis: Option<Redis>,
    pub has_local_tier: bool,
}

/// A contender's server, which is killed when this is dropped.
pub type Running = (Option<Cluster>, Vec<PeerNode>);

impl Contender {
    pub fn lockd(has_local_tier: bool) -> Self {
        Self { name: LOCKD.into(), redis: None, has_local_tier }
    }

    /// lockd comes first, and plain cache-aside second.
    pub fn all(redis: Option<&Redis>, has_local_tier: bool) -> Vec<Self> {
        let on =
            |redis: &Redis, name, has_local_tier| Self { name, redis: Some(redis.clone()), has_local_tier };
        let plain = redis.map(|redis| on(redis, redis.name.clone(), false));
        let fronted =
            redis.filter(|_| has_local_tier).map(|redis| on(redis, format!("moka, {}", redis.name), true));
        [Some(Self::lockd(has_local_tier)), plain, fronted].into_iter().flatten().collect()
    }

    pub async fn start(&self) -> Result<(Server, Running)> {
        Ok(match &self.redis {
            Some(redis) => {
                let nodes = redis.start(1, &[("save", "")]).await?;
                (Server::Redis(nodes[0].address()), (None, nodes))
            }
            None => {
                let cluster = servers::lockd(1).await?;
                (Server::Lockd(cluster.endpoints()), (Some(cluster), Vec::new()))
            }
        })
    }
}

struct Case {
    title: String,
    load: Load,
    is_warm: bool,
    span: Option<Duration>,
    /// For lockd's pace over that of plain cache-aside.
    least_ratio: Option<f64>,
}

pub async fn run(args: Args) -> Result<()> {
    args.output.prepare()?;
    let (load, span, redis) = (args.work.load()?, args.seconds, Redis::find().into_iter().next());
    let (redis, rounds) = (redis.as_ref(), args.rounds.get());
    let mut report = Report::begin(redis.iter().map(|peer| peer.name.clone()).collect(), rounds, span)?;
    for kind in if args.rows.is_empty() { Kind::value_variants() } else { &args.rows } {
        let value = kind.to_possible_value().unwrap_or_default();
        let (name, title) = (value.get_name(), value.get_help().map(ToString::to_string).unwrap_or_default());
        let case = async |load, is_warm, span, least_ratio| {
            Case { title: title.clone(), load, is_warm, span, least_ratio }.row(redis, &args).await
        };
        let mut storm = async |storm| storms::row(storm, &title, &load, redis, span, &mut report).await;
        let row = match kind {
            Kind::Cold => case(load.clone(), false, None, Some(2.0)).await,
            Kind::Warm => case(load.clone(), true, None, Some(8.0)).await,
            Kind::Shared => {
                let load = Load { clients: 1, has_local_tier: false, ..load.over(10_000) };
                case(load, true, Some(span), Some(1.0)).await
            }
            Kind::Race => {
                // Clients take keys in turn, and each is to meet them all.
                let load = Load {
                    keys: (0..10 * load.clients).map(|step| step / load.clients).collect(),
                    ..load.over(10)
                };
                case(
                    Load { writes: 0.05, latency: Duration::from_millis(1), ..load },
                    false,
                    Some(span),
                    None,
                )
                .await
            }
            Kind::Local => single::local_hit(&title, &load, rounds, span).await,
            Kind::Spread => single::spread(&title, &load, span).await,
            Kind::Absent => single::absent(&title, &load).await,
            Kind::HotKey => storm(storms::Storm::HotKey).await,
            Kind::Flood => storm(storms::Storm::Flood).await,
            Kind::MassExpiry => storm(storms::Storm::MassExpiry).await,
            Kind::Outage => storm(storms::Storm::Outage).await,
        };
        report.add(name, row?)?;
    }
    report.finish(&args.output)
}

impl Case {
    async fn row(&self, redis: Option<&Redis>, args: &Args) -> Result<Row> {
        let (contenders, mut candidates) = (Contender::all(redis, self.load.has_local_tier), Vec::new());
        let mut counts: Vec<_> =
            args.threads.iter().map(|count| count.get().min(self.load.clients)).collect();
        counts.dedup();
        for contender in &contenders {
            candidates.extend(counts.iter().map(|&threads| Candidate {
                contender: contender.name.clone(),
                setting: format!("client threads: {threads}"),
                plan: (contender, threads),
            }));
        }
        let measure = async |&(contender, threads): &(&Contender, usize)| {
            let (server, _running) = contender.start().await?;
            let load = Load { has_local_tier: contender.has_local_tier, threads, ..self.load.clone() };
            let replay = load.connect(&server).await?;
            if self.is_warm {
                replay.run(None).await?;
            }
            replay.run(self.span).await
        };
        let entries =
            rounds::alternate(&self.title, args.rounds.get(), Best::Highest(PACE), &candidates, measure)
                .await?;
        let figure = |at: usize, metric: Metric| entries.get(at)?.figures.get(metric);
        let ratio = figure(0, PACE).zip(figure(1, PACE)).map(|(ours, plain)| ours / plain);
        let most_loads = if self.is_warm { 0 } else { self.load.distinct_keys() };
        let mut checks = Vec::from(
            [STALE, ERRORS].map(|metric| Check::new(metric.label, figure(0, metric), Target::AtMost(0.0))),
        );
        if let Some(least) = self.least_ratio {
            checks.push(Check::new(LOADS.label, figure(0, LOADS), Target::AtMost(most_loads as f64)));
            checks.push(Check::new(
                "reads a second: lockd ÷ plain cache-aside",
                ratio,
                Target::AtLeast(least),
            ));
        }
        Ok(Row { title: self.title.clone(), headline: PACE, entries, checks })
    }
}
