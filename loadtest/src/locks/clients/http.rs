//! lockd through HTTP/1.1, on a kept-alive connection for each task.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpStream;

use super::{Locker, Order, Release, TTL, WAIT};
use crate::locks::checker::Role;

/// Calls the first of its nodes, and moves to the next after an error.
pub struct HttpLocker {
    hosts: Vec<String>,
    connection: Option<SendRequest<Full<Bytes>>>,
}

#[derive(Deserialize)]
struct Granted {
    lease: String,
    token: u64,
}

impl HttpLocker {
    /// `endpoints` are gRPC addresses. A node serves HTTP on the next port.
    pub fn connect(endpoints: &[String], tasks: usize) -> Result<Vec<Self>> {
        let next_port = |endpoint: &str| {
            let (host, port) = endpoint.rsplit_once(':')?;
            Some(format!("{host}:{}", port.parse::<u16>().ok()?.checked_add(1)?))
        };
        let hosts = endpoints.iter().map(|endpoint| {
            next_port(endpoint).with_context(|| format!("no HTTP port follows the endpoint {endpoint:?}"))
        });
        let hosts = hosts.collect::<Result<Vec<_>>>()?;
        Ok((0..tasks).map(|_| Self { hosts: hosts.clone(), connection: None }).collect())
    }

    async fn post(&mut self, name: &str, action: &str, body: String) -> Result<(StatusCode, Bytes)> {
        let request = Request::post(format!("/v1/locks/{name}/{action}"))
            .header(header::HOST, &self.hosts[0])
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.into())?;
        self.exchange(request).await.inspect_err(|_| self.hosts.rotate_left(1))
    }

    async fn exchange(&mut self, request: Request<Full<Bytes>>) -> Result<(StatusCode, Bytes)> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => open(&self.hosts[0]).await?,
        };
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        self.connection = Some(connection);
        Ok((head.status, body))
    }
}

async fn open(host: &str) -> Result<SendRequest<Full<Bytes>>> {
    let stream = TcpStream::connect(host).await.with_context(|| format!("cannot connect to {host}"))?;
    stream.set_nodelay(true)?;
    let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(connection)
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
