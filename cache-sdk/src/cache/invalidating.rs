//! Invalidation, and trying again when it has failed.

use std::{fmt::Display, mem, sync::Arc, time::Duration};

use lockd_proto::{
    MAX_BATCH,
    cache::{MAX_KEY_BYTES, MAX_TAG_BYTES},
    v1::{Invalidation, cache_request::Call},
};

use super::{
    Cache,
    link::{STALEST, WAVE, in_waves},
    resolve::{Core, millis},
};
use crate::Error;

const RETRY: Duration = Duration::from_millis(250);
/// When more keys and tags than this are owed, the whole namespace is invalidated instead.
const MOST_OWED: usize = 100_000;

/// The invalidations that have failed.
#[derive(Default)]
pub(super) struct Debt {
    owed: Vec<Invalidation>,
    size: usize,
    is_being_paid: bool,
}

/// Those that will be refused are kept apart, so that they take no others with them.
fn in_groups(items: impl IntoIterator<Item: Display>, most_bytes: usize) -> Vec<Vec<String>> {
    let texts = items.into_iter().map(|item| item.to_string());
    let (good, bad): (Vec<_>, Vec<_>) = texts.partition(|text| (1..=most_bytes).contains(&text.len()));
    good.chunks(MAX_BATCH).chain(bad.chunks(MAX_BATCH)).map(Vec::from).collect()
}

impl<T: Send + Sync + 'static> Core<T> {
    fn invalidation(&self) -> Invalidation {
        let (namespace, again_after_ms) =
            (self.settings.namespace.clone(), millis(self.settings.again_after));
        Invalidation { namespace, again_after_ms, ..Invalidation::default() }
    }

    fn of_keys(&self, keys: impl IntoIterator<Item: Display>) -> Vec<Invalidation> {
        in_groups(keys, MAX_KEY_BYTES)
            .into_iter()
            .map(|keys| Invalidation { keys, ..self.invalidation() })
            .collect()
    }

    async fn send(self: &Arc<Self>, invalidation: Invalidation) -> Result<(), Error> {
        let is_long = |texts: &[String], most| texts.iter().any(|text| text.len() > most);
        if is_long(&invalidation.keys, MAX_KEY_BYTES) || is_long(&invalidation.tags, MAX_TAG_BYTES) {
            return Err(Error::Invalid(format!(
                "a key may have {MAX_KEY_BYTES} bytes, and a tag {MAX_TAG_BYTES}"
            )));
        }
        self.namespace.apply(&invalidation);
        let outcome = self.link.call(|| Call::Invalidate(invalidation.clone())).await;
        // A read that was sent meanwhile may have brought the old value back.
        self.namespace.apply(&invalidation);
        if outcome
            .as_ref()
            .is_err_and(|error| !matches!(error, Error::Invalid(_) | Error::Denied(_) | Error::Stopped))
        {
            self.owe(invalidation);
        }
        outcome.map(drop)
    }

    fn owe(self: &Arc<Self>, invalidation: Invalidation) {
        let mut debt = self.debt.lock();
        debt.size += 1 + invalidation.keys.len() + invalidation.tags.len();
        debt.owed.push(invalidation);
        if debt.size > MOST_OWED {
            (debt.owed, debt.size) = (vec![Invalidation { all: true, ..self.invalidation() }], 1);
        }
        if !mem::replace(&mut debt.is_being_paid, true) {
            let core = self.clone();
            self.link.runtime.spawn(async move {
                tokio::time::sleep(RETRY).await;
                let owed = mem::take(&mut *core.debt.lock()).owed;
                let _ = core.send_all(owed).await;
            });
        }
    }

    async fn send_all(self: &Arc<Self>, invalidations: Vec<Invalidation>) -> Result<(), Error> {
        let longest = invalidations.iter().map(|it| it.keys.len() + it.tags.len()).fold(1, usize::max);
        let calls: Vec<_> = invalidations.into_iter().map(|invalidation| self.send(invalidation)).collect();
        in_waves(|| WAVE / longest, calls).await.into_iter().collect()
    }

    /// It goes on although its caller is cancelled.
    async fn invalidate(self: &Arc<Self>, invalidations: Vec<Invalidation>) -> Result<(), Error> {
        let core = self.clone();
        self.link
            .runtime
            .spawn(async move { core.send_all(invalidations).await })
            .await
            .unwrap_or(Err(Error::Stopped))
    }
}

/// Call these after the database's write has committed. Once one has returned `Ok`, neither lockd nor this client
/// serves the old value, and no load that began before is stored. Other processes stop within milliseconds, and
/// within 2 s whatever fails.
///
/// After an error the old value may still be served. The client then tries again for as long as it lives.
impl<T: Send + Sync + 'static> Cache<T> {
    /// Invalidates one key, in every schema.
    pub async fn invalidate(&self, key: impl Display) -> Result<(), Error> {
        self.invalidate_many([key]).await
    }

    /// Invalidates any number of keys. One that is not allowed is an error, and the others are invalidated all the same.
    pub async fn invalidate_many(&self, keys: impl IntoIterator<Item: Display>) -> Result<(), Error> {
        let invalidations = self.0.of_keys(keys);
        self.0.invalidate(invalidations).await
    }

    /// Invalidates every value that was loaded with this tag, at the cost of one key.
    pub async fn invalidate_tag(&self, tag: impl Into<String>) -> Result<(), Error> {
        self.invalidate_tags([tag.into()]).await
    }

    /// As [`Self::invalidate_tag`], for any number of tags.
    pub async fn invalidate_tags(&self, tags: impl IntoIterator<Item: Display>) -> Result<(), Error> {
        let of_tags = |tags| Invalidation { tags, ..self.0.invalidation() };
        self.0.invalidate(in_groups(tags, MAX_TAG_BYTES).into_iter().map(of_tags).collect()).await
    }

    /// Invalidates the whole namespace, at the cost of one key.
    pub async fn invalidate_all(&self) -> Result<(), Error> {
        self.0.invalidate(vec![Invalidation { all: true, ..self.0.invalidation() }]).await
    }

    /// As [`Self::invalidate`], and then waits the 2 s after which no process at all serves the old value.
    pub async fn invalidate_everywhere(&self, key: impl Display) -> Result<(), Error> {
        self.invalidate(key).await?;
        tokio::time::sleep(STALEST).await;
        Ok(())
    }

    /// Runs a database write and then invalidates `keys`, whatever became of the write, and even if the caller is
    /// cancelled. Returns the write's result and the invalidation's.
    ///
    /// # Panics
    /// If the write does, once the keys have been invalidated.
    pub async fn write_then_invalidate<R: Send + 'static>(
        &self,
        keys: impl IntoIterator<Item: Display>,
        write: impl Future<Output = R> + Send + 'static,
    ) -> (R, Result<(), Error>) {
        let (core, invalidations) = (self.0.clone(), self.0.of_keys(keys));
        let both = tokio::spawn(async move {
            // This one is repeated too, which covers a process that dies between the write and the next.
            if !core.settings.again_after.is_zero() {
                let _ = core.send_all(invalidations.clone()).await;
            }
            (tokio::spawn(write).await, core.send_all(invalidations).await)
        });
        let both = both.await.and_then(|(written, invalidated)| Ok((written?, invalidated)));
        both.unwrap_or_else(|ended| std::panic::resume_unwind(ended.into_panic()))
    }
}
