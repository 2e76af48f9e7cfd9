//! The routes for those who watch a node: Prometheus, and the dashboard with its figures.

use std::time::SystemTime;

use axum::{
    Json, Router,
    extract::State,
    response::IntoResponse,
    routing::{MethodRouter, get},
};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use prometheus_client::registry::Registry;
use serde_json::{Map, Value, json};

use super::{Refusal, input::As, report::Report};
use crate::{
    access::Visitor,
    gateway::Gateway,
    metrics::{Latencies, exposition},
};

/// The page runs nothing but its own script, and no other page may frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    form-action 'none'; frame-ancestors 'none'";

pub fn routes() -> Router<Gateway> {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/", file("text/html; charset=utf-8", include_str!("dashboard/index.html")))
        .route("/dashboard/style.css", file("text/css", include_str!("dashboard/style.css")))
        .route("/dashboard/page.js", file("text/javascript", include_str!("dashboard/page.js")))
        .route("/dashboard/chart.js", file("text/javascript", include_str!("dashboard/chart.js")))
        .route("/dashboard/figures", get(figures))
}

fn file(kind: &'static str, text: &'static str) -> MethodRouter<Gateway> {
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    get(async move || (headers, text))
}

/// This node's metrics, for Prometheus.
#[utoipa::path(get, path = "/metrics", tag = "node",
    responses((status = 200, description = "OpenMetrics", body = String, content_type = "application/openmetrics-text")))]
async fn metrics(
    State(gateway): State<Gateway>,
    As(visitor): As<Visitor>,
) -> Result<impl IntoResponse, Refusal> {
    let (report, mut registry) = (Report::take(&gateway, &visitor).await?, Registry::default());
    registry.register_collector(Box::new(report));
    Ok(exposition(&registry))
}

/// `page.js` describes them. They are no part of the API.
async fn figures(State(gateway): State<Gateway>, As(visitor): As<Visitor>) -> Result<Json<Value>, Refusal> {
    let Report { status, locks, cache, connections, streams, .. } = Report::take(&gateway, &visitor).await?;
    let word = |name: &str| name.rsplit('_').next().unwrap_or_default().to_lowercase();
    let voters = status.voters.iter().map(|it| {
        let state = word(it.state().as_str_name());
        json!({ "address": it.address, "state": state, "locks": it.locks, "waiters": it.waiters, "problem": it.problem })
    });
    let stores = status.stores.iter();
    let stores = stores.map(
        |it| json!({ "address": it.address, "role": word(it.role().as_str_name()), "lag": it.lag_bytes }),
    );
    let contended = locks.contended.iter().filter(|(name, _)| visitor.pass.covers(name));
    let by_call = |(call, times): (&str, &Latencies)| (call.to_owned(), json!(times.buckets()));
    Ok(Json(json!({
        "version": status.version,
        "deployment": status.deployment,
        "ready": status.ready,
        "problem": status.problem,
        "role": visitor.pass.role,
        "prefixes": visitor.pass.prefixes,
        "now": SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
        "connections": connections,
        "streams": streams,
        "voters": voters.collect::<Value>(),
        "stores": stores.collect::<Value>(),
        "contended": contended.collect::<Vec<_>>(),
        "calls": locks.latencies().map(by_call).collect::<Map<_, _>>(),
        "reads": cache.reads().map(|(result, count)| (result.to_owned(), count.into())).collect::<Map<_, _>>(),
    })))
}
