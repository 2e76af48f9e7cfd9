//! Reads and claims, a whole batch in each round trip. A hit on a key without tags takes one, and runs no script.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use lockd_proto::{
    cache::{DEFAULT_CLAIM_TTL_MS, MAX_CLAIM_MS},
    v1::{Entry, Lookup, entry::State},
};
use redis::{Pipeline, Value};
use tokio::time::{Instant, timeout_at};

use super::{
    Cache, Error, Result,
    backend::{self, CLAIM, Run, STAMP, bytes},
    guards::Version,
    layout::{Proof, Stamp, StoredClaim, StoredValue, place_of, random_id},
};

/// A stamp outlives every claim that is made under it. Fills make it outlive their values too.
pub(super) const STAMP_TTL_MS: u64 = 2 * MAX_CLAIM_MS;
/// A key that changes between its read and its claim so often is answered as being loaded.
const MOST_ROUNDS: usize = 8;
/// A node can die between a fill and its notice, so no wait trusts the notice alone for longer.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// One in so many of the keys that a guard rules out is loaded all the same, to see whether the guard is right.
const SAMPLE: u32 = 1000;

/// The stamps that have been read, by their keys.
#[derive(Default)]
pub(super) struct Stamps(HashMap<String, Option<Stamp>>);

impl Stamps {
    /// Adds the reads of those that have not been asked for yet to `pipeline`, and returns their keys.
    pub fn ask(&mut self, keys: impl Iterator<Item = String>, pipeline: &mut Pipeline) -> Vec<String> {
        let new: Vec<_> = keys
            .filter(|key| !self.0.contains_key(key) && self.0.insert(key.clone(), None).is_none())
            .collect();
        new.iter().for_each(|key| _ = pipeline.cmd("GET").arg(key));
        new
    }

    pub fn note(&mut self, keys: Vec<String>, replies: impl Iterator<Item = Value>, run: Run) {
        let stamp = |reply| Stamp::try_from(&bytes(reply)[..]).ok().filter(|stamp| stamp.starts_with(&run));
        self.0.extend(keys.into_iter().zip(replies.map(stamp)));
    }

    fn get(&self, key: &str) -> Option<Stamp> {
        *self.0.get(key)?
    }

    pub fn uphold<'a>(&self, mut named: impl Iterator<Item = (String, &'a Stamp)>) -> bool {
        named.all(|(key, stamp)| self.get(&key) == Some(*stamp))
    }
}

/// One lookup on its way.
struct Search<'a> {
    lookup: &'a Lookup,
    /// What the store had, whether or not it counts.
    seen: Bytes,
    entry: Entry,
    wants_claim: bool,
    /// The id of its own claim, and of one that has been invalidated.
    id: [u8; 8],
    dead: Option<[u8; 8]>,
    /// How long another's claim has left.
    rival_ms: u64,
}

impl Cache {
    pub async fn get(&self, lookups: &[Lookup]) -> Result<Vec<Entry>> {
        let mut searches = searches(lookups);
        self.read(&mut searches.iter_mut().collect::<Vec<_>>()).await?;
        Ok(searches.into_iter().map(|search| search.entry).collect())
    }

    /// It waits for nothing. See [`Self::wait`].
    pub async fn claim(&self, lookups: &[Lookup]) -> Result<Vec<Entry>> {
        Ok(self.search(lookups).await?.into_iter().map(|search| search.entry).collect())
    }

    /// Claims again and again, until a key is no longer being loaded by another or its `wait_ms` has passed.
    pub async fn wait(&self, lookup: &Lookup, began: Instant) -> Result<Entry> {
        let (place, deadline) = (place_of(&lookup.place), began + Duration::from_millis(lookup.wait_ms));
        loop {
            let news = self.0.feed.news_of(&place.namespace, &place.key);
            let Search { entry, rival_ms, .. } = self.search(std::slice::from_ref(lookup)).await?.remove(0);
            if entry.state() != State::Loading || Instant::now() >= deadline {
                return Ok(entry);
            }
            let pause = Duration::from_millis(rival_ms + 1).min(LOOK_AGAIN);
            let _ = timeout_at(deadline.min(Instant::now() + pause), news).await;
        }
    }

    /// As [`Self::claim`], and then waits for each key in turn until it has a claim to work on.
    pub async fn claim_or_wait(&self, lookups: &[Lookup]) -> Result<Vec<Entry>> {
        let began = Instant::now();
        let mut entries = self.claim(lookups).await?;
        let mut has_claim = entries.iter().any(|entry| !entry.claim.is_empty());
        for (lookup, entry) in lookups.iter().zip(&mut entries) {
            if !has_claim && entry.state() == State::Loading && lookup.wait_ms > 0 {
                *entry = self.wait(lookup, began).await?;
                has_claim = !entry.claim.is_empty();
            }
        }
        Ok(entries)
    }

