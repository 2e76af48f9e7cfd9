//! Gives the machine its clock, its stream and its timer, and lets callers wait on it.

mod calls;
mod credentials;
mod driver;
mod endpoint;
mod gathering;
mod shared;

use std::{ops::Deref, sync::Arc};

pub(crate) use self::{
    calls::{best_status, probe},
    credentials::Credentials,
    endpoint::{Endpoint, Stub, Wire, cause},
    gathering::gathering,
    shared::{Shared, now},
};
use crate::machine::Machine;

/// Keeps the driver running. Once it is dropped, the driver sends what is left to send and ends.
pub(crate) struct Link(Arc<Shared>);

impl Link {
    /// Starts the driver on the current runtime.
    pub fn start(machine: Machine, endpoints: Vec<Endpoint>) -> Self {
        let shared = Arc::new(Shared::new(machine, endpoints));
        tokio::spawn(driver::Driver(shared.clone()).run());
        Self(shared)
    }
}

impl Deref for Link {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.close();
    }
}
