//! A lease in the hands of its holder.

use std::{fmt, future::poll_fn, sync::Arc, time::Duration};

use super::tracked::Tracked;
use crate::{
    Error, Token,
    machine::{Hold, Machine, Moment, State},
};

/// A held lock. A watchdog renews it every third of its TTL, and dropping the guard releases it.
///
/// The guard knows from this machine's clock alone when its lease is over, and knows it before anyone else
/// can have the lock. A lease that was lost stays lost. Every future here may be dropped at any time.
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    pub(super) tracked: Arc<Tracked>,
    pub(super) token: Token,
}

impl LockGuard {
    /// One more guard of the same lease, with no network call. The last to go releases it.
    pub fn reenter(&self) -> Self {
        Self { tracked: self.tracked.clone(), token: self.token }
    }

    /// The fencing token, which stays the same through renewals.
    pub fn token(&self) -> Token {
        self.token
    }

    /// How long the lease is sure to last, even if no renewal succeeds. Zero once it is lost.
    pub fn remaining(&self) -> Duration {
        self.hold().map_or(Duration::ZERO, |(hold, now)| hold.until - now)
    }

    /// Whether the lease is valid at this moment.
    pub fn is_held(&self) -> bool {
        self.hold().is_some()
    }

    /// Whether it was lost because an operator has revoked it.
    pub fn is_revoked(&self) -> bool {
        self.state().0 == State::Failed(Error::Revoked)
    }

    /// Waits until the lease is lost or revoked. Another may have the lock from then on.
    pub async fn lost(&self) {
        let _ = self.wait_for(|_| false).await;
    }

    /// Waits until two thirds of the TTL have passed without a renewal, or the lease is lost.
    ///
    /// This leaves up to a third of the TTL to stop in good order. The lease may yet recover.
    pub async fn at_risk(&self) {
        let _ = self.wait_for(|hold| hold.at_risk).await;
    }

    /// Waits for the first renewal that succeeds after this call, even if the future is polled later.
    ///
    /// # Errors
    /// [`Error::Lost`] if the lease is lost first.
    pub fn renewed(&self) -> impl Future<Output = Result<(), Error>> + Send + '_ {
        let before = self.hold().map(|(hold, _)| hold.renewals);
        self.wait_for(move |hold| Some(hold.renewals) != before)
    }

    /// Releases the lock, and waits until that is confirmed. If the lease has other guards, it only lets go of this one.
    ///
    /// # Errors
    /// - [`Error::Lost`] if the lease had already ended, so that the work may not have been alone.
    /// - [`Error::Revoked`] if an operator has taken it away.
    /// - [`Error::Unavailable`] after about 2 s. The client goes on trying until the lease would expire.
    pub async fn release(self) -> Result<(), Error> {
        let state = match Arc::try_unwrap(self.tracked) {
            Ok(mut last) => {
                let handle = last.handle;
                let mut release = Some(move |machine: &mut Machine, now| {
                    machine.release(now, handle);
                    handle
                });
                poll_fn(|cx| last.poll(cx, &mut release)).await
            }
            Err(tracked) => Self { tracked, token: self.token }.state().0,
        };
        if let State::Failed(error) = state { Err(error) } else { Ok(()) }
    }

    fn state(&self) -> (State, Moment) {
        self.tracked.link.with(|core, now| (core.state(now, self.tracked.handle), now))
    }

    fn hold(&self) -> Option<(Hold, Moment)> {
        if let (State::Held(hold), now) = self.state() { Some((hold, now)) } else { None }
    }

    async fn wait_for(&self, condition: impl Fn(Hold) -> bool) -> Result<(), Error> {
        let check = move |state| match state {
            State::Held(hold) => condition(hold).then_some(Ok(())),
            _ => Some(Err(Error::Lost)),
        };
        self.tracked.link.watch(self.tracked.handle, check).await
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard").field("token", &self.token).field("remaining", &self.remaining()).finish()
    }
}
