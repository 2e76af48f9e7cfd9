//! Reads paths, queries and bodies, with refusals that name what is wrong.

use std::time::Duration;

use axum::extract::{self, FromRequest, FromRequestParts, Request};
use bytes::Bytes;
use http::{StatusCode, request::Parts};
use serde::de::DeserializeOwned;

use super::Refusal;
use crate::{
    access::Visitor,
    cache::Cache,
    gateway::{Gateway, Welcome},
    locks::Locks,
};

pub const MOST_BODY_BYTES: usize = 64 << 10;
const BODY_LIMIT: Duration = Duration::from_secs(10);

/// The request's visitor, or a handle that does only what that may. A stranger is refused before the body is read.
pub struct As<T>(pub T);

macro_rules! handles {
    ($($handle:ty = $make:expr,)*) => {$(
        impl FromRequestParts<Gateway> for As<$handle> {
            type Rejection = Refusal;

            async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> Result<Self, Refusal> {
                Ok(Self($make(gateway, Welcome::of(&parts.extensions)?)))
            }
        }
    )*};
}

handles! {
    Locks = Gateway::locks,
    Cache = Gateway::cache,
    Visitor = |_, visitor: &Visitor| visitor.clone(),
}

/// The name in the path, or its names.
pub struct Named<T = String>(pub T);

impl<S: Sync + Send, T: DeserializeOwned + Send> FromRequestParts<S> for Named<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let name = extract::Path::from_request_parts(parts, state).await;
        name.map(|name| Self(name.0))
            .map_err(|_| Refusal::invalid("the name in the path is not percent-encoded UTF-8"))
    }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|cause| Refusal::invalid(cause.body_text()))
    }
}

/// The body as it is. `MOST` is the limit that its route has.
pub struct Raw<const MOST: usize>(pub Bytes);

impl<S: Sync + Send, const MOST: usize> FromRequest<S> for Raw<MOST> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let read = tokio::time::timeout(BODY_LIMIT, Bytes::from_request(request, state)).await;
        let bytes = read.map_err(|_| Refusal::too_slow())?.map_err(|cause| match cause.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Refusal::new(status, "limit", format!("the body is longer than the limit of {MOST} bytes"))
            }
            _ => Refusal::invalid(cause.body_text()),
        })?;
        Ok(Self(bytes))
    }
}

/// A JSON object, whatever the content type says. No body at all is `{}`.
pub struct Body<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        // Ignoring `?ttl_ms=…` would give the caller a lease on other terms than it believes.
        if request.uri().query().is_some_and(|query| !query.is_empty()) {
            return Err(Refusal::invalid(
                "this request takes no query; put its fields in a JSON body, and write a `?` in a name as %3F",
            ));
        }
        let Raw::<MOST_BODY_BYTES>(bytes) = Raw::from_request(request, state).await?;
        parse(&bytes).map(Self).map_err(|cause| Refusal::invalid(format!("the JSON body is wrong: {cause}")))
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let json: &[u8] = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii() {
        [] => b"{}",
        // Serde would take a list too, as the fields in order.
        json @ [b'{', ..] => json,
        _ => return Err("it must be an object, in UTF-8".into()),
    };
    let mut reader = serde_json::Deserializer::from_slice(json);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|cause| cause.to_string())?;
    reader.end().map(|()| value).map_err(|cause| cause.to_string())
}
