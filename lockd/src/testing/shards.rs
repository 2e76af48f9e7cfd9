//! Makes and changes a cluster of stores, or of Redis servers, with the commands that `redis-cli --cluster` sends.

use std::{net::SocketAddr, ops::Range, time::Duration};

use anyhow::{Context, Result};
use lockd_store::{
    cluster::{Slot, primaries},
    failover::Address,
};
use redis::{AsyncConnectionConfig, FromRedisValue, InfoDict, aio::MultiplexedConnection};

use super::{PATIENCE, poll_until};

/// As many keys as `redis-cli` moves at once.
const BATCH: usize = 10;

struct Node {
    address: SocketAddr,
    id: String,
    connection: MultiplexedConnection,
}

impl Node {
    async fn connect(address: SocketAddr) -> Result<Self> {
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(Some(PATIENCE))
            .set_connection_timeout(Some(Duration::from_secs(5)));
        let connection = redis::Client::open(format!("redis://{address}"))?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        let node = Self { address, id: String::new(), connection };
        Ok(Self { id: node.ask("CLUSTER MYID").await?, ..node })
    }

    async fn ask<T: FromRedisValue>(&self, command: &str) -> Result<T> {
        let reply = redis::Cmd::new()
            .arg(command.split(' ').collect::<Vec<_>>())
            .query_async(&mut self.connection.clone())
            .await;
        reply.with_context(|| format!("{command} on {}", self.address))
    }
}

/// Servers that run with `cluster-enabled yes`. The first half begin as primaries, and the second as their replicas.
#[derive(Clone)]
pub struct Shards(pub Vec<SocketAddr>);

impl Shards {
    async fn connect(&self) -> Result<Vec<Node>> {
        futures_util::future::try_join_all(self.0.iter().copied().map(Node::connect)).await
    }

    /// Makes a cluster of servers that are new.
    pub async fn form(&self) -> Result<()> {
        let (nodes, count) = (self.connect().await?, self.0.len() / 2);
        for (at, node) in nodes[..count].iter().enumerate() {
            node.ask::<()>(&format!(
                "CLUSTER ADDSLOTSRANGE {} {}",
                at * Slot::COUNT / count,
                (at + 1) * Slot::COUNT / count - 1
            ))
            .await?;
        }
        let own_line: String = nodes[0].ask("CLUSTER NODES").await?;
        let bus = own_line.split(['@', ' ', ',']).nth(2).context("CLUSTER NODES names no bus")?;
        for node in &nodes[1..] {
            node.ask::<()>(&format!("CLUSTER MEET {} {} {bus}", self.0[0].ip(), self.0[0].port())).await?;
        }
        for (replica, primary) in nodes[count..].iter().zip(&nodes) {
            let follows = async || replica.ask::<()>(&format!("CLUSTER REPLICATE {}", primary.id)).await.ok();
            poll_until(follows).await.context("a node does not become a replica")?;
        }
        self.settle().await
    }

    /// Waits until every node finds all others well and knows the latest epoch, and every primary has a replica that can
    /// succeed it.
    pub async fn settle(&self) -> Result<()> {
        let is_settled = async || -> Result<bool> {
            let (mut is_settled, mut epoch) = (true, None);
            for node in self.connect().await? {
                let (cluster, replication): (InfoDict, InfoDict) =
                    (node.ask("CLUSTER INFO").await?, node.ask("INFO replication").await?);
                let (listed, has) =
                    (node.ask::<String>("CLUSTER NODES").await?, |info: &InfoDict, name, part| {
                        info.get::<String>(name).is_some_and(|it| it.contains(part))
                    });
                let known = cluster.get::<u64>("cluster_current_epoch");
                is_settled &= *epoch.get_or_insert(known) == known;
                is_settled &= has(&cluster, "cluster_state", "ok")
                    && !listed.contains("fail")
                    && 2 * listed.matches("slave").count() == self.0.len();
                is_settled &= has(&replication, "master_link_status", "up")
                    || has(&replication, "slave0", "online")
                        && replication.get("in_sync_replicas").unwrap_or(1) == 1;
            }
            Ok(is_settled)
        };
        poll_until(async || is_settled().await.unwrap_or(false).then_some(()))
            .await
            .context("the cluster does not settle")
    }

    /// Which node has a key, in the view of the node `asked`.
    pub async fn owner(&self, key: &str, asked: usize) -> Result<usize> {
        let listed: String = Node::connect(self.0[asked]).await?.ask("CLUSTER NODES").await?;
        let owner = primaries(&listed, &Address::default())
            .into_iter()
            .find(|it| it.slots.contains(Slot::of(key.as_bytes())));
        owner
            .and_then(|owner| self.0.iter().position(|it| it.port() == owner.address.port))
            .context("its slot has no owner")
    }

    /// Moves slots with their keys, while the first half of the nodes are still the primaries.
    pub async fn move_slots(&self, slots: Range<usize>, from: usize, to: usize) -> Result<()> {
        let nodes = self.connect().await?;
        let (source, target) = (&nodes[from], &nodes[to]);
        for slot in slots {
            target.ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", source.id)).await?;
            source.ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", target.id)).await?;
            loop {
                let keys: Vec<Vec<u8>> = source.ask(&format!("CLUSTER GETKEYSINSLOT {slot} {BATCH}")).await?;
                if keys.is_empty() {
                    break;
                }
                let trip =
                    (target.address.ip().to_string(), target.address.port(), "", 0, 60_000, "KEYS", keys);
                redis::cmd("MIGRATE").arg(trip).exec_async(&mut source.connection.clone()).await?;
            }
            let others = (0..nodes.len() / 2).filter(|at| ![from, to].contains(at));
            for at in [to, from].into_iter().chain(others) {
                nodes[at].ask::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", target.id)).await?;
            }
        }
        Ok(())
    }
}
