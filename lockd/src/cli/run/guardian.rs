//! The process that ends the job: when its deadline comes, or when the wrapper hangs up or dies.

use std::{
    io::{self, Read, Write},
    process::{ChildStdin, ExitCode, Stdio},
    thread,
    time::Duration,
};

use lockd_store::clock::Moment;
use nix::sys::signal::SigSet;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Pid, Signal},
};

use super::{group::Group, helper};
use crate::cli::exit::LOST;

pub(in crate::cli) const SUBCOMMAND: &str = "run-guardian";

/// Timers do not count suspend, so no sleep is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// How often a group that was told to end is looked at.
pub(super) const GLANCE: Duration = Duration::from_millis(2);

/// When to end a job, unless a later order comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Order {
    pub job: Group,
    pub terminate_at: Moment,
    pub kill_at: Moment,
}

impl Order {
    /// The order for a lease of `ttl` that lasts `remaining` from `now`. Renewals have most of the TTL to
    /// succeed; of the rest, the job has the greater part to end by itself, and the kernel the lesser.
    pub fn new(job: Group, now: Moment, remaining: Duration, ttl: Duration) -> Self {
        let before_the_end = |lead: Duration| now + remaining.saturating_sub(lead);
        Self {
            job,
            terminate_at: before_the_end((ttl / 4).min(Duration::from_secs(11))),
            kill_at: before_the_end((ttl / 10).min(Duration::from_secs(1))),
        }
    }

    /// Small enough for a pipe to carry in one piece.
    fn encode(self) -> [[u8; 8]; 3] {
        let micros = |moment: Moment| (moment - Moment::BOOT).as_micros() as u64;
        [self.job.0.as_raw_pid() as u64, micros(self.terminate_at), micros(self.kill_at)]
            .map(u64::to_le_bytes)
    }

    fn decode(words: [[u8; 8]; 3]) -> Option<Self> {
        let [job, terminate_at, kill_at] = words.map(u64::from_le_bytes);
        let moment = |micros| Moment::BOOT + Duration::from_micros(micros);
        // To signal group 1 is to signal every process.
        let job = Group(Pid::from_raw(job.try_into().ok().filter(|job| *job > 1)?)?);
        Some(Self { job, terminate_at: moment(terminate_at), kill_at: moment(kill_at) })
    }
}

/// The wrapper's end. The guardian exits with 0 if it was dismissed, and with [`LOST`] if the deadline came.
pub(super) struct Guardian {
    pub pid: Pid,
    orders: Option<ChildStdin>,
}

impl Guardian {
    /// Starts it, and waits until it listens. The caller must wait for its end.
    pub fn start() -> io::Result<Self> {
        let mut child =
            helper(SUBCOMMAND)?.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut [0])?;
        Ok(Self { pid: Pid::from_child(&child), orders: child.stdin.take() })
    }

    /// A guardian that cannot be told has ended, which its parent learns anyway.
    pub fn tell(&mut self, order: Order) {
        if let Some(orders) = &mut self.orders {
            let _ = orders.write_all(order.encode().as_flattened());
        }
    }

    /// Has it end what is left of the job now, and exit.
    pub fn dismiss(&mut self) {
        self.orders = None;
    }

    pub fn is_dismissed(&self) -> bool {
        self.orders.is_none()
    }
}

pub(in crate::cli) fn main() -> ExitCode {
    // A service manager signals every process of a unit at once, and this one must be the last to go.
    if SigSet::all().thread_block().is_err() || io::stdout().write_all(b"\n").is_err() {
        return ExitCode::FAILURE;
    }
    let mut last: Option<Order> = None;
    let status = loop {
        let time_left = last.map(|order| order.terminate_at - Moment::now());
        match next_order(time_left.map(|left| left.min(LONGEST_SLEEP))) {
            Ok(Some(order)) => last = Some(order),
            Ok(None) if time_left == Some(Duration::ZERO) => break LOST,
            Ok(None) | Err(Errno::INTR) => {}
            Err(_) => break 0,
        }
    };
    if let Some(order) = last {
        end(order.job, order.kill_at.min(Moment::now() + (order.kill_at - order.terminate_at)));
    }
    ExitCode::from(status)
}

fn next_order(timeout: Option<Duration>) -> Result<Option<Order>, Errno> {
    let stdin = io::stdin();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], timeout.as_ref())? == 0 {
        return Ok(None);
    }
    let mut words = [[0; 8]; 3];
    let whole = rustix::io::read(&stdin, words.as_flattened_mut())? == size_of_val(&words);
    Order::decode(words).filter(|_| whole).map(Some).ok_or(Errno::PIPE)
}

fn end(job: Group, kill_at: Moment) {
    // After a suspend the lease may be long over, and a stopped job must then not run again.
    if Moment::now() < kill_at {
        job.signal(Signal::TERM);
        job.signal(Signal::CONT);
    }
    while !job.is_empty() {
        if Moment::now() >= kill_at {
            return job.signal(Signal::KILL);
        }
        thread::sleep(GLANCE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_signals_come_before_the_lease_ends_and_survive_the_pipe() {
        let (job, secs) = (Group(Pid::from_raw(42).unwrap()), Duration::from_secs);
        for (ttl, remaining, terminate, kill) in
            [(8, 8, 6000, 7200), (3600, 3000, 2_989_000, 2_999_000), (8, 0, 0, 0)]
        {
            let order = Order::new(job, Moment::BOOT, secs(remaining), secs(ttl));
            let millis = |moment: Moment| (moment - Moment::BOOT).as_millis();
            assert_eq!((millis(order.terminate_at), millis(order.kill_at)), (terminate, kill));
            assert_eq!(Order::decode(order.encode()), Some(order));
        }
    }
}
