//! The SDK's cache, against one node.

use std::{collections::HashMap, future::pending, time::Instant};

use cache_sdk::{Client, Error, LoadError};
use futures_util::{FutureExt, future::join_all};
use lockd::testing::{Direction, Node, Relay, eventually};
use tokio::time::{sleep, timeout};

use super::*;

async fn node() -> (Node, [String; 1], Database) {
    let node = Node::start().await;
    let endpoints = [node.endpoint()];
    (node, endpoints, Database::default())
}

async fn fails() -> anyhow::Result<Option<u64>> {
    anyhow::bail!("the database is down")
}

#[tokio::test]
async fn ten_thousand_callers_in_eight_clients_load_once_although_the_first_gives_up() {
    let (_node, endpoints, database) = node().await;
    let caches = join_all((0..8).map(async |_| builder(&endpoints).await.build())).await;
    let (resume, first) = database.pause_in_load(&caches[0], "hot").await;
    first.abort();
    let reads = join_all((0..10_000).map(|caller| database.read(&caches[caller % 8], "hot")));
    let (values, ()) = tokio::join!(reads, async {
        sleep(ms(100)).await;
        drop(resume);
    });
    assert_eq!((values, database.loads()), (vec![0; 10_000], 1));
}

#[tokio::test]
async fn a_failure_reaches_all_who_wait_and_is_not_cached_as_absence_is() {
    let (_node, endpoints, database) = node().await;
    let cache = builder(&endpoints).await.build();
    for panics in [true, false] {
        let loader = async move || if panics { panic!("as planned") } else { fails().await };
        for read in join_all((0..20).map(|_| cache.get_or_load("key", loader))).await {
            std::assert_matches!(
                (read, panics),
                (Err(LoadError::Panicked), true) | (Err(LoadError::Loader(_)), false)
            );
        }
    }
    assert_eq!((cache.stats().loads, database.read(&cache, "key").await), (2, 0));
    assert_eq!(cache.get_or_load("none", async || anyhow::Ok(None)).await.unwrap(), None);
    assert_eq!(builder(&endpoints).await.build().get_or_load("none", fails).await.unwrap(), None);
}

#[tokio::test]
async fn a_claim_lives_while_its_loader_does_and_passes_on_when_that_is_cut_off() {
    let (node, endpoints, database) = node().await;
    let relay = Relay::start(node.endpoint().parse().unwrap()).await.unwrap();
    let doomed = builder(&[relay.endpoint()]).await.claim_ttl(ms(1500)).build();
    let (other, (resume, late)) =
        (builder(&endpoints).await.build(), database.pause_in_load(&doomed, "key").await);
    assert!(timeout(ms(2000), database.read(&other, "key")).await.is_err());
    relay.partition();
    let version = database.write();
    assert_eq!(database.read(&other, "key").await, version);
    relay.heal();
    drop(resume);
    assert_eq!(late.await.unwrap(), 0);
    assert_eq!(database.read(&builder(&endpoints).await.build(), "key").await, version);
}

#[tokio::test]
async fn a_client_that_is_cut_off_stops_serving_old_values_and_pays_its_invalidations_later() {
    let (node, endpoints, database) = node().await;
    let relay = Relay::start(node.endpoint().parse().unwrap()).await.unwrap();
    let (remote, near) = (builder(&[relay.endpoint()]).await.build(), builder(&endpoints).await.build());
    database.keep_locally(&remote, "key").await;
    database.keep_locally(&near, "owed").await;
    relay.partition();
    let version = database.write();
    near.invalidate_everywhere("key").await.unwrap();
    assert_eq!(database.read(&remote, "key").await, version);
    std::assert_matches!(remote.invalidate("owed").await, Err(Error::Unavailable(_)));
    relay.cut();
    relay.heal();
    database.comes_to(&near, "owed", version).await;
}