    async fn search<'a>(&self, lookups: &'a [Lookup]) -> Result<Vec<Search<'a>>> {
        let mut searches = searches(lookups);
        let mut open: Vec<_> = searches.iter_mut().collect();
        for _ in 0..MOST_ROUNDS {
            let (stamps, run, now) = self.read(&mut open).await?;
            open.retain(|search| search.wants_claim);
            self.try_claims(&mut open, stamps, run, now).await?;
            open.retain(|search| search.wants_claim);
            if open.is_empty() {
                break;
            }
        }
        open.into_iter().for_each(Search::join);
        let answers: Vec<_> = searches.iter_mut().map(|search| (search.lookup, &mut search.entry)).collect();
        self.pace(answers).await?;
        Ok(searches)
    }

    async fn read_stamps(&self, stamps: &mut Stamps, keys: impl Iterator<Item = String>) -> Result<()> {
        let mut pipeline = Pipeline::new();
        let keys = stamps.ask(keys, &mut pipeline);
        if !keys.is_empty() {
            let (replies, run) = self.0.backend.run(&pipeline).await?;
            stamps.note(keys, replies.into_iter(), run);
        }
        Ok(())
    }

    /// Also returns the store's time.
    async fn read(&self, searches: &mut [&mut Search<'_>]) -> Result<(Stamps, Run, u64)> {
        let (layout, mut stamps) = (&self.0.layout, Stamps::default());
        let mut pipeline = Pipeline::with_capacity(searches.len() + 2);
        for place in searches.iter().map(|search| place_of(&search.lookup.place)) {
            pipeline
                .cmd("HGET")
                .arg(layout.entry(&place.namespace, &place.key))
                .arg(["v", &place.schema].concat());
        }
        pipeline.cmd("TIME");
        let mut namespaces: Vec<_> =
            searches.iter().map(|search| &place_of(&search.lookup.place).namespace).collect();
        namespaces.dedup();
        namespaces.sort_unstable();
        namespaces.dedup();
        namespaces.iter().for_each(|namespace| Version::ask(&layout.guard(namespace), &mut pipeline));
        let keys = stamps.ask(namespaces.iter().map(|namespace| layout.namespace(namespace)), &mut pipeline);
        let (replies, run) = self.0.backend.run(&pipeline).await?;
        let mut replies = replies.into_iter();
        searches.iter_mut().zip(&mut replies).for_each(|(search, reply)| search.seen = bytes(reply));
        let time = replies.next().and_then(|time| redis::from_redis_value::<(u64, u64)>(time).ok());
        let now = time.map(|(seconds, micros)| seconds * 1000 + micros / 1000);
        let now = now.ok_or_else(|| Error::Unavailable("its answer to TIME is malformed".into()))?;
        let guards: Vec<_> =
            namespaces.into_iter().filter_map(|it| Some((it, Version::take(&mut replies)?))).collect();
        stamps.note(keys, replies, run);

        let values: Vec<_> = searches.iter().map(|search| StoredValue::decode(&search.seen)).collect();
        let mut tags = Vec::new();
        for (search, value) in searches.iter().zip(&values) {
            let named = value.iter().flat_map(|value| &value.proof.tags);
            tags.extend(named.map(|(tag, _)| layout.tag(&place_of(&search.lookup.place).namespace, tag)));
        }
        self.read_stamps(&mut stamps, tags.into_iter()).await?;
        for (search, value) in searches.iter_mut().zip(values) {
            let namespace = &place_of(&search.lookup.place).namespace;
            search.judge(value.filter(|value| stamps.uphold(layout.stamps(namespace, &value.proof))), now);
        }
        for (namespace, version) in guards.into_iter().filter(|(_, version)| version.is_ready(run)) {
            let is_miss = |it: &Search<'_>| {
                it.entry.state() == State::Missing && place_of(&it.lookup.place).namespace == *namespace
            };
            if searches.iter().any(|search| is_miss(search))
                && let Some(copy) = &*self.copy_of(namespace, version).await?
            {
                for search in searches.iter_mut().filter(|search| is_miss(search)) {
                    if copy.rules_out(&place_of(&search.lookup.place).key) && fastrand::u32(..SAMPLE) > 0 {
                        search.entry =
                            Entry { state: State::Absent.into(), guarded: true, ..Entry::default() };
                        search.wants_claim = false;
                    }
                }
            }
        }
        Ok((stamps, run, now))
    }

    /// Makes the stamps that claims are about to name. A tag's is always asked for, which keeps it alive.
    async fn make_stamps(&self, searches: &[&mut Search<'_>], stamps: &mut Stamps, run: Run) -> Result<()> {
        let (layout, mut keys) = (&self.0.layout, Vec::new());
        for Search { lookup, .. } in searches.iter().map(|search| &**search) {
            let namespace = &place_of(&lookup.place).namespace;
            keys.extend(Some(layout.namespace(namespace)).filter(|key| stamps.get(key).is_none()));
            keys.extend(lookup.tags.iter().map(|tag| layout.tag(namespace, tag)));
        }
        keys.sort_unstable();
        keys.dedup();
        let mut pipeline = Pipeline::new();
        for key in &keys {
            backend::call(&mut pipeline, &STAMP, key).arg([run, random_id()].concat()).arg(STAMP_TTL_MS);
        }
        if !keys.is_empty() {
            let (replies, run) = self.0.backend.run(&pipeline).await?;
            stamps.note(keys, replies.into_iter(), run);
        }
        Ok(())
    }

    async fn try_claims(
        &self,
        searches: &mut [&mut Search<'_>],
        mut stamps: Stamps,
        run: Run,
        now: u64,
    ) -> Result<()> {
        self.make_stamps(searches, &mut stamps, run).await?;
        let (layout, mut pipeline, mut tries) = (&self.0.layout, Pipeline::new(), Vec::new());
        for search in searches {
            let (lookup, place) = (search.lookup, place_of(&search.lookup.place));
            let tags = lookup
                .tags
                .iter()
                .map(|tag| Some((tag.clone(), stamps.get(&layout.tag(&place.namespace, tag))?)));
            // A stamp is missing only if the store has changed its run meanwhile, and the next round makes it.
            let Some((namespace, tags)) = stamps.get(&layout.namespace(&place.namespace)).zip(tags.collect())
            else {
                continue;
            };
            let proof = Proof { id: *search.own_id(), namespace, tags }.encode();
            backend::call(&mut pipeline, &CLAIM, &layout.entry(&place.namespace, &place.key))
                .arg((&place.schema, &proof[..], lookup.claim_ttl_ms.unwrap_or(DEFAULT_CLAIM_TTL_MS)))
                .arg(&search.seen[..search.seen.len().min(StoredValue::HEAD)])
                .arg(search.dead.as_ref().map_or(&[][..], |id| id))
                .arg(u8::from(lookup.wait_ms > 0 && search.entry.state() == State::Missing));
            tries.push((search, proof));
        }
        if tries.is_empty() {
            return Ok(());
        }
        let (mut rivals, mut keys) = (Vec::new(), Vec::new());
        for ((search, proof), reply) in tries.into_iter().zip(self.0.backend.run(&pipeline).await?.0) {
            if reply == Value::Int(1) {
                (search.entry.claim, search.wants_claim) = (const_hex::encode(proof), false);
            } else if let Some(rival) = StoredClaim::decode(&bytes(reply)) {
                keys.extend(
                    layout
                        .stamps(&place_of(&search.lookup.place).namespace, &rival.proof)
                        .map(|(key, _)| key),
                );
                rivals.push((search, rival));
            }
        }
        // The rival may have begun after the stamps were read, so only a later reading can condemn it.
        let mut stamps = Stamps::default();
        self.read_stamps(&mut stamps, keys.into_iter()).await?;
        for (search, rival) in rivals {
            if stamps.uphold(layout.stamps(&place_of(&search.lookup.place).namespace, &rival.proof)) {
                search.rival_ms = rival.expires_at.saturating_sub(now);
                search.join();
            } else {
                search.dead = Some(rival.proof.id);
            }
        }
        Ok(())
    }
}

fn searches(lookups: &[Lookup]) -> Vec<Search<'_>> {
    let search = |lookup| Search {
        lookup,
        seen: Bytes::new(),
        entry: Entry::default(),
        wants_claim: true,
        id: [0; 8],
        dead: None,
        rival_ms: 0,
    };
    lookups.iter().map(search).collect()
}

