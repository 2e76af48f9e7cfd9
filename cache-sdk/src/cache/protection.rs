//! The tower layers between a cache and its database.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use tokio::{sync::Semaphore, time::timeout};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, limit::GlobalConcurrencyLimitLayer, service_fn};

use super::{LoadError, breaker::BreakerLayer, builder::Settings};

/// How long a load may wait for its turn.
pub(super) const MOST_QUEUEING: Duration = Duration::from_secs(2);

pub(super) struct Protection {
    pub breaker: BreakerLayer,
    limit: GlobalConcurrencyLimitLayer,
    load_timeout: Duration,
}

impl Protection {
    pub fn new(settings: &Settings) -> Self {
        Self {
            breaker: BreakerLayer::new(settings),
            limit: GlobalConcurrencyLimitLayer::new(settings.most_loads.min(Semaphore::MAX_PERMITS)),
            load_timeout: settings.load_timeout,
        }
    }

    /// The breaker is outermost, so that an open one refuses without queueing, and counts timeouts as failures.
    /// The timeout is innermost, so that it does not count the wait for a turn.
    pub async fn run<T, F: Future<Output = Result<T, LoadError>>>(&self, load: F) -> Result<T, LoadError> {
        let mut stack = ServiceBuilder::new()
            .layer(&self.breaker)
            .layer(&self.limit)
            .map_err(named as fn(_) -> _)
            .timeout(self.load_timeout)
            .service(service_fn(contained::<T, F>));
        timeout(MOST_QUEUEING, stack.ready()).await.map_err(|_| LoadError::Overloaded)??;
        stack.call(load).await
    }
}

async fn contained<T, F: Future<Output = Result<T, LoadError>>>(load: F) -> Result<T, LoadError> {
    AssertUnwindSafe(load).catch_unwind().await.unwrap_or(Err(LoadError::Panicked))
}

/// The timeout's own error is the only other kind.
fn named(error: BoxError) -> LoadError {
    error.downcast().map_or(LoadError::TimedOut, |own| *own)
}
