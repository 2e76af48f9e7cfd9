//! What a node counts, and how Prometheus is told. No label has anything in it that a caller has chosen.
//!
//! The counts are plain numbers beside the work that they count, and are copied out only when somebody asks.

mod latencies;

use std::sync::atomic::AtomicU64;

use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use prometheus_client::{encoding::text::encode, registry::Registry};

pub use self::latencies::Latencies;

/// Requests that were turned away at the door.
#[derive(Default)]
pub struct Traffic {
    pub past_limit: AtomicU64,
    pub unknown_tokens: AtomicU64,
}

/// The answer to `GET /metrics`.
pub fn exposition(registry: &Registry) -> impl IntoResponse + use<> {
    let mut text = String::new();
    encode(&mut text, registry).expect("a string takes any text");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
