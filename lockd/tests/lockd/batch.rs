//! The gRPC API's `Batch` stream.

use std::{
    collections::{BTreeSet, VecDeque},
    net::SocketAddr,
};

use futures_util::stream;
use lockd::testing::{PATIENCE, eventually};
use lockd_proto::{
    MAX_BATCH,
    v1::{
        AbandonRequest, AcquireRequest, ReleaseRequest, RenewRequest, Replies, Reply, Request, Requests,
        StatusRequest, locks_client::LocksClient, reply::Outcome, request::Call,
    },
};
use tokio::{sync::mpsc, time::timeout};
use tonic::{Code, Status, Streaming, transport::Endpoint};
use uuid::Uuid;

use crate::{
    api::{Http, formed, stub},
    grpc::request,
};

struct Batch {
    requests: mpsc::UnboundedSender<Requests>,
    replies: Streaming<Replies>,
    unread: VecDeque<Reply>,
    deployment: String,
}

impl Batch {
    /// Its window is HTTP/2's default, which a reader that pauses soon fills.
    async fn open(grpc: SocketAddr) -> Self {
        let endpoint =
            Endpoint::from_shared(format!("http://{grpc}")).unwrap().initial_stream_window_size(65_535);
        let (requests, mut outbox) = mpsc::unbounded_channel();
        let outbox = stream::poll_fn(move |cx| outbox.poll_recv(cx));
        let mut replies = LocksClient::new(endpoint.connect_lazy()).batch(outbox).await.unwrap().into_inner();
        let deployment = replies.message().await.unwrap().unwrap().deployment;
        Self { requests, replies, unread: VecDeque::new(), deployment }
    }

    fn send(&self, calls: impl IntoIterator<Item = (u64, Call)>) {
        let requests = calls.into_iter().map(|(id, call)| Request { id, call: Some(call) }).collect();
        self.requests.send(Requests { requests }).unwrap();
    }

    async fn message(&mut self) -> Result<Option<Replies>, Status> {
        timeout(PATIENCE, self.replies.message()).await.expect("the stream is silent")
    }

    async fn next(&mut self) -> (u64, Outcome) {
        loop {
            if let Some(reply) = self.unread.pop_front() {
                return (reply.id, reply.outcome.unwrap());
            }
            self.unread = self.message().await.unwrap().unwrap().replies.into();
        }
    }

    async fn call(&mut self, id: u64, call: Call) -> Outcome {
        self.send([(id, call)]);
        let (answered, outcome) = self.next().await;
        assert_eq!(answered, id, "{outcome:?}");
        outcome
    }
}

fn acquire(name: &str, owner: &str) -> Call {
    Call::Acquire(request(name, owner))
}

#[track_caller]
fn assert_invalid(outcome: &Outcome, cause: &str) {
    let Outcome::Failure(failure) = outcome else { panic!("{outcome:?}") };
    assert!(failure.code == Code::InvalidArgument as i32 && failure.message.contains(cause), "{failure:?}");
}

#[tokio::test]
async fn a_stream_names_its_deployment_answers_pings_and_carries_a_whole_lease() {
    let cluster = formed(1).await;
    let mut batch = Batch::open(cluster.grpc(0)).await;
    let status = stub(cluster.grpc(0)).status(StatusRequest {}).await.unwrap();
    assert_eq!(batch.deployment, status.get_ref().deployment);
    batch.send([]);
    assert_eq!(batch.message().await.unwrap().unwrap().replies, []);

    let Outcome::Granted(granted) = batch.call(1, acquire("job", "")).await else { panic!("not granted") };
    let rival = Call::Acquire(AcquireRequest { wait_ms: 0, ..request("job", "") });
    assert!(
        matches!(batch.call(2, rival).await, Outcome::Held(held) if held.holders[0].token == granted.token)
    );
    let renew =
        Call::Renew(RenewRequest { name: "job".into(), also: Vec::new(), lease: granted.lease.clone() });
    std::assert_matches!(batch.call(3, renew.clone()).await, Outcome::Renewed(_));
    let release =
        Call::Release(ReleaseRequest { name: "job".into(), also: Vec::new(), lease: granted.lease });
    std::assert_matches!(batch.call(4, release).await, Outcome::Released(_));
    std::assert_matches!(batch.call(5, renew).await, Outcome::Lost(_));
}

