//! Finds and starts etcd, and calls the few methods of its API that the comparisons need.
//!
//! The messages are declared here, with only the fields in use, because etcd's client crate needs `protoc`.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result};
use http::uri::PathAndQuery;
use lockd::testing::{Ports, poll_until};
use prost::Message;
use tonic::{Request, Status, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;

use super::{PeerNode, channel, on_path};

/// An installed etcd.
#[derive(Clone)]
pub struct Etcd {
    program: PathBuf,
    /// Such as "etcd 3.4.23".
    pub name: String,
}

impl Etcd {
    /// The first on PATH.
    pub fn find() -> Option<Self> {
        on_path("etcd").into_iter().find_map(|(program, banner)| {
            let version = banner.lines().next()?.strip_prefix("etcd Version: ")?;
            Some(Self { program, name: format!("etcd {version}") })
        })
    }

    /// Starts one cluster with the default settings. The leader comes first.
    pub async fn start(&self, nodes: usize) -> Result<Vec<PeerNode>> {
        let ports = (0..nodes).map(|_| Ports::reserve()).collect::<Result<Vec<_>, _>>()?;
        let url = |ports: &Ports, offset| format!("http://{}", ports.address(offset));
        let members: Vec<_> =
            ports.iter().zip(0..).map(|(ports, n)| format!("n{n}={}", url(ports, 1))).collect();
        let spawn = |(ports, n): (Ports, usize)| {
            let (client, peer) = (url(&ports, 0), url(&ports, 1));
            let mut command = Command::new(&self.program);
            command.args(["--name", &format!("n{n}"), "--initial-cluster", &members.join(",")]);
            command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
            command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
            command.args(["--logger", "zap", "--log-level", "error"]);
            PeerNode::spawn(command, ports)
        };
        let mut started = ports.into_iter().zip(0..).map(spawn).collect::<Result<Vec<_>>>()?;

        let mut clients = Vec::new();
        for node in &mut started {
            let client = EtcdClient(channel(&node.address().to_string())?);
            let ready = node.process.ready(async || client.status().await.is_ok_and(|it| it.leader != 0));
            ready.await.with_context(|| format!("cannot start {}", self.name))?;
            clients.push(client);
        }
        let leader = poll_until(async || {
            for (node, client) in clients.iter().enumerate() {
                let status = client.status().await.ok()?;
                if status.header?.member_id == status.leader {
                    return Some(node);
                }
            }
            None
        });
        started.swap(0, leader.await.context("etcd elected no leader")?);
        Ok(started)
    }
}

/// A connection to one member.
#[derive(Clone)]
pub struct EtcdClient(pub Channel);

impl EtcdClient {
    /// Returns the new lease's id.
    pub async fn grant_lease(&self, ttl_s: i64) -> Result<i64, Status> {
        let reply: LeaseGrantReply =
            self.call("/etcdserverpb.Lease/LeaseGrant", LeaseGrant { ttl_s }).await?;
        Ok(reply.id)
    }

    /// Waits for the lock. Returns its key, and the revision at which it was held, which is a fencing token.
    pub async fn lock(&self, name: &str, lease: i64) -> Result<(Vec<u8>, u64), Status> {
        let reply: LockReply = self.call("/v3lockpb.Lock/Lock", Lock { name: name.into(), lease }).await?;
        Ok((reply.key, reply.header.unwrap_or_default().revision))
    }

    pub async fn unlock(&self, key: Vec<u8>) -> Result<(), Status> {
        self.call("/v3lockpb.Lock/Unlock", Unlock { key }).await
    }

    async fn status(&self) -> Result<StatusReply, Status> {
        self.call("/etcdserverpb.Maintenance/Status", ()).await
    }

    async fn call<R: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<R, Status> {
        let mut grpc = Grpc::new(self.0.clone());
        grpc.ready().await.map_err(|cause| Status::unavailable(cause.to_string()))?;
        let path = PathAndQuery::from_static(method);
        Ok(grpc.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
    }
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member_id: u64,
    #[prost(uint64, tag = "3")]
    revision: u64,
}

#[derive(Message)]
struct StatusReply {
    #[prost(message, tag = "1")]
    header: Option<Header>,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message)]
struct LeaseGrant {
    #[prost(int64, tag = "1")]
    ttl_s: i64,
}

#[derive(Message)]
struct LeaseGrantReply {
    #[prost(int64, tag = "2")]
    id: i64,
}

#[derive(Message)]
struct Lock {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, tag = "2")]
    lease: i64,
}

#[derive(Message)]
struct LockReply {
    #[prost(message, tag = "1")]
    header: Option<Header>,
    #[prost(bytes, tag = "2")]
    key: Vec<u8>,
}

#[derive(Message)]
struct Unlock {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
}
