//! Owns one of the machine's handles, so that dropping a future or a guard always gives the lock up.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use crate::{
    connection::Link,
    machine::{Handle, Machine, Moment, State},
};

pub(super) struct Tracked {
    pub link: Arc<Link>,
    /// The null handle, which the machine takes for a released one, when there is nothing to give up.
    pub handle: Handle,
}

impl Tracked {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, handle: Handle::default() }
    }

    /// Runs `start` if it is still there, and is ready once the handle that it gave is neither acquiring nor releasing.
    ///
    /// Each poll takes the mutex once, which makes two for the whole call.
    pub fn poll(
        &mut self,
        cx: &Context<'_>,
        start: &mut Option<impl FnOnce(&mut Machine, Moment) -> Handle>,
    ) -> Poll<State> {
        self.link.with(|core, now| {
            if let Some(start) = start.take() {
                self.handle = start(&mut core.machine, now);
            }
            let state = core.state(now, self.handle);
            match state {
                State::Acquiring | State::Releasing => {
                    core.wake_on_change(self.handle, cx);
                    return Poll::Pending;
                }
                State::Held(_) => {}
                State::Released | State::Failed(_) => {
                    core.machine.forget(now, std::mem::take(&mut self.handle))
                }
            }
            Poll::Ready(state)
        })
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        if self.handle != Handle::default() {
            self.link.with(|core, now| core.machine.forget(now, self.handle));
        }
    }
}
