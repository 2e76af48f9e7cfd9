//! Taking and holding a lock, as futures over the machine.

mod election;
mod guard;
mod reentrant;
mod request;
mod revocation;
mod tracked;
mod watch;

pub use election::{Election, Leader, Leadership, Observer};
pub use guard::LockGuard;
pub use reentrant::ReentrantLock;
pub use request::{DEFAULT_TTL, LockRequest};
pub use revocation::Revocation;
pub use watch::LockWatch;
