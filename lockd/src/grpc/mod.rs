//! The gRPC server: the `Locks` and `Cache` services, health and reflection.

mod cache;
mod locks;
pub mod messages;

use std::time::Duration;

use lockd_proto::{
    DESCRIPTORS, WINDOW_BYTES,
    cache::MAX_REQUEST_BYTES,
    v1::{cache_server::CacheServer, locks_server::LocksServer},
};
use lockd_store::sentinel::Observer;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Server, server::TcpIncoming};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::{ServiceBuilder, limit::GlobalConcurrencyLimitLayer};

use self::locks::Service;
use crate::{
    cache::Cache,
    config::{LONGEST_REQUEST, MOST_REQUESTS},
    locks::Locks,
};

/// A client that vanishes is noticed within twice this, and its waiters leave their queues.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// Serves until `stop` is cancelled and the calls under way are answered.
pub async fn serve(
    listener: TcpListener,
    locks: Locks,
    cache: Cache,
    stores: Option<Observer>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    // Shedding is outermost, so that a call past the limit is refused and does not queue for a place.
    let limits = ServiceBuilder::new().load_shed().layer(GlobalConcurrencyLimitLayer::new(MOST_REQUESTS));
    let server = Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_concurrent_streams(MOST_REQUESTS as u32)
        .http2_max_pending_accept_reset_streams(Some(MOST_REQUESTS))
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .timeout(LONGEST_REQUEST)
        .layer(limits)
        .add_service(LocksServer::new(Service(locks.clone(), stores, cache.clone())))
        .add_service(
            CacheServer::new(cache::Service(cache, stop.clone()))
                .max_decoding_message_size(MAX_REQUEST_BYTES),
        )
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), stop.cancelled());
    tokio::select! {
        biased;
        () = report_health(&locks, &reporter) => Ok(()),
        served = server => Ok(served?),
    }
}

/// Never returns.
async fn report_health(locks: &Locks, reporter: &HealthReporter) {
    let mut health = locks.health();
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
