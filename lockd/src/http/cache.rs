//! The routes under `/v1/cache`. Values are bodies as they are, and all else is JSON.

use axum::{
    Json, Router,
    extract::DefaultBodyLimit,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::{StatusCode, header};
use lockd_proto::{
    cache::MAX_VALUE_BYTES,
    v1::{self, entry},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Refusal,
    input::{As, Body, Named, Query, Raw},
};
use crate::{
    cache::{Cache, Error},
    gateway::Gateway,
};

type Path = Named<(String, String)>;

pub fn routes() -> Router<Gateway> {
    let entry = get(read).put(fill).delete(invalidate_key).layer(DefaultBodyLimit::max(MAX_VALUE_BYTES));
    Router::new()
        .route("/v1/cache/{namespace}", post(invalidate))
        .route("/v1/cache/{namespace}/{key}", entry)
        .route("/v1/cache/{namespace}/{key}/claim", post(claim))
        .route("/v1/cache/{namespace}/{key}/extend", post(extend))
        .route("/v1/cache/{namespace}/{key}/abandon", post(abandon))
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (status, code) = match error {
            Error::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid"),
            Error::Unavailable(_) | Error::Divided => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            Error::Overtaken => (StatusCode::CONFLICT, "build_lost"),
            Error::Denied(denial) => return crate::locks::Error::Denied(denial).into(),
            Error::Full(_) => (StatusCode::TOO_MANY_REQUESTS, "limit"),
        };
        Self::new(status, code, error.to_string())
    }
}

fn place(Named((namespace, key)): Path, schema: Option<String>) -> Option<v1::Place> {
    Some(v1::Place { namespace, key, schema: schema.unwrap_or_default() })
}

#[derive(Serialize, ToSchema)]
pub struct Claimed {
    /// Opaque. The fill needs it.
    claim: String,
    /// With `max_loads_per_s`, how long to wait before loading.
    #[serde(skip_serializing_if = "Option::is_none")]
    start_after_ms: Option<u64>,
}

fn answer(entry: v1::Entry) -> Response {
    let not_found = |code, message| Refusal::new(StatusCode::NOT_FOUND, code, message).into_response();
    let start_after_ms = Some(entry.start_after_ms).filter(|&delay| delay > 0);
    let mut response = match entry.state() {
        entry::State::Found => ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], entry.value).into_response(),
        entry::State::Absent => not_found("absent", "the database is known to have no such row"),
        entry::State::Loading => {
            let message = "another caller is loading it; ask again, or wait for it with a longer wait_ms";
            return Refusal::new(StatusCode::CONFLICT, "loading", message).into_response();
        }
        entry::State::Throttled => {
            let message = "the namespace is at its max_loads_per_s; ask again later";
            return Refusal::new(StatusCode::TOO_MANY_REQUESTS, "limit", message).into_response();
        }
        _ if entry.claim.is_empty() => {
            return not_found("not_cached", "nothing is cached here; claim it to load it");
        }
        _ => {
            return (StatusCode::ACCEPTED, Json(Claimed { claim: entry.claim, start_after_ms }))
                .into_response();
        }
    };
    response.headers_mut().insert("lockd-fresh-ms", entry.fresh_ms.into());
    if let Some(claim) = entry.claim.parse().ok().filter(|_| !entry.claim.is_empty()) {
        response.headers_mut().insert("lockd-claim", claim);
    }
    response
}

