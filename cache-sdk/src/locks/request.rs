//! The terms on which a lock is taken.

use std::{
    fmt,
    future::poll_fn,
    sync::Arc,
    task::{Poll, ready},
    time::Duration,
};

use super::{LockGuard, ReentrantLock, tracked::Tracked};
use crate::{
    Client, Error, Mode,
    connection::Link,
    machine::{Ask, Machine, State},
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

    /// Reads together with other readers, each on its own lease. A reader does not pass a writer that waits.
    pub fn shared(mut self) -> Self {
        self.ask.mode = Mode::Shared;
        self
    }

    /// Takes one permit of a semaphore that has so many, up to 10,000. All its callers must agree on that.
    pub fn permits(mut self, permits: u32) -> Self {
        self.ask.mode = Mode::Permit(permits);
        self
    }

    /// Takes these names too, all or none. Callers may give them in any order, and never deadlock.
    pub fn also(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.ask.also.extend(names.into_iter().map(Into::into));
        self
    }

    /// Keeps others out for so long after the grant, up to 24 h, even if the lock is released or this process dies.
    pub fn hold_at_least(mut self, least: Duration) -> Self {
        self.ask.least_hold = least;
        self
    }

    /// Makes a handle through which the lock can be taken again while it is held.
    pub fn reentrant(self) -> ReentrantLock {
        ReentrantLock::new(self)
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
    /// - [`Error::Invalid`] for a name, owner or TTL that is out of range, or permits that the holders disagree with.
    pub fn acquire(self) -> impl Future<Output = Result<LockGuard, Error>> + Send {
        // An `async fn` would keep several copies of the terms.
        let mut tracked = Some(Tracked::new(self.link));
        let mut start = Some(move |machine: &mut Machine, now| machine.acquire(now, self.ask));
        poll_fn(move |cx| {
            let state = ready!(tracked.as_mut().map_or(Poll::Pending, |it| it.poll(cx, &mut start)));
            Poll::Ready(match (state, tracked.take()) {
                (State::Held(hold), Some(it)) => Ok(LockGuard { tracked: Arc::new(it), token: hold.token }),
                (State::Failed(error), _) => Err(error),
                _ => Err(Error::Lost),
            })
        })
    }
}

impl fmt::Debug for LockRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockRequest").field(&self.ask).finish()
    }
}
