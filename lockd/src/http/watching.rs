//! Server-sent events: a lock's holders and waiters, and an election's leader.

use std::convert::Infallible;

use axum::{
    Router,
    extract::State,
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
    routing::get,
};
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;

use super::{
    Refusal,
    elections::Leadership,
    input::{As, Named},
};
use crate::{
    gateway::Gateway,
    locks::{Error, Locks},
    shown::Lock,
};

pub fn routes() -> Router<Gateway> {
    Router::new()
        .route("/v1/locks/{name}/watch", get(watch))
        .route("/v1/elections/{name}/observe", get(observe))
}

/// A failure at the start is an ordinary refusal, and a later one is the last event.
async fn events<T: Serialize + Send + 'static>(
    gateway: Gateway,
    states: impl Stream<Item = Result<T, Error>> + Send + 'static,
) -> Result<Response, Refusal> {
    let mut states = gateway.admit(states)?.boxed();
    let first = states.next().await.ok_or(Error::Stopping)??;
    let events = stream::iter([Ok(first)]).chain(states).map(|state| {
        let event = match state {
            Ok(state) => Event::default().json_data(state),
            Err(error) => Event::default().event("error").json_data(Refusal::from(error)),
        };
        Ok::<_, Infallible>(event.expect("it is plain data"))
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

/// Sends the lock as it is now, and again when its holders or waiters have changed.
#[utoipa::path(get, path = "/v1/locks/{name}/watch", params(("name" = String, Path)),
    responses(
        (status = 200, description = "Server-sent events", body = Lock, content_type = "text/event-stream"),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn watch(
    State(gateway): State<Gateway>,
    As(locks): As<Locks>,
    Named(name): Named,
) -> Result<Response, Refusal> {
    events(gateway, locks.watch(&name)?.map(|lock| Ok(Lock::from(&*lock?)))).await
}

/// Sends the leader as it is now, and again when it has changed.
#[utoipa::path(get, path = "/v1/elections/{name}/observe", params(("name" = String, Path)),
    responses(
        (status = 200, description = "Server-sent events", body = Leadership, content_type = "text/event-stream"),
        (status = 503, description = "`no_quorum`", body = Refusal),
))]
async fn observe(
    State(gateway): State<Gateway>,
    As(locks): As<Locks>,
    Named(name): Named,
) -> Result<Response, Refusal> {
    events(gateway, locks.observe(&name)?.map(|leader| Ok(Leadership::from(leader?.as_ref())))).await
}
