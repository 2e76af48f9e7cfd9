//! Bloom guards, which keep reads of keys that do not exist away from the database.
//!
//! **Guarantee.** A key that was added or invalidated before a read began is never ruled out.
//!
//! **Mechanism.** Each node has a copy, and rules a key out only if that is as long as the store's string was after
//! the read arrived. A build notes the string's length before the database is scanned, and all that was added
//! from there on is carried over to the new filter.
//!
//! **Limit.** A row that nobody announces is hidden until a sample finds it, or the guard is rebuilt.

use std::{
    collections::HashMap,
    slice,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use lockd_proto::{
    cache::DEFAULT_FALSE_POSITIVE_RATE,
    v1::{BeginGuardRequest, GuardRequest, GuardStatus, Invalidation, Place, guard_status::State},
};
use redis::{Pipeline, Value};
use tokio::sync::OwnedMutexGuard;

use super::{
    Cache, Error, Result,
    backend::{self, GUARD, Run, bytes},
    filter::{self, Copy, Filter, HEAD, Head},
};
use crate::access::Role;

/// For so long a build keeps the log from being folded, which would make it fail.
const BUILD_SECONDS: u64 = 3600;
/// A row that a sample has found may be so new that its invalidation is still to come.
const GRACE: Duration = Duration::from_secs(5);
/// One in so many of the keys that a guard rules out is loaded all the same, to see whether the guard is right.
const SAMPLE: u32 = 1000;

type Slot = Arc<tokio::sync::Mutex<Option<Copy>>>;

#[derive(Default)]
pub struct Guards(Mutex<HashMap<String, Slot>>);

/// A guard's length and head at one moment.
#[derive(Clone, Copy)]
pub(super) struct Version(usize, Head);

impl Version {
    /// The length comes first, so that it can never be of a later string than the head is.
    pub fn ask(key: &str, pipeline: &mut Pipeline) {
        pipeline.cmd("STRLEN").arg(key).cmd("GETRANGE").arg((key, 0, HEAD - 1));
    }

    pub fn take(replies: &mut impl Iterator<Item = Value>) -> Option<Self> {
        let (Some(Value::Int(len)), Some(head)) = (replies.next(), replies.next()) else { return None };
        Some(Self(len as usize, Head::decode(&bytes(head))?))
    }

    pub fn is_ready(&self, run: Run) -> bool {
        self.1.state_in(run) == State::Ready
    }
}

/// A filter that is being filled.
pub struct Build {
    namespace: String,
    /// The guard's id and length at the start.
    start: ([u8; 8], u64),
    pub filter: Filter,
}

/// A ticket with a wrong length would garble the log, and so hide the keys in it.
fn seal((id, len): ([u8; 8], u64)) -> u64 {
    u64::from_le_bytes(id) ^ len.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Cache {
    /// Goes on with a build that [`Self::begin_guard`] has given the ticket of.
    pub fn build_guard(
        &self,
        namespace: String,
        ticket: &str,
        capacity: u64,
        false_positive_rate: Option<f64>,
    ) -> Result<Build> {
        self.1.permit(Role::Use, &namespace)?;
        let start = const_hex::decode(ticket).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
        let start = start.and_then(|(start, check): (_, u64)| (check == seal(start)).then_some(start));
        let start = start.ok_or_else(|| Error::Invalid("the build is not one that lockd gave out".into()))?;
        let rate = false_positive_rate.unwrap_or(DEFAULT_FALSE_POSITIVE_RATE);
        Ok(Build { namespace, start, filter: Filter::new(capacity, rate)? })
    }

    fn slots(&self) -> std::sync::MutexGuard<'_, HashMap<String, Slot>> {
        self.0.guards.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says of each key whether a read is to take it for absent.
    pub(super) async fn rule_out(
        &self,
        namespace: &str,
        version: Version,
        keys: &[&str],
    ) -> Result<Vec<bool>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let copy = self.copy_of(namespace, version).await?;
        let is_out =
            |key: &&str| copy.as_ref().is_some_and(|it| it.rules_out(key)) && fastrand::u32(..SAMPLE) > 0;
        Ok(keys.iter().map(is_out).collect())
    }

    /// The node's copy, which is then no older than `version`.
    async fn copy_of(
        &self,
        namespace: &str,
        Version(len, head): Version,
    ) -> Result<OwnedMutexGuard<Option<Copy>>> {
        let slot = self.slots().entry(namespace.into()).or_default().clone();
        let (mut slot, key) = (slot.lock_owned().await, self.0.layout.guard(namespace));
        if let Some(copy) = slot.as_mut().filter(|copy| copy.head.id == head.id) {
            if copy.len >= len {
                return Ok(slot);
            }
            let mut pipeline = Pipeline::new();
            pipeline.cmd("GETRANGE").arg((&key, copy.len, -1));
            Version::ask(&key, &mut pipeline);
            let mut replies = self.0.backend.run(&pipeline).await?.0.into_iter();
            let records = replies.next().map(bytes).unwrap_or_default();
            if Version::take(&mut replies).is_some_and(|now| now.1.id == head.id) {
                copy.extend(&records);
                return Ok(slot);
            }
        }
        let whole = self.0.backend.run(Pipeline::new().cmd("GET").arg(&key)).await?.0.pop();
        *slot = whole.and_then(|whole| Copy::decode(&bytes(whole)));
        Ok(slot)
    }

    /// After a reconnection the store may be an older one, with the same id and other additions.
    pub(super) fn forget_guards(&self) {
        self.slots().clear();
    }

    async fn version_of(&self, namespace: &str) -> Result<(Option<Version>, Run)> {
        let mut pipeline = Pipeline::new();
        Version::ask(&self.0.layout.guard(namespace), &mut pipeline);
        let (replies, run) = self.0.backend.run(&pipeline).await?;
        Ok((Version::take(&mut replies.into_iter()), run))
    }

    /// Adds one command, whose reply is for [`Self::after_telling_guard`].
    pub(super) fn tell_guard(
        &self,
        pipeline: &mut Pipeline,
        Invalidation { namespace, keys, all, .. }: &Invalidation,
    ) {
        let script = backend::call(pipeline, &GUARD, &self.0.layout.guard(namespace));
        match all {
            true => script.arg("doubt").arg(&lockd_store::random_id().to_le_bytes()[..]),
            false => script.arg("add").arg(filter::records(keys)),
        };
    }

    pub(super) fn after_telling_guard(&self, namespace: &str, reply: &Value) {
        if *reply == Value::Int(1) {
            let (cache, namespace) = (self.clone(), namespace.to_owned());
            tokio::spawn(async move { cache.fold(&namespace).await });
        }
    }

    async fn announce(&self, invalidation: Invalidation) -> Result<()> {
        let mut pipeline = Pipeline::new();
        self.tell_guard(&mut pipeline, &invalidation);
        let replies = self.0.backend.run(&pipeline).await?.0;
        replies.iter().for_each(|reply| self.after_telling_guard(&invalidation.namespace, reply));
        Ok(())
    }

    async fn replace(
        &self,
        how: &str,
        namespace: &str,
        (id, len): ([u8; 8], u64),
        guard: Vec<u8>,
    ) -> Result<bool> {
        let mut pipeline = Pipeline::new();
        backend::call(&mut pipeline, &GUARD, &self.0.layout.guard(namespace)).arg((how, &id[..], len, guard));
        Ok(self.0.backend.run(&pipeline).await?.0 == [Value::Int(1)])
    }

    /// Writes the copy back, so that the log is empty again.
    async fn fold(&self, namespace: &str) -> Result<()> {
        let (Some(version), _) = self.version_of(namespace).await? else { return Ok(()) };
        let mut slot = self.copy_of(namespace, version).await?;
        // A fold that has waited for another finds nothing left to do.
        if let Some(Copy { head, len, filter }) =
            slot.take_if(|copy| copy.len > HEAD + 2 * copy.head.filter_bytes)
        {
            self.replace(
                "fold",
                namespace,
                (head.id, len as u64),
                filter::encode(head.run, head.state, filter.as_ref()),
            )
            .await?;
        }
        Ok(())
    }

    /// Loads have found these rows. If a guard rules one out, and soon still does, the guard is wrong.
    pub(super) fn check_found<'a>(&self, places: impl Iterator<Item = &'a Place>) {
        let slots = self.slots();
        let is_ruled_out = |place: &&Place| {
            let copy = slots.get(&place.namespace).and_then(|slot| slot.try_lock().ok());
            copy.is_some_and(|copy| copy.as_ref().is_some_and(|copy| copy.rules_out(&place.key)))
        };
        for Place { namespace, key, .. } in places.filter(is_ruled_out) {
            let (cache, namespace, check) = (self.clone(), namespace.to_owned(), vec![key.to_owned()]);
            tokio::spawn(async move {
                tokio::time::sleep(GRACE).await;
                let request = GuardRequest { namespace: namespace.clone(), check, ..GuardRequest::default() };
                if cache.guard(request).await?.may_exist == [false] {
                    tracing::warn!(
                        namespace,
                        "the guard hid a row that nobody had announced, and is off until it is rebuilt"
                    );
                    cache.announce(Invalidation { namespace, all: true, ..Invalidation::default() }).await?;
                }
                Ok::<_, Error>(())
            });
        }
    }

    /// Gives the ticket of a build, which must scan the database only after this.
    pub async fn begin_guard(&self, request: BeginGuardRequest) -> Result<String> {
        self.admit(Role::Use, slice::from_ref(&request))?;
        let namespace = &*request.namespace;
        let (mut pipeline, (_, run)) = (Pipeline::new(), self.version_of(namespace).await?);
        let empty = filter::encode(run, State::Building, None);
        backend::call(&mut pipeline, &GUARD, &self.0.layout.guard(namespace)).arg((
            "begin",
            empty,
            BUILD_SECONDS,
        ));
        let reply = self.0.backend.run(&pipeline).await?.0.pop();
        let start = reply.and_then(|reply| redis::from_redis_value::<(Vec<u8>, u64)>(reply).ok());
        start
            .and_then(|(id, len)| Some((*id.first_chunk()?, len)))
            .and_then(|start| postcard::to_vec(&(start, seal(start))).ok())
            .map(const_hex::encode)
            .ok_or_else(|| Error::Unavailable("its answer to a script is malformed".into()))
    }

    pub async fn finish_guard(&self, Build { namespace, start, filter }: Build) -> Result<GuardStatus> {
        let (version, _) = self.version_of(&namespace).await?;
        // It keeps the run in which the build began, and so is doubted if that has ended.
        let guard = version.map(|Version(_, head)| filter::encode(head.run, State::Ready, Some(&filter)));
        match guard {
            Some(guard) if self.replace("finish", &namespace, start, guard.clone()).await? => {}
            _ => return Err(Error::Overtaken),
        }
        self.guard(GuardRequest { namespace, ..GuardRequest::default() }).await
    }

    pub async fn guard(&self, request: GuardRequest) -> Result<GuardStatus> {
        let needed = if request.remove || !request.add.is_empty() { Role::Use } else { Role::Read };
        self.admit(needed, slice::from_ref(&request))?;
        let GuardRequest { namespace, add, check, remove } = request;
        if remove {
            self.0.backend.run(Pipeline::new().cmd("DEL").arg(self.0.layout.guard(&namespace))).await?;
            self.slots().remove(&namespace);
        } else if !add.is_empty() {
            self.announce(Invalidation {
                namespace: namespace.clone(),
                keys: add,
                ..Invalidation::default()
            })
            .await?;
        }
        let mut status = GuardStatus {
            state: State::None.into(),
            may_exist: vec![true; check.len()],
            ..GuardStatus::default()
        };
        if let (Some(version @ Version(len, head)), run) = self.version_of(&namespace).await? {
            status.set_state(head.state_in(run));
            (status.filter_bytes, status.log_bytes) =
                (head.filter_bytes as u64, len.saturating_sub(HEAD + head.filter_bytes) as u64);
            if version.is_ready(run)
                && !check.is_empty()
                && let Some(copy) = &*self.copy_of(&namespace, version).await?
            {
                status.may_exist = check.iter().map(|key| !copy.rules_out(key)).collect();
            }
        }
        Ok(status)
    }
}
