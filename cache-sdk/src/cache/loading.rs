//! A load of one's own: its claims are kept alive until they are filled or given up.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use lockd_proto::{
    cache::MAX_VALUE_BYTES,
    v1::{Filling, HeldClaim, cache_reply::Answer, cache_request::Call},
};
use prost::bytes::Bytes;
use tracing::Instrument;

use super::{
    LoadError,
    link::{WAVE, in_waves},
    resolve::{Core, Found, Loaded, Want, millis},
    stats::count,
};
use crate::{Error, connection::now};

impl<T: Send + Sync + 'static> Core<T> {
    /// Loads and fills all that are to be loaded. After an error, their claims are still in hand.
    pub async fn load<F: Future<Output = Loaded<T>>>(
        &self,
        wants: &mut [Want<T>],
        load: &mut impl FnMut(Vec<usize>) -> F,
        cover: &impl Fn(),
    ) -> Result<(), LoadError> {
        let positions: Vec<usize> = (0..wants.len()).filter(|&at| wants[at].load.is_some()).collect();
        let span = tracing::debug_span!("load", namespace = self.settings.namespace, keys = positions.len());
        let loading = self.protection.run(async {
            cover();
            count(&self.counters.loads);
            load(positions).await
        });
        let turn =
            wants.iter().filter(|want| want.load.is_some()).map(|want| want.turn).max().unwrap_or_default();
        let work = async {
            if turn > now() {
                tokio::time::sleep(turn - now()).await;
            }
            let values =
                loading.instrument(span).await.inspect_err(|_| count(&self.counters.failed_loads))?;
            let loaded = wants.iter().filter(|want| want.load.is_some()).zip(values);
            let fills: Vec<_> = loaded.map(|(want, value)| self.fill(want, value)).collect();
            Ok::<_, LoadError>(in_waves(|| WAVE, fills).await)
        };
        // Large values can take longer to send than a claim lasts.
        let filled = tokio::select! {
            biased;
            filled = work => filled?,
            never = self.keep_claims(wants) => match never {},
        };
        let mut outcome = Ok(());
        for (want, filled) in wants.iter_mut().filter(|want| want.load.is_some()).zip(filled) {
            outcome = outcome.and(filled.map(|value| (want.answer, want.load) = (Some(value), None)));
        }
        outcome
    }

    /// Makes a call for each claim that is in hand.
    async fn use_claims(&self, wants: &[Want<T>], call: fn(HeldClaim) -> Call) {
        let claim_ttl_ms = Some(millis(self.claim_ttl(wants.len())));
        let mut calls = Vec::new();
        for want in wants.iter().filter(|want| !want.is_fill_sent.load(Relaxed)) {
            let Some(Some((claim, _))) = &want.load else { continue };
            let held = move || HeldClaim { place: self.place(&want.key), claim: claim.clone(), claim_ttl_ms };
            calls.push(self.link.call(move || call(held())));
        }
        in_waves(|| WAVE, calls).await;
    }

    async fn keep_claims(&self, wants: &[Want<T>]) -> Infallible {
        loop {
            tokio::time::sleep((self.claim_ttl(wants.len()) / 3).max(Duration::from_millis(1))).await;
            self.use_claims(wants, Call::Extend).await;
        }
    }

    pub async fn abandon(&self, wants: &[Want<T>]) {
        self.use_claims(wants, Call::Abandon).await;
    }

    async fn fill(&self, want: &Want<T>, value: Option<T>) -> Result<Found<T>, LoadError> {
        let invalid = |cause| LoadError::Call(Error::Invalid(cause));
        let bytes = value.as_ref().map(self.codec.encode).transpose();
        let bytes = bytes
            .map_err(|cause| invalid(format!("the value cannot be encoded: {cause}")))?
            .unwrap_or_default();
        let (len, value, settings) = (bytes.len(), value.map(Arc::new), &self.settings);
        if len > MAX_VALUE_BYTES {
            return Err(invalid(format!("the value has {len} bytes; the most is {MAX_VALUE_BYTES}")));
        }
        if let Some(Some((claim, basis))) = &want.load {
            let bytes = Bytes::from(bytes);
            let filling = || {
                Call::Fill(Filling {
                    place: self.place(&want.key),
                    claim: claim.clone(),
                    value: bytes.clone(),
                    absent: value.is_none(),
                    ttl_ms: Some(millis(settings.ttl)),
                    absent_ttl_ms: Some(millis(settings.absent_ttl)),
                    stale_ms: millis(settings.stale),
                    jitter_percent: settings.jitter_percent,
                })
            };
            let _room = self.link.room_for_fill(len).await;
            if value.is_some() {
                self.value_bytes.store(len, Relaxed);
            }
            want.is_fill_sent.store(true, Relaxed);
            let sent = now();
            match self.link.call(filling).await {
                Ok(Answer::Outcome(outcome)) if !outcome.claim_lost => {
                    self.keep(&want.key, &value, len, basis.clone(), sent, outcome.fresh_ms)
                }
                Err(error @ (Error::Invalid(_) | Error::Denied(_))) => {
                    want.is_fill_sent.store(false, Relaxed);
                    return Err(error.into());
                }
                _ => {}
            }
        }
        Ok(value)
    }
}
