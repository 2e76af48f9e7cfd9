//! Invalidations that are to be repeated, for loaders that read a lagging copy of the database.
//!
//! They wait in the store, and leave it only once they are done. So any node does them, at least once.

use std::time::Duration;

use lockd_proto::v1::Invalidation;
use prost::Message;
use redis::Pipeline;

use super::{
    Cache, Result,
    backend::{self, DELAY},
    layout::random_id,
};

const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Cache {
    pub(super) fn delay(&self, pipeline: &mut Pipeline, invalidation: &Invalidation) {
        let again = Invalidation { again_after_ms: 0, ..invalidation.clone() };
        let member = [&random_id()[..], &again.encode_to_vec()].concat();
        backend::call(pipeline, &DELAY, &self.0.layout.delayed()).arg((invalidation.again_after_ms, member));
    }

    pub(super) async fn keep_repeating(&self) {
        loop {
            self.0.backend.come_up().await;
            // What has failed is still there the next time.
            if !self.repeat_due().await.unwrap_or(false) {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
    }

    /// Says whether there were any.
    async fn repeat_due(&self) -> Result<bool> {
        let (key, mut pipeline) = (self.0.layout.delayed(), Pipeline::new());
        let reply = self.0.backend.run(backend::call(&mut pipeline, &DELAY, &key)).await?.0.pop();
        let due: Vec<Vec<u8>> =
            reply.and_then(|reply| redis::from_redis_value(reply).ok()).unwrap_or_default();
        if due.is_empty() {
            return Ok(false);
        }
        self.invalidate(
            due.iter().filter_map(|member| Invalidation::decode(member.get(8..)?).ok()).collect(),
        )
        .await?;
        self.0.backend.run(Pipeline::new().cmd("ZREM").arg(&key).arg(due)).await.map(|_| true)
    }
}
