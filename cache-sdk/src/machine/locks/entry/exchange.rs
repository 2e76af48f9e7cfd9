//! What an entry sends in each phase, and what it makes of the replies.

use std::time::Duration;

use lockd_proto::{
    MAX_WAIT_MS,
    v1::{self, AbandonRequest, AcquireRequest, ReleaseRequest, RenewRequest, reply::Outcome, request::Call},
};
use uuid::Uuid;

use super::{Entry, Flight, Kind, Patience, Phase, Undo, Watchdog};
use crate::{Error, Holder, Mode, machine::Moment};

/// The pause before a renewal that a node refused is tried again.
const RETRY: Duration = Duration::from_millis(50);

impl Entry {
    /// The request that is due, which counts as sent from here on.
    pub fn send(&mut self, now: Moment, id: u64, random: impl FnOnce() -> u128) -> Option<Call> {
        if !self.has_request() {
            return None;
        }
        self.flight = Flight::Sent(now);
        let (name, also) = (self.ask.name.clone(), self.ask.also.clone());
        match &mut self.phase {
            Phase::Asking { lease_id, request_id, ticket, last, is_queued, patience } => {
                let wait_ms = (patience.wait_until() - now).as_micros().div_ceil(1000) as u64;
                *lease_id = uuid::Builder::from_random_bytes(random().to_be_bytes()).into_uuid();
                (*request_id, *last, *is_queued) = (id, wait_ms <= MAX_WAIT_MS, false);
                Some(Call::Acquire(AcquireRequest {
                    name,
                    also,
                    ttl_ms: Some(self.ask.ttl.as_millis() as u64),
                    wait_ms: wait_ms.min(MAX_WAIT_MS),
                    owner: String::from(&*self.ask.owner),
                    lease_id: text(lease_id),
                    ticket: *ticket,
                    mode: if self.ask.mode == Mode::Shared {
                        v1::Mode::Shared
                    } else {
                        v1::Mode::Unspecified
                    }
                    .into(),
                    permits: if let Mode::Permit(of) = self.ask.mode { Some(of) } else { None },
                    min_hold_ms: self.ask.least_hold.as_millis().try_into().unwrap_or(u64::MAX),
                }))
            }
            Phase::Confirming { watchdog, .. } | Phase::Holding { watchdog, .. } => {
                watchdog.renewing(now);
                Some(Call::Renew(RenewRequest { name, also, lease: self.lease.clone() }))
            }
            Phase::Releasing { .. } | Phase::Undoing { undo: Undo::Release, .. } => {
                Some(Call::Release(ReleaseRequest { name, also, lease: self.lease.clone() }))
            }
            Phase::Undoing { undo: Undo::Abandon { lease_id, acquire_id }, .. } => {
                Some(Call::Abandon(AbandonRequest {
                    name,
                    also,
                    lease_id: text(lease_id),
                    acquire_id: *acquire_id,
                }))
            }
            Phase::Lost(_) | Phase::Ended(_) => None,
        }
    }

    pub fn handle_reply(&mut self, now: Moment, kind: Kind, outcome: Outcome) -> Option<Self> {
        // Otherwise it answers a request that the caller has since overtaken.
        let Flight::Sent(sent) = self.flight else { return None };
        match kind {
            _ if self.kind() != Some(kind) => {}
            Kind::Acquire => self.handle_acquired(now, sent, outcome),
            Kind::Renew => return self.handle_renewed(now, sent, outcome),
            Kind::Release => self.handle_released(outcome),
        }
        None
    }

    fn handle_acquired(&mut self, now: Moment, sent: Moment, outcome: Outcome) {
        let Phase::Asking { ticket, last, is_queued, patience, .. } = &mut self.phase else { return };
        match outcome {
            Outcome::Queued(queued) => {
                (*ticket, *is_queued) = (Some(queued.ticket), true);
                patience.queued(now);
            }
            Outcome::Granted(grant) => {
                let watchdog = Watchdog::new(sent, self.ask.ttl, &grant);
                let patience = Patience::new(now, patience.wait_until());
                self.lease = grant.lease;
                if now < watchdog.renew_at().min(watchdog.until()) {
                    self.hand_over(now, watchdog);
                } else {
                    self.enter(Phase::Confirming { watchdog, patience });
                }
            }
            Outcome::Held(_) if !*last => self.flight = Flight::Due,
            Outcome::Held(held) => {
                let holders = held.holders.into_iter().map(Holder::from).collect();
                self.enter(Phase::Ended(Err(Error::Held { holders })));
            }
            other => self.enter(Phase::Ended(Err(refusal(other)))),
        }
    }

    fn handle_renewed(&mut self, now: Moment, sent: Moment, outcome: Outcome) -> Option<Self> {
        self.flight = Flight::Idle;
        match (&mut self.phase, outcome) {
            // The caller may already have seen the lease as lost, so nothing may bring it back.
            (Phase::Holding { watchdog, .. }, _) if now >= watchdog.until() => {}
            (Phase::Holding { watchdog, warned }, Outcome::Renewed(renewed)) => {
                watchdog.renewed(sent, renewed.valid_ms);
                (*warned, self.changed) = (false, true);
            }
            (Phase::Holding { .. }, lost @ Outcome::Lost(_)) => self.lose(refusal(lost)),
            (Phase::Confirming { watchdog, .. }, Outcome::Renewed(renewed)) => {
                watchdog.renewed(sent, renewed.valid_ms);
                if now >= watchdog.until() {
                    self.flight = Flight::Due;
                } else {
                    let watchdog = *watchdog;
                    self.hand_over(now, watchdog);
                }
            }
            (Phase::Confirming { .. }, lost @ Outcome::Lost(_)) => return self.fail(now, refusal(lost)),
            _ => self.ask_by(now + RETRY),
        }
        None
    }

    fn handle_released(&mut self, outcome: Outcome) {
        let result = match outcome {
            // The lease was valid when its caller let go, so the work was alone. Voters may lack it because an
            // earlier try got through.
            Outcome::Released(_) | Outcome::Lost(_) => Ok(()),
            other => Err(refusal(other)),
        };
        self.enter(Phase::Ended(result));
    }
}

fn text(lease_id: &Uuid) -> String {
    String::from(&*lease_id.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
}

fn refusal(outcome: Outcome) -> Error {
    match outcome {
        Outcome::Lost(v1::Lost { revoked: true }) => Error::Revoked,
        Outcome::Lost(_) => Error::Lost,
        Outcome::Failure(failure) => Error::from_status(failure.code.into(), failure.message),
        _ => Error::Refused("the reply does not fit the request".to_owned()),
    }
}
