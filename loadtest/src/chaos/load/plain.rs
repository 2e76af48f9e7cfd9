//! Uses locks through plain gRPC calls, which can do what the SDK never would and show what it would hide.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use lockd_proto::v1::{
    AcquireRequest, Granted, ReleaseRequest, RenewRequest, acquire_reply, locks_client::LocksClient,
    renew_reply,
};
use tokio::time::timeout;
use tonic::{Response, Status, transport::Channel};

use super::Actor;
use crate::{chaos::event::LockEvent, locks::checker::Role, servers::channel};

const PATIENCE: Duration = Duration::from_secs(1);
const NAME: &str = "outstayed";

type Stub = LocksClient<Channel>;

async fn answer<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Option<T> {
    Some(timeout(PATIENCE, call).await.ok()?.ok()?.into_inner())
}

async fn acquire(mut stub: Stub, name: &str, ttl_ms: u64) -> Option<Granted> {
    let request = AcquireRequest { name: name.into(), ttl_ms: Some(ttl_ms), ..AcquireRequest::default() };
    match answer(stub.acquire(request)).await?.outcome? {
        acquire_reply::Outcome::Granted(granted) => Some(granted),
        acquire_reply::Outcome::Held(_) => None,
    }
}

async fn release(mut stub: Stub, name: &str, lease: String) -> bool {
    answer(stub.release(ReleaseRequest { name: name.into(), lease, also: Vec::new() })).await.is_some()
}

/// Renews once in time and then too late, as a holder does that was paused. Each call goes to any node.
pub async fn outstay(mut actor: Actor, client: usize, endpoints: Vec<String>) -> Result<Infallible> {
    let stubs =
        endpoints.iter().map(|endpoint| channel(endpoint).map(Stub::new)).collect::<Result<Vec<_>>>()?;
    let (history, mut random) = (actor.history.clone(), actor.random.fork());
    let mut any_node = || stubs[random.usize(..stubs.len())].clone();
    loop {
        actor.pause(300..900).await;
        let (lease, sent) = (history.number(), history.now());
        let Some(Granted { lease: secret, token, valid_ms, .. }) = acquire(any_node(), NAME, 300).await
        else {
            continue;
        };
        let (names, until) = (&[NAME], sent + Duration::from_millis(valid_ms));
        history.record(LockEvent::Granted {
            lease,
            client,
            names,
            role: Role::Writer,
            token,
            until,
            reserved: None,
        });
        for pause in [0..200, 500..1200] {
            actor.pause(pause).await;
            let request = RenewRequest { name: NAME.into(), lease: secret.clone(), also: Vec::new() };
            let sent = history.now();
            let until = match answer(any_node().renew(request)).await.and_then(|reply| reply.outcome) {
                Some(renew_reply::Outcome::Renewed(it)) => Some(sent + Duration::from_millis(it.valid_ms)),
                Some(renew_reply::Outcome::Lost(_)) => None,
                None => continue,
            };
            history.record(LockEvent::Renewal { lease, sent, until });
        }
        history.record(LockEvent::LetGo { lease });
        release(any_node(), NAME, secret).await;
    }
}

/// Times one node by itself: there is no relay before it, no rival, and no other node to turn to.
pub async fn probe(mut actor: Actor, node: usize, endpoint: String) -> Result<Infallible> {
    let stub = Stub::new(channel(&endpoint)?);
    loop {
        actor.pause(200..600).await;
        let (name, began) = (format!("probe:{}", actor.history.number()), actor.history.now());
        let is_granted = match acquire(stub.clone(), &name, 2000).await {
            Some(granted) => release(stub.clone(), &name, granted.lease).await,
            None => false,
        };
        actor.history.record(LockEvent::Probed { node, began, is_granted });
    }
}
