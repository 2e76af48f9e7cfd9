//! Fills, the upkeep of claims, and invalidations.

use foldhash::HashMap;
use lockd_proto::{
    cache::{DEFAULT_ABSENT_TTL_MS, DEFAULT_CLAIM_TTL_MS, DEFAULT_TTL_MS},
    v1::{Filling, HeldClaim, Invalidation, Outcome, Place},
};
use redis::Pipeline;

use super::{
    Cache, Result,
    backend::Link,
    feed::Event,
    layout::place_of,
    record::{Seen, Stored},
    stamps::{Proof, STAMP_TTL_MS, Stamps},
    tally::Timed,
};
use crate::access::Role;

const DEFAULT_JITTER_PERCENT: u32 = 10;
/// A claim whose entry others change so often in a row counts as lost.
const MOST_ROUNDS: usize = 32;

/// From 1 to `ttl_ms`.
fn jittered(ttl_ms: u64, percent: u32) -> u64 {
    (ttl_ms - fastrand::u64(..=ttl_ms * u64::from(percent) / 100)).max(1)
}

/// What is to become of a claim.
#[derive(Clone, Copy)]
enum Change<'a> {
    Fill { filling: &'a Filling, fresh_ms: u64 },
    Extend { ttl_ms: u64 },
    Abandon,
}

struct Use<'a> {
    place: &'a Place,
    proof: Proof,
    change: Change<'a>,
    seen: Seen,
    /// Whether this round has a change on its way.
    is_sent: bool,
    is_done: bool,
    /// Whether the change ends a claim that somebody waits for.
    is_awaited: bool,
}

impl<'a> Use<'a> {
    fn new(place: &'a Option<Place>, claim: &str, change: Change<'a>) -> Self {
        let (place, proof) = (place_of(place), Proof::from_claim(claim).expect("the claim has been checked"));
        let seen = Seen::only_claimed(&place.schema, &proof);
        Self { place, proof, change, seen, is_sent: false, is_done: false, is_awaited: false }
    }

    /// Changes the entry as it was seen, and says whether the claim was there.
    fn apply(&mut self, now: u64) -> bool {
        let slot = self.seen.slot_mut(&self.place.schema);
        let Some(mut claim) = slot.claim.take_if(|claim| claim.proof == self.proof) else {
            // A fill may be repeated because its answer was lost.
            self.is_done = matches!((self.change, &slot.value), (Change::Fill { filling, .. }, Some(value))
                if value.proof == self.proof && value.bytes.as_ref() == (!filling.absent).then_some(&filling.value));
            if let (Change::Fill { fresh_ms, .. }, Some(value)) = (&mut self.change, &slot.value) {
                *fresh_ms = value.fresh_until.saturating_sub(now);
            }
            return false;
        };
        self.is_awaited = claim.is_awaited && !matches!(self.change, Change::Extend { .. });
        match self.change {
            Change::Fill { filling, fresh_ms } => {
                let (fresh_until, bytes) = (now + fresh_ms, (!filling.absent).then(|| filling.value.clone()));
                let expires_at = fresh_until + filling.stale_ms;
                slot.value = Some(Stored { proof: claim.proof, fresh_until, expires_at, bytes });
            }
            Change::Extend { ttl_ms } => {
                claim.expires_at = now + ttl_ms;
                slot.claim = Some(claim);
            }
            Change::Abandon => {}
        }
        true
    }

    /// How long the value is fresh, and how long it is kept.
    fn spans_ms(&self) -> (u64, u64) {
        match self.change {
            Change::Fill { filling, fresh_ms } => (fresh_ms, fresh_ms + filling.stale_ms),
            _ => (0, 0),
        }
    }
}

impl Cache {
    pub async fn fill(&self, fillings: &[Filling]) -> Result<Vec<Outcome>> {
        self.admit(Role::Use, fillings)?;
        self.check_found(fillings.iter().filter(|filling| !filling.absent).map(|it| place_of(&it.place)));
        let uses = fillings.iter().map(|filling| {
            let longest = filling.absent.then(|| filling.absent_ttl_ms.unwrap_or(DEFAULT_ABSENT_TTL_MS));
            let ttl_ms = filling.ttl_ms.unwrap_or(DEFAULT_TTL_MS).min(longest.unwrap_or(u64::MAX));
            let fresh_ms = jittered(ttl_ms, filling.jitter_percent.unwrap_or(DEFAULT_JITTER_PERCENT));
            Use::new(&filling.place, &filling.claim, Change::Fill { filling, fresh_ms })
        });
        self.timed(Timed::Fill, fillings.len(), self.use_claims(uses.collect())).await
    }

    pub async fn extend(&self, claims: &[HeldClaim]) -> Result<Vec<Outcome>> {
        self.admit(Role::Use, claims)?;
        let change =
            |held: &HeldClaim| Change::Extend { ttl_ms: held.claim_ttl_ms.unwrap_or(DEFAULT_CLAIM_TTL_MS) };
        self.use_claims(claims.iter().map(|held| Use::new(&held.place, &held.claim, change(held))).collect())
            .await
    }

    pub async fn abandon(&self, claims: &[HeldClaim]) -> Result<Vec<Outcome>> {
        self.admit(Role::Use, claims)?;
        self.use_claims(
            claims.iter().map(|held| Use::new(&held.place, &held.claim, Change::Abandon)).collect(),
        )
        .await
    }

