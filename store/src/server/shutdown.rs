//! Stops the node in order: writes are paused, the replicas catch up, the keys are saved, and the log is closed.

use std::time::Duration;

use super::{Server, downstream::Stage, gate::Awaited, saving::LogState};
use crate::clock::Moment;

#[derive(Clone, Copy, Default)]
pub struct Shutdown {
    /// None leaves it to the `save` rules.
    pub saves: Option<bool>,
    /// Whether to stop without waiting for replicas, and although the save has failed.
    pub is_hasty: bool,
    pub is_forced: bool,
    pub began: Moment,
    /// The number of the snapshot that saves.
    pub snapshot: Option<u64>,
}

impl Server {
    pub fn shut_down(&mut self, shutdown: Shutdown) {
        if self.busy.is_some() && !self.is_loading {
            // A script is cut short, and what it has written must not last. So nothing more is committed or saved.
            self.is_stopped = true;
        }
        self.shutdown = Some(Shutdown { began: self.clock, ..shutdown });
        self.pause_writes();
    }

    /// Says whether one was under way.
    pub fn abort_shutdown(&mut self) -> bool {
        self.end_waits(|_, wait, reply| {
            reply.error("ERR Errors trying to SHUTDOWN. Check logs.");
            matches!(wait.awaited, Awaited::Shutdown)
        });
        self.shutdown.take().inspect(|_| self.unpause()).is_some()
    }

    pub(super) fn tend_shutdown(&mut self) {
        let Some(shutdown) = &mut self.shutdown else { return };
        let mut online =
            self.replication.replicas.iter().filter(|it| it.stage == Stage::Online && it.knows_offsets);
        let is_drained =
            !self.gate.is_holding() && online.all(|it| it.confirmed == Some(self.replication.history.offset));
        let is_late = self.clock - shutdown.began >= Duration::from_secs(self.config.shutdown_timeout);
        let saving = &mut self.saving;
        let saves = shutdown.saves.unwrap_or(!self.config.persistence.save.0.is_empty());
        // A log that is not whole is made so, if the disk allows.
        let rebases = !matches!(saving.log, LogState::On | LogState::Off);
        match shutdown.snapshot {
            None if !(is_drained || is_late || shutdown.is_hasty) => {}
            None if saves || rebases => {
                (saving.wants_dump, saving.wants_base) = (saves, rebases);
                shutdown.snapshot = Some(saving.snapshots + 1);
            }
            Some(number) if saving.snapshots < number || saving.running.is_some() => {}
            Some(_)
                if saves && saving.has_dump_failed && saving.log != LogState::On && !shutdown.is_forced =>
            {
                tracing::error!(
                    "not stopping, since the keys cannot be saved; SHUTDOWN NOSAVE stops without them"
                );
                self.abort_shutdown();
            }
            _ => self.is_stopped = true,
        }
    }
}