#[tokio::test]
async fn a_local_copy_does_not_outlive_the_shared_one() {
    let (_node, endpoints, database) = node().await;
    let short = async || builder(&endpoints).await.ttl(ms(1000)).jitter_percent(0).build();
    let (filler, reader) = (short().await, short().await);
    database.read(&filler, "key").await;
    let filled = Instant::now();
    sleep(ms(600)).await;
    database.read(&reader, "key").await;
    sleep(ms(1010).saturating_sub(filled.elapsed())).await;
    let (version, loads) = (database.write(), database.loads());
    // On a slow machine the second read has found it expired already, and has loaded.
    assert_eq!(database.read(&reader, "key").await, if loads == 1 { version } else { 0 });
}

#[tokio::test]
async fn one_caller_refreshes_a_stale_value_and_an_invalidation_throws_the_refresh_away() {
    let (_node, endpoints, database) = node().await;
    let stale = async || builder(&endpoints).await.ttl(ms(20)).serve_stale(ms(60_000)).build();
    let (one, other) = (stale().await, stale().await);
    database.read(&one, "key").await;
    database.write();
    sleep(ms(30)).await;
    let (resume, served) = database.pause_in_load(&one, "key").await;
    assert_eq!((served.await.unwrap(), database.read(&other, "key").await, database.loads()), (0, 0, 2));
    let version = database.write();
    other.invalidate_tag("tag").await.unwrap();
    drop(resume);
    for _ in 0..20 {
        assert_eq!(database.read(&other, "key").await, version);
    }
}

#[tokio::test]
async fn schemas_are_kept_apart_and_what_cannot_be_decoded_is_loaded_again() {
    let (_node, endpoints, database) = node().await;
    let client = Client::connect(&endpoints).await.unwrap();
    let (numbers, texts) =
        (builder(&endpoints).await.build(), client.cache::<String>("row").schema("2").build());
    let text = async |text: &'static str| {
        texts.get_or_load("key", async move || anyhow::Ok(Some(text.into()))).await
    };
    assert_eq!(
        (text("old").await.unwrap().unwrap().as_str(), database.read(&numbers, "key").await),
        ("old", 0)
    );
    client.cache::<u64>("row").build().invalidate("key").await.unwrap();
    assert_eq!(*text("new").await.unwrap().unwrap(), "new");

    client.raw_cache("row").build().get_or_load("junk", async || anyhow::Ok(Some(vec![0xff]))).await.unwrap();
    assert_eq!((database.read(&numbers, "junk").await, numbers.stats().undecodable), (0, 1));
}

#[tokio::test]
async fn many_keys_take_one_load_for_all_misses() {
    let (_node, endpoints, database) = node().await;
    let (cache, other) = (builder(&endpoints).await.build(), builder(&endpoints).await.build());
    database.read(&other, "1").await;
    let (resume, _read) = database.pause_in_load(&other, "2").await;
    let even = async |keys: Vec<u64>| {
        anyhow::Ok(keys.into_iter().filter(|key| key % 2 == 0).map(|key| (key, key)).collect())
    };
    let (found, ()) = tokio::join!(cache.get_or_load_many((0..3000).chain([4]), even), async {
        eventually("the rest are loaded", async || cache.stats().loads == 1).await;
        drop(resume);
    });
    let found: HashMap<u64, u64> = found.unwrap().into_iter().map(|(key, value)| (key, *value)).collect();
    assert_eq!((found.len(), found[&1], found[&2], found[&2998], cache.stats().loads), (1501, 0, 0, 2998, 1));
}

