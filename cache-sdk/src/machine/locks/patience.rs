//! Decides when a caller has waited long enough for a node that works.

use std::time::Duration;

use crate::machine::{Moment, PATIENCE};

/// The last part of the patience starts only once the rest is seen to be over. An answer that is on its way
/// at the end of a wait, or that came while this process was stalled, is then still read.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// The end of the caller's own wait.
    wait_until: Moment,
    due: Moment,
    in_grace: bool,
    /// A node has failed the caller since one last queued it.
    interrupted: bool,
}

impl Patience {
    pub fn new(now: Moment, wait_until: Moment) -> Self {
        Self {
            wait_until,
            due: wait_until.max(now + (PATIENCE - GRACE)),
            in_grace: false,
            interrupted: false,
        }
    }

    pub fn wait_until(&self) -> Moment {
        self.wait_until
    }

    /// When to call [`Self::is_over`].
    pub fn due(&self) -> Moment {
        self.due
    }

    /// A node has queued the caller, and owes no answer until the wait is over.
    pub fn queued(&mut self, now: Moment) {
        *self = Self::new(now.max(self.wait_until), self.wait_until);
    }

    /// The node has failed. The first time, the patience starts again: a node that is cut off from the
    /// voters may have used it all up to find that out, and the others deserve their turn.
    pub fn interrupted(&mut self, now: Moment) {
        if !self.interrupted {
            *self = Self { interrupted: true, ..Self::new(now, self.wait_until) };
        }
    }

    pub fn is_over(&mut self, now: Moment) -> bool {
        if now >= self.due && !self.in_grace {
            (self.in_grace, self.due) = (true, now + GRACE);
        }
        now >= self.due
    }
}
