//! lockd through `cache-sdk`, with the watchdog on.

use anyhow::Result;
use cache_sdk::{Client, Error, LockGuard};

use super::{Locker, Release, TTL, WAIT};

#[derive(Clone)]
pub struct SdkLocker(Client);

impl SdkLocker {
    /// The tasks share one client, as those of a microservice do.
    pub async fn connect(endpoints: &[String], tasks: usize) -> Result<Vec<Self>> {
        Ok(vec![Self(Client::connect(endpoints).await?); tasks])
    }
}

impl Locker for SdkLocker {
    type Lease = LockGuard;

    async fn acquire(&mut self, name: &str) -> Result<(LockGuard, Option<u64>)> {
        let guard = self.0.lock(name).ttl(TTL).wait(WAIT).acquire().await?;
        let token = guard.token().get();
        Ok((guard, Some(token)))
    }

    async fn release(&mut self, _: &str, guard: LockGuard) -> Result<Release> {
        match guard.release().await {
            Ok(()) => Ok(Release::Done),
            Err(Error::Lost) => Ok(Release::Lost),
            Err(cause) => Err(cause.into()),
        }
    }
}
