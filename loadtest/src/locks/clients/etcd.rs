//! etcd's Lock API. Each task has one lease, granted beforehand and never renewed, so a cycle is two calls.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::{Locker, Order, Release, WAIT};
use crate::servers::{EtcdClient, channel};

/// Longer than any run.
const LEASE_TTL_S: i64 = 2 * 24 * 60 * 60;
const BEFORE_RETRY: Duration = Duration::from_millis(10);

/// Calls the first of its members, and retries a failed call on the next, as etcd's own client does.
pub struct EtcdLocker {
    members: Vec<EtcdClient>,
    lease: i64,
    attempt: Duration,
}

impl EtcdLocker {
    /// The tasks share one connection to each member. A call is retried when it has taken `attempt`, if that
    /// is given: etcd sits on a call that it has forwarded to a dead leader for long after the election.
    pub async fn connect(endpoints: &[String], tasks: usize, attempt: Option<Duration>) -> Result<Vec<Self>> {
        let members = endpoints.iter().map(|endpoint| channel(endpoint).map(EtcdClient));
        let members = members.collect::<Result<Vec<_>>>()?;
        let leases = try_join_all((0..tasks).map(|_| members[0].grant_lease(LEASE_TTL_S))).await?;
        let attempt = attempt.unwrap_or(WAIT);
        Ok(leases.into_iter().map(|lease| Self { members: members.clone(), lease, attempt }).collect())
    }

    /// Both calls may be repeated: a lease has one key for each name.
    async fn retry<T, F>(&mut self, call: impl Fn(EtcdClient) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let deadline = Instant::now() + WAIT;
        loop {
            let answer = timeout(self.attempt, call(self.members[0].clone())).await;
            match answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("etcd did not answer"))) {
                Ok(reply) => return Ok(reply),
                Err(cause) if Instant::now() >= deadline => return Err(cause.into()),
                Err(_) => self.members.rotate_left(1),
            }
            sleep(BEFORE_RETRY).await;
        }
    }
}

impl Locker for EtcdLocker {
    type Lease = Vec<u8>;

    async fn acquire(&mut self, Order { name, .. }: &Order) -> Result<(Vec<u8>, Option<u64>)> {
        let lease = self.lease;
        let (key, revision) = self.retry(|member| async move { member.lock(name, lease).await }).await?;
        Ok((key, Some(revision)))
    }

    async fn release(&mut self, _: &Order, key: Vec<u8>) -> Result<Release> {
        let key = &key;
        self.retry(|member| async move { member.unlock(key.clone()).await }).await?;
        Ok(Release::Done)
    }
}
