//! Builds and inspects a namespace's Bloom guard.

use std::fmt::Display;

use futures_util::stream;
use lockd_proto::{
    MAX_BATCH,
    v1::{self, BeginGuardRequest, GuardKeys, GuardRequest, guard_status::State},
};

use super::{BoxError, Cache, LoadError, failure};
use crate::{Error, connection::cause};

/// What a namespace's Bloom guard is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GuardState {
    /// There is none.
    None,
    /// Its first build has not ended.
    Building,
    /// It rules keys out.
    Ready,
    /// It may lack keys, and rules nothing out until it is rebuilt.
    Doubted,
}

fn refusal(status: tonic::Status) -> Error {
    Error::from_status(status.code(), cause(&status))
}

fn state(status: &v1::GuardStatus) -> GuardState {
    match status.state() {
        State::Building => GuardState::Building,
        State::Ready => GuardState::Ready,
        State::Doubted => GuardState::Doubted,
        _ => GuardState::None,
    }
}

impl<T: Send + Sync + 'static> Cache<T> {
    /// Builds or rebuilds the namespace's Bloom guard, for the whole fleet. A key that it rules out is absent, with no
    /// load. Invalidating a key adds it, and deleted keys leave at the next build.
    ///
    /// `scan` gives every key that the database has. Reads and writes may go on meanwhile. With up to `capacity` keys,
    /// about `false_positive_rate` of the absent ones still reach the loader.
    pub async fn build_guard<K: IntoIterator<Item: Display>, E: Into<BoxError>>(
        &self,
        capacity: u64,
        false_positive_rate: f64,
        scan: impl AsyncFnOnce() -> Result<K, E>,
    ) -> Result<(), LoadError> {
        let (link, namespace) = (&self.0.link, self.0.settings.namespace.clone());
        let begun = link.stub().await?.begin_guard(BeginGuardRequest { namespace: namespace.clone() }).await;
        let (build, false_positive_rate) =
            (begun.map_err(refusal)?.into_inner().build, Some(false_positive_rate));
        let mut messages =
            vec![GuardKeys { namespace, build, capacity, false_positive_rate, ..GuardKeys::default() }];
        for key in scan().await.map_err(failure)? {
            match messages.last_mut().filter(|last| last.keys.len() < MAX_BATCH) {
                Some(last) => last.keys.push(key.to_string()),
                None => messages.push(GuardKeys { keys: vec![key.to_string()], ..GuardKeys::default() }),
            }
        }
        messages.push(GuardKeys { is_last: true, ..GuardKeys::default() });
        link.stub().await?.build_guard(stream::iter(messages)).await.map_err(refusal)?;
        Ok(())
    }

    /// Says what the namespace's guard is doing. Rebuild one that is doubted.
    pub async fn guard_state(&self) -> Result<GuardState, Error> {
        let request =
            GuardRequest { namespace: self.0.settings.namespace.clone(), ..GuardRequest::default() };
        Ok(state(self.0.link.stub().await?.guard(request).await.map_err(refusal)?.get_ref()))
    }
}
