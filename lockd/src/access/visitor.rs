//! Whom a call is made for, and the id by which it is traced.

use std::{fmt, net::SocketAddr, sync::Arc};

use http::HeaderMap;

use super::Pass;

/// That of the request's W3C `traceparent`, or else a new one.
#[derive(Clone, Copy)]
pub struct TraceId(u128);

impl TraceId {
    pub fn of(headers: &HeaderMap) -> Self {
        let given = headers.get("traceparent").and_then(|parent| parent.to_str().ok()?.split('-').nth(1));
        let given = given.and_then(|id| const_hex::decode_to_array(id).ok()).map(u128::from_be_bytes);
        Self(given.filter(|id| *id != 0).unwrap_or_else(|| fastrand::u128(1..)))
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(const_hex::Buffer::<16>::new().format(&self.0.to_be_bytes()))
    }
}

/// Whom a call is made for.
#[derive(Clone)]
pub struct Visitor {
    pub pass: Arc<Pass>,
    /// None is the node itself.
    pub origin: Option<(SocketAddr, TraceId)>,
}
