//! The gRPC API's plain calls, health and reflection.

use futures_util::{StreamExt, stream};
use lockd::testing::eventually;
use lockd_proto::v1::{
    AcquireRequest, Granted, InspectRequest, ListRequest, ReleaseRequest, RenewRequest, StatusRequest,
    acquire_reply, locks_client::LocksClient, release_reply, renew_reply,
};
use tonic::{Code, Status, transport::Channel};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::api::{Http, LONG_MS, channel, formed, stub};

type Stub = LocksClient<Channel>;

/// Waits for as long as it takes, and then holds for longer than the test.
pub fn request(name: &str, owner: &str) -> AcquireRequest {
    let (name, owner) = (name.into(), owner.into());
    AcquireRequest { name, owner, ttl_ms: Some(LONG_MS), wait_ms: LONG_MS, ..AcquireRequest::default() }
}

async fn take(mut stub: Stub, request: AcquireRequest) -> Granted {
    match stub.acquire(request).await.unwrap().into_inner().outcome {
        Some(acquire_reply::Outcome::Granted(granted)) => granted,
        other => panic!("not granted: {other:?}"),
    }
}

async fn renew(mut stub: Stub, name: &str, granted: &Granted) -> renew_reply::Outcome {
    let request = RenewRequest { name: name.into(), also: Vec::new(), lease: granted.lease.clone() };
    stub.renew(request).await.unwrap().into_inner().outcome.unwrap()
}

/// Says whether the lease was still held.
async fn release(mut stub: Stub, name: &str, granted: &Granted) -> bool {
    let request = ReleaseRequest { name: name.into(), also: Vec::new(), lease: granted.lease.clone() };
    let outcome = stub.release(request).await.unwrap().into_inner().outcome.unwrap();
    matches!(outcome, release_reply::Outcome::Released(_))
}

#[tokio::test]
async fn held_and_lost_are_outcomes_and_any_node_answers_any_call() {
    let cluster = formed(3).await;
    let node = |node| stub(cluster.grpc(node));
    let granted = take(node(0), request("job", "ann")).await;
    assert!((LONG_MS / 2..LONG_MS).contains(&granted.valid_ms));

    let refusal = node(1).acquire(AcquireRequest { wait_ms: 0, ..request("job", "bob") }).await.unwrap();
    let Some(acquire_reply::Outcome::Held(held)) = refusal.into_inner().outcome else { panic!("not held") };
    let lock = node(2).inspect(InspectRequest { name: "job".into() }).await.unwrap().into_inner();
    for holders in [held.holders, lock.holders] {
        let holders: Vec<_> = holders.iter().map(|holder| (holder.owner.as_str(), holder.token)).collect();
        assert_eq!(holders, [("ann", granted.token)]);
    }

    let renewed = renew(node(1), "job", &granted).await;
    std::assert_matches!(renewed, renew_reply::Outcome::Renewed(renewed) if renewed.valid_ms > LONG_MS / 2);
    assert!(release(node(2), "job", &granted).await);
    assert!(take(node(1), request("job", "bob")).await.token > granted.token);
    std::assert_matches!(renew(node(0), "job", &granted).await, renew_reply::Outcome::Lost(_));
    assert!(!release(node(0), "job", &granted).await);
}

#[tokio::test]
async fn waiters_on_different_nodes_are_served_in_arrival_order_but_for_those_who_cancel() {
    let cluster = formed(3).await;
    let (node, http) = (|node: usize| stub(cluster.grpc(node % 3)), Http(cluster.http(0)));
    let mut holder = take(node(0), request("job", "first")).await;
    let owners = ["a", "b", "c", "d", "e", "f", "g"];
    let mut waiters = Vec::new();
    for (place, owner) in owners.into_iter().enumerate() {
        waiters.push(tokio::spawn(take(node(2 * place), request("job", owner))));
        http.queue_becomes("job", &owners[..=place]).await;
    }
    waiters.remove(3).abort();
    waiters.remove(0).abort();

    let mut queue = &["b", "c", "e", "f", "g"][..];
    for waiter in waiters {
        http.queue_becomes("job", queue).await;
        assert!(release(node(0), "job", &holder).await);
        let next = waiter.await.unwrap();
        assert!(next.token > holder.token);
        (holder, queue) = (next, &queue[1..]);
    }
}

#[tokio::test]
async fn pages_merged_from_three_voters_have_each_name_once() {
    let cluster = formed(3).await;
    let mut stub = stub(cluster.grpc(0));
    let names: Vec<String> = (0..1100).map(|n| format!("page:{n:04}")).collect();
    let all = names.iter().map(String::as_str).chain(["other", "paint"]);
    stream::iter(all).map(|name| take(stub.clone(), request(name, ""))).buffered(128).count().await;

    let (mut seen, mut next) = (Vec::new(), ListRequest { prefix: "page:".into(), cursor: String::new() });
    loop {
        let page = stub.list(next.clone()).await.unwrap().into_inner();
        assert!(page.locks.len() < names.len());
        seen.extend(page.locks.into_iter().map(|lock| lock.name));
        if page.next_cursor.is_empty() {
            break;
        }
        next.cursor = page.next_cursor;
    }
    assert_eq!(seen, names);
}

