//! Plain HTTP and gRPC calls to a node, as a program without the SDK makes them.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{Request, header::HOST, request::Builder};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use lockd::testing::{Cluster, PATIENCE, eventually};
use lockd_proto::v1::{StatusReply, StatusRequest, locks_client::LocksClient, voter::State};
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};
use tonic::transport::{Channel, Endpoint};

pub const LOCKD: &str = env!("CARGO_BIN_EXE_lockd");

/// A TTL or a wait that no test outlasts.
pub const LONG_MS: u64 = 600_000;

/// Starts nodes, and waits until each has heard every voter vote, so that any one may then fail.
pub async fn formed(nodes: usize) -> Cluster {
    let cluster = Cluster::start(LOCKD, nodes).await;
    all_vote(&cluster).await;
    cluster
}

pub async fn all_vote(cluster: &Cluster) {
    for node in 0..cluster.endpoints().len() {
        let votes = |status: &StatusReply| status.voters.iter().all(|voter| voter.state() == State::Voting);
        status_shows(cluster.grpc(node), "every voter votes", votes).await;
    }
}

/// Waits until a node's status passes `test`.
pub async fn status_shows(grpc: SocketAddr, what: &str, test: impl Fn(&StatusReply) -> bool) {
    let status = async || stub(grpc).status(StatusRequest {}).await;
    eventually(what, async || status().await.is_ok_and(|status| test(status.get_ref()))).await;
}

pub fn channel(grpc: SocketAddr) -> Channel {
    Endpoint::from_shared(format!("http://{grpc}")).unwrap().timeout(PATIENCE).connect_lazy()
}

pub fn stub(grpc: SocketAddr) -> LocksClient<Channel> {
    LocksClient::new(channel(grpc))
}

/// A node's HTTP port. Each request has a connection of its own, which closes if the call is dropped.
#[derive(Clone, Copy)]
pub struct Http(pub SocketAddr);

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub body: Value,
}

#[derive(Debug)]
pub struct Grant {
    pub lease: String,
    pub token: u64,
    pub valid: Duration,
}

impl Http {
    pub async fn try_send(self, request: Builder, body: &str) -> anyhow::Result<Answer> {
        let mut request = request.body(Full::new(Bytes::from(body.to_owned())))?;
        request.headers_mut().entry(HOST).or_insert(self.0.to_string().try_into()?);
        let stream = TokioIo::new(TcpStream::connect(self.0).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let (head, body) = timeout(PATIENCE, sender.send_request(request)).await??.into_parts();
        let body = body.collect().await?.to_bytes();
        let body = if head.status == 204 { Value::Null } else { serde_json::from_slice(&body)? };
        Ok(Answer { status: head.status.as_u16(), body })
    }

    pub async fn send(self, request: Builder, body: &str) -> Answer {
        self.try_send(request, body).await.unwrap()
    }

    pub async fn get(self, path: &str) -> Answer {
        self.send(Request::get(path), "").await
    }

    pub async fn post(self, path: &str, body: &str) -> Answer {
        self.send(Request::post(path), body).await
    }

    /// Whether it listens and can grant locks.
    pub async fn is_ready(self) -> bool {
        self.try_send(Request::get("/readyz"), "").await.is_ok_and(|answer| answer.status == 200)
    }

    pub async fn acquire(self, name: &str, body: Value) -> Answer {
        self.post(&format!("{}/acquire", path(name)), &body.to_string()).await
    }

    /// Takes a lock that is free, or about to be, for longer than the test.
    pub async fn take(self, name: &str) -> Grant {
        self.acquire(name, json!({ "ttl_ms": LONG_MS, "wait_ms": LONG_MS })).await.granted()
    }

    pub async fn renew(self, name: &str, grant: &Grant) -> Answer {
        self.post(&format!("{}/renew", path(name)), &json!({ "lease": grant.lease }).to_string()).await
    }

    pub async fn release(self, name: &str, grant: &Grant) -> Answer {
        self.post(&format!("{}/release", path(name)), &json!({ "lease": grant.lease }).to_string()).await
    }

    pub async fn inspect(self, name: &str) -> Value {
        self.get(&path(name)).await.ok()
    }

    /// Asserts that a rival is refused, and is told of this grant.
    pub async fn assert_held(self, name: &str, grant: &Grant) {
        let refusal = self.acquire(name, json!({})).await.refused(409, "held", "held");
        assert_eq!(refusal["holders"][0]["token"], grant.token, "{refusal}");
    }

    /// Waits until the queue for `name` is exactly these owners.
    pub async fn queue_becomes(self, name: &str, owners: &[&str]) {
        let queue: Value = owners.iter().map(|owner| json!({ "owner": owner })).collect();
        eventually(&format!("the queue is {owners:?}"), async || {
            self.inspect(name).await["waiters"] == queue
        })
        .await;
    }
}

impl Answer {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn granted(self) -> Grant {
        let body = self.ok();
        Grant {
            lease: body["lease"].as_str().unwrap().into(),
            token: body["token"].as_u64().unwrap(),
            valid: Duration::from_millis(body["valid_ms"].as_u64().unwrap()),
        }
    }

    /// Asserts the status and the error code, and that the message names `cause`.
    #[track_caller]
    pub fn refused(self, status: u16, error: &str, cause: &str) -> Value {
        assert_eq!((self.status, self.body["error"].as_str()), (status, Some(error)), "{}", self.body);
        assert!(self.body["message"].as_str().unwrap().contains(cause), "{cause:?} is not in {}", self.body);
        self.body
    }
}

fn path(name: &str) -> String {
    format!("/v1/locks/{}", percent_encoded(name))
}

pub fn percent_encoded(text: &str) -> String {
    let encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") }
    };
    text.bytes().map(encode).collect()
}
