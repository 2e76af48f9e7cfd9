//! `FAILOVER`, by which a primary becomes a replica of its own replica.

use std::time::Duration;

use super::{Pause, Server};
use crate::{clock::Moment, failover::Address};

/// `FAILOVER`. Writes are paused while there is one.
pub struct Handover {
    pub target: Option<Address>,
    pub deadline: Option<Moment>,
    /// Whether to go ahead at the deadline.
    pub is_forced: bool,
}

impl Server {
    pub fn begin_handover(&mut self, handover: Handover) {
        self.replication.handover = Some(handover);
        self.pause_writes();
    }

    pub(super) fn pause_writes(&mut self) {
        self.pause = Some(Pause { until: self.clock + Duration::MAX, all: false });
    }

    pub(super) fn tend_handover(&mut self) {
        let Some(handover) = self.replication.handover.as_ref().filter(|_| self.is_primary()) else { return };
        let offset = self.replication.history.offset;
        let is_wanted = |address| handover.target.as_ref().is_none_or(|target| target == address);
        let ready = self
            .listed_replicas()
            .find(|it| is_wanted(&it.address) && it.confirmed == Some(offset) && self.gate.is_idle());
        let is_late = handover.deadline.is_some_and(|deadline| deadline <= self.clock);
        let forced = handover.target.clone().filter(|_| is_late && handover.is_forced);
        match ready.map(|replica| replica.address.clone()).or(forced) {
            Some(target) => drop(self.set_primary(Some(target))),
            None if is_late => self.abort_handover(),
            None => {}
        }
    }

    pub fn abort_handover(&mut self) {
        tracing::warn!("the failover has been given up");
        if !self.is_primary() {
            let _ = self.set_primary(None);
        }
        self.end_handover();
    }

    pub(super) fn end_handover(&mut self) {
        if self.replication.handover.take().is_some() {
            self.unpause();
        }
    }
}
