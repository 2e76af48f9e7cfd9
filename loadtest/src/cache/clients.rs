//! The ways of caching that are compared. Each value is its row's version, padded to 100 bytes of JSON.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use redis::{AsyncCommands, aio::MultiplexedConnection};

use super::database::Database;
use crate::{locks::clients::preference, servers::Redis};

const PADDING: usize = 93;

pub type Value = (u64, String);

#[derive(Clone)]
pub enum Server {
    Lockd(Vec<String>),
    /// `GET`, load and `SET`; and `DEL` after a write. A read that Redis fails goes to the database.
    Redis(SocketAddr),
}

#[derive(Clone)]
pub enum Client {
    Lockd(cache_sdk::Cache<Value>),
    Redis(MultiplexedConnection, Option<moka::sync::Cache<usize, Arc<Value>>>, Duration),
}

impl Server {
    /// Client `number` begins with that endpoint, and knows them all.
    pub async fn connect(
        self,
        number: usize,
        namespace: String,
        has_local_tier: bool,
        ttl: Duration,
    ) -> Result<Client> {
        Ok(match self {
            Self::Lockd(endpoints) => {
                let endpoints = preference(&endpoints, number);
                let cache = cache_sdk::Client::connect(endpoints).await?.cache(namespace).ttl(ttl);
                Client::Lockd(if has_local_tier { cache } else { cache.local_bytes(0) }.build())
            }
            Self::Redis(address) => {
                let local = has_local_tier.then(|| moka::sync::Cache::builder().time_to_live(ttl).build());
                Client::Redis(Redis::connect(address).await?, local, ttl)
            }
        })
    }
}

async fn load(database: &Database, key: usize) -> Option<Value> {
    Some((database.query(key).await?, "x".repeat(PADDING)))
}

impl Client {
    /// The version, if the row exists.
    #[inline]
    pub async fn read(&mut self, database: &Arc<Database>, key: usize) -> Result<Option<u64>> {
        match self {
            Self::Lockd(cache) => {
                let database = database.clone();
                let loader = async move || Ok::<_, Infallible>(load(&database, key).await);
                Ok(cache.get_or_load(key, loader).await?.map(|value| value.0))
            }
            Self::Redis(connection, local, ttl) => {
                if let Some(value) = local.as_ref().and_then(|local| local.get(&key)) {
                    return Ok(Some(value.0));
                }
                let value: Value = match connection.get::<_, Option<Vec<u8>>>(key).await {
                    Ok(Some(bytes)) => serde_json::from_slice(&bytes)?,
                    _ => {
                        let Some(value) = load(database, key).await else { return Ok(None) };
                        let (bytes, ttl_ms) = (serde_json::to_vec(&value)?, ttl.as_millis() as u64);
                        let _: Result<(), _> = connection.pset_ex(key, bytes, ttl_ms).await;
                        value
                    }
                };
                let version = value.0;
                local.iter().zip([value]).for_each(|(local, value)| local.insert(key, Arc::new(value)));
                Ok(Some(version))
            }
        }
    }

    pub async fn invalidate(&mut self, key: usize) -> Result<()> {
        match self {
            Self::Lockd(cache) => cache.invalidate(key).await?,
            Self::Redis(connection, local, _) => {
                connection.del::<_, ()>(key).await?;
                local.iter().for_each(|local| local.invalidate(&key));
            }
        }
        Ok(())
    }

    /// Only lockd has a guard.
    pub async fn guard(&self, rows: usize) -> Result<()> {
        let Self::Lockd(cache) = self else { return Ok(()) };
        Ok(cache.build_guard(rows as u64, 0.01, async || Ok::<_, Infallible>(0..rows)).await?)
    }
}
