//! Readers, writers, slow loaders, cancellations and broken streams together. The seed fixes their choices, though
//! not their timing.

use futures_util::future::join_all;
use lockd::testing::{Node, Relay};
use tokio::time::{sleep, timeout};

use super::*;

const KEYS: usize = 3;

#[tokio::test]
async fn no_read_gives_a_version_that_an_invalidation_before_it_has_ruled_out() {
    race(&Node::start().await.endpoint()).await;
}

pub async fn race(endpoint: &str) {
    let relay = Relay::start(endpoint.parse().unwrap()).await.unwrap();
    let rows: [Database; KEYS] = Default::default();
    // The last version whose invalidation has returned: in each client, and then in any.
    let settled: [[AtomicU64; KEYS]; 4] = Default::default();
    // Client 0 has no local tier, and so must know of every other's invalidations at once.
    let cache =
        async |bytes| builder(&[relay.endpoint()]).await.claim_ttl(ms(100)).local_bytes(bytes).build();
    let caches = [cache(0).await, cache(1 << 20).await, cache(1 << 20).await];
    let work = async |task: usize| {
        let (mut random, client, mut checked) = (fastrand::Rng::with_seed(task as u64), task % 3, 0);
        for _ in 0..150 {
            let (key, cache) = (random.usize(..KEYS), &caches[client]);
            let (row, pause, fails) = (rows[key].clone(), ms(random.u64(..4).pow(2)), random.u8(..20) == 0);
            match random.u16(..400) {
                0 => relay.cut(),
                choice @ 1..60 => {
                    let version = row.write();
                    let invalidated = match choice % 6 {
                        0 => cache.invalidate_all().await,
                        1 | 2 => cache.invalidate_tag(key.to_string()).await,
                        _ => cache.invalidate(key).await,
                    };
                    for view in [client, 3].into_iter().filter(|_| invalidated.is_ok()) {
                        settled[view][key].fetch_max(version, SeqCst);
                    }
                }
                choice => {
                    let least = settled[if client == 0 { 3 } else { client }][key].load(SeqCst);
                    let loader = async move || {
                        if fails { anyhow::bail!("as planned") } else { row.load(sleep(pause)).await }
                    };
                    let patience = if choice < 100 { ms(1) } else { ms(60_000) };
                    if let Ok(Ok(found)) =
                        timeout(patience, cache.get_or_load_tagged(key, [key], loader)).await
                    {
                        assert!(
                            found.is_some_and(|version| *version >= least),
                            "client {client} read a stale row"
                        );
                        checked += 1;
                    }
                }
            }
        }
        checked
    };
    assert!(join_all((0..24).map(work)).await.iter().sum::<u32>() > 1000);
    assert!(caches[1].stats().shared_hits > 0);
}
