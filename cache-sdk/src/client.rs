//! The handle through which a process uses lockd.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use lockd_proto::v1::{InspectRequest, ListRequest};
use tokio::{runtime::Handle, time::timeout};
use uuid::Uuid;

use crate::{
    Error, LockInfo, LockRequest, Status,
    cache::CacheLink,
    connection::{self, Credentials, Endpoint, Link, best_status, probe},
    machine::{Machine, PATIENCE, State},
};

/// How long connecting waits for an endpoint to name its deployment. A slower one is checked when used.
const PROBE: Duration = Duration::from_millis(500);

/// A connection to one deployment of lockd. Clones are cheap and share one stream, so make one per process.
///
/// It talks to one node at a time, and moves to the next by itself when that one fails. Its background
/// task, which also renews the leases, runs on the tokio runtime on which it was connected.
#[derive(Clone)]
pub struct Client {
    pub(crate) link: Arc<Link>,
    pub(crate) owner: Arc<str>,
    /// It is started with the first cache.
    caches: Arc<OnceLock<Arc<CacheLink>>>,
    runtime: Handle,
}

/// The settings of a [`Client`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    endpoints: Vec<String>,
    owner: Option<String>,
    credentials: Credentials,
}

impl ClientBuilder {
    /// Adds nodes, each as `HOST:PORT`. They are tried in this order.
    pub fn endpoints(mut self, endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.endpoints.extend(endpoints.into_iter().map(|endpoint| endpoint.as_ref().to_owned()));
        self
    }

    /// Sets the label that others see on this client's leases. The default is `host:pid`.
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.owner = Some(owner.into());
        self
    }

    /// Sets the bearer token. Spaces and line ends around it, as a file has them, do not count.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.credentials.token = Some(token.into());
        self
    }

    /// Turns TLS on, and trusts the authorities in this PEM text. Without it, an endpoint that begins with `https://`
    /// has TLS, and the system's are trusted.
    pub fn ca_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.credentials.authority = Some(pem.into());
        self
    }

    /// Makes the client, as [`Client::connect`] does.
    pub async fn connect(self) -> Result<Client, Error> {
        let endpoints = self
            .endpoints
            .iter()
            .map(|text| Endpoint::parse(text, &self.credentials))
            .collect::<Result<Vec<_>, _>>()?;
        if endpoints.is_empty() {
            return Err(Error::Endpoint(
                "no endpoint was given; name at least one node as HOST:PORT".to_owned(),
            ));
        }
        let best = best_status(probe(&endpoints, PROBE).await?);
        if let Err(denied @ Error::Denied(_)) = best {
            return Err(denied);
        }

        let now = connection::now();
        let names = endpoints.iter().map(|endpoint| endpoint.name.clone()).collect();
        let mut machine = Machine::new(now, names, || Uuid::new_v4().as_u128());
        if let Ok((endpoint, Status { deployment: Some(deployment), .. })) = best {
            machine = machine.starting_at(now, endpoint, deployment);
        }
        let owner = self.owner.unwrap_or_else(default_owner).into();
        Ok(Client {
            link: Arc::new(Link::start(machine, endpoints)),
            owner,
            caches: Arc::default(),
            runtime: Handle::current(),
        })
    }
}

impl Client {
    /// Connects to the nodes of one deployment, each given as `HOST:PORT`.
    ///
    /// This succeeds while lockd is down, and the client keeps trying.
    ///
    /// # Errors
    /// [`Error::Endpoint`], [`Error::MixedDeployments`], or [`Error::Denied`] if a node wants another token.
    pub async fn connect(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        Self::builder().endpoints(endpoints).connect().await
    }

    /// Starts a client with other than the default settings.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// The label that others see on this client's leases.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// Prepares to take the lock `name`, of 1 to 1,024 bytes.
    pub fn lock(&self, name: impl Into<String>) -> LockRequest {
        LockRequest::new(self, name.into())
    }

    pub(crate) fn cache_link(&self) -> Arc<CacheLink> {
        let start = || Arc::new(CacheLink::start(self.link.endpoints.to_vec(), self.runtime.clone()));
        self.caches.get_or_init(start).clone()
    }

    /// Says who holds a lock and who waits for it.
    pub async fn inspect(&self, name: impl Into<String>) -> Result<LockInfo, Error> {
        let request = &InspectRequest { name: name.into() };
        Ok(self.link.read(|mut stub| async move { stub.inspect(request.clone()).await }).await?.into())
    }

    /// Lists the locks in use whose names start with `prefix`, in name order. It is not a snapshot.
    pub async fn list(&self, prefix: impl Into<String>) -> Result<Vec<LockInfo>, Error> {
        let mut next = ListRequest { prefix: prefix.into(), cursor: String::new() };
        let mut locks = Vec::new();
        loop {
            let request = &next;
            let page = self.link.read(|mut stub| async move { stub.list(request.clone()).await }).await?;
            locks.extend(page.locks.into_iter().map(LockInfo::from));
            if page.next_cursor.is_empty() {
                return Ok(locks);
            }
            next.cursor = page.next_cursor;
        }
    }

    /// Describes the first node that can grant locks or, if none can, one that answers.
    pub async fn status(&self) -> Result<Status, Error> {
        Ok(best_status(probe(&self.link.endpoints, PATIENCE).await?)?.1)
    }

    /// Waits until the guards that were dropped and the acquires that were cancelled before this call have
    /// let go of their locks. Call it before the process exits, or those locks may stay held for their TTL.
    ///
    /// # Errors
    /// [`Error::Unavailable`] after about 2 s. The client goes on trying.
    pub async fn flush(&self) -> Result<(), Error> {
        let settled = async {
            for handle in self.link.with(|core, _| core.machine.releasing()) {
                self.link.watch(handle, |state| (state != State::Releasing).then_some(())).await;
            }
        };
        timeout(PATIENCE, settled).await.map_err(|_| self.link.with(|core, _| core.machine.unavailable()))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoints: Vec<_> = self.link.endpoints.iter().map(|endpoint| &endpoint.name).collect();
        f.debug_struct("Client").field("endpoints", &endpoints).field("owner", &self.owner).finish()
    }
}

fn default_owner() -> String {
    format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id())
}
