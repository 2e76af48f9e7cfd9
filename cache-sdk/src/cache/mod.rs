//! A typed cache in two tiers: this process's memory, and lockd.

mod breaker;
mod builder;
mod error;
mod flight;
mod guard;
mod invalidating;
mod link;
mod loading;
mod namespace;
mod protection;
mod resolve;
mod stats;
mod tier;

use std::{
    cell::Cell,
    collections::HashMap,
    fmt::{self, Display, Write},
    hash::Hash,
    sync::Arc,
};

use tokio::sync::oneshot;

pub(crate) use self::link::CacheLink;
use self::resolve::{Core, Kept, Want};
pub use self::{
    builder::CacheBuilder,
    error::LoadError,
    guard::{GuardBuild, GuardState},
    stats::CacheStats,
};
use crate::Error;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Cache-aside for one namespace. Clones are cheap, and share everything.
///
/// However many callers in however many processes miss a key, one of them loads it. With lockd away, reads go to
/// the loader, within this process's limit on loads.
///
/// ```no_run
/// # async fn name_in_database(_: u64) -> Result<Option<String>, std::io::Error> { Ok(None) }
/// # async fn example(client: cache_sdk::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let names = client.cache::<String>("user-name").build();
/// let name = names.get_or_load(42, || name_in_database(42)).await?;
/// names.invalidate(42).await?;
/// # Ok(()) }
/// ```
pub struct Cache<T>(Arc<Core<T>>);

/// What [`Cache::get_or_fall_back`] gives.
#[derive(Debug)]
pub struct Served<T> {
    /// None if the database has no such row.
    pub value: Option<Arc<T>>,
    /// Set if the value is only a fallback, to why there is nothing better.
    pub fallback: Option<LoadError>,
}

fn failure(cause: impl Into<BoxError>) -> LoadError {
    LoadError::Loader(cause.into().into())
}

/// Spells a key without allocating.
#[inline]
fn spelt<R>(key: &impl Display, work: impl FnOnce(&str) -> R) -> R {
    thread_local! {
        static TEXT: Cell<String> = const { Cell::new(String::new()) };
    }
    let mut text = TEXT.take();
    text.clear();
    let _ = write!(text, "{key}");
    let result = work(&text);
    TEXT.set(text);
    result
}

impl<T: Send + Sync + 'static> Cache<T> {
    /// Gives the key's value, or `None` if the database has no such row. A key is the text that it displays as.
    ///
    /// `loader` runs only if no tier has the key and nobody else is loading it. It runs on a task of its own, to its
    /// end, even if this call is cancelled.
    pub async fn get_or_load<F, E>(
        &self,
        key: impl Display,
        loader: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Option<Arc<T>>, LoadError>
    where
        F: Future<Output = Result<Option<T>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.get_or_load_tagged(key, [""; 0], loader).await
    }

    /// As [`Self::get_or_load`]. What it loads is also invalidated with any of `tags`, of which there may be 16.
    pub async fn get_or_load_tagged<F, E>(
        &self,
        key: impl Display,
        tags: impl IntoIterator<Item: Display>,
        loader: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Option<Arc<T>>, LoadError>
    where
        F: Future<Output = Result<Option<T>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let key = match spelt(&key, |key| self.0.local_hit(key).ok_or_else(|| Arc::from(key))) {
            Ok(found) => return Ok(found),
            Err(key) => key,
        };
        let want = Want::new(key, tags.into_iter().map(|tag| tag.to_string()).collect())?;
        Box::pin(self.0.fly(want, move || async move { loader().await.map_err(failure) })).await
    }

    /// As [`Self::get_or_load`]. If the load fails or is refused, it gives the last value that this process has had,
    /// unless that is known to be invalidated, or else `default`'s. A fallback is marked, and never cached.
    pub async fn get_or_fall_back<F, E>(
        &self,
        key: impl Display,
        loader: impl FnOnce() -> F + Send + 'static,
        default: impl FnOnce() -> Option<T>,
    ) -> Result<Served<T>, LoadError>
    where
        F: Future<Output = Result<Option<T>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let cause = match self.get_or_load(&key, loader).await {
            Ok(value) => return Ok(Served { value, fallback: None }),
            Err(cause @ LoadError::Call(_)) => return Err(cause),
            Err(cause) => cause,
        };
        let last = |kept: &Kept<T>| (!self.0.namespace.has_revoked(&kept.basis)).then(|| kept.value.clone());
        let known = spelt(&key, |key| self.0.local.as_ref()?.get(key, last));
        match known.or_else(|| default().map(|value| Some(Arc::new(value)))) {
            Some(value) => Ok(Served { value, fallback: Some(cause) }),
            None => Err(cause),
        }
    }

    /// Gives the values of many keys, and leaves out those that the database does not have. It also warms a cache.
    ///
    /// `loader` gets all the misses at once, and returns those that it finds. It is called again only for keys that
    /// another caller was loading, and has failed to.
    pub async fn get_or_load_many<K, F, E>(
        &self,
        keys: impl IntoIterator<Item = K>,
        loader: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Result<HashMap<K, Arc<T>>, LoadError>
    where
        K: Display + Clone + Eq + Hash + Send + Sync + 'static,
        F: Future<Output = Result<HashMap<K, T>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let (mut found, mut misses) = (HashMap::new(), HashMap::new());
        for key in keys {
            match spelt(&key, |text| self.0.local_hit(text).ok_or_else(|| Arc::<str>::from(text))) {
                Ok(value) => found.extend(value.map(|value| (key, value))),
                Err(text) => drop(misses.insert(key, Want::new(text, Vec::new())?)),
            }
        }
        if misses.is_empty() {
            return Ok(found);
        }
        let (keys, wants): (Vec<K>, Vec<_>) = misses.into_iter().unzip();
        let (core, all, (answer, answered)) = (self.0.clone(), keys.clone(), oneshot::channel());
        self.0.link.runtime.spawn(async move {
            let load = |positions: Vec<usize>| {
                let keys: Vec<K> = positions.into_iter().map(|at| all[at].clone()).collect();
                let loading = loader(keys.clone());
                async move {
                    let mut rows = loading.await.map_err(failure)?;
                    Ok(keys.iter().map(|key| rows.remove(key)).collect())
                }
            };
            core.resolve(wants, load, || {}, |values| drop(answer.send(values))).await;
        });
        let values = answered.await.map_err(|_| Error::Stopped)??;
        found.extend(keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?))));
        Ok(found)
    }

    /// What this cache has done in this process.
    pub fn stats(&self) -> CacheStats {
        self.0.counters.read(self.0.protection.breaker.is_open())
    }
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Cache<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("namespace", &self.0.settings.namespace).finish_non_exhaustive()
    }
}
