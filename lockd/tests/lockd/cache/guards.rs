//! Bloom guards.

use std::{collections::HashMap, sync::atomic::AtomicBool};

use ::http::Request;
use cache_sdk::GuardState;
use lockd::testing::Node;
use serde_json::json;

use super::*;
use crate::api::Http;

/// Of these keys, how many reach a loader that finds none, so that each could be ruled out the next time too.
async fn reach_loader(cache: &Cache<u64>, keys: impl IntoIterator<Item = u64>) -> u64 {
    let reached = Arc::new(AtomicU64::new(0));
    let counter = reached.clone();
    let loader = move |keys: Vec<u64>| {
        counter.fetch_add(keys.len() as u64, SeqCst);
        async { anyhow::Ok(HashMap::new()) }
    };
    cache.get_or_load_many(keys, loader).await.unwrap();
    reached.load(SeqCst)
}

#[tokio::test]
async fn a_guard_keeps_absent_keys_away_and_never_hides_a_row_through_rebuilds_and_folds() {
    let node = Node::start().await;
    let (cache, http) = (builder(&[node.endpoint()]).await.build(), Http(node.http()));
    cache.build_guard(20_000, 0.01, async || anyhow::Ok(0..20_000)).await.unwrap();
    assert!(reach_loader(&cache, 1_000_000..1_050_000).await <= 700);
    assert_eq!(
        (reach_loader(&cache, 0..2000).await, cache.guard_state().await.unwrap()),
        (2000, GuardState::Ready)
    );

    let (rows, is_over) = (AtomicU64::new(20_000), AtomicBool::new(false));
    let inserts = async {
        for _ in 0..40 {
            let first = rows.fetch_add(1000, SeqCst);
            cache.invalidate_many(first..first + 1000).await.unwrap();
            assert_eq!(reach_loader(&cache, first..first + 100).await, 100);
        }
        is_over.store(true, SeqCst);
    };
    let rebuilds = async {
        while rows.load(SeqCst) < 30_000 && !is_over.load(SeqCst) {
            let scan = async || {
                let scanned = 0..rows.load(SeqCst);
                tokio::time::sleep(ms(20)).await;
                anyhow::Ok(scanned)
            };
            cache.build_guard(60_000, 0.01, scan).await.unwrap();
        }
    };
    tokio::join!(inserts, rebuilds);
    eventually("the log has been folded", async || {
        http.get("/v1/guards/row").await.body["log_bytes"].as_u64() < Some(100_000)
    })
    .await;
    let unread = (20_000..60_000).filter(|key| key % 1000 >= 100 && key % 10 == 0);
    assert_eq!(reach_loader(&cache, unread).await, 3600);

    cache.invalidate_all().await.unwrap();
    assert_eq!(
        (reach_loader(&cache, 2_000_000..2_000_100).await, cache.guard_state().await.unwrap()),
        (100, GuardState::Doubted)
    );
    for (capacity, rate) in [(0, 0.01), (10, 1.0), (10, f64::NAN), (u64::MAX, 0.01)] {
        let refusal = cache.build_guard(capacity, rate, async || anyhow::Ok([1])).await.unwrap_err();
        assert!(refusal.to_string().contains("guard"), "{refusal}");
    }
}

#[tokio::test]
async fn a_sample_finds_rows_that_nobody_announced_and_turns_the_guard_off() {
    let node = Node::start().await;
    let cache = builder(&[node.endpoint()]).await.build();
    cache.build_guard(1000, 0.000_001, async || anyhow::Ok([0])).await.unwrap();
    let all = async |keys: Vec<u64>| anyhow::Ok(keys.into_iter().map(|key| (key, key)).collect());
    eventually("a row is found", async || !cache.get_or_load_many(1..2000, all).await.unwrap().is_empty())
        .await;
    eventually("it is doubted", async || cache.guard_state().await.unwrap() == GuardState::Doubted).await;
    assert_eq!(cache.get_or_load_many(1..2000, all).await.unwrap().len(), 1999);
    assert!(cache.stats().guard_refusals > 1000);
}

#[tokio::test]
async fn a_list_of_keys_builds_a_guard_over_http_unless_the_namespace_is_invalidated_meanwhile() {
    let node = Node::start().await;
    let http = Http(node.http());
    let begin =
        async || http.post("/v1/guards/row/build", "").await.body["build"].as_str().unwrap().to_owned();
    let finish = async |build: String| {
        let path = format!("/v1/guards/row/build?build={build}&capacity=100&false_positive_rate=0.0000001");
        http.send(Request::put(path), "\u{feff}a\r\n\r\nb \re\r").await
    };
    let utf_16 = Request::put(format!("/v1/guards/row/build?build={}&capacity=100", begin().await));
    http.send(utf_16, "a\0\n\0").await.refused(400, "invalid", "UTF-8");
    let overtaken = begin().await;
    http.post("/v1/cache/row", r#"{"all": true}"#).await;
    assert_eq!(finish(overtaken).await.body["error"], "build_lost");
    let mut garbled = begin().await;
    garbled.replace_range(16..18, "00");
    assert_eq!(finish(garbled).await.body["error"], "invalid");
    assert_eq!(finish(begin().await).await.body["state"], "ready");
    let asked = json!({ "add": ["c"], "check": ["a", "b", "c", "d", "e"] }).to_string();
    assert_eq!(
        http.post("/v1/guards/row", &asked).await.body["may_exist"],
        json!([true, true, true, false, true])
    );
    assert_eq!(http.send(Request::delete("/v1/guards/row"), "").await.body["state"], "none");
}