impl Search<'_> {
    /// It is made when first needed, which a hit never does.
    fn own_id(&mut self) -> &[u8; 8] {
        if self.id == [0; 8] {
            self.id = random_id();
        }
        &self.id
    }

    /// Takes a value whose stamps hold, or none.
    fn judge(&mut self, value: Option<StoredValue>, now: u64) {
        let Lookup { accept_stale, reject, refresh_ahead_ms, .. } = *self.lookup;
        let value =
            value.filter(|it| !reject && now < if accept_stale { it.expires_at } else { it.fresh_until });
        (self.entry, self.wants_claim) = match value {
            None => (Entry { state: State::Missing.into(), ..Entry::default() }, true),
            Some(StoredValue { fresh_until, proof, value, .. }) => {
                let (fresh_ms, state) = (
                    fresh_until.saturating_sub(now),
                    if value.is_some() { State::Found } else { State::Absent },
                );
                let tags = proof.tags.into_iter().map(|(tag, _)| tag).collect();
                let entry = Entry {
                    state: state.into(),
                    value: value.unwrap_or_default(),
                    fresh_ms,
                    tags,
                    ..Entry::default()
                };
                (entry, fresh_ms <= refresh_ahead_ms)
            }
        };
    }

    /// Leaves the load to another.
    fn join(&mut self) {
        self.wants_claim = false;
        if self.entry.state() == State::Missing {
            self.entry.set_state(State::Loading);
        }
    }
}