fn settled(outcomes: &[v1::Outcome]) -> Result<StatusCode, Refusal> {
    if outcomes.iter().any(|outcome| outcome.claim_lost) {
        let message = "the claim has expired or was invalidated; use what you loaded, but it is not cached";
        return Err(Refusal::new(StatusCode::CONFLICT, "claim_lost", message));
    }
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReadRequest {
    /// Keeps versions of a value's type apart.
    schema: Option<String>,
}

/// Reads a value.
#[utoipa::path(get, path = "/v1/cache/{namespace}/{key}", tag = "cache",
    params(("namespace" = String, Path), ("key" = String, Path), ReadRequest), responses(
    (status = 200, description = "The bytes", content_type = "application/octet-stream"),
    (status = 404, description = "`not_cached` or `absent`", body = Refusal),
))]
pub async fn read(
    As(cache): As<Cache>,
    path: Path,
    Query(request): Query<ReadRequest>,
) -> Result<Response, Refusal> {
    let lookup = v1::Lookup { place: place(path, request.schema), ..v1::Lookup::default() };
    Ok(answer(cache.get(&[lookup]).await?.remove(0)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimRequest {
    /// How long to wait for another's load. 0 by default.
    wait_ms: Option<u64>,
    /// How long the claim lasts unless it is extended. 10,000 by default.
    claim_ttl_ms: Option<u64>,
    /// What the value will depend on.
    tags: Option<Vec<String>>,
    schema: Option<String>,
    /// Takes a value that is past its TTL but within its `stale_ms`. One caller also gets the header `Lockd-Claim`,
    /// and is to refresh it.
    accept_stale: Option<bool>,
    /// Gives one caller that header when a value has less than this left.
    refresh_ahead_ms: Option<u64>,
    /// The fleet's limit on loads in this namespace.
    max_loads_per_s: Option<u32>,
}

/// Reads a value, and on a miss gives one caller in the fleet the claim to load it.
#[utoipa::path(post, path = "/v1/cache/{namespace}/{key}/claim", tag = "cache",
    params(("namespace" = String, Path), ("key" = String, Path)), request_body = ClaimRequest, responses(
    (status = 200, description = "The bytes", content_type = "application/octet-stream"),
    (status = 202, description = "You load it", body = Claimed),
    (status = 404, description = "`absent`", body = Refusal),
    (status = 409, description = "`loading`", body = Refusal),
))]
pub async fn claim(
    As(cache): As<Cache>,
    path: Path,
    Body(request): Body<ClaimRequest>,
) -> Result<Response, Refusal> {
    let lookup = v1::Lookup {
        place: place(path, request.schema),
        tags: request.tags.unwrap_or_default(),
        wait_ms: request.wait_ms.unwrap_or(0),
        claim_ttl_ms: request.claim_ttl_ms,
        accept_stale: request.accept_stale.unwrap_or(false),
        refresh_ahead_ms: request.refresh_ahead_ms.unwrap_or(0),
        reject: false,
        max_loads_per_s: request.max_loads_per_s.unwrap_or(0),
    };
    Ok(answer(cache.claim_or_wait(&[lookup]).await?.remove(0)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FillRequest {
    claim: String,
    /// 300,000 by default.
    ttl_ms: Option<u64>,
    /// The database has no such row.
    absent: Option<bool>,
    /// For absence, unless `ttl_ms` is shorter. 60,000 by default.
    absent_ttl_ms: Option<u64>,
    /// How long after its TTL it may be served to those who accept that.
    stale_ms: Option<u64>,
    /// The TTL is shortened at random by up to so much. 10 by default.
    jitter_percent: Option<u32>,
    schema: Option<String>,
}

/// Stores what was loaded, unless it has been invalidated since the claim.
#[utoipa::path(put, path = "/v1/cache/{namespace}/{key}", tag = "cache",
    params(("namespace" = String, Path), ("key" = String, Path), FillRequest),
    request_body(content_type = "application/octet-stream"), responses(
    (status = 204, description = "Stored"),
    (status = 400, description = "`invalid`", body = Refusal),
    (status = 409, description = "`claim_lost`", body = Refusal),
))]
pub async fn fill(
    As(cache): As<Cache>,
    path: Path,
    Query(request): Query<FillRequest>,
    Raw(value): Raw<MAX_VALUE_BYTES>,
) -> Result<StatusCode, Refusal> {
    let FillRequest { claim, ttl_ms, absent, absent_ttl_ms, stale_ms, jitter_percent, schema } = request;
    let (place, absent, stale_ms) = (place(path, schema), absent.unwrap_or(false), stale_ms.unwrap_or(0));
    let filling =
        v1::Filling { place, claim, value, absent, ttl_ms, absent_ttl_ms, stale_ms, jitter_percent };
    settled(&cache.fill(&[filling]).await?)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HeldClaim {
    claim: String,
    /// For an extension. 10,000 by default.
    claim_ttl_ms: Option<u64>,
    schema: Option<String>,
}

fn held(path: Path, HeldClaim { claim, claim_ttl_ms, schema }: HeldClaim) -> [v1::HeldClaim; 1] {
    [v1::HeldClaim { place: place(path, schema), claim, claim_ttl_ms }]
}

/// Gives a claim its TTL again.
#[utoipa::path(post, path = "/v1/cache/{namespace}/{key}/extend", tag = "cache",
    params(("namespace" = String, Path), ("key" = String, Path)), request_body = HeldClaim, responses(
    (status = 204, description = "Extended"),
    (status = 400, description = "`invalid`", body = Refusal),
    (status = 409, description = "`claim_lost`", body = Refusal),
))]
pub async fn extend(
    As(cache): As<Cache>,
    path: Path,
    Body(request): Body<HeldClaim>,
) -> Result<StatusCode, Refusal> {
    settled(&cache.extend(&held(path, request)).await?)
}

/// Gives a claim up, so that a waiter loads instead.
#[utoipa::path(post, path = "/v1/cache/{namespace}/{key}/abandon", tag = "cache",
    params(("namespace" = String, Path), ("key" = String, Path)), request_body = HeldClaim, responses(
    (status = 204, description = "Given up"),
    (status = 400, description = "`invalid`", body = Refusal),
    (status = 409, description = "`claim_lost`", body = Refusal),
))]
pub async fn abandon(
    As(cache): As<Cache>,
    path: Path,
    Body(request): Body<HeldClaim>,
) -> Result<StatusCode, Refusal> {
    settled(&cache.abandon(&held(path, request)).await?)
}

