//! Invalidations that are to be repeated, for loaders that read a lagging copy of the database.
//!
//! They wait in the store, and leave it only once they are done. So any node does them, at least once.

use lockd_proto::v1::Invalidation;
use prost::Message;
use redis::Pipeline;

use super::{Cache, Result, backend::Link};

const MOST_AT_ONCE: usize = 256;

impl Cache {
    pub(super) fn delay(&self, pipeline: &mut Pipeline, invalidation: &Invalidation, now: u64) {
        let again = Invalidation { again_after_ms: 0, ..invalidation.clone() };
        let member = [&lockd_store::random_id().to_le_bytes()[..], &again.encode_to_vec()].concat();
        pipeline.cmd("ZADD").arg((self.0.layout.delayed(), now + invalidation.again_after_ms, member));
    }

    /// Does those that are due by now.
    pub(super) async fn repeat_due(&self, link: &Link) -> Result<()> {
        let (key, now) = (self.0.layout.delayed(), self.0.backend.clock.now());
        loop {
            let range = (&key, "-inf", now, "LIMIT", 0, MOST_AT_ONCE);
            let (due,): (Vec<Vec<u8>>,) = link.query(Pipeline::new().cmd("ZRANGEBYSCORE").arg(range)).await?;
            if due.is_empty() {
                return Ok(());
            }
            let invalidations = due.iter().filter_map(|member| Invalidation::decode(member.get(8..)?).ok());
            self.invalidate_on(Some(link), invalidations.collect()).await?;
            link.query::<()>(Pipeline::new().cmd("ZREM").arg((&key, due))).await?;
        }
    }
}
