//! The machine behind its mutex, and the wakers of all who wait for it.

use std::{
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use lockd_proto::v1::Requests;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use slotmap::SecondaryMap;
use tokio::sync::{Notify, watch};

use super::endpoint::{Endpoint, Stub};
use crate::{
    Error,
    machine::{Connection, Handle, Machine, Moment, State},
};

const CLOCK: ClockId = cfg_select! {
    any(target_os = "linux", target_os = "android") => ClockId::Boottime,
    _ => ClockId::Monotonic,
};

/// Reads a clock that counts suspend, as `Instant` does not: a lease runs out while its holder sleeps.
pub(crate) fn now() -> Moment {
    let time = clock_gettime(CLOCK);
    Moment::from_micros(time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1_000)
}

/// Who waits for a handle's state to change.
enum Waiting {
    /// The one future that owns the handle. This is the common case, and allocates nothing.
    Owner(Waker),
    Watchers {
        owner: Option<Waker>,
        notify: Arc<Notify>,
    },
}

impl Waiting {
    fn wake(self) {
        match self {
            Self::Owner(waker) => waker.wake(),
            Self::Watchers { owner, notify } => {
                owner.into_iter().for_each(Waker::wake);
                notify.notify_waiters();
            }
        }
    }
}

pub(crate) struct Core {
    pub machine: Machine,
    waiting: SecondaryMap<Handle, Waiting>,
    /// The outbound stream, while it has nothing to send.
    sender: Option<Waker>,
    /// The connection that the driver was last told to keep.
    connection: Option<Connection>,
    /// When the driver will next tick.
    alarm: Moment,
    /// No caller is left.
    closed: bool,
    /// The driver is gone.
    stopped: bool,
}

impl Core {
    /// As the machine's, except that without a driver nothing is pending and no lease is kept.
    pub fn state(&self, now: Moment, handle: Handle) -> State {
        match self.machine.state(now, handle) {
            State::Acquiring | State::Held(_) | State::Releasing if self.stopped => {
                State::Failed(Error::Stopped)
            }
            state => state,
        }
    }

    /// Wakes the handle's owner when its state next changes.
    pub fn wake_on_change(&mut self, handle: Handle, cx: &Context<'_>) {
        let waker = cx.waker().clone();
        match self.waiting.get_mut(handle) {
            Some(Waiting::Watchers { owner, .. }) => *owner = Some(waker),
            _ => drop(self.waiting.insert(handle, Waiting::Owner(waker))),
        }
    }

    fn notify_on_change(&mut self, handle: Handle) -> Arc<Notify> {
        let (owner, notify) = match self.waiting.remove(handle) {
            Some(Waiting::Watchers { owner, notify }) => (owner, notify),
            Some(Waiting::Owner(waker)) => (Some(waker), Arc::default()),
            None => (None, Arc::default()),
        };
        self.waiting.insert(handle, Waiting::Watchers { owner, notify: notify.clone() });
        notify
    }
}

pub(crate) struct Shared {
    core: Mutex<Core>,
    pub endpoints: Vec<Endpoint>,
    pub(super) connection: watch::Sender<Option<Connection>>,
    /// For plain calls to the node that the stream is attached to.
    pub stub: watch::Sender<Option<Stub>>,
    /// Tells the driver that its alarm is too late.
    pub(super) rearm: Notify,
}

impl Shared {
    pub(super) fn new(machine: Machine, endpoints: Vec<Endpoint>) -> Self {
        let connection = machine.connection();
        let core = Core {
            machine,
            waiting: SecondaryMap::new(),
            sender: None,
            connection,
            alarm: Moment::default(),
            closed: false,
            stopped: false,
        };
        Self {
            core: Mutex::new(core),
            endpoints,
            connection: watch::Sender::new(connection),
            stub: watch::Sender::new(None),
            rearm: Notify::new(),
        }
    }

    /// Runs `step`, then wakes whoever it gave something to do.
    ///
    /// The clock is read under the mutex. So no step sees an earlier time than the step before it, and a
    /// lease that one caller saw expire cannot be renewed by a reply that was read just before.
    pub fn with<T>(&self, step: impl FnOnce(&mut Core, Moment) -> T) -> T {
        let mut guard = self.core.lock();
        let core = &mut *guard;
        let result = step(core, now());

        let mut woken = Vec::new();
        while let Some(handle) = core.machine.poll_changed() {
            woken.extend(core.waiting.remove(handle));
        }
        let moved = core.machine.connection() != core.connection;
        if moved {
            core.connection = core.machine.connection();
            self.connection.send_replace(core.connection);
        }
        let sender = core.sender.take_if(|_| moved || core.machine.has_requests());
        let rearm = core.machine.deadline() < core.alarm;
        if rearm {
            core.alarm = Moment::default();
        }
        drop(guard);

        woken.into_iter().for_each(Waiting::wake);
        sender.into_iter().for_each(Waker::wake);
        if rearm {
            self.rearm.notify_one();
        }
        result
    }

    /// Waits until `check` finds something in a handle's state. Any number may watch one handle.
    pub async fn watch<T>(&self, handle: Handle, check: impl Fn(State) -> Option<T>) -> T {
        loop {
            let found = self.with(|core, now| {
                check(core.state(now, handle)).ok_or_else(|| core.notify_on_change(handle).notified_owned())
            });
            match found {
                Ok(found) => return found,
                Err(change) => change.await,
            }
        }
    }

    /// The next message for a connection's stream, or its end.
    pub(super) fn poll_requests(&self, connection: Connection, cx: &Context<'_>) -> Poll<Option<Requests>> {
        let mut core = self.core.lock();
        if core.stopped || core.connection != Some(connection) {
            return Poll::Ready(None);
        }
        let requests = core.machine.poll_requests(now());
        if requests.is_none() {
            core.sender = Some(cx.waker().clone());
        }
        requests.map_or(Poll::Pending, |requests| Poll::Ready(Some(requests)))
    }

    /// Does what is due, and says how long to sleep, or that the driver's work is over.
    pub(super) fn tick(&self) -> Option<Duration> {
        self.with(|core, now| {
            core.machine.tick(now);
            core.alarm = core.machine.deadline();
            (!(core.closed && core.machine.is_idle())).then(|| core.alarm - now)
        })
    }

    pub(super) fn close(&self) {
        self.core.lock().closed = true;
        self.rearm.notify_one();
    }

    pub(super) fn stop(&self) {
        let mut core = self.core.lock();
        core.stopped = true;
        let (waiting, sender) = (std::mem::take(&mut core.waiting), core.sender.take());
        drop(core);
        waiting.into_iter().for_each(|(_, waiting)| waiting.wake());
        sender.into_iter().for_each(Waker::wake);
    }
}
