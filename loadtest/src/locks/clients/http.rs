//! lockd through HTTP/1.1, on a kept-alive connection for each task.

use anyhow::{Result, bail};
use bytes::Bytes;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::{Locker, Order, Release, TTL, WAIT};
use crate::{http::Http, locks::checker::Role};

pub struct HttpLocker(pub Http);

#[derive(Deserialize)]
struct Granted {
    lease: String,
    token: u64,
}

impl HttpLocker {
    pub fn connect(endpoints: &[String], tasks: usize) -> Result<Vec<Self>> {
        (0..tasks).map(|_| Http::new(endpoints).map(Self)).collect()
    }

    async fn post(&mut self, name: &str, action: &str, body: String) -> Result<(StatusCode, Bytes)> {
        self.0.send(Method::POST, format!("/v1/locks/{name}/{action}"), body.into()).await
    }
}

impl Locker for HttpLocker {
    type Lease = String;

    async fn acquire(&mut self, order @ Order { name, .. }: &Order) -> Result<(String, Option<u64>)> {
        let (terms, mode) = (order.terms(), if order.role == Role::Reader { "shared" } else { "exclusive" });
        let (ttl_ms, wait_ms, permits, also) =
            (TTL.as_millis(), WAIT.as_millis(), json!(terms.permits), json!(terms.also));
        let body = format!(
            r#"{{"ttl_ms":{ttl_ms},"wait_ms":{wait_ms},"mode":"{mode}","permits":{permits},"also":{also},"min_hold_ms":{}}}"#,
            terms.min_hold_ms
        );
        match self.post(name, "acquire", body).await? {
            (StatusCode::OK, body) => {
                let Granted { lease, token } = serde_json::from_slice(&body)?;
                Ok((lease, Some(token)))
            }
            (status, body) => bail!("{status}: {}", String::from_utf8_lossy(&body)),
        }
    }

    async fn release(&mut self, Order { name, also, .. }: &Order, lease: String) -> Result<Release> {
        match self.post(name, "release", json!({ "lease": lease, "also": also }).to_string()).await? {
            (StatusCode::OK, _) => Ok(Release::Done),
            (StatusCode::GONE, _) => Ok(Release::Lost),
            (status, body) => bail!("{status}: {}", String::from_utf8_lossy(&body)),
        }
    }
}
