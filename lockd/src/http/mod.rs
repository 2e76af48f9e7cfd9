//! The HTTP server: routes, the middleware around them, and the API's description.

mod cache;
mod elections;
mod fencing;
mod guards;
mod input;
mod locks;
mod observing;
mod origin;
mod refusal;
mod report;
mod watching;

use std::net::SocketAddr;

use axum::{
    Json, Router,
    error_handling::HandleErrorLayer,
    extract::{DefaultBodyLimit, State, connect_info::Connected},
    middleware,
    routing::get,
    serve::IncomingStream,
};
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tower::{ServiceBuilder, limit::GlobalConcurrencyLimitLayer};
use utoipa::{
    Modify, OpenApi, ToSchema,
    openapi::{
        self,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

pub use self::origin::Hosts;
use self::refusal::Refusal;
use crate::{
    config::{LONGEST_REQUEST, MOST_REQUESTS},
    gateway::{Connection, Gateway, Listener, Peer, Reception},
    locks::{Error, Problem},
};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "lockd",
        description = "Fenced distributed locks, and a cache. Any node answers any request."
    ),
    modifiers(&Bearer),
    security((), ("token" = [])),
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
        observing::metrics,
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
    listener: Listener,
    gateway: Gateway,
    hosts: Hosts,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    // A foreign page is turned away before it can take a place, and a request past the limit is refused
    // instead of queueing for one.
    let visitors = gateway.clone();
    let middleware = ServiceBuilder::new()
        .layer_fn(move |inner| Reception::new(inner, &visitors))
        .layer(middleware::map_request_with_state(hosts, origin::check))
        .layer(HandleErrorLayer::new(async |cause| Refusal::from_middleware(&cause)))
        .load_shed()
        .layer(GlobalConcurrencyLimitLayer::new(MOST_REQUESTS))
        .timeout(LONGEST_REQUEST)
        .layer(DefaultBodyLimit::max(input::MOST_BODY_BYTES));
    let router = Router::new()
        .merge(locks::routes().merge(elections::routes()).merge(watching::routes()))
        .merge(fencing::routes().merge(cache::routes()).merge(guards::routes()))
        .merge(observing::routes())
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/openapi.json", get(async || Json(Api::openapi())))
        .fallback(async |uri| Refusal::no_route(&uri))
        .method_not_allowed_fallback(async |method, uri| Refusal::wrong_method(&method, &uri))
        .layer(middleware)
        .with_state(gateway);
    Ok(axum::serve(listener, router.into_make_service_with_connect_info::<Peer>())
        .with_graceful_shutdown(stop.cancelled_owned())
        .await?)
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let connection = self.next().await;
        let address = connection.peer.address;
        (connection, address)
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

impl Connected<IncomingStream<'_, Listener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().peer.clone()
    }
}

/// Says in the description that requests may need a bearer token.
struct Bearer;

impl Modify for Bearer {
    fn modify(&self, api: &mut openapi::OpenApi) {
        let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        api.components.get_or_insert_default().add_security_scheme("token", scheme);
    }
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
async fn ready(State(gateway): State<Gateway>) -> Result<Json<Condition>, Refusal> {
    let health = gateway.health().borrow().clone();
    if health.ready {
        return Ok(Json(Condition { status: "ready" }));
    }
    Err(Error::NoQuorum(health.problem.unwrap_or(Problem::Starting)).into())
}
