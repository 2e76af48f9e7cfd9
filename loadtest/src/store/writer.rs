//! Writes through failovers, and counts the acknowledged writes that are lost.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use tokio::{sync::watch, time::sleep};

use super::{
    ask, ours,
    wire::{Connection, encode},
};
use crate::{
    report::{Check, Figures, Fold, Metric, Row, Target},
    rounds::median,
    servers::PeerNode,
};

pub const LOST: Metric = Metric::new("lost", "acknowledged writes lost", Fold::Total);
const ACKNOWLEDGED: Metric = Metric::new("acknowledged", "acknowledged", Fold::Total);
const USUAL_GAP: Metric = Metric::new("median_gap_ms", "writes resume after a kill, median ms", Fold::Median);
const LONGEST_GAP: Metric = Metric::new("longest_gap_ms", "longest, ms", Fold::Worst);

pub const KEY: &str = "written";
pub const DOWN_AFTER_MS: u32 = 1000;
const PIPELINE: usize = 32;
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const LOOK_EVERY: Duration = Duration::from_millis(10);

pub fn check(row: &mut Row) {
    for (metric, most) in [(LOST, 0), (LONGEST_GAP, DOWN_AFTER_MS + 500)] {
        row.checks.push(Check::new(metric.label, ours(row, metric), Target::AtMost(most.into())));
    }
}

/// Each write sets the next bit of one key.
#[derive(Default)]
pub struct Writer {
    acknowledged: Vec<bool>,
}

impl Writer {
    /// Writes to the node in `target`, and shows the last node that has acknowledged in `answering`.
    pub async fn run(
        &mut self,
        mut target: watch::Receiver<SocketAddr>,
        answering: watch::Sender<SocketAddr>,
    ) {
        loop {
            let address = *target.borrow_and_update();
            tokio::select! {
                _ = self.write_to(address, &answering) => sleep(LOOK_EVERY).await,
                _ = target.changed() => {}
            }
        }
    }

    async fn write_to(&mut self, address: SocketAddr, answering: &watch::Sender<SocketAddr>) -> Result<()> {
        let mut connection = Connection::open(address).await?;
        loop {
            let (mut next, mut batch) = (self.acknowledged.len(), Vec::new());
            (next..next + PIPELINE).for_each(|bit| encode(&format!("SETBIT {KEY} {bit} 1"), &mut batch));
            self.acknowledged.resize(next + PIPELINE, false);
            let note = |reply: &[u8]| {
                ensure!(reply.starts_with(b":"), "refused");
                (self.acknowledged[next], next) = (true, next + 1);
                Ok(())
            };
            connection.exchange(&batch, PIPELINE, note).await?;
            answering.send_replace(address);
        }
    }

    /// `node` is the last primary, and `gaps` are how long writes took to resume, in milliseconds.
    pub async fn figures(&self, node: &PeerNode, gaps: Vec<f64>) -> Result<Figures> {
        let bits: Vec<u8> = ask(node, &format!("GET {KEY}")).await?;
        let acknowledged =
            || self.acknowledged.iter().enumerate().filter(|(_, is_acknowledged)| **is_acknowledged);
        let lost = acknowledged()
            .filter(|(bit, _)| bits.get(bit / 8).is_none_or(|byte| byte & 0x80 >> (bit % 8) == 0));
        let counts = [(LOST, lost.count() as f64), (ACKNOWLEDGED, acknowledged().count() as f64)];
        let longest = gaps.iter().copied().max_by(f64::total_cmp);
        let gaps = longest.map(|longest| [(USUAL_GAP, median(gaps)), (LONGEST_GAP, longest)]);
        Ok(counts.into_iter().chain(gaps.into_iter().flatten()).collect())
    }
}