/// Invalidates a key, in every schema.
#[utoipa::path(delete, path = "/v1/cache/{namespace}/{key}", tag = "cache",
    params(("namespace" = String, Path), ("key" = String, Path)), responses((status = 204, description = "Invalidated")))]
pub async fn invalidate_key(cache: As<Cache>, Named((namespace, key)): Path) -> Result<StatusCode, Refusal> {
    invalidate(
        cache,
        Named(namespace),
        Body(InvalidateRequest { keys: Some(vec![key]), tags: None, all: None, again_after_ms: None }),
    )
    .await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InvalidateRequest {
    keys: Option<Vec<String>>,
    tags: Option<Vec<String>>,
    /// The whole namespace.
    all: Option<bool>,
    /// Repeats it after so long, for loaders that read a lagging replica of the database.
    again_after_ms: Option<u64>,
}

/// Invalidates keys, tags or a whole namespace.
#[utoipa::path(post, path = "/v1/cache/{namespace}", tag = "cache", params(("namespace" = String, Path)),
    request_body = InvalidateRequest, responses(
    (status = 204, description = "Invalidated"),
    (status = 400, description = "`invalid`", body = Refusal),
))]
pub async fn invalidate(
    As(cache): As<Cache>,
    Named(namespace): Named,
    Body(InvalidateRequest { keys, tags, all, again_after_ms }): Body<InvalidateRequest>,
) -> Result<StatusCode, Refusal> {
    let (keys, tags, all) = (keys.unwrap_or_default(), tags.unwrap_or_default(), all.unwrap_or(false));
    let again_after_ms = again_after_ms.unwrap_or(0);
    cache.invalidate(vec![v1::Invalidation { namespace, keys, tags, all, again_after_ms }]).await?;
    Ok(StatusCode::NO_CONTENT)
}
