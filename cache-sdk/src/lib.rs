//! The Rust client of lockd: fenced locks that a watchdog keeps through the loss of a node, and a [`Cache`].
//!
//! ```no_run
//! # use std::time::Duration;
//! # async fn ship(_: cache_sdk::Token) {}
//! # async fn example() -> Result<(), cache_sdk::Error> {
//! let client = cache_sdk::Client::connect(["127.0.0.1:7400"]).await?;
//!
//! let guard = client.lock("order:1001").wait(Duration::from_secs(3)).acquire().await?;
//! tokio::select! {
//!     () = ship(guard.token()) => guard.release().await,
//!     () = guard.lost() => Err(cache_sdk::Error::Lost),
//! }
//! # }
//! ```
//!
//! A holder that is paused can still act after its lease has ended. Only a resource that checks the
//! [`Token`] stops that.

#![forbid(unsafe_code)]

mod cache;
mod client;
mod connection;
mod error;
mod fencing;
mod locks;
#[doc(hidden)]
pub mod machine;
mod report;
mod token;

pub use cache::{Cache, CacheBuilder, CacheStats, GuardBuild, GuardState, LoadError, Served};
pub use client::{Client, ClientBuilder};
pub use error::Error;
pub use fencing::{Fence, FenceLayer};
pub use locks::{
    DEFAULT_TTL, Election, Leader, Leadership, LockGuard, LockRequest, LockWatch, Observer, ReentrantLock,
    Revocation,
};
pub use report::{Holder, LockInfo, Mode, Status, Store, StoreRole, Voter, VoterState, Waiter};
pub use token::Token;
