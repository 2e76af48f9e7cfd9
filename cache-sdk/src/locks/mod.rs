//! Taking and holding a lock, as futures over the machine.

mod guard;
mod request;
mod tracked;

pub use guard::LockGuard;
pub use request::{DEFAULT_TTL, LockRequest};
