//! What an entry sends in each phase, and what it makes of the replies.

use std::time::Duration;

use lockd_proto::{
    MAX_WAIT_MS,
    v1::{AbandonRequest, AcquireRequest, ReleaseRequest, RenewRequest, reply::Outcome, request::Call},
};
use uuid::Uuid;

use super::{Entry, Flight, Kind, Patience, Phase, Undo, Watchdog};
use crate::{Error, Holder, machine::Moment};

/// The pause before a renewal that a node refused is tried again.
const RETRY: Duration = Duration::from_millis(50);

impl Entry {
    /// The request that is due, which counts as sent from here on.
    pub fn send(&mut self, now: Moment, id: u64, random: impl FnOnce() -> u128) -> Option<Call> {
        if !self.has_request() {
            return None;
        }
        self.flight = Flight::Sent(now);
        let name = self.ask.name.clone();
        match &mut self.phase {
            Phase::Asking { lease_id, request_id, ticket, last, patience } => {
                let wait_ms = (patience.wait_until() - now).as_micros().div_ceil(1000) as u64;
                *lease_id = uuid::Builder::from_random_bytes(random().to_be_bytes()).into_uuid();
                (*request_id, *last) = (id, wait_ms <= MAX_WAIT_MS);
                Some(Call::Acquire(AcquireRequest {
                    name,
                    ttl_ms: Some(self.ask.ttl.as_millis() as u64),
                    wait_ms: wait_ms.min(MAX_WAIT_MS),
                    owner: String::from(&*self.ask.owner),
                    lease_id: text(lease_id),
                    ticket: *ticket,
                }))
            }
            Phase::Confirming { watchdog, .. } | Phase::Holding { watchdog, .. } => {
                watchdog.renewing(now);
                Some(Call::Renew(RenewRequest { name, lease: self.lease.clone() }))
            }
            Phase::Releasing { .. } | Phase::Undoing { undo: Undo::Release, .. } => {
                Some(Call::Release(ReleaseRequest { name, lease: self.lease.clone() }))
            }
            Phase::Undoing { undo: Undo::Abandon { lease_id, acquire_id }, .. } => {
                Some(Call::Abandon(AbandonRequest {
                    name,
                    lease_id: text(lease_id),
                    acquire_id: *acquire_id,
                }))
            }
            Phase::Lost | Phase::Ended(_) => None,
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
        let Phase::Asking { ticket, last, patience, .. } = &mut self.phase else { return };
        match outcome {
            Outcome::Queued(queued) => {
                *ticket = Some(queued.ticket);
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
            (Phase::Holding { .. }, Outcome::Lost(_)) => self.lose(),
            (Phase::Confirming { watchdog, .. }, Outcome::Renewed(renewed)) => {
                watchdog.renewed(sent, renewed.valid_ms);
                if now >= watchdog.until() {
                    self.flight = Flight::Due;
                } else {
                    let watchdog = *watchdog;
                    self.hand_over(now, watchdog);
                }
            }
            (Phase::Confirming { .. }, Outcome::Lost(_)) => return self.fail(now, Error::Lost),
            _ => self.renew_by(now + RETRY),
        }
        None
    }

    fn handle_released(&mut self, outcome: Outcome) {
        let result = match outcome {
            // The lease was valid when its caller let go, so the work was alone. Voters may lack it because an
            // earlier try got through, or because a successor cleared it away ahead of this one.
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
        Outcome::Lost(_) => Error::Lost,
        Outcome::Failure(failure) => Error::from_status(failure.code.into(), failure.message),
        _ => Error::Refused("the reply does not fit the request".to_owned()),
    }
}
