//! Tokens, the secret and TLS.

use std::{fs, time::Duration};

use cache_sdk::{Client, Error, LoadError, StoreRole};
use http::Request;
use lockd::testing::{Cluster, PATIENCE, Ports, Program, eventually};
use lockd_proto::v1::StatusRequest;
use serde_json::json;
use tonic::Code;

use super::{Credentials, get_text};
use crate::{
    api::{Http, LOCKD, stub},
    peers::ask,
};

async fn open_node(credentials: &Credentials, args: &[&str]) -> (Cluster, Http) {
    let mut cluster = credentials.nodes(1, args);
    cluster.ready(0).await;
    let http = Http(cluster.http(0));
    (cluster, http)
}

#[tokio::test]
async fn every_route_but_the_probes_needs_a_token_and_no_role_does_more_than_its_part() {
    let credentials = Credentials::new(false);
    let (_cluster, http) = open_node(&credentials, &[]).await;
    let orders = format!("Bearer {}", credentials.token("orders"));
    let acquire = Request::post("/v1/locks/order/acquire").header("authorization", &orders);
    let lease = http.send(acquire, "").await.granted().lease;
    let claim = Request::post("/v1/cache/order/k/claim").header("authorization", &orders);
    let claim = http.send(claim, "").await.body["claim"].as_str().unwrap().to_owned();

    let (api, mut routes) = (http.get("/openapi.json").await.ok(), 0);
    for (path, methods) in api["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let (query, body) = match (&*method, path.rsplit('/').next().unwrap()) {
                (_, "healthz" | "readyz") => continue,
                (_, "renew" | "release" | "resign") => (String::new(), json!({ "lease": lease })),
                (_, "extend" | "abandon") => (String::new(), json!({ "claim": claim })),
                ("PUT", _) if path.contains("cache") => (format!("?claim={claim}"), json!({})),
                ("PUT", "build") => ("?build=0&capacity=1".into(), json!({})),
                ("PUT", _) | (_, "check") => ("?token=1".into(), json!({})),
                ("POST", "{namespace}") if path.contains("cache") => (String::new(), json!({ "all": true })),
                ("POST", "{namespace}") => (String::new(), json!({ "add": ["k"] })),
                _ => (String::new(), json!({})),
            };
            let uri = path.replace("{name}", "x").replace("{namespace}", "x").replace("{key}", "x") + &query;
            let send = async |token: &str| {
                let request = Request::builder().method(&*method).uri(&uri).header("authorization", token);
                http.send(request, &body.to_string()).await
            };
            send("").await.refused(401, "unauthenticated", "needs a token");
            send("Bearer 0123456789abcdef").await.refused(401, "unauthenticated", "not one of");
            if method != "GET" {
                send(&format!("bearer {}", credentials.token("read"))).await.refused(
                    403,
                    "forbidden",
                    "has the role read",
                );
            }
            if path.ends_with("revoke") {
                send(&format!("Bearer {}", credentials.token("use"))).await.refused(
                    403,
                    "forbidden",
                    "needs admin",
                );
            } else if path != "/metrics" {
                send(&orders).await.refused(
                    403,
                    "forbidden",
                    "only for names that begin with one of [\"order\"]",
                );
            }
            routes += 1;
        }
    }
    assert!(routes >= 27, "{routes}");
    assert!(http.is_ready().await && get_text(http.0, "/", "").await.contains("<title>lockd</title>"));
    http.get("/dashboard/figures").await.refused(401, "unauthenticated", "needs a token");
}

