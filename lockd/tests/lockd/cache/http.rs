//! The cache without the SDK: HTTP, and plain gRPC calls.

use http::Request;
use lockd::testing::Node;
use lockd_proto::v1::{self, cache_client::CacheClient, entry::State};
use serde_json::json;

use crate::api::{Answer, Http, channel};

const KEY: &str = "/v1/cache/shop/a%2Fb";

async fn claim(http: Http, body: serde_json::Value) -> Answer {
    http.post(&format!("{KEY}/claim"), &body.to_string()).await
}

async fn fill(http: Http, claimed: &Answer, query: &str, value: &str) -> Answer {
    assert_eq!(claimed.status, 202, "{claimed:?}");
    http.send(Request::put(format!("{KEY}?claim={}{query}", claimed.body["claim"].as_str().unwrap())), value)
        .await
}

fn code(answer: &Answer) -> (u16, &str) {
    (answer.status, answer.body["error"].as_str().unwrap_or_default())
}

#[tokio::test]
async fn a_key_is_claimed_filled_read_and_invalidated() {
    let node = Node::start().await;
    let http = Http(node.http());
    assert_eq!(code(&http.get(KEY).await), (404, "not_cached"));
    let claimed = claim(http, json!({ "tags": ["sale"], "claim_ttl_ms": 600_000 })).await;
    assert_eq!(code(&claim(http, json!({ "wait_ms": 20 })).await), (409, "loading"));
    assert_eq!(code(&fill(http, &claimed, "&ttl_ms=0", "1").await), (400, "invalid"));
    let (waited, filled) =
        tokio::join!(claim(http, json!({ "wait_ms": 60_000 })), fill(http, &claimed, "", "[1]"));
    assert_eq!((filled.status, waited.body, http.get(KEY).await.body), (204, json!([1]), json!([1])));

    assert_eq!(http.post("/v1/cache/shop", r#"{"tags": ["sale"]}"#).await.status, 204);
    let overtaken = claim(http, json!({})).await;
    assert_eq!(http.send(Request::delete(KEY), "").await.status, 204);
    assert_eq!(code(&fill(http, &overtaken, "", "2").await), (409, "claim_lost"));
    let held = claim(http, json!({})).await.body.to_string();
    for (call, status) in [("extend", 204), ("abandon", 204), ("extend", 409)] {
        assert_eq!(http.post(&format!("{KEY}/{call}"), &held).await.status, status);
    }
    assert_eq!(fill(http, &claim(http, json!({})).await, "&absent=true", "").await.status, 204);
    assert_eq!(code(&claim(http, json!({})).await), (404, "absent"));
    assert_eq!(code(&http.post("/v1/cache/shop", "").await), (400, "invalid"));
    assert_eq!(code(&http.send(Request::put(format!("{KEY}?claim=00")), "").await), (400, "invalid"));
}

#[tokio::test]
async fn plain_calls_take_many_keys_and_keep_names_with_colons_apart() {
    let node = Node::start().await;
    let mut cache = CacheClient::new(channel(node.endpoint().parse().unwrap()));
    let places = [("a:b", "c"), ("a", "b:c")].map(|(namespace, key)| {
        Some(v1::Place { namespace: namespace.into(), key: key.into(), schema: String::new() })
    });
    let lookups = v1::Lookups {
        lookups: places.clone().map(|place| v1::Lookup { place, ..Default::default() }).into(),
    };
    let claimed = cache.claim(lookups.clone()).await.unwrap().into_inner().entries;
    let fillings = places.into_iter().zip(claimed).zip([false, true]).map(|((place, entry), absent)| {
        v1::Filling { place, claim: entry.claim, absent, ..Default::default() }
    });
    let outcomes =
        cache.fill(v1::Fillings { fillings: fillings.collect() }).await.unwrap().into_inner().outcomes;
    assert!(
        (270_000..=300_000).contains(&outcomes[0].fresh_ms)
            && (54_000..=60_000).contains(&outcomes[1].fresh_ms)
    );
    let entries = cache.get(lookups).await.unwrap().into_inner().entries;
    assert_eq!([entries[0].state(), entries[1].state()], [State::Found, State::Absent]);
    let refusal = cache.get(v1::Lookups { lookups: vec![v1::Lookup::default()] }).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
}

#[tokio::test]
async fn a_claim_fills_only_its_own_schema() {
    let node = Node::start().await;
    let http = Http(node.http());
    assert_eq!(code(&http.post(&format!("{KEY}/claim?schema=2"), "").await), (400, "invalid"));
    let claimed = claim(http, json!({ "schema": "2", "claim_ttl_ms": 600_000 })).await;
    assert_eq!(code(&fill(http, &claimed, "", "2").await), (409, "claim_lost"));
    assert_eq!(fill(http, &claimed, "&schema=2", "2").await.status, 204);
    assert_eq!(code(&http.get(KEY).await), (404, "not_cached"));
}
