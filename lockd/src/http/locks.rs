//! The routes under `/v1/locks`, and their JSON.

use axum::{
    Json, Router,
    routing::{any, get, post},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Refusal,
    input::{As, Body, Named, Query},
};
use crate::{
    gateway::Gateway,
    locks::{Call, Error, Locks, Outcome, Terms, cursor_text, lease_text, millis},
    shown::{Lock, Revoked},
};

type Answer<T> = Result<Json<T>, Refusal>;

pub fn routes() -> Router<Gateway> {
    Router::new()
        .route("/v1/locks", get(list))
        .route("/v1/locks/", any(async || Refusal::from(Error::empty_name())))
        .route("/v1/locks/{name}", get(inspect))
        .route("/v1/locks/{name}/acquire", post(acquire))
        .route("/v1/locks/{name}/renew", post(renew))
        .route("/v1/locks/{name}/release", post(release))
        .route("/v1/locks/{name}/revoke", post(revoke))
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
    /// Readers take `shared`.
    mode: Option<Mode>,
    /// Takes one permit of a semaphore that has so many, whatever the mode.
    permits: Option<u64>,
    /// Further names, in any order. The lease has them all or none.
    also: Option<Vec<String>>,
    /// For so long after the grant nobody else gets the lock, even if it is released or its holder dies.
    min_hold_ms: Option<u64>,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Exclusive,
    Shared,
}

#[derive(Serialize, ToSchema)]
pub struct Granted {
    /// Opaque and secret. Renewal and release need it.
    lease: String,
    /// The fencing token: greater than that of every earlier lease that this one conflicts with, and below 2^53.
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
    /// As in the acquire.
    also: Option<Vec<String>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RevokeRequest {
    /// Frees the lock at once, and leaves safety to the token.
    now: Option<bool>,
    /// Spares every other holder.
    token: Option<u64>,
    /// Who asks, for the log.
    by: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Renewed {
    /// The lease is valid until the time at which this renewal was sent, plus this.
    valid_ms: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Released {}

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
    As(locks): As<Locks>,
    Named(name): Named,
    Body(body): Body<AcquireRequest>,
) -> Answer<Granted> {
    let terms = Terms {
        name: &name,
        also: &body.also.unwrap_or_default(),
        is_shared: body.mode == Some(Mode::Shared),
        permits: body.permits,
        ttl_ms: body.ttl_ms,
        min_hold_ms: body.min_hold_ms.unwrap_or(0),
        wait_ms: body.wait_ms.unwrap_or(0),
        owner: &body.owner.unwrap_or_default(),
        lease_id: &body.lease_id.unwrap_or_default(),
        ticket: None,
    };
    grant(&locks, terms).await
}

pub async fn grant(locks: &Locks, terms: Terms<'_>) -> Answer<Granted> {
    match locks.call(Call::Acquire(terms.check()?)).await? {
        Outcome::Granted(grant) => Ok(Json(Granted {
            lease: lease_text(&grant.names, grant.lease),
            token: grant.lease.token.0,
            valid_ms: millis(grant.valid),
            waited_ms: millis(grant.waited),
        })),
        Outcome::Held(holders) => Err(Refusal::held(holders.iter().map(Into::into).collect())),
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
pub async fn renew(
    As(locks): As<Locks>,
    Named(name): Named,
    Body(body): Body<LeaseRequest>,
) -> Answer<Renewed> {
    match locks.call(Call::renew(&name, &body.also.unwrap_or_default(), &body.lease)?).await? {
        Outcome::Renewed { valid } => Ok(Json(Renewed { valid_ms: millis(valid) })),
        Outcome::Lost { is_revoked } => Err(Refusal::lost(is_revoked)),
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
pub async fn release(
    As(locks): As<Locks>,
    Named(name): Named,
    Body(body): Body<LeaseRequest>,
) -> Answer<Released> {
    match locks.call(Call::release(&name, &body.also.unwrap_or_default(), &body.lease)?).await? {
        Outcome::Released => Ok(Json(Released {})),
        Outcome::Lost { is_revoked } => Err(Refusal::lost(is_revoked)),
        other => other.unexpected(),
    }
}

/// Stops the renewals of those who hold a lock, and tells them. It passes on when they let go or their leases end.
#[utoipa::path(post, path = "/v1/locks/{name}/revoke", params(("name" = String, Path)), request_body = Option<RevokeRequest>,
    responses(
        (status = 200, description = "Whose leases it has revoked, if any", body = Revoked),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn revoke(
    As(locks): As<Locks>,
    Named(name): Named,
    Body(RevokeRequest { now, token, by }): Body<RevokeRequest>,
) -> Answer<Revoked> {
    let holders = locks.revoke(&name, now == Some(true), token, &by.unwrap_or_default()).await?;
    Ok(Json(Revoked { revoked: holders.iter().map(Into::into).collect() }))
}

/// Says who holds a lock and who waits for it.
#[utoipa::path(get, path = "/v1/locks/{name}", params(("name" = String, Path)),
    responses(
        (status = 200, description = "The lock; a free one has no holders", body = Lock),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn inspect(As(locks): As<Locks>, Named(name): Named) -> Answer<Lock> {
    Ok(Json((&locks.inspect(&name).await?).into()))
}

/// Lists the locks in use, in name order.
#[utoipa::path(get, path = "/v1/locks", params(ListRequest),
    responses(
        (status = 200, description = "One page", body = Listing),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn list(As(locks): As<Locks>, Query(query): Query<ListRequest>) -> Answer<Listing> {
    match locks
        .call(Call::list(&query.prefix.unwrap_or_default(), &query.cursor.unwrap_or_default())?)
        .await?
    {
        Outcome::Listing(listing) => Ok(Json(Listing {
            next_cursor: listing.next.as_deref().map(cursor_text),
            locks: listing.locks.iter().map(Into::into).collect(),
        })),
        other => other.unexpected(),
    }
}
