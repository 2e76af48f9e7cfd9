//! The wrapper's work while the job runs: it passes on deadlines and signals, and waits for its children.

use std::time::Duration;

use cache_sdk::LockGuard;
use lockd_store::clock::Moment;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, wait};
use tokio::time::sleep;

use super::{
    Args,
    group::Group,
    guardian::{GLANCE, Guardian, Order},
    launcher,
    signals::{self, Signals},
    terminal::Terminal,
};
use crate::cli::{
    exit::{Failure, LOST},
    output::tell,
};

/// How long processes may take to go after SIGKILL.
const LINGER: Duration = Duration::from_secs(5);

/// Runs the job until nothing of it is left, and returns the status to exit with.
pub(super) async fn supervise(
    guard: LockGuard,
    guardian: Guardian,
    mut signals: Signals,
    args: &Args,
) -> Result<u8, Failure> {
    signals.catch([Signal::CHILD, Signal::TSTP, Signal::CONT, Signal::WINCH])?;
    // Orphans of the job come to this process, since a container's first process may never wait for them.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    let job = launcher::start(&args.command, guard.token())
        .map_err(|cause| Failure::system("start the job", cause))?;
    let mut supervisor = Supervisor {
        job,
        order: order(job, &guard, args.ttl),
        guardian,
        terminal: Terminal::open(job),
        started: false,
        status: None,
        interruption: None,
        guardian_gone: false,
    };
    supervisor.guardian.tell(supervisor.order);
    supervisor.watch(&guard, &mut signals, args.ttl).await;
    let is_gone = supervisor.sweep().await;
    drop(supervisor.terminal);
    if !is_gone {
        tell("some of the job's processes cannot be ended, so the lock is left to expire");
        std::mem::forget(guard);
    }
    match (supervisor.interruption, supervisor.status) {
        (None, Some(status)) => Ok(status),
        (why, _) => {
            let why = why.unwrap_or(NOT_RENEWED);
            Err(Failure {
                status: LOST,
                message: format!("lost the lock {:?} and stopped the job: {why}", args.name),
            })
        }
    }
}

const NOT_RENEWED: &str = "the lease could not be renewed in time";

/// The clock is read before the guard, so that a pause between the two makes the deadlines earlier.
fn order(job: Group, guard: &LockGuard, ttl: Duration) -> Order {
    let now = Moment::now();
    Order::new(job, now, guard.remaining(), ttl)
}

struct Supervisor {
    job: Group,
    /// The latest that the guardian was given.
    order: Order,
    guardian: Guardian,
    terminal: Option<Terminal>,
    /// The launcher has been told to go on.
    started: bool,
    /// How the command ended.
    status: Option<u8>,
    /// Why the job was not left to finish.
    interruption: Option<&'static str>,
    guardian_gone: bool,
}

impl Supervisor {
    /// Returns when the guardian has ended the job, or should have.
    async fn watch(&mut self, guard: &LockGuard, signals: &mut Signals, ttl: Duration) {
        // The guardian may have ended while the lock was waited for.
        self.reap();
        while !self.guardian_gone {
            let renewed = guard.renewed();
            let latest = order(self.job, guard, ttl);
            if !self.guardian.is_dismissed() {
                if guard.is_held() {
                    self.order = latest;
                    self.guardian.tell(latest);
                } else {
                    self.interrupt(if guard.is_revoked() { "it was revoked" } else { NOT_RENEWED });
                }
            }
            let time_left = self.order.kill_at - Moment::now();
            if time_left.is_zero() {
                return self.interrupt(NOT_RENEWED);
            }
            tokio::select! {
                signal = signals.next() => self.handle(signal),
                _ = renewed, if !self.guardian.is_dismissed() => {}
                () = sleep(time_left) => {}
            }
        }
    }

    /// Makes sure of what the guardian should have done, and says whether the whole job is gone.
    async fn sweep(&mut self) -> bool {
        let give_up_at = Moment::now() + LINGER;
        loop {
            self.reap();
            if self.job.is_empty() || Moment::now() >= give_up_at {
                return self.job.is_empty();
            }
            self.job.signal(Signal::KILL);
            sleep(GLANCE).await;
        }
    }

    fn handle(&mut self, signal: Signal) {
        match signal {
            Signal::CHILD => self.reap(),
            Signal::CONT | Signal::TSTP if !self.started => {}
            Signal::CONT => self.resume(),
            _ => self.job.signal(signal),
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if pid == self.job.0 {
                self.job_changed(status);
            } else if pid == self.guardian.pid {
                self.guardian_changed(pid, status);
            }
        }
    }

    fn job_changed(&mut self, status: WaitStatus) {
        let Some(signal) = status.stopping_signal() else {
            if Moment::now() >= self.order.terminate_at {
                self.interrupt(NOT_RENEWED);
            }
            let code = status.exit_status().map(|code| code as u8);
            self.status = code.or(status.terminating_signal().map(signals::exit_status));
            return self.guardian.dismiss();
        };
        let signal = Signal::from_named_raw(signal).unwrap_or(Signal::STOP);
        if !self.started || self.terminal.as_mut().is_some_and(|terminal| terminal.job_stopped(signal)) {
            self.started = true;
            self.resume();
        }
    }

    fn guardian_changed(&mut self, pid: Pid, status: WaitStatus) {
        if status.stopped() {
            let _ = kill_process(pid, Signal::CONT);
            return;
        }
        self.guardian_gone = true;
        match status.exit_status() {
            Some(0) => {}
            // The command may have ended first, but because it was told to.
            Some(code) if code == i32::from(LOST) => self.interruption = Some(NOT_RENEWED),
            _ => self.interrupt("its guardian process was killed"),
        }
    }

    fn resume(&mut self) {
        if !self.guardian_gone && Moment::now() < self.order.terminate_at {
            self.terminal.as_ref().map(Terminal::lend);
            self.job.signal(Signal::CONT);
        }
    }

    fn interrupt(&mut self, why: &'static str) {
        if self.status.is_none() {
            self.interruption.get_or_insert(why);
        }
        self.guardian.dismiss();
    }
}
