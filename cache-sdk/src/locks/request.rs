//! The terms on which a lock is taken.

use std::{fmt, sync::Arc, time::Duration};

use super::{LockGuard, tracked::Tracked};
use crate::{
    Client, Error,
    connection::Link,
    machine::{Ask, State},
};

/// How long a lease lasts without a renewal, unless [`LockRequest::ttl`] says otherwise.
pub const DEFAULT_TTL: Duration = Duration::from_millis(lockd_proto::DEFAULT_TTL_MS);

/// The terms on which a lock is taken. By default it is tried once, and renewed until it is dropped.
#[derive(Clone)]
#[must_use = "nothing is locked until `acquire` is awaited"]
pub struct LockRequest {
    link: Arc<Link>,
    ask: Ask,
}

impl LockRequest {
    pub(crate) fn new(client: &Client, name: String) -> Self {
        Self { link: client.link.clone(), ask: Ask::new(name, client.owner.clone(), DEFAULT_TTL) }
    }

    /// Sets how long the lease lasts without a renewal, from 10 ms to 24 h. That is how long others wait
    /// if this process dies, and about how long an outage the lease survives.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ask.ttl = ttl;
        self
    }

    /// Waits in arrival order for up to `wait` if the lock is held, or lockd is down.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.ask.wait = wait;
        self
    }

    /// Waits without limit, also through an outage.
    pub fn wait_forever(self) -> Self {
        self.wait(Duration::MAX)
    }

    /// Sets the label, of at most 256 bytes, that others see while this lease holds or waits.
    pub fn owner(mut self, owner: impl AsRef<str>) -> Self {
        self.ask.owner = owner.as_ref().into();
        self
    }

    /// Ends the lease this long after it was acquired, so that a task which hangs cannot keep the lock.
    pub fn longest_hold(mut self, longest: Duration) -> Self {
        self.ask.longest_hold = longest;
        self
    }

    /// Turns the watchdog off: the lease ends within one TTL. The guard starts with at least about two
    /// thirds of that, even after a long wait.
    pub fn fixed(mut self) -> Self {
        self.ask.fixed = true;
        self
    }

    /// Takes the lock. Dropping the future leaves the queue, and releases the lock if it was just won.
    ///
    /// # Errors
    /// - [`Error::Held`] if another has the lock when the wait is over.
    /// - [`Error::Unavailable`] if no node has worked for about 2 s, and the wait is over.
    /// - [`Error::Lost`] if this process was so slow that the lease ended before it could be used.
    /// - [`Error::Invalid`] for a name, owner or TTL that is out of range.
    pub async fn acquire(self) -> Result<LockGuard, Error> {
        let mut tracked = Tracked::new(self.link);
        match tracked.run(|machine, now| machine.acquire(now, self.ask)).await {
            State::Held(hold) => Ok(LockGuard::new(tracked, hold.token)),
            State::Failed(error) => Err(error),
            State::Acquiring | State::Releasing | State::Released => Err(Error::Lost),
        }
    }
}

impl fmt::Debug for LockRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockRequest").field(&self.ask).finish()
    }
}
