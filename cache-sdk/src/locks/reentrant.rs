//! A lock that its holder can take again.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use tokio::sync::Mutex;

use super::{LockGuard, LockRequest, tracked::Tracked};
use crate::{Error, Token};

/// Stands for one holder, as a thread does for a reentrant mutex: tasks have no identity of their own. All who have a
/// clone of it are that holder, and do not exclude each other.
///
/// ```no_run
/// # async fn example(client: cache_sdk::Client) -> Result<(), cache_sdk::Error> {
/// let order = client.lock("order:1001").reentrant();
/// let outer = order.acquire().await?;
/// let inner = order.acquire().await?; // no network call
/// assert_eq!(inner.token(), outer.token());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ReentrantLock(Arc<(LockRequest, Mutex<Option<Held>>)>);

type Held = (Weak<Tracked>, Token);

impl ReentrantLock {
    pub(super) fn new(request: LockRequest) -> Self {
        Self(Arc::new((request, Mutex::new(None))))
    }

    /// Takes the lock, or gives one more guard of the lease that it has. The last guard releases it.
    ///
    /// # Errors
    /// Those of [`LockRequest::acquire`], and [`Error::Lost`] for as long as a guard of a lost lease is kept.
    pub async fn acquire(&self) -> Result<LockGuard, Error> {
        let (request, held) = &*self.0;
        let mut held = held.lock().await;
        if let Some((tracked, token)) =
            held.as_ref().and_then(|(tracked, token)| Some((tracked.upgrade()?, *token)))
        {
            return Some(LockGuard { tracked, token }).filter(LockGuard::is_held).ok_or(Error::Lost);
        }
        let guard = request.clone().acquire().await?;
        *held = Some((Arc::downgrade(&guard.tracked), guard.token));
        Ok(guard)
    }
}

impl fmt::Debug for ReentrantLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReentrantLock").field(&self.0.0).finish()
    }
}
