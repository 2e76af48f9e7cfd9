//! The rows that weigh a key.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::{Bench, ask, check_against_peers, load::fill, start, workloads::set_key};
use crate::{
    report::{Figures, Fold, Metric, Target, readable},
    rounds::Best,
    servers::{Redis, resident_bytes},
};

const BYTES_EACH: Metric = Metric::new("bytes_per_key", "resident bytes a key", Fold::Median);
const SETTLING: Duration = Duration::from_secs(1);

pub async fn rows(bench: &mut Bench) -> Result<()> {
    let keys = bench.args.keys;
    for (name, kind, option, most) in
        [("memory-ttl", "with", " EX 86400", 0.75), ("memory", "without", "", 0.95)]
    {
        let title = format!("{} keys {kind} a TTL", readable(keys as f64));
        let run = async |contender: &Redis| weigh(contender, keys, option).await;
        let mut row = bench.measure(&title, super::NO_PERSISTENCE, Best::Lowest(BYTES_EACH), run).await?;
        check_against_peers(&mut row, BYTES_EACH, Target::AtMost(most));
        bench.report.add(name, row)?;
    }
    Ok(())
}

async fn weigh(contender: &Redis, keys: usize, option: &str) -> Result<Figures> {
    let node = start(contender, &[]).await?;
    let resident = || resident_bytes(node.process.pid()).map(|bytes| bytes as f64);
    let empty = resident()?;
    fill(node.address(), keys, |number| set_key(number) + option, "+OK").await?;
    ensure!(ask::<usize>(&node, "DBSIZE").await? == keys, "keys are missing");
    // A server may still be rehashing, or giving its old table back.
    let (mut before, mut full) = (f64::INFINITY, resident()?);
    while full < 0.995 * before {
        sleep(SETTLING).await;
        (before, full) = (full, resident()?);
    }
    Ok([(BYTES_EACH, (full.min(before) - empty) / keys as f64)].into_iter().collect())
}
