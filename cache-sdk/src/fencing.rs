//! The resource's side of a lock: asking about a token, fenced keys, and a tower layer that refuses stale tokens.

use std::{
    collections::HashMap,
    fmt, mem,
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use lockd_proto::v1::{CheckRequest, ReadFencedRequest, WriteFencedRequest};
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tower::{BoxError, Layer, Service};

use crate::{Client, Error};

impl Client {
    /// Whether a lease with this token held the lock at some moment of this call. It may end right afterwards.
    pub async fn is_current(&self, name: impl Into<String>, token: impl Into<u64>) -> Result<bool, Error> {
        let request = &CheckRequest { name: name.into(), token: token.into() };
        Ok(self.link.read(|mut stub| async move { stub.check(request.clone()).await }).await?.current)
    }

    /// Sets a key in lockd's store, to at most 1 MiB.
    ///
    /// # Errors
    /// [`Error::Stale`] if a greater token has written the key.
    pub async fn write_fenced(
        &self,
        key: impl Into<String>,
        token: impl Into<u64>,
        value: impl Into<Vec<u8>>,
    ) -> Result<(), Error> {
        let request = WriteFencedRequest { key: key.into(), token: token.into(), value: value.into().into() };
        let reply = self.link.call_once(|mut stub| async move { stub.write_fenced(request).await }).await?;
        if reply.stale { Err(Error::Stale) } else { Ok(()) }
    }

    /// Reads what [`Self::write_fenced`] has set.
    pub async fn read_fenced(&self, key: impl Into<String>) -> Result<Option<Vec<u8>>, Error> {
        let request = &ReadFencedRequest { key: key.into() };
        let reply = self.link.read(|mut stub| async move { stub.read_fenced(request.clone()).await }).await?;
        Ok(reply.value.map(Vec::from))
    }
}

/// For each lock with requests under way, the token that they have.
type Gates = Mutex<HashMap<String, Weak<RwLock<u64>>>>;

/// Lets a request through only if its token is current, and only once those with any other token for that lock have
/// ended. So within one process no holder's work overlaps or follows its successor's. Across processes, a request can
/// still be overtaken after its check: a database needs the token in its own `UPDATE`.
///
/// A refusal is [`Error::Stale`], or why lockd could not be asked, boxed as tower's errors are.
///
/// ```no_run
/// # use tower::{ServiceBuilder, service_fn};
/// struct Write { lock: String, token: u64 }
/// # fn example(client: cache_sdk::Client) {
/// let service = ServiceBuilder::new()
///     .layer(cache_sdk::FenceLayer::new(client, |write: &Write| Some((write.lock.clone(), write.token))))
///     .service(service_fn(async |_: Write| Ok::<_, std::io::Error>(())));
/// # }
/// ```
#[derive(Clone)]
pub struct FenceLayer<F> {
    client: Client,
    find: F,
    gates: Arc<Gates>,
}

/// The service that a [`FenceLayer`] makes.
#[derive(Clone, Debug)]
pub struct Fence<S, F> {
    inner: S,
    layer: FenceLayer<F>,
}

impl<F> FenceLayer<F> {
    /// `find` gives the name of the lock that guards a request, and the request's token. A request without is refused.
    pub fn new<R>(client: Client, find: F) -> Self
    where
        F: Fn(&R) -> Option<(String, u64)>,
    {
        Self { client, find, gates: Arc::default() }
    }

    fn gate(&self, name: &str) -> Arc<RwLock<u64>> {
        let mut gates = self.gates.lock();
        gates.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            if gates.len() == gates.capacity() {
                gates.retain(|_, gate| gate.strong_count() > 0);
                let live = gates.len();
                gates.reserve(live);
            }
            let gate = Arc::default();
            gates.insert(name.into(), Arc::downgrade(&gate));
            gate
        })
    }
}

impl<S, F: Clone> Layer<S> for FenceLayer<F> {
    type Service = Fence<S, F>;

    fn layer(&self, inner: S) -> Fence<S, F> {
        Fence { inner, layer: self.clone() }
    }
}

impl<R, S, F> Service<R> for Fence<S, F>
where
    R: Send + 'static,
    S: Service<R, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    F: Fn(&R) -> Option<(String, u64)>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: R) -> Self::Future {
        let found = (self.layer.find)(&request).map(|(name, token)| (self.layer.gate(&name), name, token));
        let (client, unready) = (self.layer.client.clone(), self.inner.clone());
        let mut inner = mem::replace(&mut self.inner, unready);
        Box::pin(async move {
            let (gate, name, token) =
                found.ok_or_else(|| Error::Invalid("the request has no fencing token".into()))?;
            let _turn = match Some(gate.read().await).filter(|under_way| **under_way == token) {
                Some(turn) => turn,
                None => {
                    let mut alone = gate.write().await;
                    *alone = token;
                    alone.downgrade()
                }
            };
            if !client.is_current(name, token).await? {
                return Err(Error::Stale.into());
            }
            inner.call(request).await.map_err(Into::into)
        })
    }
}

impl<F> fmt::Debug for FenceLayer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FenceLayer").field("client", &self.client).finish_non_exhaustive()
    }
}
