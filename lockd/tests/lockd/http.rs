//! The HTTP API.

use std::time::Instant;

use futures_util::{StreamExt, stream};
use http::Request;
use lockd::testing::{Cluster, eventually};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::api::{Http, LOCKD, LONG_MS, formed, percent_encoded};

async fn one_node() -> (Cluster, Http) {
    let cluster = formed(1).await;
    let http = Http(cluster.http(0));
    (cluster, http)
}

#[tokio::test]
async fn a_lease_is_granted_shown_renewed_and_released_through_any_node() {
    let cluster = formed(3).await;
    let [a, b, c] = [0, 1, 2].map(|node| Http(cluster.http(node)));
    let grant =
        a.acquire("job", json!({ "ttl_ms": 100_000, "owner": "ann", "mode": "exclusive" })).await.granted();
    assert!(grant.token < 1 << 53);
    assert!((90_000..99_000).contains(&grant.valid.as_millis()), "drift is not allowed for in {grant:?}");

    let refusal = b.acquire("job", json!({})).await.refused(409, "held", "ann");
    let shown = c.inspect("job").await;
    for told in [&refusal, &shown] {
        let holder = &told["holders"][0];
        assert_eq!((&holder["owner"], &holder["token"]), (&json!("ann"), &json!(grant.token)));
        assert!((1..=100_000).contains(&holder["expires_in_ms"].as_u64().unwrap()), "{holder}");
        assert!(!told.to_string().contains(&grant.lease), "the lease is a secret");
    }

    assert!(b.renew("job", &grant).await.ok()["valid_ms"].as_u64().unwrap() > 90_000);
    c.release("job", &grant).await.ok();
    assert_eq!(c.inspect("job").await, json!({ "name": "job", "holders": [], "waiters": [] }));
    c.renew("job", &grant).await.refused(410, "lost", "released");
    assert!(a.take("job").await.token > grant.token);
}

#[tokio::test]
async fn an_expired_lease_passes_on_and_cannot_disturb_its_successor() {
    let (_cluster, http) = one_node().await;
    let sent = Instant::now();
    let first = http.acquire("job", json!({ "ttl_ms": 1000 })).await.granted();
    let second = http.take("job").await;
    assert!(sent.elapsed() >= first.valid && second.token > first.token);
    http.renew("job", &first).await.refused(410, "lost", "expired");
    http.release("job", &first).await.refused(410, "lost", "expired");
    http.assert_held("job", &second).await;
}

#[tokio::test]
async fn a_lease_works_only_on_its_own_name() {
    let (_cluster, http) = one_node().await;
    let (a, b) = (http.take("a").await, http.take("b").await);
    http.release("b", &a).await.refused(410, "lost", "lease");
    http.assert_held("a", &a).await;
    http.assert_held("b", &b).await;
}

#[tokio::test]
async fn a_bounded_wait_lasts_its_time_and_then_names_the_holder() {
    let (_cluster, http) = one_node().await;
    let grant = http.take("job").await;
    let sent = Instant::now();
    let refusal = http.acquire("job", json!({ "wait_ms": 200 })).await.refused(409, "held", "wait_ms");
    assert!(sent.elapsed().as_millis() >= 200);
    assert_eq!(refusal["holders"][0]["token"], grant.token);
    http.queue_becomes("job", &[]).await;
}

#[tokio::test]
async fn a_waiter_that_hangs_up_leaves_the_queue_to_the_next() {
    let (_cluster, http) = one_node().await;
    let grant = http.take("job").await;
    let wait = |owner| tokio::spawn(http.acquire("job", json!({ "wait_ms": LONG_MS, "owner": owner })));
    let gone = wait("gone");
    http.queue_becomes("job", &["gone"]).await;
    let patient = wait("patient");
    http.queue_becomes("job", &["gone", "patient"]).await;
    let queued = Instant::now();
    gone.abort();
    http.queue_becomes("job", &["patient"]).await;

    let at_least = queued.elapsed().as_millis();
    http.release("job", &grant).await.ok();
    assert!(u128::from(patient.await.unwrap().ok()["waited_ms"].as_u64().unwrap()) >= at_least);
}

#[tokio::test]
async fn a_repeated_lease_id_makes_no_second_hold() {
    let (_cluster, http) = one_node().await;
    let request = json!({ "lease_id": Uuid::new_v4().to_string(), "ttl_ms": LONG_MS });
    let first = http.acquire("job", request.clone()).await.granted();
    let again = http.acquire("job", request).await.granted();
    assert!(again.token >= first.token);
    http.release("job", &again).await.ok();
    http.acquire("job", json!({})).await.granted();
}

