//! Translates between gRPC's messages and the coordinator's terms.

use std::time::Duration;

use lockd_proto::v1::{
    self,
    hold_reply::{Event, Ping},
    reply, request,
    voter::State,
};
use lockd_store::sentinel::{NodeState, Role};
use lockd_store::voter::{Mode, Standing};
use tonic::{Code, Status};

use crate::access::Denial;
use crate::locks::{
    Acquire, Call, Delivery, Error, Grant, Health, Holder, Listing, Lock, Outcome, Terms, Told, VoterHealth,
    cursor_text, lease_text, millis,
};

pub fn acquire(request: &v1::AcquireRequest) -> Result<Acquire, Error> {
    let v1::AcquireRequest { name, also, owner, lease_id, .. } = request;
    let v1::AcquireRequest { ttl_ms, wait_ms, min_hold_ms, ticket, mode, permits, .. } = *request;
    let mode = v1::Mode::try_from(mode)
        .map_err(|_| Error::Invalid(format!("mode {mode} is unknown to this node")))?;
    let (is_shared, permits) = (mode == v1::Mode::Shared, permits.map(u64::from));
    Terms { name, also, is_shared, permits, ttl_ms, min_hold_ms, wait_ms, owner, lease_id, ticket }.check()
}

pub fn call(request: &v1::Request) -> Result<Call, Error> {
    match &request.call {
        Some(request::Call::Acquire(request)) => acquire(request).map(Call::Acquire),
        Some(request::Call::Renew(request)) => Call::renew(&request.name, &request.also, &request.lease),
        Some(request::Call::Release(request)) => Call::release(&request.name, &request.also, &request.lease),
        Some(request::Call::Abandon(request)) => {
            Call::abandon(&request.name, &request.also, &request.lease_id, request.acquire_id)
        }
        None => {
            Err(Error::Invalid("the request has no call, or one that this version of lockd lacks".into()))
        }
    }
}

impl From<Delivery> for v1::Replies {
    fn from(Delivery { outcomes, voter_returned, revoked }: Delivery) -> Self {
        let replies =
            outcomes.into_iter().map(|(id, outcome)| v1::Reply { id, outcome: Some(outcome.into()) });
        let revoked = revoked.into_iter().map(|token| token.0).collect();
        Self { replies: replies.collect(), deployment: String::new(), voter_returned, revoked }
    }
}

impl From<Outcome> for reply::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Granted(grant) => Self::Granted(grant.into()),
            Outcome::Held(holders) => Self::Held(held(holders)),
            Outcome::Renewed { valid } => Self::Renewed(renewed(valid)),
            Outcome::Released => Self::Released(v1::Released {}),
            Outcome::Lost { is_revoked } => Self::Lost(v1::Lost { revoked: is_revoked }),
            Outcome::Queued(ticket) => Self::Queued(v1::Queued { ticket: ticket.0 }),
            Outcome::Failed(error) => {
                Self::Failure(v1::Failure { code: code(&error).into(), message: error.to_string() })
            }
            Outcome::Lock(_) | Outcome::Listing(_) | Outcome::Revoked(_) | Outcome::Checked { .. } => {
                outcome.unexpected()
            }
        }
    }
}

impl From<Told> for v1::HoldReply {
    fn from(told: Told) -> Self {
        let event = match told {
            Told::Ping => Event::Ping(Ping {}),
            Told::Outcome(Outcome::Granted(grant)) => Event::Granted(grant.into()),
            Told::Outcome(Outcome::Renewed { valid }) => Event::Renewed(renewed(valid)),
            Told::Outcome(Outcome::Held(holders)) => Event::Held(held(holders)),
            Told::Outcome(Outcome::Lost { is_revoked }) => Event::Lost(v1::Lost { revoked: is_revoked }),
            Told::Outcome(Outcome::Released) => Event::Released(v1::Released {}),
            Told::Outcome(other) => other.unexpected(),
        };
        Self { event: Some(event) }
    }
}

