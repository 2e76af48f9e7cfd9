//! lockd through `cache-sdk`, with the watchdog on.

use anyhow::{Result, ensure};
use cache_sdk::{Client, Error, LockGuard};

use super::{Locker, Order, Release, TTL, WAIT};
use crate::locks::{checker::Role, kind::Kind};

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

    async fn acquire(&mut self, order: &Order) -> Result<(LockGuard, Option<u64>)> {
        let request =
            self.0.lock(&order.name).also(&order.also).ttl(TTL).wait(WAIT).hold_at_least(order.least_hold());
        let guard = match (order.kind, order.role) {
            (Kind::Reentrant, _) => {
                let lock = request.reentrant();
                let (outer, inner) = (lock.acquire().await?, lock.acquire().await?);
                ensure!(outer.token() == inner.token(), "a re-entry gave another token");
                outer.release().await?;
                inner
            }
            (Kind::Election, _) => self.0.election(&order.name).campaign("a candidate").await?.reenter(),
            (_, Role::Writer) => request.acquire().await?,
            (_, Role::Reader) => request.shared().acquire().await?,
            (_, Role::Permit(of)) => request.permits(of).acquire().await?,
        };
        if order.kind == Kind::Revoked {
            self.0.revoke(&order.name).send().await?;
            guard.lost().await;
        }
        let token = guard.token().get();
        Ok((guard, Some(token)))
    }

    async fn release(&mut self, _: &Order, guard: LockGuard) -> Result<Release> {
        match guard.release().await {
            Ok(()) | Err(Error::Revoked) => Ok(Release::Done),
            Err(Error::Lost) => Ok(Release::Lost),
            Err(cause) => Err(cause.into()),
        }
    }
}
