//! The routes under `/v1/guards`.

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, FromRequest, Request},
    routing::post,
};
use lockd_proto::v1::{self, guard_status};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Refusal,
    input::{As, Body, Named, Query, Raw},
};
use crate::{cache::Cache, gateway::Gateway};

const MOST_KEYS_BYTES: usize = 256 << 20;

pub fn routes() -> Router<Gateway> {
    Router::new().route("/v1/guards/{namespace}", post(change).get(describe).delete(remove)).route(
        "/v1/guards/{namespace}/build",
        post(begin).put(build).layer(DefaultBodyLimit::max(MOST_KEYS_BYTES)),
    )
}

#[derive(Serialize, ToSchema)]
pub struct GuardStatus {
    /// `none`, `building`, `ready` or `doubted`. Only one that is ready rules keys out.
    state: &'static str,
    filter_bytes: u64,
    log_bytes: u64,
    /// For each key that was checked.
    may_exist: Vec<bool>,
}

impl From<v1::GuardStatus> for GuardStatus {
    fn from(status: v1::GuardStatus) -> Self {
        let state = match status.state() {
            guard_status::State::Building => "building",
            guard_status::State::Ready => "ready",
            guard_status::State::Doubted => "doubted",
            _ => "none",
        };
        Self {
            state,
            filter_bytes: status.filter_bytes,
            log_bytes: status.log_bytes,
            may_exist: status.may_exist,
        }
    }
}

type Answer = Result<Json<GuardStatus>, Refusal>;

async fn ask(cache: &Cache, request: v1::GuardRequest) -> Answer {
    Ok(Json(cache.guard(request).await?.into()))
}

/// Describes a namespace's Bloom guard.
#[utoipa::path(get, path = "/v1/guards/{namespace}", tag = "cache", params(("namespace" = String, Path)),
    responses((status = 200, description = "Its state", body = GuardStatus)))]
pub async fn describe(As(cache): As<Cache>, Named(namespace): Named) -> Answer {
    ask(&cache, v1::GuardRequest { namespace, ..Default::default() }).await
}

/// Removes it.
#[utoipa::path(delete, path = "/v1/guards/{namespace}", tag = "cache", params(("namespace" = String, Path)),
    responses((status = 200, description = "Its state", body = GuardStatus)))]
pub async fn remove(As(cache): As<Cache>, Named(namespace): Named) -> Answer {
    ask(&cache, v1::GuardRequest { namespace, remove: true, ..Default::default() }).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GuardRequest {
    add: Option<Vec<String>>,
    check: Option<Vec<String>>,
}

/// Adds keys to it, and then checks keys.
#[utoipa::path(post, path = "/v1/guards/{namespace}", tag = "cache", params(("namespace" = String, Path)),
    request_body = GuardRequest, responses((status = 200, description = "Its state", body = GuardStatus)))]
pub async fn change(
    As(cache): As<Cache>,
    Named(namespace): Named,
    Body(request): Body<GuardRequest>,
) -> Answer {
    let (add, check) = (request.add.unwrap_or_default(), request.check.unwrap_or_default());
    ask(&cache, v1::GuardRequest { namespace, add, check, remove: false }).await
}

#[derive(Serialize, ToSchema)]
pub struct Begun {
    /// Opaque. The `PUT` needs it.
    build: String,
}

/// Begins to build or rebuild it. Read the keys from the database only after this has answered.
#[utoipa::path(post, path = "/v1/guards/{namespace}/build", tag = "cache", params(("namespace" = String, Path)),
    responses((status = 200, description = "Begun", body = Begun)))]
pub async fn begin(As(cache): As<Cache>, Named(namespace): Named) -> Result<Json<Begun>, Refusal> {
    Ok(Json(Begun { build: cache.begin_guard(v1::BeginGuardRequest { namespace }).await? }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BuildRequest {
    build: String,
    /// How many keys it is sized for.
    capacity: u64,
    /// 0.01 by default.
    false_positive_rate: Option<f64>,
}

/// Ends a build. The body has every key, one a line.
#[utoipa::path(put, path = "/v1/guards/{namespace}/build", tag = "cache",
    params(("namespace" = String, Path), BuildRequest), request_body(content_type = "text/plain"), responses(
    (status = 200, description = "Its state", body = GuardStatus),
    (status = 400, description = "`invalid`", body = Refusal),
    (status = 409, description = "`build_lost`", body = Refusal),
))]
pub async fn build(
    As(cache): As<Cache>,
    Named(namespace): Named,
    Query(request): Query<BuildRequest>,
    upload: Request,
) -> Answer {
    let mut build =
        cache.build_guard(namespace, &request.build, request.capacity, request.false_positive_rate)?;
    // Only one who may build it gets so much memory.
    let Raw::<MOST_KEYS_BYTES>(body) = Raw::from_request(upload, &()).await?;
    // Hashing millions of keys must not hold up locks.
    let filling = tokio::task::spawn_blocking(move || {
        // A key with stray spaces may be meant either way, and one key too many does no harm.
        let text = str::from_utf8(&body).ok().filter(|text| !text.contains('\0'))?;
        for line in text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter(|line| !line.is_empty()) {
            build.filter.add(line.as_bytes());
            if line.trim() != line {
                build.filter.add(line.trim().as_bytes());
            }
        }
        Some(build)
    });
    let build =
        filling.await.ok().flatten().ok_or_else(|| Refusal::invalid("the keys are not text in UTF-8"))?;
    Ok(Json(cache.finish_guard(build).await?.into()))
}
