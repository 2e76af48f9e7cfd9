//! Lets all callers in this process that miss one key share one lookup and one load.
//!
//! No caller does the work, so none can end or stall it: the stream's task finishes a small hit, and anything else
//! gets a task of its own. A caller that arrived after the lookup was
//! sent, or after the load began, may have come after an invalidation that the result does not know of. It reads again.

use std::{
    collections::hash_map::Entry,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use lockd_proto::v1::cache_reply::Answer;
use tokio::sync::SetOnce;

use super::{
    LoadError,
    namespace::Basis,
    resolve::{Core, Departure, Found, Want},
    stats::count,
};
use crate::Error;

/// A longer value is not decoded on the stream's task.
const MOST_INLINE_BYTES: usize = 4096;

pub(super) struct Flight<T> {
    basis: Basis,
    /// How many have joined, and how many of those may take the result.
    joined: AtomicUsize,
    covered: AtomicUsize,
    result: SetOnce<Result<Found<T>, LoadError>>,
}

pub(super) trait Loader<T>: Send + 'static {
    fn load(self) -> impl Future<Output = Result<Option<T>, LoadError>> + Send;
}

impl<T, L, F> Loader<T> for L
where
    L: FnOnce() -> F + Send + 'static,
    F: Future<Output = Result<Option<T>, LoadError>> + Send,
{
    fn load(self) -> impl Future<Output = Result<Option<T>, LoadError>> + Send {
        self()
    }
}

/// Ends a flight, also when its task is dropped with its runtime.
struct Pilot<T> {
    core: Arc<Core<T>>,
    key: Arc<str>,
    flight: Arc<Flight<T>>,
}

impl<T> Pilot<T> {
    fn land(&self, result: Result<Found<T>, LoadError>) {
        if let Entry::Occupied(listed) = self.core.flights.lock().entry(self.key.clone())
            && Arc::ptr_eq(listed.get(), &self.flight)
        {
            listed.remove();
        }
        let _ = self.flight.result.set(result);
    }
}

impl<T: Send + Sync + 'static> Pilot<T> {
    /// All who have joined by now may take the result.
    fn cover(&self) {
        self.flight.covered.store(self.flight.joined.load(SeqCst), SeqCst);
    }

    fn take_off(self, want: Want<T>, loader: impl Loader<T>) {
        let core = self.core.clone();
        let (lookup, departure) =
            (core.lookup(&want, core.patience(1), core.settings.claim_ttl), core.departure());
        let then = move |answer: Option<Result<Answer, Error>>| match answer {
            Some(Ok(Answer::Entry(entry))) if entry.value.len() > MOST_INLINE_BYTES => {
                let runtime = self.core.link.runtime.clone();
                runtime.spawn(async move { self.take(want, departure, Ok(Answer::Entry(entry)), loader) });
            }
            // A decoder that panics must not take the stream with it.
            Some(answer) => _ = catch_unwind(AssertUnwindSafe(|| self.take(want, departure, answer, loader))),
            None => self.go_on(want, loader),
        };
        if let Err(then) = core.link.send(lookup, Box::new(then)) {
            then(None);
        }
    }

    fn take(
        self,
        mut want: Want<T>,
        departure: Departure,
        answer: Result<Answer, Error>,
        loader: impl Loader<T>,
    ) {
        match self.core.take_answer(&mut want, departure, answer).map(|()| want.take_if_settled()).transpose()
        {
            Some(result) => self.land(result),
            None => self.go_on(want, loader),
        }
    }

    fn go_on(self, want: Want<T>, loader: impl Loader<T>) {
        let (runtime, mut loader) = (self.core.link.runtime.clone(), Some(loader));
        runtime.spawn(async move {
            let load = |_| {
                let loading = loader.take().expect("a key that has been loaded is answered").load();
                async { Ok(vec![loading.await?]) }
            };
            let answer =
                |values: Result<Vec<_>, _>| self.land(values.map(|mut values| values.pop().flatten()));
            self.core.resolve(vec![want], load, || self.cover(), answer).await;
        });
    }
}

impl<T> Drop for Pilot<T> {
    fn drop(&mut self) {
        if !self.flight.result.initialized() {
            self.land(Err(if std::thread::panicking() {
                LoadError::Panicked
            } else {
                Error::Stopped.into()
            }));
        }
    }
}

impl<T: Send + Sync + 'static> Core<T> {
    /// The key's flight, and this caller's place in it. Place 0 is to fly it.
    fn join(&self, key: &Arc<str>, tags: &[String]) -> (Arc<Flight<T>>, usize) {
        let mut flights = self.flights.lock();
        if let Some(flight) =
            flights.get(key).filter(|flight| !self.namespace.has_overtaken(key, &flight.basis))
        {
            return (flight.clone(), flight.joined.fetch_add(1, SeqCst) + 1);
        }
        let basis = self.namespace.basis(self.namespace.now(), tags);
        let flight = Arc::new(Flight { basis, joined: 0.into(), covered: 0.into(), result: SetOnce::new() });
        flights.insert(key.clone(), flight.clone());
        (flight, 0)
    }

    pub async fn fly(self: &Arc<Self>, want: Want<T>, loader: impl Loader<T>) -> Result<Found<T>, LoadError> {
        let Want { key, tags, .. } = &want;
        let (mut flight, mut place) = self.join(key, tags);
        if place > 0 {
            count(&self.counters.waits);
            if let Some(result) = self.ride(key, &flight, place).await {
                return result;
            }
            if let Some(found) = self.local_hit(key) {
                return Ok(found);
            }
            // Any later flight began after this caller arrived.
            (flight, place) = self.join(key, tags);
        }
        if place == 0 {
            Pilot { core: self.clone(), key: key.clone(), flight: flight.clone() }.take_off(want, loader);
        }
        flight.result.wait().await.clone()
    }

    /// Gives nothing if the flight's result is not for this caller. That may be known before the load has ended.
    async fn ride(&self, key: &str, flight: &Flight<T>, place: usize) -> Option<Result<Found<T>, LoadError>> {
        let is_covered = || place <= flight.covered.load(SeqCst);
        loop {
            let changed = self.namespace.changed.notified();
            if self.namespace.has_overtaken(key, &flight.basis) && !is_covered() {
                return None;
            }
            tokio::select! {
                biased;
                result = flight.result.wait() => return (result.is_err() || is_covered()).then(|| result.clone()),
                () = changed, if !is_covered() => {}
            }
        }
    }
}
