//! A kept-alive HTTP/1.1 connection to lockd.

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

/// Calls the first of its nodes, and moves to the next after an error.
pub struct Http {
    hosts: Vec<String>,
    connection: Option<SendRequest<Full<Bytes>>>,
}

impl Http {
    /// `endpoints` are gRPC addresses. A node serves HTTP on the next port.
    pub fn new(endpoints: &[String]) -> Result<Self> {
        let next_port = |endpoint: &str| {
            let (host, port) = endpoint.rsplit_once(':')?;
            Some(format!("{host}:{}", port.parse::<u16>().ok()?.checked_add(1)?))
        };
        let hosts = endpoints.iter().map(|endpoint| {
            next_port(endpoint).with_context(|| format!("no HTTP port follows the endpoint {endpoint:?}"))
        });
        Ok(Self { hosts: hosts.collect::<Result<_>>()?, connection: None })
    }

    pub async fn send(&mut self, method: Method, path: String, body: Bytes) -> Result<(StatusCode, Bytes)> {
        let request = Request::builder().method(method).uri(path).header(header::HOST, &self.hosts[0]);
        let request = request.body(body.into())?;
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
