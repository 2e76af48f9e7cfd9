//! The keys on disk: snapshots, and the log of writes that follows one. Nothing here runs a command.
//!
//! **Guarantee.** At every moment the files hold every write that has been reported safe.
//!
//! **Mechanism.** The log's directory has generations. `N.rdb` is a snapshot, the *base*, and `N.log` a journal
//! of the writes that follow it; generation 0 has no base. A rewrite begins journal N+1 and a snapshot at the same
//! moment, and older files go only once that snapshot is in place. The data is the newest base and every journal
//! from its number on. When there is no unbroken journal to continue, the new one is kept in memory until its
//! base is in place, so a gap in the numbers always means that a file has been lost.

mod files;
mod frames;
mod keeper;
mod orders;
mod sinks;
mod snapshot;

pub use self::{
    files::{Draft, Generation, Layout, close_elsewhere},
    frames::{Frame, Head, LOG},
    keeper::{Event, Fsync, Job, Keeper, Progress},
    orders::Orders,
    sinks::{Receiver, Sinks, Written},
    snapshot::Snapshot,
};