#[tokio::test]
async fn without_lockd_reads_go_on_within_the_limit_behind_the_breaker() {
    let (mut node, endpoints, database) = node().await;
    let cache = builder(&endpoints).await.max_loads(3).breaker(2, ms(300)).build();
    database.keep_locally(&cache, "known").await;
    node.stop();
    let mut paused = Vec::new();
    for key in ["a", "b", "c"] {
        paused.push(database.pause_in_load(&cache, key).await);
    }
    std::assert_matches!(cache.get_or_load("d", fails).await, Err(LoadError::Overloaded));
    for (resume, read) in paused {
        drop(resume);
        assert_eq!(read.await.unwrap(), 0);
    }
    for (key, expected) in [("known", 0), ("unknown", 7)] {
        let served = cache.get_or_fall_back(key, fails, || Some(7)).await.unwrap();
        assert!(
            served.value == Some(expected.into()) && matches!(served.fallback, Some(LoadError::Loader(_)))
        );
    }
    assert!(cache.stats().is_breaker_open);
    eventually("a load is refused", async || {
        matches!(cache.get_or_load("e", fails).await, Err(LoadError::BreakerOpen))
    })
    .await;
    eventually("it closes", async || cache.get_or_load("e", async || anyhow::Ok(None)).await.is_ok()).await;
    assert!(!cache.stats().is_breaker_open);
}

#[tokio::test]
async fn a_write_is_followed_by_its_invalidation_although_its_caller_is_cancelled() {
    let (_node, endpoints, database) = node().await;
    let (cache, writer, (resume, paused)) =
        (builder(&endpoints).await.build(), database.clone(), oneshot::channel::<()>());
    database.keep_locally(&cache, "key").await;
    let write = async move { (paused.await, writer.write()) };
    assert!(timeout(ms(10), cache.write_then_invalidate(["key"], write)).await.is_err());
    drop(resume);
    database.comes_to(&cache, "key", 1).await;
}

#[tokio::test]
async fn what_is_too_long_or_too_slow_gets_an_error_that_says_so() {
    let (_node, endpoints, database) = node().await;
    let client = Client::connect(&endpoints).await.unwrap();
    let (raw, long) = (client.raw_cache("row").build(), "k".repeat(1025));
    let bytes = |len| async move || anyhow::Ok(Some(vec![b'1'; len]));
    let errors = [
        (raw.get_or_load(&long, bytes(1)).await, "the key has 1025 bytes"),
        (raw.get_or_load("key", bytes((8 << 20) + 1)).await, "the value has 8388609 bytes"),
        (raw.get_or_load_tagged("key", 0..17, bytes(1)).await, "may have 16 tags"),
        (client.raw_cache("row").ttl(ms(0)).build().get_or_load("key", bytes(1)).await, "ttl_ms is 0"),
    ];
    errors
        .into_iter()
        .for_each(|(read, cause)| assert!(read.unwrap_err().to_string().contains(cause), "{cause}"));
    std::assert_matches!(raw.invalidate(&long).await, Err(Error::Invalid(_)));
    assert_eq!(raw.get_or_load("large", bytes(8 << 20)).await.unwrap().unwrap().len(), 8 << 20);
    let hasty = builder(&endpoints).await.load_timeout(ms(20)).build();
    let never = || database.load(pending::<()>());
    std::assert_matches!(hasty.get_or_load("key", never).await, Err(LoadError::TimedOut));
}

#[tokio::test]
async fn a_delayed_second_delete_outlives_the_node_that_took_it() {
    let (mut node, endpoints, lagging) = node().await;
    let cache = builder(&endpoints).await.invalidate_again_after(ms(1500)).build();
    cache.invalidate("key").await.unwrap();
    let old = lagging.read(&cache, "key").await;
    node.restart().await;
    let version = lagging.write();
    assert!(old < version);
    lagging.comes_to(&cache, "key", version).await;
}

#[tokio::test]
async fn a_second_delete_that_came_due_while_the_node_was_down_goes_before_its_first_read() {
    let mut node = lockd::testing::Cluster::start(crate::api::LOCKD, 1).await;
    let (endpoints, lagging) = (node.endpoints(), Database::default());
    let cache = builder(&endpoints).await.invalidate_again_after(ms(500)).build();
    cache.invalidate("key").await.unwrap();
    lagging.read(&cache, "key").await;
    cache.invalidate("another, which syncs the fill").await.unwrap();
    node.kill(0);
    sleep(ms(500)).await;
    node.restart(0).await;
    let version = lagging.write();
    assert_eq!(lagging.read(&builder(&endpoints).await.build(), "key").await, version);
}

