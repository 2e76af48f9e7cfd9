//! What gRPC and HTTP share on the way in: connections, tokens, trace ids and the limit on streams.
//!
//! The two servers get no handle but through a [`Visitor`], so no route can forget to check one.

mod listener;
mod reception;

use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use lockd_store::sentinel::{NodeState, Observer};
use tokio::sync::{Semaphore, watch};

pub use self::{
    listener::{Connection, Listener, Peer},
    reception::{Reception, Welcome},
};
use crate::{
    access::{Tokens, Visitor},
    cache::Cache,
    config::Limits,
    locks::{Error, Health, Locks},
    metrics::Traffic,
};

#[derive(Clone)]
pub struct Gateway(Arc<Parts>);

struct Parts {
    locks: Locks,
    cache: Cache,
    stores: Option<Observer>,
    tokens: Tokens,
    limits: Limits,
    connections: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    traffic: Traffic,
}

impl Gateway {
    pub fn new(locks: Locks, cache: Cache, stores: Option<Observer>, tokens: Tokens, limits: Limits) -> Self {
        let [connections, streams] =
            [limits.connections, limits.streams].map(|most| Arc::new(Semaphore::new(most)));
        Self(Arc::new(Parts {
            locks,
            cache,
            stores,
            tokens,
            limits,
            connections,
            streams,
            traffic: Traffic::default(),
        }))
    }

    pub fn locks(&self, visitor: &Visitor) -> Locks {
        self.0.locks.for_visitor(visitor.clone())
    }

    pub fn cache(&self, visitor: &Visitor) -> Cache {
        self.0.cache.with_pass(visitor.pass.clone())
    }

    /// Probes need no token.
    pub fn health(&self) -> watch::Receiver<Health> {
        self.0.locks.health()
    }

    pub fn stores(&self) -> Vec<NodeState> {
        self.0.stores.as_ref().map(Observer::nodes).unwrap_or_default()
    }

    pub fn traffic(&self) -> &Traffic {
        &self.0.traffic
    }

    /// How many connections and streams are open.
    pub fn load(&self) -> [usize; 2] {
        let Parts { limits, connections, streams, .. } = &*self.0;
        [limits.connections - connections.available_permits(), limits.streams - streams.available_permits()]
    }

    /// Counts a stream of replies against the limit for as long as it lives.
    pub fn admit<S: Stream>(&self, stream: S) -> Result<impl Stream<Item = S::Item> + use<S>, Error> {
        let most = self.0.limits.streams;
        let full =
            |_| Error::Limit(format!("this node has {most} streams open, which is its limit (max-streams)"));
        let place = self.0.streams.clone().try_acquire_owned().map_err(full)?;
        Ok(stream.inspect(move |_| _ = &place))
    }
}
