//! lockd through `cache-sdk`, with the watchdog on.

use anyhow::{Result, ensure};
use cache_sdk::{Client, Error, LockGuard, LockRequest};

use super::{Locker, Order, Release, TTL, WAIT};
use crate::locks::{checker::Role, kind::Kind};

#[derive(Clone)]
pub struct SdkLocker(pub Client);

impl SdkLocker {
    /// The tasks share one client, as those of a microservice do.
    pub async fn connect(endpoints: &[String], tasks: usize) -> Result<Vec<Self>> {
        Ok(vec![Self(Client::connect(endpoints).await?); tasks])
    }

    fn request(&self, order: &Order) -> LockRequest {
        let request =
            self.0.lock(&order.name).also(&order.also).ttl(TTL).wait(WAIT).hold_at_least(order.least_hold());
        match order.role {
            Role::Writer => request,
            Role::Reader => request.shared(),
            Role::Permit(of) => request.permits(of),
        }
    }

    async fn acquire_in_steps(&self, order: &Order) -> Result<LockGuard> {
        match order.kind {
            Kind::Reentrant => {
                let lock = self.request(order).reentrant();
                let (outer, inner) = (lock.acquire().await?, lock.acquire().await?);
                ensure!(outer.token() == inner.token(), "a re-entry gave another token");
                outer.release().await?;
                Ok(inner)
            }
            Kind::Election => Ok(self.0.election(&order.name).campaign("a candidate").await?.reenter()),
            _ => {
                let guard = self.request(order).acquire().await?;
                self.0.revoke(&order.name).send().await?;
                guard.lost().await;
                Ok(guard)
            }
        }
    }
}

impl Locker for SdkLocker {
    type Lease = LockGuard;

    async fn acquire(&mut self, order: &Order) -> Result<(LockGuard, Option<u64>)> {
        let guard = match order.kind {
            // Unboxed, these would make every kind's future several times as large.
            Kind::Reentrant | Kind::Election | Kind::Revoked => {
                Box::pin(self.acquire_in_steps(order)).await?
            }
            _ => self.request(order).acquire().await?,
        };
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
