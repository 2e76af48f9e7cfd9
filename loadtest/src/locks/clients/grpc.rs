//! lockd through plain gRPC calls.

use anyhow::{Result, bail};
use lockd_proto::v1::{
    AcquireRequest, ReleaseRequest, acquire_reply, locks_client::LocksClient, release_reply,
};
use tonic::transport::Channel;

use super::{Locker, Order, Release, TTL, WAIT};
use crate::servers::channel;

/// Calls the first of its nodes, and moves to the next after an error.
#[derive(Clone)]
pub struct GrpcLocker(Vec<LocksClient<Channel>>);

impl GrpcLocker {
    /// The tasks share one connection to each node.
    pub fn connect(endpoints: &[String], tasks: usize) -> Result<Vec<Self>> {
        let nodes = endpoints.iter().map(|endpoint| channel(endpoint).map(LocksClient::new));
        Ok(vec![Self(nodes.collect::<Result<_>>()?); tasks])
    }
}

impl Locker for GrpcLocker {
    type Lease = String;

    async fn acquire(&mut self, order @ Order { name, .. }: &Order) -> Result<(String, Option<u64>)> {
        let (ttl_ms, wait_ms) = (Some(TTL.as_millis() as u64), WAIT.as_millis() as u64);
        let request = AcquireRequest { ttl_ms, wait_ms, ..order.terms() };
        match self.0[0].acquire(request).await.inspect_err(|_| self.0.rotate_left(1))?.into_inner().outcome {
            Some(acquire_reply::Outcome::Granted(granted)) => Ok((granted.lease, Some(granted.token))),
            other => bail!("{name} was not granted within {WAIT:?}: {other:?}"),
        }
    }

    async fn release(&mut self, Order { name, also, .. }: &Order, lease: String) -> Result<Release> {
        let request = ReleaseRequest { name: name.into(), also: also.clone(), lease };
        match self.0[0].release(request).await.inspect_err(|_| self.0.rotate_left(1))?.into_inner().outcome {
            Some(release_reply::Outcome::Released(_)) => Ok(Release::Done),
            Some(release_reply::Outcome::Lost(_)) => Ok(Release::Lost),
            None => bail!("the release of {name} had no outcome"),
        }
    }
}