#[tokio::test]
async fn bad_input_is_an_invalid_argument_that_names_the_cause() {
    #[track_caller]
    fn assert_invalid(status: Status, cause: &str) {
        assert!(status.code() == Code::InvalidArgument && status.message().contains(cause), "{status}");
    }
    let cluster = formed(1).await;
    let (mut stub, good) = (stub(cluster.grpc(0)), || request("job", ""));
    for (bad, cause) in [
        (request("", ""), "name is empty"),
        (request(&"x".repeat(1025), ""), "name is 1025 bytes"),
        (request("job", &"x".repeat(257)), "owner is 257 bytes"),
        (AcquireRequest { ttl_ms: Some(0), ..good() }, "ttl_ms is 0"),
        (AcquireRequest { ttl_ms: Some(u64::MAX), ..good() }, "ttl_ms"),
        (AcquireRequest { wait_ms: u64::MAX, ..good() }, "wait_ms"),
        (AcquireRequest { lease_id: "mine".into(), ..good() }, "lease_id"),
    ] {
        assert_invalid(stub.acquire(bad).await.unwrap_err(), cause);
    }
    assert_invalid(
        stub.renew(RenewRequest { name: "job".into(), also: Vec::new(), lease: "é".into() })
            .await
            .unwrap_err(),
        "lease",
    );
    assert_invalid(stub.release(ReleaseRequest::default()).await.unwrap_err(), "name is empty");
    assert_invalid(stub.inspect(InspectRequest::default()).await.unwrap_err(), "name is empty");
    let guessed = ListRequest { cursor: "page2".into(), ..ListRequest::default() };
    assert_invalid(stub.list(guessed).await.unwrap_err(), "cursor");
    assert_eq!(stub.list(ListRequest::default()).await.unwrap().into_inner().locks, []);
}

#[tokio::test]
async fn status_and_health_follow_the_quorum() {
    let mut cluster = formed(3).await;
    let (mut first, health) = (stub(cluster.grpc(0)), HealthClient::new(channel(cluster.grpc(0))));
    let health_becomes = async |wanted: ServingStatus| {
        for service in ["", "lockd.v1.Locks"] {
            let check = async || health.clone().check(HealthCheckRequest { service: service.into() }).await;
            let reached = async || check().await.unwrap().get_ref().status() == wanted;
            eventually(wanted.as_str_name(), reached).await;
        }
    };
    health_becomes(ServingStatus::Serving).await;
    let status = first.status(StatusRequest {}).await.unwrap().into_inner();
    let other = stub(cluster.grpc(1)).status(StatusRequest {}).await.unwrap().into_inner();
    assert!(status.ready && !status.deployment.is_empty() && status.voters.len() == 3, "{status:?}");
    assert_eq!(status.deployment, other.deployment);

    cluster.kill(1);
    cluster.kill(2);
    health_becomes(ServingStatus::NotServing).await;
    let status = first.status(StatusRequest {}).await.unwrap().into_inner();
    assert!(!status.ready && status.problem.contains("no quorum"), "{status:?}");
    assert_eq!(first.acquire(request("job", "")).await.unwrap_err().code(), Code::Unavailable);

    cluster.restart(1).await;
    health_becomes(ServingStatus::Serving).await;
}

#[tokio::test]
async fn reflection_lists_the_services_and_describes_their_methods() {
    let cluster = formed(1).await;
    let questions = [
        MessageRequest::ListServices(String::new()),
        MessageRequest::FileContainingSymbol("lockd.v1.Locks".into()),
    ];
    let questions =
        questions.map(|it| ServerReflectionRequest { host: String::new(), message_request: Some(it) });
    let mut reflection = ServerReflectionClient::new(channel(cluster.grpc(0)));
    let answers = reflection.server_reflection_info(stream::iter(questions)).await.unwrap().into_inner();
    let answers: Vec<_> = answers.map(|answer| answer.unwrap().message_response.unwrap()).collect().await;
    let [MessageResponse::ListServicesResponse(list), MessageResponse::FileDescriptorResponse(files)] =
        &answers[..]
    else {
        panic!("{answers:?}")
    };
    for service in ["lockd.v1.Locks", "grpc.health.v1.Health"] {
        assert!(list.service.iter().any(|listed| listed.name == service), "{list:?}");
    }
    assert!(String::from_utf8_lossy(&files.file_descriptor_proto[0]).contains(".lockd.v1.AcquireRequest"));
}