#[tokio::test]
async fn eight_clients_refresh_a_hot_key_once_in_each_period_and_never_wait_for_it() {
    let (_node, endpoints, database) = node().await;
    // A value is due for its refresh after 200 ms, and is far from expiring then.
    let hot = async |_| {
        builder(&endpoints).await.ttl(ms(60_000)).jitter_percent(0).refresh_ahead(ms(59_800)).build()
    };
    let (caches, began) = (join_all((0..8).map(hot)).await, Instant::now());
    database.read(&caches[0], "key").await;
    let (resume, served) = {
        sleep(ms(210)).await;
        database.pause_in_load(&caches[1], "key").await
    };
    assert_eq!((served.await.unwrap(), database.read(&caches[2], "key").await, database.loads()), (0, 0, 2));
    drop(resume);
    while database.loads() < 6 {
        join_all(caches.iter().map(|cache| database.read(cache, "key"))).await;
        sleep(ms(1)).await;
    }
    assert!(began.elapsed() >= ms(5 * 195), "{:?}", began.elapsed());
}

#[tokio::test]
async fn a_local_hit_allocates_nothing() {
    let (_node, endpoints, database) = node().await;
    let cache = builder(&endpoints).await.build();
    database.keep_locally(&cache, "42").await;
    let read = || assert!(cache.get_or_load(42, fails).now_or_never().unwrap().is_ok());
    // moka's own upkeep allocates now and then.
    let allocating = (0..1000).filter(|_| allocation_counter::measure(read).count_total > 0).count();
    assert!(allocating < 50, "{allocating}");
}

#[tokio::test]
async fn a_caller_that_is_not_polled_holds_up_no_other() {
    let (_node, endpoints, database) = node().await;
    let (cache, own) = (builder(&endpoints).await.local_bytes(0).build(), database.clone());
    database.read(&cache, "other").await;
    let mut stalled = Box::pin(cache.get_or_load("key", || own.load(async {})));
    assert!((&mut stalled).now_or_never().is_none());
    assert_eq!((database.read(&cache, "key").await, database.loads()), (0, 2));
}

#[tokio::test]
async fn the_fleets_limit_spaces_loads_out_and_refuses_those_that_would_wait_too_long() {
    let (_node, endpoints, database) = node().await;
    let limited = async |rate| builder(&endpoints).await.max_loads_per_second(rate).build();
    let (caches, keys, began) =
        ([limited(50).await, limited(50).await], (0..26).map(|key| key.to_string()), Instant::now());
    join_all(keys.enumerate().map(async |(at, key)| database.read(&caches[at % 2], &key).await)).await;
    assert!(began.elapsed() >= ms(490) && database.loads() == 26);

    let none = async |_: Vec<u64>| anyhow::Ok(HashMap::new());
    std::assert_matches!(limited(1).await.get_or_load_many(100..200, none).await, Err(LoadError::Overloaded));
    assert_eq!(database.read(&builder(&endpoints).await.build(), "100").await, 0);
}

#[tokio::test]
async fn absence_is_cached_although_values_are_refreshed_further_ahead_than_it_lasts() {
    let (_node, endpoints, _) = node().await;
    let cache = builder(&endpoints).await.ttl(ms(3_600_000)).refresh_ahead(ms(120_000)).build();
    let read = async || cache.get_or_load("none", async || anyhow::Ok(None)).await.unwrap();
    eventually("it is kept", async || read().await.is_none() && cache.stats().local_hits > 0).await;
    assert_eq!(cache.stats().loads, 1);
}

