//! The signals that the wrapper takes in place of the job.

use std::{fs, future::poll_fn, task::Poll};

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use crate::cli::exit::Failure;

pub(super) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Catches the signals that would end this process.
    pub fn fatal() -> Result<Self, Failure> {
        let mut signals = Self(Vec::new());
        signals.catch([Signal::INT, Signal::TERM, Signal::QUIT, Signal::USR1, Signal::USR2])?;
        // Catching it would undo `nohup`, for the job as well.
        signals.catch((!is_ignored(Signal::HUP)).then_some(Signal::HUP))?;
        Ok(signals)
    }

    pub fn catch(&mut self, signals: impl IntoIterator<Item = Signal>) -> Result<(), Failure> {
        for signal in signals {
            let stream = unix::signal(SignalKind::from_raw(signal.as_raw()));
            self.0.push((signal, stream.map_err(|cause| Failure::system("catch signals", cause))?));
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let caught = self
                .0
                .iter_mut()
                .find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// The status by which a shell reports death by a signal.
pub(super) fn exit_status(signal: i32) -> u8 {
    (128 + signal) as u8
}

/// Only Linux tells this to safe code.
fn is_ignored(signal: Signal) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
}
