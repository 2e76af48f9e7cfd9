//! Lets all callers in this process that miss one key share one lookup and one load.
//!
//! The work is a task of its own, so no caller's cancellation ends it. A caller that arrived after the lookup was
//! sent, or after the load began, may have come after an invalidation that the result does not know of. It reads again.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use tokio::sync::SetOnce;

use super::{
    LoadError,
    namespace::Basis,
    resolve::{Core, Found, Want},
    stats::count,
};
use crate::Error;

pub(super) struct Flight<T> {
    basis: Basis,
    /// How many have joined, and how many of those may take the result.
    joined: AtomicUsize,
    covered: AtomicUsize,
    result: SetOnce<Result<Found<T>, LoadError>>,
}

/// Ends a flight, also when its task is dropped with its runtime.
struct Pilot<T> {
    core: Arc<Core<T>>,
    key: Arc<str>,
    flight: Arc<Flight<T>>,
}

impl<T> Pilot<T> {
    fn land(&self, result: Result<Found<T>, LoadError>) {
        let mut flights = self.core.flights.lock();
        if flights.get(&self.key).is_some_and(|listed| Arc::ptr_eq(listed, &self.flight)) {
            flights.remove(&self.key);
        }
        drop(flights);
        let _ = self.flight.result.set(result);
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

    pub async fn fly<F: Future<Output = Result<Option<T>, LoadError>> + Send>(
        self: &Arc<Self>,
        key: Arc<str>,
        tags: Vec<String>,
        loader: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Found<T>, LoadError> {
        let (mut flight, mut place) = self.join(&key, &tags);
        if place > 0 {
            count(&self.counters.waits);
            if let Some(result) = self.ride(&key, &flight, place).await {
                return result;
            }
            if let Some(found) = self.local_hit(&key) {
                return Ok(found);
            }
            // Any later flight began after this caller arrived.
            (flight, place) = self.join(&key, &tags);
        }
        if place == 0 {
            let pilot = Pilot { core: self.clone(), key: key.clone(), flight: flight.clone() };
            self.link.runtime.spawn(async move {
                let (Pilot { core, flight, .. }, mut loader) = (&pilot, Some(loader));
                let load = |_| {
                    let loading = loader.take().expect("a key that has been loaded is answered")();
                    async { Ok(vec![loading.await?]) }
                };
                let cover = || flight.covered.store(flight.joined.load(SeqCst), SeqCst);
                let answer =
                    |values: Result<Vec<_>, _>| pilot.land(values.map(|mut values| values.pop().flatten()));
                core.resolve(vec![Want::new(key, tags)], load, cover, answer).await;
            });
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
