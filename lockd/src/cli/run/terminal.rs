//! Lends the controlling terminal to the job, as a shell would.

use std::{
    fs::File,
    io::{self, IsTerminal},
};

use nix::sys::signal::{SigSet, SigmaskHow, Signal::SIGTTOU};
use rustix::{
    process::{Pid, Signal, getpgrp, getsid, kill_current_process_group},
    termios::{tcgetpgrp, tcsetpgrp},
};

use super::group::Group;

/// Dropping it takes the terminal back.
pub(super) struct Terminal {
    device: File,
    job: Group,
    /// In a pipeline a pager may need the terminal, so there the job gets it only once it has asked.
    wanted: bool,
}

impl Terminal {
    /// The controlling terminal, if there is one.
    pub fn open(job: Group) -> Option<Self> {
        let wanted = io::stdin().is_terminal() && io::stdout().is_terminal();
        Some(Self { device: File::open("/dev/tty").ok()?, job, wanted })
    }

    /// Puts the job in the foreground, if it wants that and this process is there now.
    pub fn lend(&self) -> bool {
        self.wanted && self.pass(getpgrp(), self.job.0)
    }

    /// Acts on a stop of the job, and says whether the job should go on at once.
    ///
    /// A shell sees only this process, so it stops too. Nothing renews the lease until the shell continues it.
    pub fn job_stopped(&mut self, signal: Signal) -> bool {
        let asked = signal == Signal::TTIN || signal == Signal::TTOU;
        self.wanted |= asked;
        if asked && self.lend() {
            return true;
        }
        // In the group that the session began with, there is no shell to come back to.
        if getsid(None) == Ok(getpgrp()) {
            return signal == Signal::TSTP;
        }
        // SIGSTOP is from a debugger or the like, unless an editor in the foreground suspends itself with it.
        if self.take_back() || signal != Signal::STOP {
            let _ = kill_current_process_group(Signal::STOP);
        }
        false
    }

    fn take_back(&self) -> bool {
        self.pass(self.job.0, getpgrp())
    }

    fn pass(&self, from: Pid, to: Pid) -> bool {
        // From the background, the call would otherwise stop this process.
        let Ok(mask) = SigSet::from(SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK) else { return false };
        let passed = tcgetpgrp(&self.device) == Ok(from) && tcsetpgrp(&self.device, to).is_ok();
        let _ = mask.thread_set_mask();
        passed
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}
