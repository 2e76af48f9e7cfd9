//! Lost replies, lost disks, and nodes that die or freeze.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use cache_sdk::Client;
use http::Request;
use lockd::testing::{Cluster, Direction, PATIENCE, Relay, eventually};
use lockd_proto::v1::{Voter, voter::State};
use serde_json::json;
use tokio::task::{JoinSet, yield_now};
use uuid::Uuid;

use crate::api::{Http, LONG_MS, all_vote, formed, status_shows};

#[tokio::test]
async fn an_acquire_whose_reply_was_lost_is_retried_elsewhere_and_released_once() {
    let cluster = formed(3).await;
    let (relay, other) = (Relay::start(cluster.http(0)).await.unwrap(), Http(cluster.http(1)));
    let request = json!({ "lease_id": Uuid::new_v4().to_string(), "ttl_ms": LONG_MS });
    relay.silence(Direction::Replies);
    let body = request.to_string();
    let unanswered = Http(relay.address()).try_send(Request::post("/v1/locks/job/acquire"), &body);
    let lose_the_reply = async {
        eventually("the acquire has won", async || other.inspect("job").await["holders"][0].is_object())
            .await;
        relay.cut();
    };
    assert!(tokio::join!(unanswered, lose_the_reply).0.is_err());

    let grant = other.acquire("job", request).await.granted();
    assert_eq!(other.inspect("job").await["holders"].as_array().unwrap().len(), 1);
    other.release("job", &grant).await.ok();
    assert!(Http(cluster.http(2)).take("job").await.token > grant.token);
}

#[tokio::test]
async fn a_lease_won_on_two_voters_still_excludes_after_one_of_them_is_wiped() {
    let mut cluster = formed(3).await;
    let rival = Http(cluster.http(2));
    cluster.kill(2);
    let grant = Http(cluster.http(0)).take("job").await;
    cluster.wipe(1);
    cluster.kill(0);

    // These two are a majority, and neither knows of the lease.
    cluster.spawn(1).unwrap();
    cluster.spawn(2).unwrap();
    let both_answer = |voters: &[Voter]| voters[1..].iter().all(|it| it.state() != State::Unreachable);
    status_shows(cluster.grpc(2), "both voters answer", |it| it.voters.len() == 3 && both_answer(&it.voters))
        .await;
    rival.acquire("job", json!({})).await.refused(503, "no_quorum", "quorum");

    cluster.restart(0).await;
    all_vote(&cluster).await;
    rival.assert_held("job", &grant).await;
    // By now the wiped voter has a copy of the vote.
    cluster.kill(0);
    rival.acquire("job", json!({})).await.refused(409, "held", "lock");
}

#[tokio::test]
async fn when_a_majority_lose_their_disks_nothing_is_granted_and_no_backup_is_advised() {
    let mut cluster = formed(3).await;
    Http(cluster.http(0)).take("job").await;
    for node in [1, 2] {
        cluster.wipe(node);
    }
    for node in [1, 2] {
        cluster.spawn(node).unwrap();
    }
    for node in 0..3 {
        status_shows(cluster.grpc(node), "data is lost", |it| it.problem.contains("lost their data")).await;
        Http(cluster.http(node)).acquire("job", json!({})).await.refused(503, "no_quorum", "never a backup");
    }
}

#[tokio::test]
async fn one_reachable_voter_of_three_grants_nothing_and_says_so_without_waiting() {
    for fail in [Cluster::kill, Cluster::freeze] {
        let mut cluster = formed(3).await;
        let http = Http(cluster.http(0));
        let grant = http.take("held").await;
        fail(&mut cluster, 1);
        fail(&mut cluster, 2);
        http.acquire("job", json!({ "ttl_ms": LONG_MS, "wait_ms": LONG_MS })).await.refused(
            503,
            "no_quorum",
            "quorum",
        );
        // Not `lost`: the lease may well be good.
        http.renew("held", &grant).await.refused(503, "no_quorum", "quorum");
        http.get("/readyz").await.refused(503, "no_quorum", "1 of 3 voters can vote");
        http.get("/readyz").await.refused(503, "no_quorum", &cluster.resp(1).to_string());

        // The failed acquire has left no vote behind, or these two voters could not agree.
        cluster.restart(1).await;
        cluster.ready(0).await;
        http.take("job").await;
    }
}

#[tokio::test]
async fn killing_a_node_under_load_costs_no_error_and_no_lease() {
    fail_under_load(Cluster::kill, async |cluster| cluster.restart(0).await).await;
}

#[tokio::test]
async fn freezing_a_node_under_load_costs_no_error_and_no_lease() {
    fail_under_load(Cluster::freeze, async |cluster| cluster.thaw(0)).await;
}

/// What a lock guards.
#[derive(Default)]
struct Resource {
    in_use: AtomicBool,
    token: AtomicU64,
}

#[derive(Default)]
struct Load {
    resources: [Resource; 2],
    cycles: [AtomicU64; 3],
    over: AtomicBool,
}

impl Load {
    async fn work(self: Arc<Self>, client: Client, node: usize, resource: usize) {
        let (name, resource) = (format!("busy:{resource}"), &self.resources[resource]);
        while !self.over.load(SeqCst) {
            let guard = client.lock(&name).wait(PATIENCE).acquire().await.unwrap();
            assert!(!resource.in_use.swap(true, SeqCst), "{name} has two holders");
            assert!(resource.token.swap(guard.token().get(), SeqCst) < guard.token().get());
            yield_now().await;
            resource.in_use.store(false, SeqCst);
            guard.release().await.unwrap();
            self.cycles[node].fetch_add(1, SeqCst);
        }
    }

    async fn every_client_advances(&self) {
        for cycles in &self.cycles {
            let goal = cycles.load(SeqCst) + 30;
            eventually("a client has made 30 more cycles", async || cycles.load(SeqCst) >= goal).await;
        }
    }
}

/// A client on each node contends for two names, and keeps a lease, while node 0 fails and returns.
async fn fail_under_load(fail: fn(&mut Cluster, usize), recover: impl AsyncFnOnce(&mut Cluster)) {
    let mut cluster = formed(3).await;
    let (load, mut tasks, mut kept) = (Arc::new(Load::default()), JoinSet::new(), Vec::new());
    for node in 0..3 {
        let client = Client::connect((0..3).map(|next| cluster.endpoint((node + next) % 3))).await.unwrap();
        kept.push(client.lock(format!("kept:{node}")).ttl(Duration::from_secs(9)).acquire().await.unwrap());
        for task in 0..4 {
            tasks.spawn(load.clone().work(client.clone(), node, task % 2));
        }
    }
    load.every_client_advances().await;

    fail(&mut cluster, 0);
    for renewed in kept.iter().map(|guard| guard.renewed()).collect::<Vec<_>>() {
        renewed.await.unwrap();
    }
    load.every_client_advances().await;

    recover(&mut cluster).await;
    all_vote(&cluster).await;
    load.every_client_advances().await;
    load.over.store(true, SeqCst);
    tasks.join_all().await;
    for guard in kept {
        guard.release().await.unwrap();
    }
}
