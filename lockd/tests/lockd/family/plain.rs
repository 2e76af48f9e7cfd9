//! The family over plain HTTP, and the `Hold` stream and the election calls of gRPC.

use futures_util::stream;
use http::Request;
use lockd_proto::v1::{
    AcquireRequest, CampaignRequest, HoldReply, HoldRequest, InspectRequest, ReleaseRequest, acquire_reply,
    hold_reply::Event,
    hold_request::{Pong, Release, Word},
};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::mpsc,
};
use tonic::Streaming;

use super::*;
use crate::api::{LONG_MS, stub};

#[tokio::test]
async fn each_kind_is_taken_over_http_and_bad_terms_are_named() {
    let cluster = formed(1).await;
    let http = Http(cluster.http(0));
    for (name, terms, flag) in
        [("r", json!({ "mode": "shared" }), "shared"), ("s", json!({ "permits": 2 }), "permits")]
    {
        let grants =
            [http.acquire(name, terms.clone()).await.granted(), http.acquire(name, terms).await.granted()];
        assert!(!http.inspect(name).await["holders"][1][flag].is_null());
        http.acquire(name, json!({})).await.refused(409, "held", "held");
        http.renew(name, &grants[0]).await.ok();
        http.release(name, &grants[1]).await.ok();
    }
    http.acquire("s", json!({ "permits": 3 })).await.refused(400, "invalid", "has 2 permits");
    for (terms, cause) in [
        (json!({ "permits": 2, "mode": "shared" }), "not shared"),
        (json!({ "permits": 0 }), "permits is 0"),
        (json!({ "permits": 65_538 }), "from 1 to 10000"),
        (json!({ "permits": 2, "also": ["b"] }), "one name"),
        (json!({ "also": [""] }), "empty"),
        (json!({ "also": vec!["b"; 256] }), "257 names"),
        (json!({ "min_hold_ms": u64::MAX }), "min_hold_ms"),
    ] {
        http.acquire("a", terms).await.refused(400, "invalid", cause);
    }

    let both = http.acquire("a", json!({ "also": ["b", "a"] })).await.granted();
    http.renew("a", &both).await.refused(400, "invalid", "other names");
    let check =
        async |name: &str| http.get(&format!("/v1/locks/{name}/check?token={}", both.token)).await.ok();
    assert_eq!(check("b").await, json!({ "current": true }));
    assert_eq!(http.post("/v1/locks/b/revoke", "").await.ok()["revoked"][0]["token"], both.token);
    let lease = json!({ "lease": both.lease, "also": ["a"] }).to_string();
    http.post("/v1/locks/b/renew", &lease).await.refused(410, "lost", "revoked");
    http.post("/v1/locks/b/release", &lease).await.ok();
    assert_eq!(check("a").await, json!({ "current": false }));

    let put = async |token: u64| http.send(Request::put(format!("/v1/fenced/doc?token={token}")), "7").await;
    assert_eq!((put(5).await.status, http.get("/v1/fenced/doc").await.ok()), (204, json!(7)));
    put(4).await.refused(409, "stale", "later holder");
}

#[tokio::test]
async fn a_lease_with_a_damaged_permit_number_is_refused() {
    let cluster = formed(1).await;
    let http = Http(cluster.http(0));
    let mut grant = http.acquire("s", json!({ "permits": 1 })).await.granted();
    grant.lease.pop();
    grant.lease.push('1');
    http.release("s", &grant).await.refused(400, "invalid", "not one that lockd gave");
    http.renew("s", &grant).await.refused(400, "invalid", "not one that lockd gave");
}

#[tokio::test]
async fn a_revocation_reaches_every_grant_of_a_retried_acquire() {
    let cluster = formed(1).await;
    let http = Http(cluster.http(0));
    for (name, now) in [("gently", false), ("now", true)] {
        let terms = json!({ "lease_id": uuid::Uuid::new_v4().to_string() });
        let grants =
            [http.acquire(name, terms.clone()).await.granted(), http.acquire(name, terms).await.granted()];
        http.post(&format!("/v1/locks/{name}/revoke"), &json!({ "now": now }).to_string()).await.ok();
        for grant in &grants {
            http.renew(name, grant).await.refused(410, "lost", "revoked");
        }
        assert_eq!(http.acquire(name, json!({})).await.status, if now { 200 } else { 409 });
    }
}

