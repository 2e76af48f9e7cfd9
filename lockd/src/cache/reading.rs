//! Reads and claims, a whole batch in each round trip. A hit on a key without tags takes one, and runs no script.

use std::time::Duration;

use lockd_proto::{
    cache::DEFAULT_CLAIM_TTL_MS,
    v1::{Entry, Lookup, Place, entry::State},
};
use redis::{Cmd, Pipeline, Value};
use tokio::time::{Instant, timeout};

use super::{
    Cache, Result,
    guards::Version,
    layout::place_of,
    record::{Claim, Seen},
    stamps::Stamps,
    tally::Timed,
};
use crate::access::Role;

/// A key that changes between its read and its claim so often is answered as being loaded.
const MOST_ROUNDS: usize = 8;
/// A node can die between a fill and its notice, so no wait trusts the notice alone for longer.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// When to look again at a key that another is loading.
pub struct Wait {
    /// The position in the feed, and the time, before it was last looked at.
    since: u64,
    began: Instant,
    pause: Duration,
}

/// One lookup on its way.
struct Search<'a> {
    lookup: &'a Lookup,
    place: &'a Place,
    seen: Seen,
    entry: Entry,
    wants_claim: bool,
    /// That of its own claim, once it has tried for one.
    id: Option<u64>,
    /// How long another's claim has left.
    rival_ms: u64,
}

impl Cache {
    pub async fn get(&self, lookups: &[Lookup]) -> Result<Vec<Entry>> {
        self.admit(Role::Read, lookups)?;
        let mut searches: Vec<_> = lookups.iter().map(Search::new).collect();
        self.timed(Timed::Read, lookups.len(), self.read(&mut searches.iter_mut().collect::<Vec<_>>()))
            .await?;
        self.count_reads(searches.iter().map(|search| &search.entry));
        Ok(searches.into_iter().map(|search| search.entry).collect())
    }

    /// It waits for nothing, but says how to wait for each key that has `wait_ms` and is being loaded by another.
    pub async fn claim(&self, lookups: &[Lookup]) -> Result<Vec<(Entry, Option<Wait>)>> {
        self.admit(Role::Use, lookups)?;
        let (since, began) = (self.0.feed.position(), Instant::now());
        let answer = |Search { lookup, entry, rival_ms, .. }| {
            let wait = || Wait {
                since,
                began,
                pause: Duration::from_millis(lookup.wait_ms.min(rival_ms + 1)).min(LOOK_AGAIN),
            };
            let wait = (entry.state() == State::Loading && lookup.wait_ms > 0).then(wait);
            (entry, wait)
        };
        let searches = self.timed(Timed::Read, lookups.len(), self.search(lookups)).await?;
        self.count_reads(searches.iter().map(|search| &search.entry));
        Ok(searches.into_iter().map(answer).collect())
    }

    /// Gives the lookup back, with what is left of its `wait_ms`, when it is time to claim again.
    pub async fn wait(&self, lookup: Lookup, Wait { since, began, pause }: Wait) -> Lookup {
        let Place { namespace, key, .. } = place_of(&lookup.place);
        let _ = timeout(pause, self.0.feed.news_of(namespace, key, since)).await;
        Lookup {
            wait_ms: lookup.wait_ms.saturating_sub(began.elapsed().as_micros().div_ceil(1000) as u64),
            // What is there now may be the load that it has waited for.
            reject: false,
            ..lookup
        }
    }

    /// As [`Self::claim`], and waits until it has every key, or a claim to work on.
    pub async fn claim_or_wait(&self, lookups: &[Lookup]) -> Result<Vec<Entry>> {
        let (began, mut answers) = (Instant::now(), self.claim(lookups).await?);
        let mut has_claim = answers.iter().any(|(entry, _)| !entry.claim.is_empty());
        for (lookup, answer) in lookups.iter().zip(&mut answers) {
            while let Some(wait) = answer.1.take().filter(|_| !has_claim) {
                let left_ms = lookup.wait_ms.saturating_sub(began.elapsed().as_millis() as u64);
                let wait = Wait { began, pause: wait.pause.min(Duration::from_millis(left_ms)), ..wait };
                *answer = self.claim(&[self.wait(lookup.clone(), wait).await]).await?.remove(0);
                has_claim = !answer.0.claim.is_empty();
            }
        }
        Ok(answers.into_iter().map(|(entry, _)| entry).collect())
    }

