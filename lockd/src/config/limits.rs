//! How much one node takes on.

use std::{num::NonZeroU32, time::Duration};

use lockd_proto::MAX_WAIT_MS;
use rustix::process::{Resource, getrlimit};

use super::Settings;

/// So many plain gRPC calls, and as many HTTP requests, may be under way on one node.
pub const MOST_REQUESTS: usize = 1 << 17;
/// So many of all those may be acquires, which leaves room for the renewals and releases that they wait for.
pub const MOST_PLAIN_ACQUIRES: usize = MOST_REQUESTS / 2;
/// No request is under way for longer: the longest wait, and a margin.
pub const LONGEST_REQUEST: Duration = Duration::from_millis(MAX_WAIT_MS + 60_000);

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub streams: usize,
    pub waiters: usize,
    pub leases_per_client: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { connections: 1 << 15, streams: 1 << 16, waiters: 1 << 20, leases_per_client: 1 << 22 }
    }
}

impl Limits {
    pub fn new(settings: &Settings) -> Self {
        let (usual, or) =
            (Self::default(), |set: Option<NonZeroU32>, usual| set.map_or(usual, |it| it.get() as usize));
        // The other half is for the store's clients, its files and the other nodes.
        let descriptors = getrlimit(Resource::Nofile).maximum.map_or(usize::MAX, |most| most as usize / 2);
        Self {
            connections: or(settings.max_connections, usual.connections.min(descriptors)),
            streams: or(settings.max_streams, usual.streams),
            waiters: or(settings.max_waiters, usual.waiters),
            leases_per_client: or(settings.max_leases_per_client, usual.leases_per_client),
        }
    }
}
