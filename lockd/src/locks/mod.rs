//! Locks: the coordinator that asks the voters and counts, and the handle that the APIs call.
//!
//! [`Coordinator`] is the state machine, with no I/O. `driver` gives it sockets and a timer.

mod call;
mod driver;
mod handle;
mod health;
mod holding;
mod machine;
mod text;
mod watching;

pub use call::{Acquire, Call, Error, Grant, Holder, Listing, Lock, Outcome, Terms};
pub use handle::{Delivery, Locks, Session};
pub use health::{Health, Problem, VoterHealth};
pub use holding::{Holding, Told, Word};
pub use machine::{Caller, Coordinator, Now, StreamId, Tally};
pub use text::{cursor_text, lease_text, millis};
