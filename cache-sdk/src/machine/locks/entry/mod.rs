//! One acquire, from its first request to the end of its lease.

mod exchange;

use std::{mem, time::Duration};

use uuid::Uuid;

use super::{Ask, Kind, State, patience::Patience, watchdog::Watchdog};
use crate::{
    Error, Token,
    machine::{Moment, PATIENCE},
};

/// An outage adds one abandoned id per acquire and try, so these are not kept for a long TTL.
const LONGEST_ABANDON: Duration = Duration::from_secs(30);

enum Phase {
    /// The ids are those of the request in flight, and `last` says that it carries all the remaining wait.
    Asking {
        lease_id: Uuid,
        request_id: u64,
        ticket: Option<u64>,
        last: bool,
        /// The node has said that this request waits.
        is_queued: bool,
        patience: Patience,
    },
    /// Granted so long after it was asked for that it is renewed before the caller gets it.
    Confirming {
        watchdog: Watchdog,
        patience: Patience,
    },
    Holding {
        watchdog: Watchdog,
        warned: bool,
    },
    /// Not released until the caller lets go: what is left of its votes gives the caller time to stop.
    Lost(Error),
    /// The caller let go while the lease was valid.
    Releasing {
        patience: Patience,
    },
    /// Tries to free the lock early. After `until`, it has freed itself.
    Undoing {
        undo: Undo,
        until: Moment,
    },
    Ended(Result<(), Error>),
}

impl Phase {
    fn first_flight(&self) -> Flight {
        match self {
            Self::Holding { .. } | Self::Lost(_) | Self::Ended(_) => Flight::Idle,
            _ => Flight::Due,
        }
    }
}

enum Undo {
    Release,
    /// `acquire_id` is set while the stream that carried the acquire lives.
    Abandon {
        lease_id: Uuid,
        acquire_id: Option<u64>,
    },
}

/// The entry's one request. Which it is follows from the phase.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flight {
    Idle,
    Due,
    Sent(Moment),
}

/// A step that returns another entry leaves that one to clean up in the background.
pub(super) struct Entry {
    pub ask: Ask,
    /// The lease string, once there is one.
    lease: String,
    phase: Phase,
    flight: Flight,
    /// No caller will look at it again.
    forgotten: bool,
    /// The caller would see a new state.
    changed: bool,
}

impl Entry {
    pub fn new(now: Moment, ask: Ask) -> Self {
        let patience = Patience::new(now, now + ask.wait);
        let asking = Phase::Asking {
            lease_id: Uuid::nil(),
            request_id: 0,
            ticket: None,
            last: true,
            is_queued: false,
            patience,
        };
        let mut entry = Self::in_phase(ask, asking);
        if let Err(error) = entry.ask.check() {
            entry.enter(Phase::Ended(Err(error)));
        }
        entry
    }

    fn in_phase(ask: Ask, phase: Phase) -> Self {
        let flight = phase.first_flight();
        Self { ask, lease: String::new(), phase, flight, forgotten: false, changed: false }
    }

    pub fn state(&self, now: Moment) -> State {
        match &self.phase {
            Phase::Asking { .. } | Phase::Confirming { .. } => State::Acquiring,
            Phase::Holding { watchdog, .. } => {
                watchdog.hold(now).map_or(State::Failed(Error::Lost), State::Held)
            }
            Phase::Lost(why) => State::Failed(why.clone()),
            Phase::Releasing { .. } | Phase::Undoing { .. } => State::Releasing,
            Phase::Ended(Ok(())) => State::Released,
            Phase::Ended(Err(error)) => State::Failed(error.clone()),
        }
    }

    /// The kind of request that this phase sends.
    pub fn kind(&self) -> Option<Kind> {
        match self.phase {
            Phase::Asking { .. } => Some(Kind::Acquire),
            Phase::Confirming { .. } | Phase::Holding { .. } => Some(Kind::Renew),
            Phase::Releasing { .. } | Phase::Undoing { .. } => Some(Kind::Release),
            Phase::Lost(_) | Phase::Ended(_) => None,
        }
    }

    pub fn token(&self) -> Option<Token> {
        if let Phase::Holding { watchdog, .. } = &self.phase { Some(watchdog.token) } else { None }
    }

    pub fn has_request(&self) -> bool {
        self.flight == Flight::Due
    }

    /// Whether it is an acquire that a node is working on.
    pub fn is_unanswered(&self) -> bool {
        matches!((&self.phase, self.flight), (Phase::Asking { is_queued: false, .. }, Flight::Sent(_)))
    }

    pub fn is_done(&self) -> bool {
        self.forgotten && matches!(self.phase, Phase::Ended(_))
    }

    pub fn take_changed(&mut self) -> bool {
        mem::take(&mut self.changed)
    }

    /// When [`Self::tick`] next has something to do. After a tick, it is in the future.
    pub fn due(&self) -> Moment {
        let renew_at = |watchdog: &Watchdog| match self.flight {
            Flight::Idle => watchdog.renew_at(),
            Flight::Due | Flight::Sent(_) => Moment::NEVER,
        };
        match &self.phase {
            Phase::Asking { patience, .. } | Phase::Releasing { patience, .. } => patience.due(),
            Phase::Confirming { watchdog, patience } => patience.due().min(renew_at(watchdog)),
            Phase::Holding { watchdog, warned } => {
                let risk_at = if *warned { Moment::NEVER } else { watchdog.risk_at() };
                watchdog.until().min(risk_at).min(renew_at(watchdog))
            }
            Phase::Undoing { until, .. } => *until,
            Phase::Lost(_) | Phase::Ended(_) => Moment::NEVER,
        }
    }