#[tokio::test]
async fn a_value_that_no_client_can_decode_is_loaded_by_only_one() {
    let (_node, endpoints, database) = node().await;
    let raw = Client::connect(&endpoints).await.unwrap().raw_cache("row").build();
    raw.get_or_load("junk", async || anyhow::Ok(Some(vec![0xff]))).await.unwrap();
    let (one, other) = (builder(&endpoints).await.build(), builder(&endpoints).await.build());
    let (resume, _first) = database.pause_in_load(&one, "junk").await;
    tokio::join!(database.read(&other, "junk"), async {
        // It looks again each second, and so meets the junk twice only if it has been waiting.
        eventually("it waits", async || other.stats().undecodable > 1).await;
        sleep(ms(300)).await;
        drop(resume);
    });
    assert_eq!(database.loads(), 1);
}

#[tokio::test]
async fn a_batch_that_takes_longer_than_a_claim_lasts_is_cached_whole() {
    let (_node, endpoints, _) = node().await;
    let cache = builder(&endpoints).await.claim_ttl(ms(100)).local_bytes(0).build();
    let all = async |keys: Vec<u64>| anyhow::Ok(keys.into_iter().map(|key| (key, key)).collect());
    for _ in 0..2 {
        assert_eq!(cache.get_or_load_many(0..20_000, all).await.unwrap().len(), 20_000);
    }
    assert_eq!((cache.stats().loads, cache.stats().shared_hits), (1, 20_000));
}

#[tokio::test]
async fn large_values_keep_their_claims_while_they_wait_to_be_sent() {
    let (node, endpoints, _) = node().await;
    let relay = Relay::start(node.endpoint().parse().unwrap()).await.unwrap();
    let client = Client::connect([relay.endpoint()]).await.unwrap();
    let cache = client.raw_cache("large").claim_ttl(ms(4000)).local_bytes(0).build();
    let all =
        async |keys: Vec<u64>| anyhow::Ok(keys.into_iter().map(|key| (key, vec![7; 1 << 20])).collect());
    // Each answer is late, so the fills take several times that, and longer than a claim lasts.
    let slow_network = async {
        loop {
            relay.silence(Direction::Replies);
            sleep(ms(250)).await;
            relay.heal();
            sleep(ms(5)).await;
        }
    };
    tokio::select! {
        values = cache.get_or_load_many(0..128, all) => assert_eq!(values.unwrap().len(), 128),
        () = slow_network => {}
    }
    let other = Client::connect(endpoints).await.unwrap().raw_cache("large").local_bytes(0).build();
    for key in 0..128 {
        other.get_or_load_many([key], all).await.unwrap();
    }
    assert_eq!((other.stats().loads, other.stats().shared_hits), (0, 128));
}

#[tokio::test]
async fn a_fill_that_is_refused_gives_its_claim_up() {
    let (_node, endpoints, database) = node().await;
    let wrong = builder(&endpoints).await.jitter_percent(101).claim_ttl(ms(3_600_000)).build();
    let refused = wrong.get_or_load("key", async || anyhow::Ok(Some(1))).await;
    std::assert_matches!(refused, Err(LoadError::Call(Error::Invalid(_))));
    let other = builder(&endpoints).await.build();
    assert_eq!((database.read(&other, "key").await, database.loads()), (0, 1));
}

#[tokio::test]
async fn a_breaker_may_pause_for_ever() {
    let (_node, endpoints, _) = node().await;
    let cache = builder(&endpoints).await.load_timeout(Duration::MAX).breaker(1, Duration::MAX).build();
    std::assert_matches!(cache.get_or_load("key", fails).await, Err(LoadError::Loader(_)));
    std::assert_matches!(cache.get_or_load("other", fails).await, Err(LoadError::BreakerOpen));
}

#[tokio::test]
async fn a_bad_key_does_not_keep_the_others_from_being_invalidated() {
    let (_node, endpoints, database) = node().await;
    let cache = builder(&endpoints).await.build();
    database.read(&cache, "key").await;
    let version = database.write();
    std::assert_matches!(cache.invalidate_many(["key", ""]).await, Err(Error::Invalid(_)));
    assert_eq!(database.read(&cache, "key").await, version);
}
