//! Builds and inspects a namespace's Bloom guard.

use std::{fmt::Display, mem};

use futures_util::{StreamExt, stream};
use lockd_proto::{
    MAX_BATCH,
    v1::{self, BeginGuardRequest, GuardKeys, GuardRequest, guard_status::State},
};
use tokio::{sync::mpsc, task::JoinHandle};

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

/// A guard that is being given its keys. Dropping it builds nothing.
#[derive(Debug)]
#[must_use]
pub struct GuardBuild {
    next: GuardKeys,
    sender: mpsc::Sender<GuardKeys>,
    call: Option<JoinHandle<Result<(), Error>>>,
}

impl GuardBuild {
    /// Adds a key. It waits while lockd is behind.
    pub async fn add(&mut self, key: impl Display) -> Result<(), Error> {
        self.next.keys.push(key.to_string());
        if self.next.keys.len() == MAX_BATCH && self.sender.send(mem::take(&mut self.next)).await.is_err() {
            self.outcome().await?;
        }
        Ok(())
    }

    /// Puts the guard in place. It fails if the namespace was invalidated, or another build has ended, meanwhile.
    pub async fn finish(mut self) -> Result<(), Error> {
        let _ = self.sender.send(GuardKeys { is_last: true, ..mem::take(&mut self.next) }).await;
        self.outcome().await
    }

    async fn outcome(&mut self) -> Result<(), Error> {
        let call = self.call.take().ok_or_else(|| Error::Invalid("this build has failed already".into()))?;
        call.await.unwrap_or(Err(Error::Stopped))
    }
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
        let mut build = self.begin_guard(capacity, false_positive_rate).await?;
        let keys: Vec<_> = scan().await.map_err(failure)?.into_iter().map(|key| key.to_string()).collect();
        for key in keys {
            build.add(key).await?;
        }
        Ok(build.finish().await?)
    }

    /// As [`Self::build_guard`], for more keys than are to be in memory at once. Read the database only after this.
    pub async fn begin_guard(&self, capacity: u64, false_positive_rate: f64) -> Result<GuardBuild, Error> {
        let (mut stub, namespace) = (self.0.link.stub().await?, self.0.settings.namespace.clone());
        let begun =
            stub.begin_guard(BeginGuardRequest { namespace: namespace.clone() }).await.map_err(refusal)?;
        let (build, false_positive_rate) = (begun.into_inner().build, Some(false_positive_rate));
        let ((sender, mut receiver), link) = (mpsc::channel(4), self.0.link.clone());
        let call = self.0.link.runtime.spawn(async move {
            // The scan may be long, and the node that began it gone.
            let first = receiver.recv().await.ok_or(Error::Stopped)?;
            let messages = stream::iter([first]).chain(stream::poll_fn(move |cx| receiver.poll_recv(cx)));
            link.stub().await?.build_guard(messages).await.map(drop).map_err(refusal)
        });
        let next = GuardKeys { namespace, build, capacity, false_positive_rate, ..GuardKeys::default() };
        Ok(GuardBuild { next, sender, call: Some(call) })
    }

    /// Says what the namespace's guard is doing. Rebuild one that is doubted.
    pub async fn guard_state(&self) -> Result<GuardState, Error> {
        self.ask_guard(false).await
    }

    /// Removes the namespace's guard, so that every key reaches the loader again. Cached values stay.
    pub async fn remove_guard(&self) -> Result<(), Error> {
        self.ask_guard(true).await.map(drop)
    }

    async fn ask_guard(&self, remove: bool) -> Result<GuardState, Error> {
        let namespace = self.0.settings.namespace.clone();
        let request = GuardRequest { namespace, remove, ..GuardRequest::default() };
        Ok(state(self.0.link.stub().await?.guard(request).await.map_err(refusal)?.get_ref()))
    }
}