#[tokio::test]
async fn a_lock_and_an_election_are_followed_as_server_sent_events_until_the_node_stops() {
    let mut cluster = formed(1).await;
    let http = Http(cluster.http(0));
    let open = async |path: &str| {
        let mut stream = TcpStream::connect(http.0).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes()).await.unwrap();
        BufReader::new(stream).lines()
    };
    let mut streams = [open("/v1/locks/boss/watch").await, open("/v1/elections/boss/observe").await];
    let mut next = async || {
        let data = streams.iter_mut().map(async |lines| {
            loop {
                if let Some(json) = lines.next_line().await.unwrap().unwrap().strip_prefix("data: ") {
                    break serde_json::from_str::<serde_json::Value>(json).unwrap();
                }
            }
        });
        timeout(PATIENCE, join_all(data)).await.unwrap()
    };
    assert_eq!(
        next().await,
        [json!({ "name": "boss", "holders": [], "waiters": [] }), json!({ "leader": null })]
    );
    let won = http.post("/v1/elections/boss/campaign", r#"{"value": "me\n\ndata: 1"}"#).await.granted();
    let (seen, leader) = (next().await, json!({ "leader": { "value": "me\n\ndata: 1", "term": won.token } }));
    assert!(seen[0]["holders"][0]["token"] == won.token && seen[1] == leader);
    assert_eq!(http.get("/v1/elections/boss").await.ok(), leader);
    http.post("/v1/elections/boss/resign", &json!({ "lease": won.lease }).to_string()).await.ok();
    assert_eq!(next().await[1], json!({ "leader": null }));
    cluster.stop(0).await;
    assert!(next().await.iter().all(|last| last["error"] == "no_quorum"));
}

struct Hold(mpsc::UnboundedSender<Word>, Streaming<HoldReply>);

impl Hold {
    async fn open(cluster: &Cluster, ttl_ms: u64) -> Self {
        let (words, mut queued) = mpsc::unbounded_channel();
        let requests = stream::poll_fn(move |cx| {
            queued.poll_recv(cx).map(|word| word.map(|it| HoldRequest { word: Some(it) }))
        });
        let replies = stub(cluster.grpc(0)).hold(requests).await.unwrap().into_inner();
        let acquire = AcquireRequest {
            name: "job".into(),
            ttl_ms: Some(ttl_ms),
            wait_ms: LONG_MS,
            ..Default::default()
        };
        words.send(Word::Acquire(acquire)).unwrap();
        Self(words, replies)
    }

    async fn hear(&mut self) -> Option<Event> {
        self.1.message().await.unwrap()?.event
    }

    /// Answers a ping, and gives what follows with the time from which that counts.
    async fn answer(&mut self) -> (Instant, Event) {
        std::assert_matches!(self.hear().await, Some(Event::Ping(_)));
        let sent = Instant::now();
        self.0.send(Word::Pong(Pong {})).unwrap();
        (sent, self.hear().await.unwrap())
    }
}

#[tokio::test]
async fn a_hold_lasts_while_its_client_answers_and_to_its_deadline_once_the_stream_breaks() {
    let cluster = formed(1).await;
    let (client, mut hold) = (connect(cluster.endpoints()).await, Hold::open(&cluster, 1500).await);
    std::assert_matches!(hold.answer().await.1, Event::Granted(_));
    let (rival, mut deadline) = (tokio::spawn(lock(&client, "job").wait_forever().acquire()), Instant::now());
    for _ in 0..4 {
        let (sent, Event::Renewed(renewed)) = hold.answer().await else { panic!("it was not renewed") };
        deadline = sent + ms(renewed.valid_ms);
    }
    assert!(!rival.is_finished());
    drop(hold);
    let _rival = rival.await.unwrap().unwrap();
    assert!(Instant::now() >= deadline);
}

#[tokio::test]
async fn a_hold_is_told_of_its_revocation_and_a_grant_that_was_never_told_is_taken_back() {
    let cluster = formed(1).await;
    let (client, mut untold) = (connect(cluster.endpoints()).await, Hold::open(&cluster, LONG_MS).await);
    std::assert_matches!(untold.hear().await, Some(Event::Ping(_)));
    drop(untold);
    let mut hold = Hold::open(&cluster, LONG_MS).await;
    std::assert_matches!(hold.answer().await.1, Event::Granted(_));
    client.revoke("job").send().await.unwrap();
    std::assert_matches!(hold.answer().await.1, Event::Lost(lost) if lost.revoked);
    assert!(is_busy(lock(&client, "job")).await);
    hold.0.send(Word::Release(Release {})).unwrap();
    std::assert_matches!([hold.hear().await, hold.hear().await], [Some(Event::Released(_)), None]);
    assert!(!is_busy(lock(&client, "job")).await);
}

#[tokio::test]
async fn an_election_is_won_observed_and_resigned_over_grpc() {
    let cluster = formed(1).await;
    let (mut stub, name) = (stub(cluster.grpc(0)), String::from("boss"));
    let won =
        stub.campaign(CampaignRequest { name: name.clone(), value: "me".into(), ..Default::default() }).await;
    let Some(acquire_reply::Outcome::Granted(won)) = won.unwrap().into_inner().outcome else {
        panic!("it lost")
    };
    let mut leaders = stub.observe(InspectRequest { name: name.clone() }).await.unwrap().into_inner();
    let leader = leaders.message().await.unwrap().unwrap().leader.unwrap();
    assert_eq!((&*leader.value, leader.term), ("me", won.token));
    stub.resign(ReleaseRequest { name, lease: won.lease, also: Vec::new() }).await.unwrap();
    assert_eq!(leaders.message().await.unwrap().unwrap().leader, None);
}
