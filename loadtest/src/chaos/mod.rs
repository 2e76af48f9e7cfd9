//! `loadtest chaos`: three real nodes under load and faults, with every promise checked against the history.
//!
//! `load` and `faults` record events in the `history`, which passes each to the `checks` at once.

mod checks;
mod event;
mod faults;
mod history;
mod load;
mod report;

use std::{
    fs::{self, File},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use faults::{Deployment, Director, Kind, Plan};
use history::History;
use report::Outcome;
use tokio::time::sleep;

use crate::{progress, rounds};

const NODES: usize = 3;
/// Each stands for one process of a service, and has its own connections and its own local tier.
const CLIENTS: usize = 3;
/// Patience grows on a slow machine, but a run must end.
const LONGEST_OVERRUN: Duration = Duration::from_secs(180);

#[derive(clap::Args)]
pub struct Args {
    /// For how long faults begin. The last is then healed
    #[arg(long, default_value = "60", value_parser = rounds::seconds)]
    seconds: Duration,
    /// Chooses the faults and the load
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Only these kinds of fault
    #[arg(long, value_enum, value_name = "KIND,...", value_delimiter = ',')]
    faults: Vec<Kind>,
    /// Where the report goes [default: chaos-SEED.html]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Keep the whole history and the nodes' logs in this directory
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
}

/// Fails, after it has reported, if a promise was broken.
pub async fn run(Args { seconds, seed, faults, html, keep, json }: Args) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "chaos needs Linux, for /proc and prlimit");
    let html = html.unwrap_or_else(|| format!("chaos-{seed}.html").into());
    let cannot_write = |path: &PathBuf| format!("cannot write {}", path.display());
    File::create(&html).with_context(|| cannot_write(&html))?;
    let transcript = keep.as_ref().map(|dir| {
        let file = fs::create_dir_all(dir).and_then(|()| File::create(dir.join("history.txt")));
        file.with_context(|| cannot_write(dir))
    });
    let transcript = transcript.transpose()?;

    // The relays need many descriptors, and this process is weighed like the nodes.
    lockd_store::prepare_process();
    let mut deployment = Deployment::start().await?;
    let mut kinds = Kind::chosen(&faults);
    let mut warnings = Vec::new();
    if let Err(cause) = deployment.clocks()
        && kinds.contains(&Kind::ClockJump)
    {
        kinds.retain(|&kind| kind != Kind::ClockJump);
        ensure!(!kinds.is_empty(), "{cause}");
        warnings.push(format!("CLOCK JUMPS WERE LEFT OUT: {cause}"));
        eprintln!("loadtest: {}", warnings[0]);
    }

    let (history, mut random) = (History::new(seconds, transcript), fastrand::Rng::with_seed(seed));
    let plan = Plan::new(kinds.clone(), random.fork());
    let mut tasks = load::start(&deployment, &history, random).await?;
    let directing = Director::new(&mut deployment, &history, seconds).run(plan);
    let faults = tokio::select! {
        faults = progress::timed(format!("chaos, seed {seed}"), seconds, directing) => faults,
        () = sleep(seconds + LONGEST_OVERRUN) => Err(anyhow!("the machine is too slow: the run is {LONGEST_OVERRUN:?} late")),
        Some(ended) = tasks.join_next() => match ended {
            Ok(Err(cause)) => Err(cause),
            Err(panic) => Err(panic.into()),
        },
    };
    tasks.shutdown().await;
    if let Some(dir) = &keep {
        for (node, log) in deployment.logs().enumerate() {
            fs::write(dir.join(format!("node-{node}.log")), log).with_context(|| cannot_write(dir))?;
        }
    }

    let outcome = Outcome::new(seed, &kinds, faults?, history.finish()?, warnings);
    fs::write(&html, outcome.html()).with_context(|| cannot_write(&html))?;
    outcome.print(&html, json)?;
    ensure!(outcome.broken() == 0, "a promise was broken; see {}", html.display());
    Ok(())
}
