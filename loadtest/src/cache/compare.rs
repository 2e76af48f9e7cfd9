//! `loadtest compare cache`: the same reads through lockd, through plain cache-aside on Redis, and through that with a
//! moka cache in front.

use std::time::Duration;

use anyhow::Result;

use super::{
    Work,
    clients::Server,
    replay::{ERRORS, LOADS, Load, PACE, STALE},
};
use crate::{
    report::{Check, Figures, Metric, Output, Report, Row, Target},
    rounds::{self, Best, Candidate},
    servers::{self, LOCKD, Redis},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    work: Work,
    /// How often each contender runs
    #[arg(long, default_value = "3")]
    rounds: std::num::NonZeroUsize,
    /// How long the rows that do not end with their keys are measured
    #[arg(long, default_value = "3", value_parser = rounds::seconds)]
    seconds: Duration,
    #[command(flatten)]
    output: Output,
}

/// A Redis, or else lockd, and whether its clients have a local tier.
type Plan = (Option<Redis>, bool);

struct Case {
    name: &'static str,
    title: &'static str,
    load: Load,
    is_warm: bool,
    span: Option<Duration>,
    /// For lockd's pace over that of plain cache-aside.
    least_ratio: Option<f64>,
}

pub async fn run(args: Args) -> Result<()> {
    args.output.prepare()?;
    let (load, span, redis) = (args.work.load()?, Some(args.seconds), Redis::find().into_iter().next());
    let mut report =
        Report::begin(redis.iter().map(|peer| peer.name.clone()).collect(), args.rounds.get(), args.seconds)?;
    let shared = Load { keys: (0..10_000).collect(), clients: 1, has_local_tier: false, ..load.clone() };
    let race =
        Load { keys: (0..10).collect(), writes: 0.05, latency: Duration::from_millis(1), ..load.clone() };
    let case = |name, title, load, is_warm, span, least_ratio| Case {
        name,
        title,
        load,
        is_warm,
        span,
        least_ratio,
    };
    for case in [
        case("cold", "The keys once, from cold", load.clone(), false, None, Some(2.0)),
        case("warm", "The keys again", load, true, None, Some(8.0)),
        case("shared", "Hits in the shared tier alone", shared, true, span, Some(1.0)),
        case("race", "Readers and writers on 10 keys", race, false, span, None),
    ] {
        let row = case.row(redis.as_ref(), args.rounds.get()).await?;
        report.add(case.name, row)?;
    }
    report.finish(&args.output)
}

impl Case {
    async fn row(&self, redis: Option<&Redis>, rounds: usize) -> Result<Row> {
        let candidate =
            |contender: String, setting: &str, plan| Candidate { contender, setting: setting.into(), plan };
        let mut candidates =
            vec![candidate(LOCKD.into(), "one node, synced", (None, self.load.has_local_tier))];
        if let Some(redis) = redis {
            candidates.push(candidate(redis.name.clone(), "no persistence", (Some(redis.clone()), false)));
            let fronted =
                candidate(format!("moka, {}", redis.name), "no persistence", (Some(redis.clone()), true));
            candidates.extend(self.load.has_local_tier.then_some(fronted));
        }
        let measure = async |plan: &Plan| self.measure(plan).await;
        let entries =
            rounds::alternate(self.title, rounds, Best::Highest(PACE), &candidates, measure).await?;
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
        Ok(Row { title: self.title.into(), headline: PACE, entries, checks })
    }

    async fn measure(&self, (redis, has_local_tier): &Plan) -> Result<Figures> {
        let (server, _cluster, _nodes) = match redis {
            Some(redis) => {
                let nodes = redis.start(1, &[("save", "")]).await?;
                (Server::Redis(nodes[0].address()), None, nodes)
            }
            None => {
                let cluster = servers::lockd(1).await?;
                (Server::Lockd(cluster.endpoints()), Some(cluster), Vec::new())
            }
        };
        let replay = Load { has_local_tier: *has_local_tier, ..self.load.clone() }.connect(&server).await?;
        if self.is_warm {
            replay.run(None).await?;
        }
        replay.run(self.span).await
    }
}
