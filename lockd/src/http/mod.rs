//! The HTTP server: routes, the middleware around them, and the API's description.

mod cache;
mod elections;
mod fencing;
mod guards;
mod input;
mod locks;
mod origin;
mod refusal;
mod watching;

use std::net::SocketAddr;

use axum::{
    Json, Router,
    error_handling::HandleErrorLayer,
    extract::{DefaultBodyLimit, State},
    middleware,
    routing::get,
    serve::ListenerExt,
};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tower::{ServiceBuilder, limit::GlobalConcurrencyLimitLayer};
use utoipa::{OpenApi, ToSchema};

pub use self::origin::Hosts;
use self::refusal::Refusal;
use crate::{
    cache::Cache,
    config::{LONGEST_REQUEST, MOST_REQUESTS},
    locks::{Error, Locks, Problem},
};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "lockd",
        description = "Fenced distributed locks, and a cache. Any node answers any request."
    ),
    paths(
        locks::acquire,
        locks::renew,
        locks::release,
        locks::inspect,
        locks::list,
        locks::revoke,
        watching::watch,
        watching::observe,
        elections::campaign,
        elections::renew,
        elections::resign,
        elections::leader,
        fencing::check,
        fencing::write,
        fencing::read,
        alive,
        ready,
        cache::read,
        cache::claim,
        cache::fill,
        cache::extend,
        cache::abandon,
        cache::invalidate_key,
        cache::invalidate,
        guards::describe,
        guards::remove,
        guards::change,
        guards::begin,
        guards::build
    )
)]
struct Api;

/// Serves until `stop` is cancelled and the requests under way are answered.
pub async fn serve(
    listener: TcpListener,
    locks: Locks,
    cache: Cache,
    hosts: Hosts,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    // A foreign page is turned away before it can take a place, and a request past the limit is refused
    // instead of queueing for one.
    let middleware = ServiceBuilder::new()
        .layer(middleware::map_request_with_state(hosts, origin::check))
        .layer(HandleErrorLayer::new(async |cause| Refusal::from_middleware(&cause)))
        .load_shed()
        .layer(GlobalConcurrencyLimitLayer::new(MOST_REQUESTS))
        .timeout(LONGEST_REQUEST)
        .layer(DefaultBodyLimit::max(input::MOST_BODY_BYTES));
    let router = Router::new()
        .merge(locks::routes().merge(elections::routes()).merge(watching::routes()))
        .merge(fencing::routes(cache.clone()))
        .merge(cache::routes().merge(guards::routes()).with_state(cache))
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/openapi.json", get(async || Json(Api::openapi())))
        .fallback(async |uri| Refusal::no_route(&uri))
        .method_not_allowed_fallback(async |method, uri| Refusal::wrong_method(&method, &uri))
        .layer(middleware)
        .with_state(locks);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>())
        .with_graceful_shutdown(stop.cancelled_owned())
        .await?)
}

#[derive(Serialize, ToSchema)]
struct Condition {
    status: &'static str,
}

/// Says that the process is alive.
#[utoipa::path(get, path = "/healthz", tag = "node", responses((status = 200, description = "Alive", body = Condition)))]
async fn alive() -> Json<Condition> {
    Json(Condition { status: "alive" })
}

/// Says whether this node can grant locks.
#[utoipa::path(get, path = "/readyz", tag = "node", responses(
    (status = 200, description = "It can", body = Condition),
    (status = 503, description = "`no_quorum`, with the cause", body = Refusal),
))]
async fn ready(State(locks): State<Locks>) -> Result<Json<Condition>, Refusal> {
    let health = locks.health().borrow().clone();
    if health.ready {
        return Ok(Json(Condition { status: "ready" }));
    }
    Err(Error::NoQuorum(health.problem.unwrap_or(Problem::Starting)).into())
}
