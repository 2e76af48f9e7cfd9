//! The fleet's limit on a namespace's loads. Each claim that has been won is given a moment to begin.

use lockd_proto::{
    cache::DEFAULT_CLAIM_TTL_MS,
    v1::{Entry, HeldClaim, Lookup, entry::State},
};
use redis::{Pipeline, Value};

use super::{
    Cache, Result,
    backend::{self, PACE},
    layout::place_of,
};

impl Cache {
    /// A claim whose moment would come after half of its TTL is given up.
    pub(super) async fn pace(&self, mut paced: Vec<(&Lookup, &mut Entry)>) -> Result<()> {
        paced.retain(|(lookup, entry)| lookup.max_loads_per_s > 0 && !entry.claim.is_empty());
        if paced.is_empty() {
            return Ok(());
        }
        let (mut pipeline, mut refused) = (Pipeline::new(), Vec::new());
        for (lookup, _) in &paced {
            let key = self.0.layout.pace(&place_of(&lookup.place).namespace);
            let longest = lookup.claim_ttl_ms.unwrap_or(DEFAULT_CLAIM_TTL_MS) / 2;
            backend::call(&mut pipeline, &PACE, &key).arg((lookup.max_loads_per_s, longest));
        }
        for ((lookup, entry), reply) in paced.into_iter().zip(self.0.backend.run_unsynced(&pipeline).await?.0)
        {
            if let Value::Int(delay @ 0..) = reply {
                entry.start_after_ms = delay as u64;
                continue;
            }
            refused.push(HeldClaim {
                place: lookup.place.clone(),
                claim: std::mem::take(&mut entry.claim),
                claim_ttl_ms: None,
            });
            if entry.state() == State::Missing {
                entry.set_state(State::Throttled);
            }
        }
        self.abandon(&refused).await.map(drop)
    }
}
