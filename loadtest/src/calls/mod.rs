//! `loadtest calls`: how long one piece of work takes through each interface, at three sizes, on three idle nodes.

mod cli;
mod grpc;
mod http;
mod interface;
mod resp;
mod sdk;
mod work;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use tokio::time::Instant;

use self::{
    interface::Interface,
    work::{Kind, Step},
};
use crate::{
    report::{self, Bar, Output, Panel, readable},
    rounds, servers,
};

const MOST_ROUNDS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Which work to time [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    rows: Vec<Kind>,
    /// How many of its three sizes, from the smallest
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=3))]
    sizes: u8,
    /// For how long it is repeated through one interface
    #[arg(long, default_value = "1", value_parser = rounds::seconds)]
    seconds: Duration,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Timing {
    work: String,
    /// By interface, for those that can do it.
    median_ms: BTreeMap<&'static str, f64>,
}

/// Fails at the first wrong answer.
pub async fn run(args: Args) -> Result<()> {
    args.output.prepare()?;
    report::warn_of_debug_build()?;
    let (mut timings, mut names) = (Vec::new(), Vec::new());
    for kind in if args.rows.is_empty() { Kind::value_variants() } else { &args.rows } {
        for size in kind.sizes().into_iter().take(args.sizes.into()) {
            let cluster = servers::lockd(3).await?;
            let steps = kind.prepare(size, &cluster).await?;
            let first = timings.len();
            timings
                .extend(steps.iter().map(|it| Timing { work: it.title.clone(), median_ms: BTreeMap::new() }));
            names.clear();
            for mut interface in Interface::all(&cluster).await? {
                names.push(interface.name());
                let medians = repeat(&mut interface, &steps, args.seconds).await?;
                for (timing, median) in timings[first..].iter_mut().zip(medians) {
                    timing.median_ms.extend(median.map(|it| (interface.name(), it)));
                }
            }
        }
    }
    let mut table = report::table(["median ms"].into_iter().chain(names.iter().copied()), 1);
    for Timing { work, median_ms } in &timings {
        let cells = names.iter().map(|name| median_ms.get(name).copied().map(readable).unwrap_or_default());
        table.add_row([work.clone()].into_iter().chain(cells));
    }
    report::print(&table.to_string())?;
    args.output.finish(&timings, &timings.iter().map(Timing::panel).collect::<Vec<_>>())
}

/// Takes the steps in turn, at least once, and gives the median ms of each that the interface has.
async fn repeat(interface: &mut Interface, steps: &[Step], span: Duration) -> Result<Vec<Option<f64>>> {
    let (mut times, end) = (vec![Vec::new(); steps.len()], Instant::now() + span);
    for _ in (0..MOST_ROUNDS).take_while(|&round| round == 0 || Instant::now() < end) {
        for (Step { title, call }, times) in steps.iter().zip(&mut times) {
            let (what, began) = (format!("{}: {title}", interface.name()), Instant::now());
            let Some(count) = interface.make(call).await.context(what.clone())? else { break };
            times.push(began.elapsed().as_secs_f64() * 1e3);
            ensure!(count == call.expected(), "{what}: counted {count}, and not {}", call.expected());
        }
    }
    Ok(times.into_iter().map(|times| (!times.is_empty()).then(|| rounds::median(times))).collect())
}

impl Timing {
    fn panel(&self) -> Panel {
        let bars = self.median_ms.iter().map(|(&name, &value)| Bar { label: name.into(), value, ours: true });
        Panel { title: format!("{}: median ms", self.work), bars: bars.collect(), ..Panel::default() }
    }
}
