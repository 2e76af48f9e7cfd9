//! The routes that make fencing easy: whether a token is current, and fenced keys.

use axum::{Json, Router, extract::DefaultBodyLimit, response::IntoResponse, routing::get};
use http::{StatusCode, header};
use lockd_proto::MAX_FENCED_BYTES;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Refusal,
    input::{As, Named, Query, Raw},
};
use crate::{cache::Cache, gateway::Gateway, locks::Locks};

pub fn routes() -> Router<Gateway> {
    let key = get(read).put(write).layer(DefaultBodyLimit::max(MAX_FENCED_BYTES));
    Router::new().route("/v1/locks/{name}/check", get(check)).route("/v1/fenced/{key}", key)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Token {
    /// From the grant.
    token: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Checked {
    current: bool,
}

/// Says whether a lease with this token holds the name now.
#[utoipa::path(get, path = "/v1/locks/{name}/check", params(("name" = String, Path), Token),
    responses(
        (status = 200, description = "The answer", body = Checked),
        (status = 400, description = "`invalid`", body = Refusal),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn check(
    As(locks): As<Locks>,
    Named(name): Named,
    Query(query): Query<Token>,
) -> Result<Json<Checked>, Refusal> {
    Ok(Json(Checked { current: locks.is_current(&name, query.token).await? }))
}

/// Sets a key to the body, unless a greater token has written it.
#[utoipa::path(put, path = "/v1/fenced/{key}", params(("key" = String, Path), Token),
    request_body(content = String, content_type = "application/octet-stream"),
    responses(
        (status = 204, description = "Written"),
        (status = 400, description = "`invalid`", body = Refusal),
        (status = 409, description = "`stale`", body = Refusal),
))]
async fn write(
    As(cache): As<Cache>,
    Named(key): Named,
    Query(query): Query<Token>,
    Raw(value): Raw<MAX_FENCED_BYTES>,
) -> Result<StatusCode, Refusal> {
    let stale =
        || Refusal::new(StatusCode::CONFLICT, "stale", "a later holder has written this key; stop the work");
    cache.write_fenced(&key, query.token, &value).await?.then_some(StatusCode::NO_CONTENT).ok_or_else(stale)
}

/// Reads a fenced key.
#[utoipa::path(get, path = "/v1/fenced/{key}", params(("key" = String, Path)),
    responses(
        (status = 200, description = "The bytes", body = String, content_type = "application/octet-stream"),
        (status = 404, description = "`absent`", body = Refusal),
))]
async fn read(As(cache): As<Cache>, Named(key): Named) -> Result<impl IntoResponse, Refusal> {
    let absent = || Refusal::new(StatusCode::NOT_FOUND, "absent", "nobody has written this key");
    Ok(([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], cache.read_fenced(&key).await?.ok_or_else(absent)?))
}