    /// The first try supposes that the entry is only the claim, as it mostly is, and so needs no read before it.
    /// The stamps are read after each try. A value that lands under one that has gone is never served.
    async fn use_claims(&self, mut uses: Vec<Use<'_>>) -> Result<Vec<Outcome>> {
        let (layout, backend) = (&self.0.layout, &self.0.backend);
        let (mut open, mut settled): (Vec<_>, Vec<_>) = (uses.iter_mut().collect(), Vec::new());
        for _ in 0..MOST_ROUNDS {
            if open.is_empty() {
                break;
            }
            let (now, mut stamps) = (backend.now().await?, Stamps::default());
            let (mut pipeline, mut lifetimes) = (Pipeline::with_capacity(open.len() + 2), HashMap::default());
            for it in &mut open {
                it.is_sent = it.apply(now);
                if it.is_sent {
                    it.seen.swap(&mut pipeline, &layout.entry(&it.place.namespace, &it.place.key), now, None);
                }
            }
            open.retain(|it| it.is_sent || it.is_done);
            for it in &open {
                stamps.want_all(&it.place.namespace, &it.proof);
                for (tag, _) in it.proof.stamps() {
                    let longest: &mut u64 = lifetimes
                        .entry((&*it.place.namespace, Some(tag).filter(|tag| !tag.is_empty())))
                        .or_default();
                    *longest = it.spans_ms().1.max(*longest);
                }
            }
            if open.is_empty() {
                break;
            }
            let swaps = pipeline.len();
            stamps.ask(layout, &mut pipeline);
            for ((namespace, tag), kept_ms) in lifetimes {
                pipeline.cmd("PEXPIRE").arg((
                    layout.stamp(namespace, tag.unwrap_or("")),
                    kept_ms + STAMP_TTL_MS,
                    "GT",
                ));
            }
            let (mut replies, run) = backend.run_unsynced(&pipeline).await?;
            stamps.note(replies.split_off(swaps.min(replies.len())), run);
            for (it, reply) in open.iter_mut().filter(|it| it.is_sent).zip(replies) {
                it.is_done = it.seen.check_swap(reply, now);
            }
            open.retain_mut(|it| {
                let Place { namespace, key, .. } = it.place;
                if it.is_done && it.is_awaited {
                    let (namespace, keys) = (namespace.clone(), vec![key.clone()]);
                    settled.push(Invalidation { namespace, keys, ..Invalidation::default() });
                }
                let is_open = !it.is_done;
                it.is_done &= stamps.uphold(namespace, &it.proof);
                is_open
            });
        }
        if !settled.is_empty() {
            let mut pipeline = Pipeline::new();
            self.append(&mut pipeline, Event { settled, ..Event::default() });
            // The work is done, and the waiters will look again by themselves.
            let _ = backend.run_unsynced(&pipeline).await;
        }
        let outcome = |it: &Use<'_>| Outcome {
            claim_lost: !it.is_done,
            fresh_ms: if it.is_done { it.spans_ms().0 } else { 0 },
        };
        Ok(uses.iter().map(outcome).collect())
    }

    pub async fn invalidate(&self, invalidations: Vec<Invalidation>) -> Result<()> {
        self.admit(Role::Use, &invalidations)?;
        self.timed(Timed::Invalidate, invalidations.len(), self.invalidate_on(None, invalidations)).await
    }

    /// With a link, it is tried only once, and only there.
    pub(super) async fn invalidate_on(
        &self,
        link: Option<&Link>,
        invalidations: Vec<Invalidation>,
    ) -> Result<()> {
        if invalidations.is_empty() {
            return Ok(());
        }
        let (layout, mut pipeline) = (&self.0.layout, Pipeline::new());
        // The guard is told first, so that no read finds a new row's key gone and ruled out.
        let told: Vec<_> = invalidations.iter().filter(|it| it.all || !it.keys.is_empty()).collect();
        told.iter().for_each(|invalidation| self.tell_guard(&mut pipeline, invalidation));
        let told: Vec<_> = told.into_iter().map(|invalidation| invalidation.namespace.clone()).collect();
        for Invalidation { namespace, keys, tags, all, .. } in &invalidations {
            let entries = keys.iter().map(|key| layout.entry(namespace, key));
            let tags = tags.iter().map(String::as_str).chain(all.then_some(""));
            entries
                .chain(tags.map(|tag| layout.stamp(namespace, tag)))
                .for_each(|key| _ = pipeline.cmd("DEL").arg(key));
        }
        for invalidation in invalidations.iter().filter(|it| it.again_after_ms > 0) {
            self.delay(&mut pipeline, invalidation, self.0.backend.now().await?);
        }
        self.append(&mut pipeline, Event { invalidations, ..Event::default() });
        let replies = match link {
            Some(link) => link.query(&pipeline).await?,
            None => self.0.backend.run(&pipeline).await?.0,
        };
        told.iter().zip(&replies).for_each(|(namespace, reply)| self.after_telling_guard(namespace, reply));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jitter_spreads_expiries_and_never_gives_zero_or_more_than_was_asked() {
        fastrand::seed(1);
        let mut seconds = [0; 61];
        (0..100_000).for_each(|_| seconds[jittered(60_000, DEFAULT_JITTER_PERCENT) as usize / 1000] += 1);
        assert!(seconds[..54] == [0; 54] && seconds.iter().all(|&count| count <= 20_000));
        assert!((0..1000).all(|_| (1..=2).contains(&jittered(2, 100))));
    }
}
