//! The gRPC server: the `Locks` and `Cache` services, health and reflection.

mod cache;
mod locks;
pub mod messages;

use std::{io, time::Duration};

use futures_util::stream;
use lockd_proto::{
    DESCRIPTORS, MAX_BATCH, WINDOW_BYTES,
    cache::MAX_REQUEST_BYTES,
    v1::{cache_server::CacheServer, locks_server::LocksServer},
};
use tokio_util::sync::CancellationToken;
use tonic::{
    Request, Status,
    service::interceptor::InterceptedService,
    transport::{Server, server::Connected},
};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::{ServiceBuilder, limit::GlobalConcurrencyLimitLayer};

use self::locks::Service;
use crate::{
    cache::Cache,
    config::{LONGEST_REQUEST, MOST_REQUESTS},
    gateway::{Connection, Gateway, Listener, Peer, Reception, Welcome},
};

/// A client that vanishes is noticed within twice this, and its waiters leave their queues.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// Refuses a message of a batched stream that has too many requests.
fn check_batch(requests: usize) -> Result<(), Status> {
    if requests > MAX_BATCH {
        let cause = format!("one message has {requests} requests; the most is {MAX_BATCH}");
        return Err(Status::resource_exhausted(cause));
    }
    Ok(())
}

/// Serves until `stop` is cancelled and the calls under way are answered.
pub async fn serve(listener: Listener, gateway: Gateway, stop: CancellationToken) -> anyhow::Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    // A call past the limit is refused, and does not queue for a place.
    let layers = ServiceBuilder::new()
        .layer_fn(|inner| Reception::new(inner, &gateway))
        .load_shed()
        .layer(GlobalConcurrencyLimitLayer::new(MOST_REQUESTS));
    let cache = CacheServer::new(cache::Service(gateway.clone(), stop.clone()));
    let connections = stream::unfold(listener, async |mut it| Some((io::Result::Ok(it.next().await), it)));
    let server = Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_concurrent_streams(MOST_REQUESTS as u32)
        .http2_max_pending_accept_reset_streams(Some(MOST_REQUESTS))
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .timeout(LONGEST_REQUEST)
        .layer(layers)
        .add_service(LocksServer::with_interceptor(Service(gateway.clone()), turn_away))
        .add_service(InterceptedService::new(cache.max_decoding_message_size(MAX_REQUEST_BYTES), turn_away))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(connections, stop.cancelled());
    tokio::select! {
        biased;
        () = report_health(&gateway, &reporter) => Ok(()),
        served = server => Ok(served?),
    }
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

fn cache_for<T>(gateway: &Gateway, request: &Request<T>) -> Result<Cache, Status> {
    Ok(gateway.cache(Welcome::of(request.extensions())?))
}

/// A stranger's message is not even read.
fn turn_away(request: Request<()>) -> Result<Request<()>, Status> {
    Welcome::of(request.extensions())?;
    Ok(request)
}

/// Never returns.
async fn report_health(gateway: &Gateway, reporter: &HealthReporter) {
    let mut health = gateway.health();
    let mut ready = false;
    loop {
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", lockd_proto::v1::locks_server::SERVICE_NAME] {
            reporter.set_service_status(service, status).await;
        }
        if health.wait_for(|health| health.ready != ready).await.is_err() {
            std::future::pending::<()>().await;
        }
        ready = !ready;
    }
}
