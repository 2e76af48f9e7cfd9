//! What a cache has done.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Counts of one cache in this process, since it was built.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct CacheStats {
            $($(#[$doc])* pub $name: u64,)*
            /// Whether loads are being refused now.
            pub is_breaker_open: bool,
        }

        #[derive(Default)]
        pub(super) struct Counters {
            $(pub $name: AtomicU64,)*
        }

        impl Counters {
            pub fn read(&self, is_breaker_open: bool) -> CacheStats {
                CacheStats { $($name: self.$name.load(Relaxed),)* is_breaker_open }
            }
        }
    };
}

counts! {
    /// Reads that this process's memory answered.
    local_hits,
    /// Keys that lockd had.
    shared_hits,
    /// Of those, keys that the Bloom guard ruled out.
    guard_refusals,
    /// Calls of a loader.
    loads,
    /// Loads that failed, timed out or were refused.
    failed_loads,
    /// Reads that waited for another caller, in any process.
    waits,
    /// Keys that were loaded without a claim, because lockd could not be used.
    bypasses,
    /// Cached values that could not be decoded, and were loaded again.
    undecodable,
}

#[inline]
pub(super) fn count(counter: &AtomicU64) {
    counter.fetch_add(1, Relaxed);
}
