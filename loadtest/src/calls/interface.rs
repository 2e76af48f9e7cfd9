//! The ways in which users reach lockd.

use anyhow::Result;
use lockd::testing::Cluster;

use super::{cli::Cli, grpc::Grpc, http, resp::Resp, sdk::Sdk, work::Call};
use crate::{http::Http, locks::clients::HttpLocker};

pub enum Interface {
    Sdk(Sdk),
    Grpc(Box<Grpc>),
    Http(HttpLocker),
    Resp(Resp),
    Cli(Cli),
}

impl Interface {
    pub async fn all(cluster: &Cluster) -> Result<Vec<Self>> {
        let endpoints = cluster.endpoints();
        Ok(vec![
            Self::Sdk(Sdk::connect(&endpoints).await?),
            Self::Grpc(Box::new(Grpc::connect(&endpoints)?)),
            Self::Http(HttpLocker(Http::new(&endpoints)?)),
            Self::Resp(Resp::connect(cluster).await?),
            Self::Cli(Cli { endpoints: endpoints.join(","), wants_json: false }),
            Self::Cli(Cli { endpoints: endpoints.join(","), wants_json: true }),
        ])
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Sdk(_) => "SDK",
            Self::Grpc(_) => "gRPC",
            Self::Http(_) => "HTTP",
            Self::Resp(_) => "RESP",
            Self::Cli(Cli { wants_json: false, .. }) => "CLI",
            Self::Cli(_) => "CLI --json",
        }
    }

    /// Gives what [`Call::expected`] is to be compared with, or nothing if the interface has no such call.
    pub async fn make(&mut self, call: &Call) -> Result<Option<usize>> {
        match self {
            Self::Sdk(sdk) => sdk.make(call).await.map(Some),
            Self::Grpc(grpc) => grpc.make(call).await.map(Some),
            Self::Http(locker) => http::make(locker, call).await,
            Self::Resp(resp) => resp.make(call).await,
            Self::Cli(cli) => cli.make(call).await,
        }
    }
}
