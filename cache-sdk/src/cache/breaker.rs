//! A circuit breaker as a tower layer. An open one lets one load through in each pause, and a success closes it.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::future::{Either, Ready, err};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{Layer, Service};

use super::{LoadError, builder::Settings};

/// As good as for ever, and safe to add to an instant.
const LONGEST_PAUSE: Duration = Duration::from_secs(u32::MAX as u64);

struct State {
    namespace: String,
    most_failures: u32,
    pause: Duration,
    failures: u32,
    /// While it is open, when the next load may try.
    next_try: Option<Instant>,
}

impl State {
    fn check(&self) -> Result<(), LoadError> {
        if self.next_try.is_some_and(|next| Instant::now() < next) {
            Err(LoadError::BreakerOpen)
        } else {
            Ok(())
        }
    }

    fn admit(&mut self) -> Result<(), LoadError> {
        self.check()?;
        self.next_try = self.next_try.map(|_| Instant::now() + self.pause);
        Ok(())
    }

    fn note(&mut self, is_success: bool) {
        self.failures = if is_success { 0 } else { self.failures.saturating_add(1) };
        let opens = self.failures >= self.most_failures;
        if opens && self.next_try.is_none() {
            tracing::warn!(namespace = self.namespace, "loads keep failing, so the circuit breaker is open");
        }
        self.next_try = opens.then(|| Instant::now() + self.pause);
    }
}

/// All the services that it makes share one state.
#[derive(Clone)]
pub(super) struct BreakerLayer(Arc<Mutex<State>>);

impl BreakerLayer {
    pub fn new(settings: &Settings) -> Self {
        Self(Arc::new(Mutex::new(State {
            namespace: settings.namespace.clone(),
            most_failures: settings.breaker_failures.max(1),
            pause: settings.breaker_pause.min(LONGEST_PAUSE),
            failures: 0,
            next_try: None,
        })))
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().next_try.is_some()
    }
}

impl<S> Layer<S> for BreakerLayer {
    type Service = Breaker<S>;

    fn layer(&self, inner: S) -> Breaker<S> {
        Breaker { inner, layer: self.clone() }
    }
}

pin_project_lite::pin_project! {
    /// Wraps the service, and then each of its futures.
    pub(super) struct Breaker<S> {
        #[pin]
        inner: S,
        layer: BreakerLayer,
    }
}

impl<R, S: Service<R, Error = LoadError>> Service<R> for Breaker<S> {
    type Response = S::Response;
    type Error = LoadError;
    type Future = Either<Breaker<S::Future>, Ready<Result<S::Response, LoadError>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LoadError>> {
        self.layer.0.lock().check()?;
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: R) -> Self::Future {
        let admitted = self.layer.0.lock().admit();
        match admitted {
            Ok(()) => Either::Left(self.layer.layer(self.inner.call(request))),
            Err(open) => Either::Right(err(open)),
        }
    }
}

impl<T, F: Future<Output = Result<T, LoadError>>> Future for Breaker<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let outcome = ready!(this.inner.poll(cx));
        this.layer.0.lock().note(outcome.is_ok());
        Poll::Ready(outcome)
    }
}