    async fn search<'a>(&self, lookups: &'a [Lookup]) -> Result<Vec<Search<'a>>> {
        let mut searches: Vec<_> = lookups.iter().map(Search::new).collect();
        let mut open: Vec<_> = searches.iter_mut().collect();
        for _ in 0..MOST_ROUNDS {
            if open.is_empty() {
                break;
            }
            let stamps = self.read(&mut open).await?;
            open.retain(|search| search.wants_claim);
            self.try_claims(&mut open, stamps).await?;
            open.retain(|search| search.wants_claim);
        }
        open.into_iter().for_each(Search::join);
        self.pace(searches.iter_mut().map(|search| (search.lookup, &mut search.entry)).collect()).await?;
        Ok(searches)
    }

    /// Every stamp is read after the entries. One that differs from an entry's is then later, and condemns it.
    async fn read(&self, searches: &mut [&mut Search<'_>]) -> Result<Stamps> {
        let (layout, mut stamps, mut namespaces) = (&self.0.layout, Stamps::default(), Vec::new());
        if searches.is_empty() {
            return Ok(stamps);
        }
        let (mut pipeline, mut entries) =
            (Pipeline::new(), Cmd::with_capacity(searches.len() + 1, 64 * searches.len()));
        entries.arg("MGET");
        for place in searches.iter().map(|search| search.place) {
            entries.arg(layout.entry(&place.namespace, &place.key));
            namespaces.extend(stamps.want(&place.namespace, "").then_some(&*place.namespace));
        }
        pipeline.add_command(entries);
        namespaces.iter().for_each(|namespace| Version::ask(&layout.guard(namespace), &mut pipeline));
        stamps.ask(layout, &mut pipeline);
        let (replies, run) = self.0.backend.run_unsynced(&pipeline).await?;
        let (mut replies, now) = (replies.into_iter(), self.0.backend.clock.now());
        let entries = if let Some(Value::Array(entries)) = replies.next() { entries } else { Vec::new() };
        let guards: Vec<_> =
            namespaces.into_iter().filter_map(|it| Some((it, Version::take(&mut replies)?))).collect();
        stamps.note(replies, run);

        for (search, entry) in searches.iter_mut().zip(entries) {
            search.seen = Seen::new(entry, now);
            let Some(slot) = search.seen.slot(&search.place.schema) else { continue };
            let proofs = slot.value.iter().map(|it| &it.proof).chain(slot.claim.iter().map(|it| &it.proof));
            proofs
                .flat_map(|proof| &proof.tags)
                .for_each(|tag| _ = stamps.want(&search.place.namespace, &tag.name));
        }
        self.read_stamps(&mut stamps).await?;
        searches.iter_mut().for_each(|search| search.judge(&stamps, now));
        for (namespace, version) in guards.into_iter().filter(|(_, version)| version.is_ready(run)) {
            let is_miss = |it: &&mut &mut Search<'_>| {
                it.entry.state() == State::Missing && it.place.namespace == namespace
            };
            let misses: Vec<_> = searches.iter_mut().filter(is_miss).collect();
            let keys: Vec<_> = misses.iter().map(|search| &*search.place.key).collect();
            let verdicts = self.rule_out(namespace, version, &keys).await?;
            for (search, _) in misses.into_iter().zip(verdicts).filter(|(_, is_ruled_out)| *is_ruled_out) {
                search.entry = Entry { state: State::Absent.into(), guarded: true, ..Entry::default() };
                search.wants_claim = false;
            }
        }
        Ok(stamps)
    }

    async fn try_claims(&self, searches: &mut [&mut Search<'_>], mut stamps: Stamps) -> Result<()> {
        let (now, mut pipeline) = (self.0.backend.clock.now(), Pipeline::new());
        let (mut claiming, mut swapping, mut unsure) = (Vec::new(), Vec::new(), Vec::new());
        for search in searches {
            let (lookup, Place { namespace, schema, .. }) = (search.lookup, search.place);
            let claim = &mut search.seen.slot_mut(schema).claim;
            match claim.as_mut().filter(|claim| stamps.uphold(namespace, &claim.proof)) {
                Some(own) if Some(own.proof.id) == search.id => {
                    (search.entry.claim, search.wants_claim) = (own.proof.to_claim(), false)
                }
                Some(rival) => {
                    search.rival_ms = rival.expires_at.saturating_sub(now);
                    if lookup.wait_ms > 0 && search.entry.state() == State::Missing && !rival.is_awaited {
                        rival.is_awaited = true;
                        swapping.push((search, None));
                    } else {
                        search.join();
                    }
                }
                None => {
                    // A tag's stamp is always asked for, which keeps it alive.
                    let own = stamps.get(namespace, "").is_none().then_some("");
                    unsure.extend(
                        lookup.tags.iter().map(|tag| &**tag).chain(own).map(|tag| (&**namespace, tag)),
                    );
                    claiming.push(search);
                }
            }
        }
        self.make_stamps(&mut stamps, unsure).await?;
        for search in claiming {
            let (lookup, id) = (search.lookup, lockd_store::random_id());
            // A stamp is missing only if the link to the store has broken meanwhile, and the next round makes it.
            let Some(proof) = stamps.prove(id, &search.place.namespace, &lookup.tags) else { continue };
            let (claim, expires_at) =
                (proof.to_claim(), now + lookup.claim_ttl_ms.unwrap_or(DEFAULT_CLAIM_TTL_MS));
            search.seen.slot_mut(&search.place.schema).claim =
                Some(Claim { proof, expires_at, is_awaited: false });
            search.id = Some(id);
            swapping.push((search, Some(claim)));
        }
        if swapping.is_empty() {
            return Ok(());
        }
        for (search, claim) in &mut swapping {
            let key = self.0.layout.entry(&search.place.namespace, &search.place.key);
            search.seen.swap(&mut pipeline, &key, now, search.id.filter(|_| claim.is_some()));
        }
        let (replies, _) = self.0.backend.run_once(&pipeline).await?.unwrap_or_default();
        for ((search, claim), reply) in swapping.into_iter().zip(replies) {
            match (search.seen.check_swap(reply, now), claim) {
                (true, Some(claim)) => (search.entry.claim, search.wants_claim) = (claim, false),
                (true, None) => search.join(),
                (false, _) => {}
            }
        }
        Ok(())
    }
}

