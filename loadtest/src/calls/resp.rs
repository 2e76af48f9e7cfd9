//! Through RESP, on the primary. It has no claims, so a fill is a plain `SET`: the least that the cache could cost.

use anyhow::{Context, Result};
use lockd::testing::{Cluster, poll_until};
use redis::{Pipeline, aio::MultiplexedConnection, cmd};

use super::work::Call;
use crate::servers::Redis;

pub struct Resp(MultiplexedConnection);

impl Resp {
    /// Waits for a node that takes writes.
    pub async fn connect(cluster: &Cluster) -> Result<Self> {
        let mut nodes = (0..3).cycle();
        let primary = async || {
            let mut connection = Redis::connect(cluster.resp(nodes.next()?)).await.ok()?;
            let replicas: (usize,) = Pipeline::new()
                .set("probe", 1)
                .ignore()
                .cmd("WAIT")
                .arg((2, 100))
                .query_async(&mut connection)
                .await
                .ok()?;
            (replicas == (2,)).then_some(Self(connection))
        };
        poll_until(primary).await.context("no store became a primary with two replicas")
    }

    pub async fn make(&mut self, call: &Call) -> Result<Option<usize>> {
        Ok(Some(match call {
            Call::WriteFenced(value) => {
                cmd("FENCEDSET").arg(("key", 1, &value[..])).exec_async(&mut self.0).await.map(|()| 1)?
            }
            Call::Fill(keys, value) => {
                let mut pipeline = Pipeline::with_capacity(keys.len());
                keys.iter().for_each(|key| _ = pipeline.cmd("SET").arg((key, &value[..], "NX", "EX", 300)));
                pipeline.query_async::<Vec<bool>>(&mut self.0).await?.into_iter().map(usize::from).sum()
            }
            Call::Read(keys, _) => {
                let values: Vec<Vec<u8>> = cmd("MGET").arg(keys).query_async(&mut self.0).await?;
                values.iter().map(Vec::len).sum()
            }
            Call::Invalidate(keys) => cmd("DEL").arg(keys).query_async(&mut self.0).await?,
            Call::Cycle(_) | Call::List(_) | Call::BuildGuard(_) => return Ok(None),
        }))
    }
}
