//! Bounds what clients' buffers take. They are counted apart from the data, and never cause an eviction.
//!
//! A client's commands wait while its replies do, so one that reads needs little. One that does not read
//! yet is served all the same while there is room. When there is none, the stuck are closed, largest first.

use std::{cmp::Reverse, time::Duration};

use super::{Client, ClientKey, Ending, Peer, Server};
use crate::config::OutputLimit;

/// A client's commands wait while the socket has not taken so much of its replies.
pub(super) const BACKED_UP: usize = 48 << 10;
/// Long replies cost the kernel a quarter less in writes of this size than in ones of [`BACKED_UP`].
const LONG_WRITE: usize = 512 << 10;
/// A client that takes nothing for this long is not reading.
const NOT_READING: Duration = Duration::from_millis(50);
const STUCK: Duration = Duration::from_secs(1);
/// The buffers of a client that has been quiet for this long are given back.
const IDLE: Duration = Duration::from_secs(2);
/// Closing a client with less waiting would gain nothing.
const LEAST_TO_SHED: usize = 128 << 10;

/// How much output ends a client's turn. It is well within the client's `share` of all buffers and its own `limit`,
/// so that a long write gets nobody closed.
#[inline]
fn turn_output(share: usize, limit: OutputLimit) -> usize {
    let room = [limit.hard, limit.soft].into_iter().filter(|bound| *bound > 0).fold(share, usize::min);
    (room / 4).clamp(BACKED_UP, LONG_WRITE)
}

impl Server {
    fn client_bytes_limit(&self) -> usize {
        match (
            self.config.maxmemory_clients.of(self.config.eviction.maxmemory),
            self.config.eviction.maxmemory,
        ) {
            (0, 0) => 256 << 20,
            (0, maxmemory) => (maxmemory / 4).clamp(16 << 20, 256 << 20),
            (limit, _) => limit,
        }
    }

    #[inline]
    pub(super) fn turn_output(&self) -> usize {
        turn_output(self.client_bytes_limit() / self.clients.len().max(1), self.output_limit(self.client()))
    }

    #[inline]
    fn output_limit(&self, client: &Client) -> OutputLimit {
        let limits = &self.config.output_limits;
        if client.is_subscribed() { limits.pubsub } else { limits.normal }
    }

    /// Whether a client's next command must wait.
    #[inline]
    pub(super) fn is_held(&self, key: ClientKey) -> bool {
        let client = &self.clients[key];
        let may_buffer = || {
            self.clock - client.out.moved_at >= NOT_READING && self.client_bytes <= self.client_bytes_limit()
        };
        match client.peer {
            None => client.is_waiting() || client.out.len() >= BACKED_UP && !may_buffer(),
            Some(Peer::Primary) => self.busy.is_some(),
            Some(Peer::Replica) => client.is_waiting(),
        }
    }

    #[inline]
    pub(super) fn count_buffers(&mut self, key: ClientKey) {
        // Spare room must not be what takes the total past the limit.
        let is_short = self.client_bytes > self.client_bytes_limit() / 2;
        let client = &mut self.clients[key];
        if is_short {
            client.out.shrink();
        }
        let bytes = client.buffer_bytes();
        self.client_bytes = self.client_bytes + bytes - std::mem::replace(&mut client.counted_bytes, bytes);
    }

    #[inline]
    pub(super) fn check_output_limit(&mut self, key: ClientKey) {
        let client = &mut self.clients[key];
        let len = client.out.len();
        if len == 0 || client.peer.is_some() {
            client.over_since = None;
            return;
        }
        let limit = self.output_limit(&self.clients[key]);
        let client = &mut self.clients[key];
        let is_over = |bound| bound > 0 && len >= bound;
        client.over_since = is_over(limit.soft).then(|| client.over_since.unwrap_or(self.clock));
        if is_over(limit.hard)
            || client.over_since.is_some_and(|since| (self.clock - since).as_secs() > limit.soft_seconds)
        {
            tracing::warn!(client = %client.address, "closing a client past client-output-buffer-limit");
            self.end(key, Ending::Now);
        }
    }

    /// Past the limit, closes stuck clients. Past twice the limit, closes any but the one largest, whose
    /// single command or reply may be that long.
    #[inline]
    pub(super) fn shed_clients(&mut self, thoroughly: bool) {
        let limit = self.client_bytes_limit();
        if self.client_bytes <= if thoroughly { limit } else { limit.saturating_mul(2) } {
            return;
        }
        let sheddable = self.clients.iter().filter(|(_, client)| {
            !client.no_evict && client.peer.is_none() && client.waiting_bytes() >= LEAST_TO_SHED
        });
        let quiet = sheddable.map(|(key, client)| {
            let quiet = self.clock - client.active_at;
            (Reverse(quiet >= STUCK), Reverse(quiet >= NOT_READING), Reverse(client.counted_bytes), key)
        });
        let mut order: Vec<_> = quiet.collect();
        order.sort_unstable();
        let largest = order.iter().map(|(.., Reverse(bytes), _)| *bytes).max().unwrap_or(0);
        let mut total = self.client_bytes;
        for (Reverse(is_stuck), _, Reverse(bytes), key) in order {
            if total <= if is_stuck { limit } else { limit.saturating_mul(2).saturating_add(largest) } {
                break;
            }
            total -= bytes;
            if self.clients[key].ending != Some(Ending::Now) {
                tracing::warn!(client = %self.clients[key].address, bytes, "closing a client past maxmemory-clients");
                self.stats.evicted_clients += 1;
                self.end(key, Ending::Now);
            }
        }
    }

    /// Looks at each client's timeouts and buffers.
    pub(super) fn tend_clients(&mut self) {
        let timeout = Duration::from_secs(self.config.timeout);
        for key in self.clients.keys().collect::<Vec<_>>() {
            let client = &mut self.clients[key];
            let quiet = self.clock - client.active_at;
            let may_idle = client.is_subscribed()
                || client.is_monitor
                || client.peer.is_some()
                || client.is_awaiting
                || client.out.is_holding()
                || client.blocked.is_some()
                || client.postponed.is_some();
            if !timeout.is_zero() && quiet > timeout && !may_idle {
                self.end(key, Ending::Now);
            } else if !client.out.is_empty() {
                self.check_output_limit(key);
                self.schedule(key);
            } else if quiet >= IDLE && client.out.heap_bytes() > 0 {
                client.out.shrink();
                self.count_buffers(key);
            }
        }
        self.shed_clients(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_write_shrinks_with_the_clients_share_and_its_own_limit() {
        let (none, soft) =
            (OutputLimit::default(), OutputLimit { hard: 8 << 20, soft: 400_000, soft_seconds: 1 });
        let sizes = [(8 << 20, none), (1 << 20, none), (1000, none), (8 << 20, soft)];
        assert_eq!(
            sizes.map(|(share, limit)| turn_output(share, limit)),
            [LONG_WRITE, 1 << 18, BACKED_UP, 100_000]
        );
    }
}
