//! Fills, the upkeep of claims, and invalidations.

use std::collections::HashMap;

use lockd_proto::{
    cache::{DEFAULT_ABSENT_TTL_MS, DEFAULT_CLAIM_TTL_MS, DEFAULT_TTL_MS},
    v1::{Filling, HeldClaim, Invalidation, Outcome, Place},
};
use redis::{Pipeline, Script, ToRedisArgs, Value};

use super::{
    Cache, Result,
    backend::{self, FILL, HOLD},
    feed::Event,
    layout::{Proof, place_of},
    reading::{STAMP_TTL_MS, Stamps},
};

const DEFAULT_JITTER_PERCENT: u32 = 10;
/// What a script answers when its claim had waiters.
const AWAITED: Value = Value::Int(2);

/// From 1 to `ttl_ms`.
fn jittered(ttl_ms: u64, percent: u32) -> u64 {
    (ttl_ms - fastrand::u64(..=ttl_ms * u64::from(percent) / 100)).max(1)
}

/// A script to run under a claim.
struct Use<'a, A> {
    place: &'a Place,
    claim: &'a str,
    args: A,
    /// How long the claim's stamps must last from now.
    kept_ms: u64,
    fresh_ms: u64,
}

impl Cache {
    pub async fn fill(&self, fillings: &[Filling]) -> Result<Vec<Outcome>> {
        for place in fillings.iter().filter(|filling| !filling.absent).map(|filling| place_of(&filling.place))
        {
            self.check_found(&place.namespace, &place.key);
        }
        let uses = fillings.iter().map(|filling| {
            let ttl_ms = filling.ttl_ms.unwrap_or(DEFAULT_TTL_MS);
            let ttl_ms = if filling.absent {
                ttl_ms.min(filling.absent_ttl_ms.unwrap_or(DEFAULT_ABSENT_TTL_MS))
            } else {
                ttl_ms
            };
            let fresh_ms = jittered(ttl_ms, filling.jitter_percent.unwrap_or(DEFAULT_JITTER_PERCENT));
            let kept_ms = fresh_ms + filling.stale_ms;
            let args = (fresh_ms, kept_ms, u8::from(!filling.absent), &filling.value[..]);
            Use { place: place_of(&filling.place), claim: &filling.claim, args, kept_ms, fresh_ms }
        });
        self.use_claims(&FILL, uses.collect()).await
    }

    pub async fn extend(&self, claims: &[HeldClaim]) -> Result<Vec<Outcome>> {
        self.hold(claims, |claim| claim.claim_ttl_ms.unwrap_or(DEFAULT_CLAIM_TTL_MS)).await
    }

    pub async fn abandon(&self, claims: &[HeldClaim]) -> Result<Vec<Outcome>> {
        self.hold(claims, |_| 0).await
    }

    async fn hold(&self, claims: &[HeldClaim], ttl_ms: fn(&HeldClaim) -> u64) -> Result<Vec<Outcome>> {
        let uses = claims.iter().map(|held| Use {
            place: place_of(&held.place),
            claim: &held.claim,
            args: ttl_ms(held),
            kept_ms: 0,
            fresh_ms: 0,
        });
        self.use_claims(&HOLD, uses.collect()).await
    }

    /// The stamps are read in the same round trip. A value that lands under one that has gone is never served.
    async fn use_claims(
        &self,
        script: &Script,
        uses: Vec<Use<'_, impl ToRedisArgs>>,
    ) -> Result<Vec<Outcome>> {
        if uses.is_empty() {
            return Ok(Vec::new());
        }
        let (layout, mut pipeline, mut lifetimes) = (&self.0.layout, Pipeline::new(), HashMap::new());
        let proofs: Vec<_> =
            uses.iter().map(|it| Proof::from_claim(it.claim).expect("the claim has been checked")).collect();
        for (Use { place, args, kept_ms, .. }, proof) in uses.iter().zip(&proofs) {
            let key = layout.entry(&place.namespace, &place.key);
            backend::call(&mut pipeline, script, &key).arg((&place.schema, proof.encode())).arg(args);
            for (key, _) in layout.stamps(&place.namespace, proof) {
                lifetimes
                    .entry(key)
                    .and_modify(|most: &mut u64| *most = *kept_ms.max(most))
                    .or_insert(*kept_ms);
            }
        }
        let mut stamps = Stamps::default();
        let keys = stamps.ask(lifetimes.keys().cloned(), &mut pipeline);
        lifetimes
            .iter()
            .for_each(|(key, kept_ms)| _ = pipeline.cmd("PEXPIRE").arg((key, kept_ms + STAMP_TTL_MS, "GT")));
        let (mut replies, run) = self.0.backend.run(&pipeline).await?;
        stamps.note(keys, replies.split_off(uses.len().min(replies.len())).into_iter(), run);

        let awaited = uses.iter().zip(&replies).filter(|(_, reply)| **reply == AWAITED).map(
            |(Use { place, .. }, _)| Invalidation {
                namespace: place.namespace.clone(),
                keys: vec![place.key.clone()],
                ..Invalidation::default()
            },
        );
        let settled: Vec<_> = awaited.collect();
        if !settled.is_empty() {
            let mut pipeline = Pipeline::new();
            self.append(&mut pipeline, Event { settled, ..Event::default() });
            // The work is done, and the waiters will look again by themselves.
            let _ = self.0.backend.run(&pipeline).await;
        }
        let outcome = |((it, proof), reply): ((&Use<'_, _>, &Proof), Value)| {
            let claim_lost =
                reply == Value::Int(0) || !stamps.uphold(layout.stamps(&it.place.namespace, proof));
            Outcome { claim_lost, fresh_ms: if claim_lost { 0 } else { it.fresh_ms } }
        };
        Ok(uses.iter().zip(&proofs).zip(replies).map(outcome).collect())
    }

    pub async fn invalidate(&self, invalidations: Vec<Invalidation>) -> Result<()> {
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
            let stamps = tags
                .iter()
                .map(|tag| layout.tag(namespace, tag))
                .chain(all.then(|| layout.namespace(namespace)));
            entries.chain(stamps).for_each(|key| _ = pipeline.cmd("DEL").arg(key));
        }
        invalidations.iter().filter(|it| it.again_after_ms > 0).for_each(|it| self.delay(&mut pipeline, it));
        self.append(&mut pipeline, Event { invalidations, ..Event::default() });
        let replies = self.0.backend.run(&pipeline).await?.0;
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
