//! Accepts RESP connections and serves each.

mod connection;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicUsize},
    },
    time::Duration,
};

pub use connection::{Client, Next};
use tokio::net::TcpListener;

use crate::{clock::Moment, voter::driver::Door};

/// What all connections share.
pub struct Facts {
    pub port: u16,
    pub started: Moment,
    pub max_clients: usize,
    pub clients: AtomicUsize,
    last_client_id: AtomicI64,
    voter: Door,
}

impl Facts {
    pub fn new(port: u16, max_clients: usize, voter: Door) -> Self {
        let (clients, last_client_id) = Default::default();
        Self { port, started: Moment::now(), max_clients, clients, last_client_id, voter }
    }
}

/// Serves until it is dropped.
pub async fn accept(listener: TcpListener, facts: Arc<Facts>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(connection::serve(stream, facts.clone()))),
            Err(cause) => {
                tracing::warn!("cannot accept a RESP connection: {cause}");
                // Most likely out of descriptors, which trying again at once would not help.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
