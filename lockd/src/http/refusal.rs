//! Every answer that is not a success, in one shape.

use axum::{
    BoxError, Json,
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode, Uri, header::WWW_AUTHENTICATE};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{access::Denial, config::MOST_REQUESTS, locks::Error, shown::Holder};

#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    /// A code for programs.
    error: &'static str,
    /// The cause, and what to do.
    message: String,
    /// With `held` only. Empty when the lock is just passing to an earlier waiter.
    #[serde(skip_serializing_if = "Option::is_none")]
    holders: Option<Vec<Holder>>,
}

impl Refusal {
    pub fn new(status: StatusCode, error: &'static str, message: impl Into<String>) -> Self {
        Self { status, error, message: message.into(), holders: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Error::Invalid(message.into()).into()
    }

    pub fn held(holders: Vec<Holder>) -> Self {
        let by = match holders.first() {
            Some(Holder { owner, expires_in_ms, .. }) => {
                let who = if owner.is_empty() { String::new() } else { format!(" by {owner:?}") };
                format!("is held{who} for {expires_in_ms} ms more, unless renewed")
            }
            None => "is passing to an earlier waiter".into(),
        };
        let message = format!("the lock {by}; try later, or queue for it with a longer wait_ms");
        Self { holders: Some(holders), ..Self::new(StatusCode::CONFLICT, "held", message) }
    }

    pub fn lost(is_revoked: bool) -> Self {
        let message = match is_revoked {
            true => "the lease was revoked; stop the work that it guards, and release it",
            false => "the lease has expired or was released; stop the work that it guarded",
        };
        Self::new(StatusCode::GONE, "lost", message)
    }

    pub fn no_route(uri: &Uri) -> Self {
        let message = format!(
            "nothing is at {}; /openapi.json lists the API, and a `/` in a name is written %2F",
            uri.path()
        );
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn wrong_method(method: &Method, uri: &Uri) -> Self {
        let message = format!("{} does not take {method}; the Allow header says what it takes", uri.path());
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
    }

    pub fn too_slow() -> Self {
        Self::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the request took too long; send it again")
    }

    pub fn from_middleware(cause: &BoxError) -> Self {
        if cause.is::<tower::timeout::error::Elapsed>() {
            return Self::too_slow();
        }
        Error::Limit(format!("this node has {MOST_REQUESTS} HTTP requests under way, which is its limit"))
            .into()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (status, code) = match error {
            Error::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid"),
            Error::NoQuorum(_) | Error::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "no_quorum"),
            Error::Denied(Denial::Unknown(_)) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Error::Denied(Denial::Forbidden(_)) => (StatusCode::FORBIDDEN, "forbidden"),
            Error::Limit(_) => (StatusCode::TOO_MANY_REQUESTS, "limit"),
        };
        Self::new(status, code, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}
