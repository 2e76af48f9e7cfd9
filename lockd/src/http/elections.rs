//! The routes under `/v1/elections`. An election is an exclusive lock whose owner is the leader's value.

use axum::{
    Json, Router,
    routing::{get, post},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Refusal,
    input::{As, Body, Named},
    locks::{self, Granted, LeaseRequest, Released, Renewed},
};
use crate::{
    gateway::Gateway,
    locks::{Holder, Locks, Terms},
};

pub fn routes() -> Router<Gateway> {
    Router::new()
        .route("/v1/elections/{name}", get(leader))
        .route("/v1/elections/{name}/campaign", post(campaign))
        .route("/v1/elections/{name}/renew", post(renew))
        .route("/v1/elections/{name}/resign", post(resign))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CampaignRequest {
    /// What observers see of this candidate once it leads, such as its address.
    value: Option<String>,
    /// How long it leads without a renewal. 30,000 by default.
    ttl_ms: Option<u64>,
    /// How long to stand. 0, the default, tries once.
    wait_ms: Option<u64>,
    /// For retries, as in an acquire.
    lease_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Leadership {
    /// Null while nobody leads.
    leader: Option<Leader>,
}

#[derive(Serialize, ToSchema)]
struct Leader {
    value: String,
    /// Its token.
    term: u64,
}

impl From<Option<&Holder>> for Leadership {
    fn from(leader: Option<&Holder>) -> Self {
        Self { leader: leader.map(|it| Leader { value: it.owner.to_string(), term: it.lease.token.0 }) }
    }
}

/// Stands for election, in arrival order. The token is the term.
#[utoipa::path(post, path = "/v1/elections/{name}/campaign", params(("name" = String, Path)),
    request_body = Option<CampaignRequest>,
    responses(
        (status = 200, description = "It leads", body = Granted),
        (status = 409, description = "`held`, with the leader in `holders`", body = Refusal),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn campaign(
    As(locks): As<Locks>,
    Named(name): Named,
    Body(body): Body<CampaignRequest>,
) -> Result<Json<Granted>, Refusal> {
    let (owner, lease_id) = (&body.value.unwrap_or_default(), &body.lease_id.unwrap_or_default());
    let (ttl_ms, wait_ms) = (body.ttl_ms, body.wait_ms.unwrap_or(0));
    locks::grant(&locks, Terms { name: &name, ttl_ms, wait_ms, owner, lease_id, ..Terms::default() }).await
}

/// Goes on leading for another TTL.
#[utoipa::path(post, path = "/v1/elections/{name}/renew", operation_id = "renew_leadership", params(("name" = String, Path)),
    request_body = LeaseRequest,
    responses(
        (status = 200, description = "Renewed", body = Renewed),
        (status = 400, description = "`invalid`", body = Refusal),
        (status = 410, description = "`lost`", body = Refusal),
))]
async fn renew(locks: As<Locks>, name: Named, body: Body<LeaseRequest>) -> Result<Json<Renewed>, Refusal> {
    locks::renew(locks, name, body).await
}

/// Lets the next candidate lead.
#[utoipa::path(post, path = "/v1/elections/{name}/resign", params(("name" = String, Path)), request_body = LeaseRequest,
    responses(
        (status = 200, description = "Resigned", body = Released),
        (status = 400, description = "`invalid`", body = Refusal),
        (status = 410, description = "`lost`", body = Refusal),
))]
async fn resign(locks: As<Locks>, name: Named, body: Body<LeaseRequest>) -> Result<Json<Released>, Refusal> {
    locks::release(locks, name, body).await
}

/// Says who leads.
#[utoipa::path(get, path = "/v1/elections/{name}", params(("name" = String, Path)),
    responses(
        (status = 200, description = "The leader, if there is one", body = Leadership),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn leader(As(locks): As<Locks>, Named(name): Named) -> Result<Json<Leadership>, Refusal> {
    Ok(Json(locks.inspect(&name).await?.leader().into()))
}
