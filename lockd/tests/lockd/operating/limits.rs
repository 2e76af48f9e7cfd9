//! Past a limit the refusal names it, and what is within the limit goes on.

use http::Request;
use lockd::testing::{Cluster, eventually};
use lockd_proto::v1::{InspectRequest, StatusRequest};
use serde_json::json;
use tonic::Code;

use crate::api::{Http, LOCKD, LONG_MS, stub};

async fn node_with(flag: &str) -> (Cluster, Http) {
    let mut cluster = Cluster::plan(LOCKD, 1).unwrap();
    cluster.set_args(0, [flag, "2"]);
    cluster.start_all().await.unwrap();
    let http = Http(cluster.http(0));
    (cluster, http)
}

#[tokio::test]
async fn connections() {
    let (cluster, http) = node_with("--max-connections").await;
    let (grant, mut open) = (http.take("a").await, Vec::new());
    eventually("two are open", async || {
        let mut stub = stub(cluster.grpc(0));
        open.extend(stub.status(StatusRequest {}).await.is_ok().then_some(stub));
        open.len() == 2
    })
    .await;
    http.get("/v1/locks").await.refused(429, "limit", "max-connections");
    assert_eq!(
        stub(cluster.grpc(0)).status(StatusRequest {}).await.unwrap_err().code(),
        Code::ResourceExhausted
    );
    let resigned = stub(cluster.grpc(0)).resign(lockd_proto::v1::ReleaseRequest::default()).await;
    assert_eq!(resigned.unwrap_err().code(), Code::InvalidArgument);
    http.renew("a", &grant).await.ok();
    http.release("a", &grant).await.ok();
    assert!(open.pop().unwrap().status(StatusRequest {}).await.is_ok());
    eventually("there is room again", async || http.get("/v1/locks").await.status == 200).await;
}

#[tokio::test]
async fn streams() {
    let (cluster, http) = node_with("--max-streams").await;
    let watch = async || stub(cluster.grpc(0)).watch(InspectRequest { name: "a".into() }).await;
    let open = [watch().await.unwrap(), watch().await.unwrap()];
    assert_eq!(watch().await.unwrap_err().code(), Code::ResourceExhausted);
    http.send(Request::get("/v1/locks/a/watch"), "").await.refused(429, "limit", "max-streams");
    http.take("a").await;
    drop(open);
    eventually("there is room again", async || watch().await.is_ok()).await;
}

#[tokio::test]
async fn waiters() {
    let (_cluster, http) = node_with("--max-waiters").await;
    let (grant, wait) =
        (http.take("a").await, || http.acquire("a", json!({ "wait_ms": LONG_MS, "owner": "w" })));
    let _waiters = [tokio::spawn(wait()), tokio::spawn(wait())];
    http.queue_becomes("a", &["w", "w"]).await;
    wait().await.refused(429, "limit", "max-waiters");
    http.take("free").await;
    http.release("a", &grant).await.ok();
    http.queue_becomes("a", &["w"]).await;
    let _next = tokio::spawn(wait());
    http.queue_becomes("a", &["w", "w"]).await;
}

#[tokio::test]
async fn leases_of_one_client() {
    let (_cluster, http) = node_with("--max-leases-per-client").await;
    let (first, _) = (http.take("a").await, http.take("b").await);
    http.acquire("c", json!({ "wait_ms": LONG_MS })).await.refused(429, "limit", "max-leases-per-client");
    http.acquire("d", json!({ "owner": "another" })).await.granted();
    http.renew("a", &first).await.ok();
    http.release("a", &first).await.ok();
    http.take("c").await;

    let retried = json!({ "owner": "another", "lease_id": "f47ac10b-58cc-4372-a567-0e02b2c3d479" });
    for _ in 0..2 {
        http.acquire("e", retried.clone()).await.granted();
    }
}
