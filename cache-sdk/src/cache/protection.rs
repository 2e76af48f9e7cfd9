//! What stands between a cache and its database: a circuit breaker, a limit on loads at once, and a timeout.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::{LoadError, builder::Settings};

/// How long a load may wait for its turn.
pub(super) const MOST_QUEUEING: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Breaker {
    failures: u32,
    /// While it is open, when the next load may try.
    next_try: Option<Instant>,
}

pub(super) struct Protection {
    turns: Semaphore,
    breaker: Mutex<Breaker>,
}

impl Protection {
    pub fn new(settings: &Settings) -> Self {
        Self {
            turns: Semaphore::new(settings.most_loads.min(Semaphore::MAX_PERMITS)),
            breaker: Mutex::default(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.breaker.lock().next_try.is_some()
    }

    /// An open breaker lets one load through in each pause, and the first success closes it.
    pub async fn run<T>(
        &self,
        settings: &Settings,
        load: impl Future<Output = Result<T, LoadError>>,
    ) -> Result<T, LoadError> {
        let is_shut = |breaker: &Breaker| breaker.next_try.is_some_and(|next| Instant::now() < next);
        if is_shut(&self.breaker.lock()) {
            return Err(LoadError::BreakerOpen);
        }
        let _turn = timeout(MOST_QUEUEING, self.turns.acquire()).await.map_err(|_| LoadError::Overloaded)?;
        match &mut *self.breaker.lock() {
            breaker if is_shut(breaker) => return Err(LoadError::BreakerOpen),
            breaker => {
                breaker.next_try.iter_mut().for_each(|next| *next = Instant::now() + settings.breaker_pause)
            }
        }
        let outcome = match timeout(settings.load_timeout, AssertUnwindSafe(load).catch_unwind()).await {
            Ok(outcome) => outcome.unwrap_or(Err(LoadError::Panicked)),
            Err(_) => Err(LoadError::TimedOut),
        };
        let mut breaker = self.breaker.lock();
        breaker.failures = if outcome.is_ok() { 0 } else { breaker.failures.saturating_add(1) };
        let opens = breaker.failures >= settings.breaker_failures.max(1);
        if opens && breaker.next_try.is_none() {
            tracing::warn!(
                namespace = settings.namespace,
                "loads keep failing, so the circuit breaker is open"
            );
        }
        breaker.next_try = opens.then(|| Instant::now() + settings.breaker_pause);
        outcome
    }
}
