//! What the database feels, over time, in the events that a cache is there to shield it from.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{MissedTickBehavior, interval};

use super::{
    compare::Contender,
    replay::{AT_ONCE, LOADS, Load, SLOWEST, STALE},
};
use crate::{
    report::{Check, Entry, Line, Panel, Report, Row, Target},
    servers::Redis,
};

const CLIENTS: usize = 8;
/// The SDK's default for each client.
const MOST_LOADS: usize = 32;
/// A load waits 2 s for its turn.
const SLOWEST_MS: f64 = 2500.0;
const ROWS: usize = 5000;
const SAMPLES: u32 = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storm {
    HotKey,
    Flood,
    MassExpiry,
    Outage,
}

/// 1,024 tasks in 8 clients read about 50,000 times a second, and a query takes 20 ms. It adds its chart to `report`.
pub async fn row(
    storm: Storm,
    title: &str,
    base: &Load,
    redis: Option<&Redis>,
    span: Duration,
    report: &mut Report,
) -> Result<Row> {
    let pause = Duration::from_millis(20);
    let base = Load { clients: CLIENTS, tasks: 1024, latency: pause, rest: pause, ..base.over(ROWS) };
    let load = match storm {
        Storm::HotKey => Load { ttl: span / 4, ..base.over(1) },
        Storm::Flood => Load { keys: (ROWS..ROWS + 1_000_000).collect(), ..base },
        Storm::MassExpiry => Load { ttl: span / 2, ..base },
        Storm::Outage => base,
    };
    let (mut entries, mut lines) = (Vec::new(), Vec::new());
    for contender in Contender::all(redis, true) {
        let (server, running) = contender.start().await?;
        let mut replay =
            Load { has_local_tier: contender.has_local_tier, ..load.clone() }.connect(&server).await?;
        match storm {
            Storm::Flood => replay.clients[0].guard(ROWS).await?,
            _ => replay.warm().await?,
        }
        let (mut running, mut points, mut ticks) = (Some(running), Vec::new(), interval(span / SAMPLES));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
        let sampling = async {
            let mut before = replay.database.queries();
            for sample in 0..=SAMPLES {
                ticks.tick().await;
                let (queries, step) = (replay.database.queries(), ticks.period().as_secs_f64());
                points.push((f64::from(sample) * step, (queries - before) as f64 / step));
                before = queries;
                running.take_if(|_| storm == Storm::Outage && sample == SAMPLES / 3);
            }
        };
        let figures = tokio::join!(replay.run(Some(span)), sampling).0?;
        lines.push(Line { label: contender.name.clone(), points });
        entries.push(Entry::single(contender.name, figures));
    }
    report.add_chart(Panel { title: format!("{title}: queries a second"), lines, ..Panel::default() });
    let limits = [(STALE, 0.0), (AT_ONCE, (CLIENTS * MOST_LOADS) as f64), (SLOWEST, SLOWEST_MS)];
    let checks = limits
        .map(|(metric, most)| Check::new(metric.label, entries[0].figures.get(metric), Target::AtMost(most)));
    Ok(Row { title: title.into(), headline: LOADS, entries, checks: checks.into() })
}
