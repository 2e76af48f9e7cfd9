//! The routes under `/v1/locks`, and their JSON.

use axum::{
    Json, Router,
    extract::State,
    routing::{any, get, post},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Refusal,
    input::{Body, Named, Query},
};
use crate::locks::{self, Acquire, Call, Error, Locks, Outcome, cursor_text, lease_text, millis};

type Answer<T> = Result<Json<T>, Refusal>;

pub fn routes() -> Router<Locks> {
    Router::new()
        .route("/v1/locks", get(list))
        .route("/v1/locks/", any(async || Refusal::from(Error::empty_name())))
        .route("/v1/locks/{name}", get(inspect))
        .route("/v1/locks/{name}/acquire", post(acquire))
        .route("/v1/locks/{name}/renew", post(renew))
        .route("/v1/locks/{name}/release", post(release))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AcquireRequest {
    /// How long the lease lasts without a renewal. 30,000 by default.
    ttl_ms: Option<u64>,
    /// How long to wait in the queue. 0, the default, tries once.
    wait_ms: Option<u64>,
    /// A label that others see while this lease holds or waits.
    owner: Option<String>,
    /// For retries: a random (version 4) UUID made for this one acquire. Repeating the request with it never
    /// makes a second hold, and may give a higher token.
    lease_id: Option<String>,
    mode: Option<Mode>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Exclusive,
}

#[derive(Serialize, ToSchema)]
pub struct Granted {
    /// Opaque and secret. Renewal and release need it.
    lease: String,
    /// The fencing token: greater than that of every earlier lease on this name, and below 2^53.
    token: u64,
    /// The lease is valid until the time at which the request was sent, plus this. After a long wait, renew
    /// before starting work.
    valid_ms: u64,
    waited_ms: u64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaseRequest {
    /// From the grant.
    lease: String,
}

#[derive(Serialize, ToSchema)]
pub struct Renewed {
    /// The lease is valid until the time at which this renewal was sent, plus this.
    valid_ms: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Released {}

#[derive(Serialize, ToSchema)]
pub struct Holder {
    pub owner: String,
    pub token: u64,
    /// Unless it is renewed.
    pub expires_in_ms: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Waiter {
    owner: String,
}

#[derive(Serialize, ToSchema)]
pub struct Lock {
    name: String,
    holders: Vec<Holder>,
    /// In the order in which they will be served; at most the first 1,000.
    waiters: Vec<Waiter>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListRequest {
    /// Only names that begin with this.
    prefix: Option<String>,
    /// `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Listing {
    locks: Vec<Lock>,
    /// Null on the last page.
    next_cursor: Option<String>,
}

/// Takes a lock, waiting in arrival order for up to `wait_ms`. Hanging up leaves the queue.
#[utoipa::path(post, path = "/v1/locks/{name}/acquire", params(("name" = String, Path)),
    request_body = Option<AcquireRequest>,
    responses(
        (status = 200, description = "Granted", body = Granted),
        (status = 400, description = "`invalid`", body = Refusal),
        (status = 409, description = "`held`, with `holders`", body = Refusal),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn acquire(
    State(locks): State<Locks>,
    Named(name): Named,
    Body(body): Body<AcquireRequest>,
) -> Answer<Granted> {
    let AcquireRequest { ttl_ms, wait_ms, owner, lease_id, mode: None | Some(Mode::Exclusive) } = body;
    let (owner, lease_id) = (owner.unwrap_or_default(), lease_id.unwrap_or_default());
    match locks
        .call(Call::Acquire(Acquire::new(&name, ttl_ms, wait_ms.unwrap_or(0), &owner, &lease_id)?))
        .await?
    {
        Outcome::Granted(grant) => Ok(Json(Granted {
            lease: lease_text(grant.lease),
            token: grant.lease.token.0,
            valid_ms: millis(grant.valid),
            waited_ms: millis(grant.waited),
        })),
        Outcome::Held(holders) => Err(Refusal::held(holders.into_iter().map(Into::into).collect())),
        other => other.unexpected(),
    }
}

/// Gives a lease its full TTL again. Call it every third of the TTL.
#[utoipa::path(post, path = "/v1/locks/{name}/renew", params(("name" = String, Path)), request_body = LeaseRequest,
    responses(
        (status = 200, description = "Renewed", body = Renewed),
        (status = 400, description = "`invalid`", body = Refusal),
        (status = 410, description = "`lost`", body = Refusal),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn renew(
    State(locks): State<Locks>,
    Named(name): Named,
    Body(body): Body<LeaseRequest>,
) -> Answer<Renewed> {
    match locks.call(Call::renew(&name, &body.lease)?).await? {
        Outcome::Renewed { valid } => Ok(Json(Renewed { valid_ms: millis(valid) })),
        Outcome::Lost => Err(Refusal::lost()),
        other => other.unexpected(),
    }
}

/// Ends a lease and passes the lock on.
#[utoipa::path(post, path = "/v1/locks/{name}/release", params(("name" = String, Path)), request_body = LeaseRequest,
    responses(
        (status = 200, description = "Released", body = Released),
        (status = 400, description = "`invalid`", body = Refusal),
        (status = 410, description = "`lost`", body = Refusal),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn release(
    State(locks): State<Locks>,
    Named(name): Named,
    Body(body): Body<LeaseRequest>,
) -> Answer<Released> {
    match locks.call(Call::release(&name, &body.lease)?).await? {
        Outcome::Released => Ok(Json(Released {})),
        Outcome::Lost => Err(Refusal::lost()),
        other => other.unexpected(),
    }
}

/// Says who holds a lock and who waits for it.
#[utoipa::path(get, path = "/v1/locks/{name}", params(("name" = String, Path)),
    responses(
        (status = 200, description = "The lock; a free one has no holders", body = Lock),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn inspect(State(locks): State<Locks>, Named(name): Named) -> Answer<Lock> {
    match locks.call(Call::inspect(&name)?).await? {
        Outcome::Lock(lock) => Ok(Json((*lock).into())),
        other => other.unexpected(),
    }
}

/// Lists the locks in use, in name order.
#[utoipa::path(get, path = "/v1/locks", params(ListRequest),
    responses(
        (status = 200, description = "One page", body = Listing),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn list(State(locks): State<Locks>, Query(query): Query<ListRequest>) -> Answer<Listing> {
    match locks
        .call(Call::list(&query.prefix.unwrap_or_default(), &query.cursor.unwrap_or_default())?)
        .await?
    {
        Outcome::Listing(listing) => Ok(Json(Listing {
            next_cursor: listing.next.as_deref().map(cursor_text),
            locks: listing.locks.into_iter().map(Into::into).collect(),
        })),
        other => other.unexpected(),
    }
}

impl From<locks::Holder> for Holder {
    fn from(locks::Holder { owner, token, expires_in }: locks::Holder) -> Self {
        Self { owner: owner.into(), token: token.0, expires_in_ms: millis(expires_in) }
    }
}

impl From<locks::Lock> for Lock {
    fn from(locks::Lock { name, holders, waiters }: locks::Lock) -> Self {
        let waiters = waiters.into_iter().map(|owner| Waiter { owner: owner.into() }).collect();
        Self { name: name.into(), holders: holders.into_iter().map(Into::into).collect(), waiters }
    }
}
