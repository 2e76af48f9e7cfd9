//! The job's process group.

use rustix::{
    io::Errno,
    process::{Pid, Signal, kill_process_group, test_kill_process_group},
};

/// A process group, known by the id of its leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Group(pub Pid);

impl Group {
    /// Signals every member. There may be none left.
    pub fn signal(self, signal: Signal) {
        let _ = kill_process_group(self.0, signal);
    }

    /// A member that has ended counts until its parent has waited for it.
    pub fn is_empty(self) -> bool {
        test_kill_process_group(self.0) == Err(Errno::SRCH)
    }
}