#[tokio::test]
async fn the_sdk_is_told_of_a_denial_at_once_and_its_other_calls_go_on() {
    let credentials = Credentials::new(false);
    let (cluster, _) = open_node(&credentials, &[]).await;
    assert_eq!(
        stub(cluster.grpc(0)).status(StatusRequest {}).await.unwrap_err().code(),
        Code::Unauthenticated
    );
    std::assert_matches!(Client::connect(cluster.endpoints()).await, Err(Error::Denied(_)));

    let client = credentials.client(&cluster, "orders").connect().await.unwrap();
    let locks = [client.lock("order:1"), client.lock("user:1"), client.lock("order:2").also(["user:2"])];
    let [own, foreign, partly] = locks.map(|lock| lock.acquire());
    std::assert_matches!(
        tokio::join!(own, foreign, partly),
        (Ok(_), Err(Error::Denied(_)), Err(Error::Denied(_)))
    );
    assert!(client.list("order").await.is_ok() && matches!(client.list("").await, Err(Error::Denied(_))));
    std::assert_matches!(client.watch("user:1").next().await, Err(Error::Denied(_)));

    let [own, foreign] = ["orders", "users"].map(|namespace| client.cache::<u8>(namespace).build());
    let load = async || anyhow::Ok(Some(1));
    let reads = tokio::join!(own.get_or_load(1, load), foreign.get_or_load(1, load));
    assert!(matches!(reads, (Ok(Some(_)), Err(LoadError::Call(Error::Denied(_))))), "{reads:?}");
    std::assert_matches!(foreign.invalidate(1).await, Err(Error::Denied(_)));
    std::assert_matches!(foreign.begin_guard(10, 0.01).await, Err(Error::Denied(_)));
}

#[tokio::test]
async fn no_secret_or_lease_is_in_the_log_or_the_metrics_and_a_revocation_is_traced() {
    let credentials = Credentials::new(false);
    let (cluster, http) = open_node(&credentials, &["--log", "debug", "--log-format", "json"]).await;
    let (admin, trace) =
        (format!("Bearer {}", credentials.token("admin")), "4bf92f3577b34da6a3ce929d0e0e4736");
    let post = |path: &str| {
        Request::post(path)
            .header("authorization", &admin)
            .header("traceparent", format!("00-{trace}-00f067aa0ba902b7-01"))
    };
    let lease = http.send(post("/v1/locks/a%0Ab/acquire"), "").await.granted().lease;
    http.send(post("/v1/locks/a%0Ab/revoke"), "").await.ok();
    http.send(post("/v1/locks/a%0Ab/release"), &json!({ "lease": lease }).to_string()).await.ok();
    assert!(ask(cluster.resp(0), "GET a").await.starts_with("-NOAUTH"));
    assert_eq!(ask(cluster.resp(0), &format!("AUTH {}", credentials.read("secret"))).await, "+OK");

    let (metrics, log) =
        (get_text(http.0, "/metrics", &format!("authorization: {admin}\r\n")).await, cluster.log(0));
    assert!(metrics.contains("lockd_ready 1") && metrics.contains("lockd-trace-id: "), "{metrics}");
    for secret in [&credentials.token("admin"), &credentials.read("secret"), &lease[..32]] {
        assert!(!log.contains(secret) && !metrics.contains(secret));
    }
    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let revocation = lines.iter().find(|line| line["message"] == "a lock is revoked").unwrap();
    assert_eq!([&revocation["trace_id"], &revocation["token"]], [trace, "admin"]);
    assert_eq!(
        lines.iter().filter(|line| line["message"] == "answered" && line["trace_id"] == trace).count(),
        3
    );
}

