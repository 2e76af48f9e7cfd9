//! The client's logic, with no I/O: which node to use, what to send it, and until when each lease holds.
//!
//! It is public only so that a simulator can run the real code, and is not a stable API. The same inputs
//! always give the same outputs. A driver passes in a `now` that never goes back, and after each input:
//!
//! 1. makes its one stream the one that [`Machine::connection`] names, closing any other;
//! 2. sends what [`Machine::poll_requests`] gives, in order;
//! 3. looks at the [`Machine::state`] of each handle that [`Machine::poll_changed`] gives;
//! 4. arranges to call [`Machine::tick`] at [`Machine::deadline`].
//!
//! A stream may break at any point, but until then it neither loses, repeats nor reorders messages.

mod locks;
mod route;
#[cfg(test)]
mod tests;
mod time;

use std::time::Duration;

use lockd_proto::v1::{Replies, Requests, reply::Outcome};
use tonic::Code;

use self::{
    locks::Locks,
    route::{Greeting, Route},
};
pub use self::{
    locks::{Ask, Handle, Hold, State},
    route::Connection,
    time::Moment,
};
use crate::Error;

/// How long a call goes on trying to reach a working node.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// One client.
pub struct Machine {
    route: Route,
    locks: Locks,
}

impl Machine {
    /// A client of `endpoints`, which must not be empty and serve only to word errors. It starts with the
    /// first. `random` gives the bits of lease ids.
    pub fn new(now: Moment, endpoints: Vec<String>, random: impl FnMut() -> u128 + Send + 'static) -> Self {
        Self { route: Route::new(now, endpoints), locks: Locks::new(Box::new(random)) }
    }

    /// Starts with an endpoint that is known to work instead, and accepts only its deployment.
    pub fn starting_at(mut self, now: Moment, endpoint: usize, deployment: String) -> Self {
        self.route.start_at(now, endpoint, deployment);
        self
    }

    /// Starts to take a lock. The handle lives until it is given to [`Self::forget`].
    pub fn acquire(&mut self, now: Moment, ask: Ask) -> Handle {
        self.locks.acquire(now, ask)
    }

    /// Cancels an acquire or ends a lease. The state says how that went.
    pub fn release(&mut self, now: Moment, handle: Handle) {
        self.locks.release(now, handle);
    }

    /// As [`Self::release`], for a caller that does not want to know. The handle goes once that is done.
    pub fn forget(&mut self, now: Moment, handle: Handle) {
        self.locks.forget(now, handle);
    }

    /// Where an acquire stands at `now`. This is exact even if a [`Self::tick`] is overdue.
    pub fn state(&self, now: Moment, handle: Handle) -> State {
        self.locks.state(now, handle)
    }

    /// The handles whose state is [`State::Releasing`], forgotten ones included.
    pub fn releasing(&self) -> Vec<Handle> {
        self.locks.releasing()
    }

    /// Whether every handle is forgotten and nothing is left to send.
    pub fn is_idle(&self) -> bool {
        self.locks.is_empty()
    }

    /// The stream that should be open, if any.
    pub fn connection(&self) -> Option<Connection> {
        self.route.connection()
    }

    /// Whether the node on that stream has answered and is of the right deployment.
    pub fn is_attached(&self) -> bool {
        self.route.is_attached()
    }

    /// The error for a call that no node served, with what is wrong with each.
    pub fn unavailable(&self) -> Error {
        self.route.unavailable()
    }

    /// Whether [`Self::poll_requests`] may give something.
    pub fn has_requests(&self) -> bool {
        self.route.is_attached() && (self.locks.has_requests() || self.route.is_ping_due())
    }

    /// The next message for the stream. Leases count from `now`, so it must not be sent any earlier.
    pub fn poll_requests(&mut self, now: Moment) -> Option<Requests> {
        if !self.route.is_attached() {
            return None;
        }
        let requests = self.locks.take_requests(now);
        (!requests.is_empty() || self.route.take_ping()).then_some(Requests { requests })
    }

    /// A handle whose state has changed, other than from held to releasing at its own caller's word.
    pub fn poll_changed(&mut self) -> Option<Handle> {
        self.locks.poll_changed()
    }

    /// Takes a message from a stream. One from a stream that is no longer wanted is ignored.
    pub fn handle_replies(&mut self, now: Moment, from: Connection, message: Replies) {
        if self.connection() != Some(from) {
            return;
        }
        if !self.route.is_attached() {
            match self.route.greet(now, message.deployment) {
                Greeting::Refused => return,
                Greeting::Accepted => {}
                // The new deployment knows nothing of the old one's leases, and would grant their locks.
                Greeting::Replaced => self.locks.lose_all(),
            }
            self.locks.attach(now);
        }
        self.route.heard();
        if message.voter_returned {
            self.locks.renew_all_soon(now);
        }
        if !message.revoked.is_empty() {
            self.locks.doubt(now, message.revoked);
        }
        let mut unavailable = None;
        for reply in message.replies {
            match reply.outcome {
                Some(Outcome::Failure(failure)) if failure.code == Code::Unavailable as i32 => {
                    unavailable = Some(failure.message);
                }
                Some(outcome) => {
                    self.route.served();
                    self.locks.handle_reply(now, reply.id, outcome);
                }
                None => {}
            }
        }
        if let Some(cause) = unavailable {
            self.handle_closed(now, from, cause);
        }
    }

    /// Learns that a stream could not be opened, or has ended.
    pub fn handle_closed(&mut self, now: Moment, connection: Connection, cause: String) {
        if self.connection() == Some(connection) {
            self.route.leave(now, cause);
            self.locks.detach(now);
        }
    }

    /// When to call [`Self::tick`]. It is never far off, so a timer that does not count suspend will do.
    pub fn deadline(&self) -> Moment {
        self.route.deadline().min(self.locks.deadline())
    }

    /// Does what is due. Calling it early is harmless.
    pub fn tick(&mut self, now: Moment) {
        self.route.tick(now);
        if !self.route.is_attached() {
            self.locks.detach(now);
        }
        self.locks.tick(now, || self.route.unavailable());
    }
}
