//! Metrics for Prometheus.

use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use prometheus_client::{encoding::text::encode, registry::Registry};

/// The answer to `GET /metrics`.
pub fn exposition(registry: &Registry) -> impl IntoResponse + use<> {
    let mut text = String::new();
    encode(&mut text, registry).expect("a string takes any text");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
