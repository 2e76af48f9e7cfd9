//! A product catalogue: an HTTP service with cache-aside, a Bloom guard, a circuit breaker and a fallback.
//!
//! Run it with `cargo run -p lockd-examples --bin catalogue [DATABASE_URL]`. It listens on `PORT`, or 8080.
//!
//! ```sh
//! curl localhost:8080/products/7        # loaded once, however often it is read
//! curl -X PUT --json '{"name": "Teapot", "price_cents": 1900}' localhost:8080/products/7
//! curl localhost:8080/products/4711     # the guard says 404, and the database is not asked
//! curl localhost:8080/stats
//! ```

use std::{env, error::Error, net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use cache_sdk::{Cache, Client};
use lockd_examples::{endpoints_or_node, open_database, until_interrupted, url_or_sqlite};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::AnyPool;
use tokio::net::TcpListener;

#[derive(Serialize, Deserialize)]
struct Product {
    name: String,
    /// None while it cannot be bought.
    price_cents: Option<i64>,
}

#[derive(Clone)]
struct Catalogue {
    database: AnyPool,
    products: Cache<Product>,
}

#[tokio::main]
async fn main() -> Result<()> {
    until_interrupted(serve()).await
}

async fn serve() -> Result<()> {
    let (dir, (endpoints, _node)) = (tempfile::tempdir()?, endpoints_or_node().await);
    let database = open_database(&url_or_sqlite(env::args().nth(1), &dir)).await?;
    let products = Client::connect(endpoints)
        .await?
        .cache::<Product>("catalogue-product")
        .ttl(Duration::from_secs(3600))
        // After three failures in a row, the database gets one load a second until one succeeds.
        .breaker(3, Duration::from_secs(1))
        .build();
    if seed(&database).await? {
        // What is cached may be from another database.
        products.invalidate_all().await?;
    }

    // The guard knows every id, so requests for made-up ones do not become queries.
    let ids = sqlx::query_scalar::<_, i64>("SELECT id FROM catalogue_products");
    products.build_guard(100_000, 0.01, async || ids.fetch_all(&database).await).await?;

    let routes = Router::new().route("/products/{id}", get(read).put(write)).route("/stats", get(stats));
    let port = env::var("PORT").map_or(Ok(8080), |port| port.parse()).context("PORT is not a port")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.context("set PORT to a free port")?;
    println!("Try: curl http://{}/products/7", listener.local_addr()?);
    Ok(axum::serve(listener, routes.with_state(Catalogue { database, products })).await?)
}

async fn read(State(Catalogue { database, products }): State<Catalogue>, Path(id): Path<i64>) -> Response {
    let load = move || async move {
        let query = sqlx::query_as("SELECT name, price_cents FROM catalogue_products WHERE id = $1").bind(id);
        let row = query.fetch_optional(&database).await;
        row.map(|row| row.map(|(name, price_cents)| Product { name, price_cents }))
    };
    // If the load fails, the last known value is served, or else this. Neither is cached.
    let placeholder = || Some(Product { name: "Back in a moment".into(), price_cents: None });

    match products.get_or_fall_back(id, load, placeholder).await {
        Ok(served) => {
            let status = if served.value.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
            let fallback = served.fallback.map(|cause| cause.to_string());
            (status, Json(json!({ "product": served.value.as_deref(), "fallback": fallback })))
                .into_response()
        }
        Err(cause) => unavailable(cause),
    }
}

async fn write(
    State(Catalogue { database, products }): State<Catalogue>,
    Path(id): Path<i64>,
    Json(product): Json<Product>,
) -> Response {
    let upsert = async move {
        let sql = "INSERT INTO catalogue_products VALUES ($1, $2, $3)
                   ON CONFLICT (id) DO UPDATE SET name = $2, price_cents = $3";
        sqlx::query(sql).bind(id).bind(product.name).bind(product.price_cents).execute(&database).await
    };
    // Both run to their end even if the caller hangs up. The invalidation also adds a new id to the guard.
    match products.write_then_invalidate([id], upsert).await {
        (Ok(_), Ok(())) => StatusCode::NO_CONTENT.into_response(),
        // It is written, but the old value may be served until the SDK's retries get through.
        (Ok(_), Err(_)) => StatusCode::ACCEPTED.into_response(),
        (Err(cause), _) => unavailable(cause),
    }
}

async fn stats(State(catalogue): State<Catalogue>) -> Json<Value> {
    let stats = catalogue.products.stats();
    Json(json!({
        "loads": stats.loads,
        "local_hits": stats.local_hits,
        "guard_refusals": stats.guard_refusals,
        "is_breaker_open": stats.is_breaker_open,
    }))
}

fn unavailable(cause: impl Error) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "error": cause.to_string() }))).into_response()
}

/// Makes products 1 to 100 where they are missing, and says whether any was.
async fn seed(database: &AnyPool) -> Result<bool> {
    let table = "CREATE TABLE IF NOT EXISTS catalogue_products
                 (id BIGINT PRIMARY KEY, name TEXT NOT NULL, price_cents BIGINT)";
    let rows = "WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 100)
                INSERT INTO catalogue_products SELECT id, 'Product ' || id, 100 * id FROM ids WHERE true
                ON CONFLICT DO NOTHING";
    sqlx::query(table).execute(database).await?;
    Ok(sqlx::query(rows).execute(database).await?.rows_affected() > 0)
}