#[tokio::test]
async fn a_bad_request_fails_alone_and_only_an_oversized_message_ends_the_stream() {
    let cluster = formed(1).await;
    let mut batch = Batch::open(cluster.grpc(0)).await;
    let calls = [Some(acquire("", "")), None, Some(acquire("job", ""))];
    let requests = calls.into_iter().zip(0..).map(|(call, id)| Request { id, call }).collect();
    batch.requests.send(Requests { requests }).unwrap();
    let mut replies = [batch.next().await, batch.next().await, batch.next().await];
    replies.sort_by_key(|&(id, _)| id);
    assert_invalid(&replies[0].1, "name is empty");
    assert_invalid(&replies[1].1, "no call");
    std::assert_matches!(replies[2], (2, Outcome::Granted(_)));

    std::assert_matches!(batch.call(7, acquire("job", "")).await, Outcome::Queued(_));
    assert_invalid(&batch.call(7, acquire("other", "")).await, "id 7");

    batch.send((0..=MAX_BATCH as u64).map(|id| (100 + id, acquire("other", ""))));
    assert_eq!(batch.message().await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn closing_a_stream_cancels_its_waiters_and_leaves_its_leases() {
    let cluster = formed(1).await;
    let (mut batch, http) = (Batch::open(cluster.grpc(0)).await, Http(cluster.http(0)));
    let Outcome::Granted(granted) = batch.call(1, acquire("job", "")).await else { panic!("not granted") };
    std::assert_matches!(batch.call(2, acquire("job", "waiter")).await, Outcome::Queued(_));
    http.queue_becomes("job", &["waiter"]).await;
    drop(batch);
    http.queue_becomes("job", &[]).await;
    assert_eq!(http.inspect("job").await["holders"][0]["token"], granted.token);
}

#[tokio::test]
async fn a_ticket_keeps_its_place_on_another_node() {
    let cluster = formed(3).await;
    let http = Http(cluster.http(2));
    let grant = http.take("job").await;
    let (mut first, second) = (Batch::open(cluster.grpc(0)).await, Batch::open(cluster.grpc(1)).await);
    let Outcome::Queued(queued) = first.call(1, acquire("job", "early")).await else { panic!("not queued") };
    http.queue_becomes("job", &["early"]).await;
    second.send([(1, acquire("job", "late"))]);
    drop(first);
    http.queue_becomes("job", &["late"]).await;

    second.send([(
        2,
        Call::Acquire(AcquireRequest { ticket: Some(queued.ticket), ..request("job", "early") }),
    )]);
    http.queue_becomes("job", &["early", "late"]).await;
    http.release("job", &grant).await.ok();
    eventually("early holds the lock", async || http.inspect("job").await["holders"][0]["owner"] == "early")
        .await;
}

#[tokio::test]
async fn abandoning_a_lease_id_frees_what_it_won_on_another_node() {
    let cluster = formed(3).await;
    let (mut first, mut second) = (Batch::open(cluster.grpc(0)).await, Batch::open(cluster.grpc(1)).await);
    let lease_id = Uuid::new_v4().to_string();
    let acquire = Call::Acquire(AcquireRequest { lease_id: lease_id.clone(), ..request("job", "") });
    let Outcome::Granted(granted) = first.call(1, acquire).await else { panic!("not granted") };
    let abandon =
        Call::Abandon(AbandonRequest { name: "job".into(), also: Vec::new(), lease_id, acquire_id: None });
    std::assert_matches!(second.call(1, abandon).await, Outcome::Released(_));
    assert!(Http(cluster.http(2)).take("job").await.token > granted.token);
}

#[tokio::test]
async fn a_slow_reader_holds_nobody_up_and_misses_no_reply() {
    const CALLS: u64 = 5000;
    let cluster = formed(1).await;
    let (mut batch, http) = (Batch::open(cluster.grpc(0)).await, Http(cluster.http(0)));
    // The grants fill the window several times over, and each request is a message of its own.
    (0..CALLS).for_each(|id| batch.send([(id, acquire(&format!("slow:{id}"), ""))]));
    eventually("replies are owed", async || http.inspect("slow:600").await["holders"][0].is_object()).await;
    for _ in 0..20 {
        http.release("job", &http.take("job").await).await.ok();
    }
    let mut owed: BTreeSet<u64> = (0..CALLS).collect();
    while !owed.is_empty() {
        let (id, outcome) = batch.next().await;
        assert!(matches!(outcome, Outcome::Granted(_)) && owed.remove(&id), "{id}: {outcome:?}");
    }
}