#[tokio::test]
async fn odd_names_are_locks_of_their_own_and_are_listed_as_written() {
    let (_cluster, http) = one_node().await;
    let longest = "é".repeat(512);
    let mut names = [
        "a/b",
        "a%2Fb",
        "a b",
        "a+b",
        "A B",
        "a?b#c",
        "..",
        "acquire",
        "a/acquire",
        "锁🔒",
        "\0\r\n",
        &longest,
    ];
    for name in names {
        let grant = http.acquire(name, json!({ "ttl_ms": LONG_MS })).await.granted();
        let lock = http.inspect(name).await;
        assert_eq!((&lock["name"], &lock["holders"][0]["token"]), (&json!(name), &json!(grant.token)));
    }
    names.sort_unstable();
    assert_eq!(listed(&http.get("/v1/locks").await.ok()), names);
    assert_eq!(
        listed(&http.get(&format!("/v1/locks?prefix={}", percent_encoded("a/"))).await.ok()),
        ["a/acquire", "a/b"]
    );
    // A name is not a prefix.
    assert_eq!(http.inspect("a").await["holders"], json!([]));
}

fn listed(page: &Value) -> Vec<String> {
    page["locks"].as_array().unwrap().iter().map(|lock| lock["name"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_long_list_comes_in_pages_with_each_name_once() {
    let (cluster, http) = one_node().await;
    let client = cache_sdk::Client::connect(cluster.endpoints()).await.unwrap();
    let names: Vec<String> = (0..2100).map(|n| format!("page&{n:04}")).collect();
    let take = async |name: &String| client.lock(name).acquire().await.unwrap();
    let _guards: Vec<_> = stream::iter(&names).map(take).buffered(256).collect().await;
    http.take("other").await;

    let (mut seen, mut cursor, mut pages) = (Vec::new(), Some(String::new()), 0);
    while let Some(after) = cursor {
        let page = http.get(&format!("/v1/locks?prefix=page%26&cursor={after}")).await.ok();
        seen.extend(listed(&page));
        (cursor, pages) = (page["next_cursor"].as_str().map(Into::into), pages + 1);
    }
    assert!(pages > 1);
    assert_eq!(seen, names);
}

#[tokio::test]
async fn a_body_is_json_whatever_its_content_type_and_may_be_empty() {
    let (_cluster, http) = one_node().await;
    let types = ["application/x-www-form-urlencoded", "text/plain", "application/json; charset=utf-8"];
    for (n, content_type) in types.into_iter().enumerate() {
        let request = Request::post(format!("/v1/locks/{n}/acquire")).header("content-type", content_type);
        assert!(http.send(request, r#"{"ttl_ms": 90000}"#).await.granted().valid.as_secs() > 30);
    }
    assert!((20..30).contains(&http.post("/v1/locks/bare/acquire", "").await.granted().valid.as_secs()));
}

#[tokio::test]
async fn a_bad_body_is_refused_with_its_cause_and_takes_nothing() {
    let (_cluster, http) = one_node().await;
    let long_owner = json!({ "owner": "x".repeat(257) }).to_string();
    let made_up = json!({ "lease": "0".repeat(32) + &"f".repeat(32) }).to_string();
    for (action, body, cause) in [
        ("acquire", r#"{"ttl": 5000}"#, "unknown field `ttl`"),
        ("acquire", r#"{"ttl_ms": 5000"#, "JSON"),
        ("acquire", "{} {}", "trailing"),
        ("acquire", "[5000]", "object"),
        ("acquire", "ttl_ms=5000", "JSON"),
        ("acquire", r#"{"ttl_ms": "5s"}"#, "ttl_ms"),
        ("acquire", r#"{"ttl_ms": -1}"#, "ttl_ms"),
        ("acquire", r#"{"ttl_ms": 0}"#, "ttl_ms is 0"),
        ("acquire", r#"{"ttl_ms": 9}"#, "ttl_ms is 9"),
        ("acquire", r#"{"ttl_ms": 86400001}"#, "86400000"),
        ("acquire", r#"{"wait_ms": 18446744073709551615}"#, "wait_ms"),
        ("acquire", r#"{"mode": "sole"}"#, "mode"),
        ("acquire", r#"{"lease_id": "mine"}"#, "UUID"),
        ("acquire", r#"{"lease_id": "00000000-0000-0000-0000-000000000000"}"#, "random"),
        ("acquire", &long_owner, "owner is 257 bytes"),
        ("acquire?ttl_ms=5000", "", "query"),
        ("renew", "", "missing field `lease`"),
        ("renew", r#"{"lease": "ours"}"#, "lease is not one"),
        ("release", r#"{"lease": ""}"#, "lease is not one"),
        ("release", &made_up, "lease is not one"),
        ("release", r#"{"lease": "", "force": true}"#, "unknown field `force`"),
    ] {
        http.post(&format!("/v1/locks/job/{action}"), body).await.refused(400, "invalid", cause);
    }
    http.post("/v1/locks/job/acquire", &" ".repeat((64 << 10) + 1)).await.refused(413, "limit", "65536");
    assert_eq!(http.get("/v1/locks").await.ok()["locks"], json!([]));
    http.acquire("job", json!({ "ttl_ms": 86_400_000, "owner": "x".repeat(256) })).await.granted();
}

#[tokio::test]
async fn a_bad_path_or_query_is_refused_with_its_cause() {
    let (_cluster, http) = one_node().await;
    http.acquire("", json!({})).await.refused(400, "invalid", "empty");
    http.acquire(&"x".repeat(1025), json!({})).await.refused(400, "invalid", "1025 bytes");
    http.post("/v1/locks/%FF/acquire", "").await.refused(400, "invalid", "UTF-8");
    http.post("/v1/locks/a/b/acquire", "").await.refused(404, "not_found", "%2F");
    http.get("/v1/locks/").await.refused(400, "invalid", "empty");
    http.get("/v1/locks/job/acquire").await.refused(405, "method_not_allowed", "GET");
    http.get("/v1/locks?cursor=page2").await.refused(400, "invalid", "cursor");
    http.get("/v1/locks?prefx=a").await.refused(400, "invalid", "prefx");
}

#[tokio::test]
async fn a_page_of_another_origin_cannot_use_the_node() {
    let (_cluster, http) = one_node().await;
    let acquire = |origin: &str| Request::post("/v1/locks/job/acquire").header("origin", origin);
    for origin in ["https://example.test", "null", "http://127.0.0.1:1"] {
        http.send(acquire(origin), "").await.refused(403, "forbidden", "origin");
    }
    let renamed = acquire("http://example.test").header("host", "example.test");
    http.send(renamed, "").await.refused(403, "forbidden", "Host");
    http.send(acquire(&format!("http://{}", http.0)), "").await.granted();
}

#[tokio::test]
async fn a_node_is_alive_at_once_and_ready_only_with_its_peers() {
    let mut cluster = Cluster::plan(LOCKD, 3).unwrap();
    let http = Http(cluster.http(0));
    cluster.spawn(0).unwrap();
    let alive = async || http.try_send(Request::get("/healthz"), "").await.is_ok_and(|it| it.status == 200);
    eventually("the node is alive", alive).await;
    assert_eq!(http.get("/readyz").await.status, 503);
    cluster.spawn(1).unwrap();
    cluster.spawn(2).unwrap();
    eventually("the node is ready", async || http.is_ready().await).await;
    http.take("job").await;
}

#[tokio::test]
async fn the_description_has_every_route_and_each_of_them_exists() {
    let (_cluster, http) = one_node().await;
    let api = http.get("/openapi.json").await.ok();
    for route in ["", "/{name}", "/{name}/acquire", "/{name}/renew", "/{name}/release"] {
        assert!(api["paths"][format!("/v1/locks{route}")].is_object(), "{route} is not described");
    }
    for (path, methods) in api["paths"].as_object().unwrap() {
        // Streams never end, and metrics are not JSON.
        let is_plain = |(_, it): &(_, &serde_json::Value)| {
            it["responses"]["200"]["content"]["text/event-stream"].is_null() && path != "/metrics"
        };
        for (method, operation) in methods.as_object().unwrap().iter().filter(is_plain) {
            let request =
                Request::builder().method(&*method.to_uppercase()).uri(path.replace(['{', '}'], ""));
            let status = http.send(request, "").await.status.to_string();
            assert!(
                operation["responses"][&status].is_object(),
                "{method} {path} gave an undescribed {status}"
            );
        }
    }
    for reference in api.to_string().split("#/components/schemas/").skip(1) {
        let schema = reference.split('"').next().unwrap();
        assert!(api["components"]["schemas"][schema].is_object(), "{schema} is used but not described");
    }
}