    pub fn tick(&mut self, now: Moment, unavailable: impl Fn() -> Error) -> Option<Self> {
        match &mut self.phase {
            Phase::Asking { patience, .. }
            | Phase::Confirming { patience, .. }
            | Phase::Releasing { patience, .. } => {
                let is_over = patience.is_over(now);
                if is_over {
                    return self.fail(now, unavailable());
                }
            }
            Phase::Holding { watchdog, .. } if now >= watchdog.limit() => return self.fail(now, Error::Lost),
            Phase::Holding { watchdog, .. } if now >= watchdog.until() => self.lose(Error::Lost),
            Phase::Holding { watchdog, warned } if !*warned && now >= watchdog.risk_at() => {
                (*warned, self.changed) = (true, true);
            }
            Phase::Undoing { until, .. } if now >= *until => self.enter(Phase::Ended(Err(unavailable()))),
            _ => {}
        }
        if self.flight == Flight::Idle && self.watchdog().is_some_and(|watchdog| now >= watchdog.renew_at()) {
            self.flight = Flight::Due;
        }
        None
    }

    /// The stream is gone, and with it the answer to whatever was in flight.
    pub fn interrupt(&mut self, now: Moment) -> Option<Self> {
        let mut cleanup = None;
        match &mut self.phase {
            // The old node may yet grant the old id. The next request gets a new one.
            Phase::Asking { patience, .. } => {
                patience.interrupted(now);
                cleanup = self.cleanup(now, false);
            }
            Phase::Confirming { patience, .. } | Phase::Releasing { patience, .. } => {
                patience.interrupted(now)
            }
            Phase::Undoing { undo: Undo::Abandon { acquire_id, .. }, .. } => *acquire_id = None,
            _ => {}
        }
        if let Flight::Sent(_) = self.flight {
            self.flight = Flight::Due;
        }
        cleanup
    }

    /// No node knows of its lease any more.
    pub fn disown(&mut self) {
        if let Phase::Holding { .. } = self.phase {
            self.lose(Error::Lost);
        }
    }

    pub fn renew_by(&mut self, moment: Moment) {
        if let Some(watchdog) = self.watchdog() {
            watchdog.renew_by(moment);
        }
    }

    pub fn ask_by(&mut self, moment: Moment) {
        if let Some(watchdog) = self.watchdog() {
            watchdog.ask_by(moment);
        }
    }

    pub fn release(&mut self, now: Moment) -> Option<Self> {
        match &self.phase {
            Phase::Holding { watchdog, .. } if now < watchdog.until() => {
                self.enter(Phase::Releasing { patience: Patience::new(now, now) });
                // The caller knows, and must not be woken for it.
                self.changed = false;
            }
            Phase::Holding { .. } => return self.fail(now, Error::Lost),
            Phase::Lost(why) => return self.fail(now, why.clone()),
            Phase::Asking { .. } | Phase::Confirming { .. } => {
                self.enter(self.undoing(now, true).unwrap_or(Phase::Ended(Ok(()))));
            }
            Phase::Releasing { .. } | Phase::Undoing { .. } | Phase::Ended(_) => {}
        }
        None
    }

    pub fn forget(&mut self, now: Moment) {
        self.forgotten = true;
        match (&self.phase, self.undoing(now, true)) {
            (Phase::Undoing { .. } | Phase::Ended(_), _) => {}
            // The release may be on its way already.
            (Phase::Releasing { .. }, Some(undoing)) => self.phase = undoing,
            (_, undoing) => self.enter(undoing.unwrap_or(Phase::Ended(Ok(())))),
        }
    }

    /// Tells the caller of `error`.
    pub fn fail(&mut self, now: Moment, error: Error) -> Option<Self> {
        let cleanup = self.cleanup(now, true);
        self.enter(Phase::Ended(Err(error)));
        cleanup
    }

    /// The phase that takes back what the nodes may have of this acquire, if they may have anything.
    fn undoing(&self, now: Moment, same_stream: bool) -> Option<Phase> {
        let (undo, span) = match (&self.phase, self.flight) {
            (&Phase::Asking { lease_id, request_id, .. }, Flight::Sent(_)) => {
                let acquire_id = same_stream.then_some(request_id);
                (Undo::Abandon { lease_id, acquire_id }, self.ask.ttl.min(LONGEST_ABANDON))
            }
            (Phase::Asking { .. } | Phase::Undoing { .. } | Phase::Ended(_), _) => return None,
            _ => (Undo::Release, self.ask.ttl),
        };
        Some(Phase::Undoing { undo, until: now + span + PATIENCE })
    }

    fn cleanup(&self, now: Moment, same_stream: bool) -> Option<Self> {
        let phase = self.undoing(now, same_stream)?;
        Some(Self { lease: self.lease.clone(), forgotten: true, ..Self::in_phase(self.ask.clone(), phase) })
    }

    fn hand_over(&mut self, now: Moment, mut watchdog: Watchdog) {
        watchdog.hand_over(now, &self.ask);
        self.enter(Phase::Holding { watchdog, warned: false });
    }

    fn lose(&mut self, why: Error) {
        tracing::warn!(name = self.ask.name, "{why} before it was released");
        self.enter(Phase::Lost(why));
    }

    fn enter(&mut self, phase: Phase) {
        (self.flight, self.changed) = (phase.first_flight(), true);
        self.phase = phase;
    }

    fn watchdog(&mut self) -> Option<&mut Watchdog> {
        match &mut self.phase {
            Phase::Confirming { watchdog, .. } | Phase::Holding { watchdog, .. } => Some(watchdog),
            _ => None,
        }
    }
}
