//! Puts all events in one order. They are checked and counted as they come, and kept only in a file.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::{
    checks::{Checks, Ledger},
    event::Event,
    report::Timeline,
};

/// Clones record into the same history.
#[derive(Clone)]
pub struct History(Arc<Shared>);

struct Shared {
    began: Instant,
    numbers: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    checks: Checks,
    timeline: Timeline,
    /// After an error, nothing more is written.
    transcript: Option<io::Result<BufWriter<File>>>,
}

/// What is left of a history once it has ended.
pub struct Findings {
    pub ledger: Ledger,
    pub timeline: Timeline,
}

impl History {
    pub fn new(expected: Duration, transcript: Option<File>) -> Self {
        let transcript = transcript.map(|file| Ok(BufWriter::new(file)));
        let state = State { checks: Checks::default(), timeline: Timeline::new(expected), transcript };
        Self(Arc::new(Shared { began: Instant::now(), numbers: 1.into(), state: state.into() }))
    }

    pub fn now(&self) -> Duration {
        self.0.began.elapsed()
    }

    /// A number for a lease, a load or a key, which nothing else has.
    pub fn number(&self) -> usize {
        self.0.numbers.fetch_add(1, Relaxed)
    }

    pub fn record(&self, event: impl Into<Event>) {
        let (mut state, event) = (self.0.state.lock(), event.into());
        let at = self.now();
        state.checks.see(at, &event);
        state.timeline.see(at, &event);
        if let Some(Ok(file)) = &mut state.transcript
            && let Err(cause) = writeln!(file, "{:.6} {event:?}", at.as_secs_f64())
        {
            state.transcript = Some(Err(cause));
        }
    }

    /// Asks the checks what they have seen so far.
    pub fn ask<T>(&self, question: impl FnOnce(&Checks) -> T) -> T {
        question(&self.0.state.lock().checks)
    }

    pub fn finish(self) -> Result<Findings> {
        // The cases that wait to hear whether the machine had stalled are settled by a pulse.
        self.record(Event::Pulse);
        let State { checks, timeline, transcript } = mem::take(&mut *self.0.state.lock());
        transcript.map(|file| file?.flush()).transpose().context("cannot write the history")?;
        Ok(Findings { ledger: checks.finish(), timeline })
    }
}
