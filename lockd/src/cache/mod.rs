//! Cache-aside, written once for every interface and every back end.
//!
//! **Guarantee.** One caller at a time loads a key, and a load that an invalidation has overtaken is never served.
//!
//! **Mechanism.** A key is one string in the store, with a value and a *claim* for each schema. A miss leaves a
//! claim, a fill needs that claim to be there still, and an invalidation deletes the whole string. Each namespace
//! and tag has a random *stamp*, which its invalidation deletes. A claim, and then its value, names the stamps that
//! it began under, and counts only while they are the same. Every invalidation is then appended to one stream,
//! which each node follows to wake its waiters and to tell its clients.
//!
//! **Limit.** All times are the store's wall clock, so a jump of that lengthens or shortens TTLs.

mod backend;
mod checks;
mod clock;
mod connecting;
mod delayed;
mod feed;
mod fenced;
mod filter;
mod guards;
mod lane;
mod layout;
mod pacing;
mod reading;
mod record;
mod stamps;
mod tally;
mod target;
mod writing;

use std::sync::Arc;

use parking_lot::Mutex;

use self::{backend::Backend, feed::Feed, guards::Guards, layout::Layout};
pub use self::{
    checks::Check, feed::Notice, reading::Wait, record::CLAIM_MARK, tally::Tally, target::Target,
};
use crate::{
    access::{Denial, Pass},
    locks::Locks,
};

/// Why a call has failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("the cache's store cannot be used: {0}")]
    Unavailable(String),
    #[error("the cache's store is full: {0}")]
    Full(String),
    #[error(
        "the nodes of this deployment use different caches, so an invalidation would miss some; give them all the \
         same --cache and --cache-prefix"
    )]
    Divided,
    #[error("the namespace was invalidated, or another build has ended, since this build began; begin again")]
    Overtaken,
    #[error(transparent)]
    Denied(#[from] Denial),
}

pub type Result<T> = std::result::Result<T, Error>;

/// The handle. Its methods refuse a whole call if any item is wrong, or is not for its pass.
#[derive(Clone)]
pub struct Cache(Arc<Parts>, Arc<Pass>);

struct Parts {
    backend: Backend,
    feed: Feed,
    guards: Guards,
    layout: Layout,
    tally: Mutex<Tally>,
}

impl Cache {
    pub fn with_pass(&self, pass: Arc<Pass>) -> Self {
        Self(self.0.clone(), pass)
    }

    pub fn pass(&self) -> &Pass {
        &self.1
    }

    /// Also returns the work that keeps it connected, until it is dropped.
    pub fn new(
        target: Option<Target>,
        prefix: &str,
        locks: Locks,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let cache = Self(
            Arc::new(Parts {
                backend: Backend::default(),
                feed: Feed::default(),
                guards: Guards::default(),
                layout: Layout::new(prefix),
                tally: Mutex::default(),
            }),
            Arc::new(Pass::unlimited()),
        );
        let own = cache.clone();
        (cache, async move {
            match target {
                Some(target) => tokio::join!(own.keep_connected(target, locks), own.keep_beating()).0,
                None => own.0.backend.give_up("this node has no store of its own; start it with --cache URL"),
            }
        })
    }
}
