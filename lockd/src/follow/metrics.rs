//! What a follower tells Prometheus.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::{pending, ready},
    sync::{Arc, atomic::AtomicU64},
};

use anyhow::{Context, Result, bail};
use axum::{Router, routing::get};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use tokio::{net::TcpListener, time::Instant};

use super::batch::Batch;
use crate::{config::Address, metrics::exposition};

/// Past so many, the lag is measured more coarsely.
const MOST_SAMPLES: usize = 1 << 14;

/// How long ago the log ended where the follower is not yet. No clock of the database's is needed for that.
#[derive(Default)]
struct Lag {
    reached: u64,
    /// When the log was seen to end at each offset, oldest first.
    unreached: VecDeque<(Instant, u64)>,
}

#[derive(Default)]
pub struct Metrics {
    active: Gauge,
    lag: Arc<Mutex<Lag>>,
    keys: Counter,
    tags: Counter,
    namespaces: Counter,
    pub sessions: Counter,
    pub failures: Counter,
}

/// Says that this is the active follower, while it lives.
pub struct Active<'a>(&'a Metrics);

impl Drop for Active<'_> {
    fn drop(&mut self) {
        self.0.active.set(0);
        self.0.fall_behind();
    }
}

impl Metrics {
    pub fn activate(&self) -> Active<'_> {
        self.active.set(1);
        self.fall_behind();
        Active(self)
    }

    /// While nobody is known to follow, the lag grows.
    fn fall_behind(&self) {
        let mut lag = self.lag.lock();
        if lag.unreached.is_empty() {
            lag.unreached.push_back((Instant::now(), 0));
        }
    }

    /// Another follows now.
    pub fn stand_by(&self) {
        *self.lag.lock() = Lag::default();
    }

    pub fn note_end_of_log(&self, asked_at: Instant, offset: u64) {
        let mut lag = self.lag.lock();
        // A log that is begun anew ends before the old one did.
        while lag.unreached.back().is_some_and(|(_, last)| *last > offset) {
            lag.unreached.pop_back();
        }
        if offset > lag.reached && lag.unreached.len() < MOST_SAMPLES {
            lag.unreached.push_back((asked_at, offset));
        }
    }

    pub fn note_batch(&self, batch: &Batch) {
        for part in &batch.parts {
            self.keys.inc_by(part.keys.len() as u64);
            self.tags.inc_by(part.tags.len() as u64);
            self.namespaces.inc_by(part.is_whole.into());
        }
        if let Some(position) = batch.reached {
            let mut lag = self.lag.lock();
            let passed = lag.unreached.partition_point(|(_, offset)| *offset <= position.offset);
            lag.unreached.drain(..passed);
            lag.reached = position.offset;
        }
    }

    pub async fn serve(&self, address: Option<&Address>) -> Result<Infallible> {
        let Some(address) = address else { return pending().await };
        let listener = TcpListener::bind(address.to_string()).await;
        let listener = listener.with_context(|| format!("cannot listen for metrics on {address}"))?;
        let (mut registry, seconds) =
            (Registry::with_prefix("lockd_follow"), Gauge::<f64, AtomicU64>::default());
        registry.register("active", "Whether this follower is the elected one", self.active.clone());
        registry.register("lag_seconds", "The age of the oldest log not yet invalidated", seconds.clone());
        for (name, help, counter) in [
            ("keys", "Keys invalidated", &self.keys),
            ("tags", "Tags invalidated", &self.tags),
            ("namespaces", "Namespaces invalidated whole", &self.namespaces),
            ("sessions", "Times that the log was opened", &self.sessions),
            ("failures", "Times that following failed", &self.failures),
        ] {
            registry.register(name, help, counter.clone());
        }
        let (registry, lag) = (Arc::new(registry), self.lag.clone());
        let answer = move || {
            seconds.set(
                lag.lock().unreached.front().map_or(0.0, |(seen_at, _)| seen_at.elapsed().as_secs_f64()),
            );
            ready(exposition(&registry))
        };
        axum::serve(listener, Router::new().route("/metrics", get(answer))).await?;
        bail!("the metrics server has stopped")
    }
}