pub fn leadership(leader: Option<Holder>) -> v1::Leadership {
    let leader = leader.map(|it| v1::leadership::Leader { value: it.owner.into(), term: it.lease.token.0 });
    v1::Leadership { leader }
}

fn code(error: &Error) -> Code {
    match error {
        Error::Invalid(_) => Code::InvalidArgument,
        Error::NoQuorum(_) | Error::Stopping => Code::Unavailable,
        Error::Limit(_) => Code::ResourceExhausted,
        Error::Denied(Denial::Unknown(_)) => Code::Unauthenticated,
        Error::Denied(Denial::Forbidden(_)) => Code::PermissionDenied,
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self::new(code(&error), error.to_string())
    }
}

impl From<Grant> for v1::Granted {
    fn from(Grant { names, lease, valid, waited }: Grant) -> Self {
        Self {
            lease: lease_text(&names, lease),
            token: lease.token.0,
            valid_ms: millis(valid),
            waited_ms: millis(waited),
        }
    }
}

pub fn held(holders: Vec<Holder>) -> v1::Held {
    v1::Held { holders: holders.iter().map(Into::into).collect() }
}

pub fn renewed(valid: Duration) -> v1::Renewed {
    v1::Renewed { valid_ms: millis(valid) }
}

impl From<&Holder> for v1::Holder {
    fn from(Holder { owner, lease, expires_in, standing, .. }: &Holder) -> Self {
        Self {
            owner: owner.to_string(),
            token: lease.token.0,
            expires_in_ms: millis(*expires_in),
            shared: lease.mode == Mode::Shared,
            permits: if let Mode::Permit { of, .. } = lease.mode { of.into() } else { 0 },
            revoked: *standing == Standing::Revoked,
            released: *standing == Standing::Released,
        }
    }
}

impl From<&Lock> for v1::Lock {
    fn from(Lock { name, holders, waiters }: &Lock) -> Self {
        let waiters = waiters.iter().map(|owner| v1::Waiter { owner: owner.to_string() }).collect();
        Self {
            name: name.to_string(),
            holders: holders.iter().take(Lock::MOST_SHOWN).map(Into::into).collect(),
            waiters,
        }
    }
}

impl From<Listing> for v1::ListReply {
    fn from(Listing { locks, next }: Listing) -> Self {
        let next_cursor = next.as_deref().map(cursor_text).unwrap_or_default();
        Self { locks: locks.iter().map(Into::into).collect(), next_cursor }
    }
}

pub fn status(health: &Health, stores: &[NodeState]) -> v1::StatusReply {
    v1::StatusReply {
        version: env!("CARGO_PKG_VERSION").into(),
        deployment: health.deployment.map(|id| id.to_string()).unwrap_or_default(),
        ready: health.ready,
        problem: health.problem.as_ref().map(ToString::to_string).unwrap_or_default(),
        voters: health.voters.iter().map(voter).collect(),
        stores: stores.iter().map(store).collect(),
    }
}

fn store(NodeState { address, role, lag }: &NodeState) -> v1::Store {
    let role = match role {
        Role::Unreachable => v1::store::Role::Unreachable,
        Role::Waiting => v1::store::Role::Waiting,
        Role::Primary => v1::store::Role::Primary,
        Role::Replica => v1::store::Role::Replica,
        Role::Syncing => v1::store::Role::Syncing,
    };
    let host = if address.host.contains(':') { format!("[{}]", address.host) } else { address.host.clone() };
    v1::Store { address: format!("{host}:{}", address.port), role: role.into(), lag_bytes: *lag }
}

fn voter(VoterHealth { address, status }: &VoterHealth) -> v1::Voter {
    let voter = v1::Voter { address: address.clone(), ..v1::Voter::default() };
    match status {
        Ok(status) => {
            let state = if status.voting { State::Voting } else { State::Joining };
            v1::Voter {
                state: state.into(),
                id: status.id.to_string(),
                locks: status.locks,
                waiters: status.waiters,
                ..voter
            }
        }
        Err(cause) => v1::Voter { state: State::Unreachable.into(), problem: cause.clone(), ..voter },
    }
}