#[tokio::test]
async fn three_nodes_with_tls_keep_locks_and_the_cache_through_the_loss_of_the_primary() {
    let credentials = Credentials::new(true);
    let mut cluster = credentials.nodes(3, &[]);
    let client = credentials.client(&cluster, "use").connect().await.unwrap();
    let roles =
        async || Some(client.status().await.ok()?.stores.iter().map(|store| store.role).collect::<Vec<_>>());
    let is_settled = |roles: Vec<_>| roles == [StoreRole::Primary, StoreRole::Replica, StoreRole::Replica];
    eventually("the stores have their roles", async || roles().await.is_some_and(is_settled)).await;
    let guard = client.lock("a").wait(PATIENCE).acquire().await.unwrap();
    eventually("the cache works", async || client.write_fenced("k", guard.token(), "v").await.is_ok()).await;

    let plain = Client::builder()
        .endpoints(cluster.endpoints())
        .token(credentials.token("use"))
        .connect()
        .await
        .unwrap();
    let stranger = credentials.client(&cluster, "use").ca_certificate(Credentials::new(true).read("ca.crt"));
    assert!(
        plain.status().await.unwrap_err().to_string().contains("if the node has TLS")
            && Http(cluster.http(0)).try_send(Request::get("/healthz"), "").await.is_err()
    );
    assert!(
        stranger.connect().await.unwrap().status().await.unwrap_err().to_string().contains("certificate")
    );
    assert!(!ask(cluster.resp(0), &format!("AUTH {}", credentials.read("secret"))).await.contains("+OK"));

    cluster.kill(0);
    eventually("the key is back", async || client.read_fenced("k").await == Ok(Some("v".into()))).await;
    guard.release().await.unwrap();
    let mut status = Program::new(LOCKD).command();
    status.args(["status", "--endpoints", &cluster.endpoint(1), "--ca-file", &credentials.path("ca.crt")]);
    assert_eq!(status.output().unwrap().status.code(), Some(77));
    assert!(status.env("LOCKD_TOKEN", credentials.token("read")).output().unwrap().status.success());
}

#[tokio::test]
async fn a_node_with_tls_finds_its_store_on_an_address_that_is_set_apart() {
    let (credentials, ports) = (Credentials::new(true), Ports::reserve().unwrap());
    let cluster = credentials.nodes(1, &["--resp-listen", &format!("127.0.0.2:{}", ports.address(0).port())]);
    let client = credentials.client(&cluster, "use").connect().await.unwrap();
    assert!(client.lock("a").wait(PATIENCE).acquire().await.unwrap().is_held());
}

#[tokio::test]
async fn a_node_with_another_secret_gets_no_vote() {
    let (credentials, other) = (Credentials::new(false), Credentials::new(false));
    let mut cluster = credentials.nodes(3, &[]);
    for node in 0..3 {
        cluster.ready(node).await;
    }
    cluster.set_args(2, ["--credentials", &other.path("")]);
    cluster.spawn(2).unwrap().logs("secret").await.unwrap();
    let outsider =
        Client::builder().endpoints([cluster.endpoint(2)]).token(other.token("use")).connect().await.unwrap();
    let refusal = outsider.lock("a").wait(Duration::from_millis(100)).acquire().await.unwrap_err();
    assert!(refusal.to_string().contains("1 of 3 voters"), "{refusal}");
}

#[tokio::test]
async fn a_node_does_not_start_beyond_loopback_without_credentials_or_with_broken_ones() {
    let refusal = async |args: &[&str]| {
        let mut cluster = Cluster::plan(LOCKD, 1).unwrap();
        cluster.set_args(0, args);
        assert!(!cluster.spawn(0).unwrap().exit().await.success() && !cluster.dir(0).exists());
        cluster.log(0)
    };
    for flag in ["--http-listen", "--resp-listen"] {
        assert!(refusal(&[flag, "0.0.0.0:0"]).await.contains("lockd credentials DIR"));
    }
    let token = "[[token]]\nname = 'a'\nrole = 'use'\nsecret = 'never-to-be-logged'\n";
    for (file, text, cause) in [
        ("secret", "short".into(), "at least 16 characters"),
        ("tokens.toml", token.replace("logged'", "logged"), "line 4"),
        ("tokens.toml", token.replace("use", "write"), "expected one of `read`, `use`, `admin`"),
        ("tokens.toml", token.repeat(2), "the secret of another"),
        ("tokens.toml", format!("{token}prefixes = []"), "has no prefixes"),
        ("tokens.toml", format!("{token}prefix = ['a']"), "unknown field `prefix`"),
        ("tokens.toml", "token = 'never-to-be-logged'".into(), "wrong type"),
        ("tls.key", String::new(), "no private key"),
        ("ca.crt", String::new(), "no certificate"),
    ] {
        let credentials = Credentials::new(true);
        fs::write(credentials.path(file), text).unwrap();
        let log = refusal(&["--credentials", &credentials.path("")]).await;
        assert!(log.contains(cause) && log.contains(file) && !log.contains("never-to-be"), "{log}");
    }
}
