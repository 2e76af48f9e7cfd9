//! The kinds of lock beyond the exclusive one, through each interface.

mod fencing;
mod kinds;
mod leading;
mod plain;

use std::time::{Duration, Instant};

use cache_sdk::{Client, Error, LockRequest};
use futures_util::{FutureExt, future::join_all};
use lockd::testing::{Cluster, Node, PATIENCE, eventually};
use tokio::time::{sleep, timeout};

use crate::{
    api::{Http, LOCKD, formed},
    sdk::{connect, until_queued},
};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

async fn node() -> (Node, Client) {
    let node = Node::start().await;
    let client = connect([node.endpoint()]).await;
    (node, client)
}

/// Its TTL is longer than any test, so a lock that comes free was released.
fn lock(client: &Client, name: &str) -> LockRequest {
    client.lock(name).ttl(ms(600_000))
}

async fn is_busy(request: LockRequest) -> bool {
    matches!(request.acquire().await, Err(Error::Held { .. }))
}
