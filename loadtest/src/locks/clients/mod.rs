//! The ways to take a lock, of lockd and of its peers, behind one trait.

mod etcd;
mod grpc;
mod http;
mod redlock;
mod sdk;

use std::time::Duration;

use anyhow::Result;
pub use etcd::EtcdLocker;
pub use grpc::GrpcLocker;
pub use http::HttpLocker;
pub use redlock::{Patience, Redlock};
pub use sdk::SdkLocker;

use super::kind::Order;

/// The TTL of every lease in a cycle, which is lockd's default.
const TTL: Duration = Duration::from_secs(30);
/// The longest that an acquire waits in a queue.
pub const WAIT: Duration = Duration::from_secs(10);

/// How a release ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    Done,
    /// The lease had ended before.
    Lost,
}

/// One task's means to take locks.
pub trait Locker: Send + 'static {
    type Lease: Send;

    /// Returns the lease, and its fencing token if the service has them.
    fn acquire(&mut self, order: &Order) -> impl Future<Output = Result<(Self::Lease, Option<u64>)>> + Send;

    fn release(&mut self, order: &Order, lease: Self::Lease) -> impl Future<Output = Result<Release>> + Send;
}

/// The endpoints in the order in which client number `client` tries them, so that clients spread evenly.
pub fn preference(endpoints: &[String], client: usize) -> Vec<String> {
    endpoints.iter().cycle().skip(client).take(endpoints.len()).cloned().collect()
}
