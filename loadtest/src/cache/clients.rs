//! The ways of caching that are compared. Each value is its row's version, padded to 100 bytes of JSON.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use redis::{AsyncCommands, aio::MultiplexedConnection};

use super::database::Database;
use crate::servers::Redis;

const TTL: Duration = Duration::from_secs(3600);
const PADDING: usize = 93;

type Value = (u64, String);

#[derive(Clone)]
pub enum Server {
    Lockd(Vec<String>),
    /// `GET`, load and `SET`; and `DEL` after a write.
    Redis(SocketAddr),
}

#[derive(Clone)]
pub enum Client {
    Lockd(cache_sdk::Cache<Value>),
    Redis(MultiplexedConnection, Option<moka::sync::Cache<usize, Arc<Value>>>),
}

impl Server {
    /// Client `number` begins with that endpoint, and knows them all.
    pub async fn connect(&self, number: usize, namespace: &str, has_local_tier: bool) -> Result<Client> {
        Ok(match self {
            Self::Lockd(endpoints) => {
                let endpoints = endpoints.iter().cycle().skip(number).take(endpoints.len());
                let cache = cache_sdk::Client::connect(endpoints).await?.cache(namespace).ttl(TTL);
                Client::Lockd(if has_local_tier { cache } else { cache.local_bytes(0) }.build())
            }
            Self::Redis(address) => {
                let local = has_local_tier.then(|| moka::sync::Cache::builder().time_to_live(TTL).build());
                Client::Redis(Redis::connect(*address).await?, local)
            }
        })
    }
}

async fn load(database: &Database, key: usize) -> Value {
    (database.query(key).await, "x".repeat(PADDING))
}

impl Client {
    #[inline]
    pub async fn read(&mut self, database: &Arc<Database>, key: usize) -> Result<u64> {
        match self {
            Self::Lockd(cache) => {
                let database = database.clone();
                let loader = async move || Ok::<_, Infallible>(Some(load(&database, key).await));
                Ok(cache.get_or_load(key, loader).await?.context("a row that exists was called absent")?.0)
            }
            Self::Redis(connection, local) => {
                if let Some(value) = local.as_ref().and_then(|local| local.get(&key)) {
                    return Ok(value.0);
                }
                let value: Value = match connection.get::<_, Option<Vec<u8>>>(key).await? {
                    Some(bytes) => serde_json::from_slice(&bytes)?,
                    None => {
                        let value = load(database, key).await;
                        connection
                            .set_ex::<_, _, ()>(key, serde_json::to_vec(&value)?, TTL.as_secs())
                            .await?;
                        value
                    }
                };
                let version = value.0;
                local.iter().zip([value]).for_each(|(local, value)| local.insert(key, Arc::new(value)));
                Ok(version)
            }
        }
    }

    pub async fn invalidate(&mut self, key: usize) -> Result<()> {
        match self {
            Self::Lockd(cache) => cache.invalidate(key).await?,
            Self::Redis(connection, local) => {
                connection.del::<_, ()>(key).await?;
                local.iter().for_each(|local| local.invalidate(&key));
            }
        }
        Ok(())
    }
}