impl<'a> Search<'a> {
    fn new(lookup: &'a Lookup) -> Self {
        let (seen, entry) = Default::default();
        Self { lookup, place: place_of(&lookup.place), seen, entry, wants_claim: true, id: None, rival_ms: 0 }
    }

    /// Takes the value that it has seen, if that counts.
    fn judge(&mut self, stamps: &Stamps, now: u64) {
        let Lookup { accept_stale, reject, refresh_ahead_ms, .. } = *self.lookup;
        let value = self.seen.slot(&self.place.schema).and_then(|slot| slot.value.as_ref()).filter(|it| {
            !reject
                && (accept_stale || now < it.fresh_until)
                && stamps.uphold(&self.place.namespace, &it.proof)
        });
        (self.entry, self.wants_claim) = match value {
            None => (Entry { state: State::Missing.into(), ..Entry::default() }, true),
            Some(value) => {
                let entry = Entry {
                    state: if value.bytes.is_some() { State::Found } else { State::Absent }.into(),
                    value: value.bytes.clone().unwrap_or_default(),
                    fresh_ms: value.fresh_until.saturating_sub(now),
                    tags: value.proof.tags.iter().map(|tag| tag.name.clone()).collect(),
                    ..Entry::default()
                };
                // Absence has a shorter TTL, all of which could lie within a lead that was chosen for values.
                let lead_ms = if value.bytes.is_some() { refresh_ahead_ms } else { 0 };
                (entry, value.fresh_until <= now.saturating_add(lead_ms))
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
