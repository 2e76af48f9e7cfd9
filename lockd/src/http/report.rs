//! All of a node's figures at one moment, and their names in Prometheus.

use std::{fmt, sync::atomic::Ordering::Relaxed};

use lockd_proto::v1::{self, store, voter};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet},
    metrics::MetricType,
};

use crate::{
    access::Visitor,
    cache,
    gateway::Gateway,
    grpc::messages,
    locks::{self, Error},
    metrics::Latencies,
};

#[derive(Debug)]
pub struct Report {
    pub status: v1::StatusReply,
    pub locks: locks::Tally,
    pub cache: cache::Tally,
    pub connections: u64,
    pub streams: u64,
    turned_away: [u64; 2],
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

impl Report {
    pub async fn take(gateway: &Gateway, visitor: &Visitor) -> Result<Self, Error> {
        let (locks, traffic) = (gateway.locks(visitor).tally().await?, gateway.traffic());
        let [connections, streams] = gateway.load().map(|count| count as u64);
        Ok(Self {
            status: messages::status(&gateway.health().borrow(), &gateway.stores()),
            locks,
            cache: gateway.cache(visitor).tally(),
            connections,
            streams,
            turned_away: [&traffic.past_limit, &traffic.unknown_tokens].map(|count| count.load(Relaxed)),
        })
    }
}

struct Writer<'a>(DescriptorEncoder<'a>);

impl Writer<'_> {
    fn numbers<'l>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'l>, u64)>,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, kind)?;
        for (labels, value) in series {
            match labels.is_empty() {
                true => encode(&mut metric, kind, value)?,
                false => encode(&mut metric.encode_family(&labels)?, kind, value)?,
            }
        }
        Ok(())
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.numbers(MetricType::Gauge, name, help, [(Vec::new(), value)])
    }

    fn histograms<'l>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (&'static str, &'l Latencies)>,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        series.into_iter().try_for_each(|(call, times)| {
            let (total, labels) = (times.total().as_secs_f64(), [("call", call)]);
            metric.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
                total,
                times.count(),
                &times.buckets(),
                None,
            )
        })
    }
}

fn encode(metric: &mut MetricEncoder<'_>, kind: MetricType, value: u64) -> fmt::Result {
    match kind {
        MetricType::Counter => metric.encode_counter::<NoLabelSet, _, u64>(&value, None),
        _ => metric.encode_gauge(&(value as i64)),
    }
}

impl Collector for Report {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        use MetricType::{Counter, Gauge};
        let (Self { status, locks, cache, .. }, mut out) = (self, Writer(encoder));
        out.numbers(
            Gauge,
            "lockd_build",
            "The version that runs",
            [(vec![("version", &*status.version)], 1)],
        )?;
        out.gauge("lockd_ready", "Whether this node can grant locks", status.ready.into())?;
        let voters = |value: fn(&v1::Voter) -> u64| {
            status.voters.iter().map(move |it| (vec![("voter", &*it.address)], value(it)))
        };
        out.numbers(
            Gauge,
            "lockd_voter_up",
            "Whether it votes",
            voters(|it| (it.state() == voter::State::Voting).into()),
        )?;
        out.numbers(Gauge, "lockd_voter_locks", "Names that it has votes on", voters(|it| it.locks))?;
        out.numbers(
            Gauge,
            "lockd_voter_waiters",
            "Waiters in its queues, of all nodes",
            voters(|it| it.waiters),
        )?;
        let stores = |value: fn(&v1::Store) -> u64| {
            status.stores.iter().map(move |it| (vec![("store", &*it.address)], value(it)))
        };
        out.numbers(
            Gauge,
            "lockd_store_primary",
            "Whether it takes writes",
            stores(|it| (it.role() == store::Role::Primary).into()),
        )?;
        let is_in_sync =
            |it: &v1::Store| matches!(it.role(), store::Role::Primary | store::Role::Replica).into();
        out.numbers(
            Gauge,
            "lockd_store_in_sync",
            "Whether it has every acknowledged write",
            stores(is_in_sync),
        )?;
        out.numbers(
            Gauge,
            "lockd_store_lag_bytes",
            "What it lacks of the primary's writes",
            stores(|it| it.lag_bytes()),
        )?;

        let outcomes = locks
            .outcomes()
            .map(|(call, outcome, count)| (vec![("call", call), ("outcome", outcome)], count));
        out.numbers(Counter, "lockd_lock_calls", "Calls that this node has answered", outcomes)?;
        out.histograms(
            "lockd_lock_call_seconds",
            "How long they took, not counting a wait in the queue",
            locks.latencies(),
        )?;
        out.histograms(
            "lockd_lock_wait_seconds",
            "How long grants waited in the queue, if they did",
            [("acquire", &locks.waits)],
        )?;
        out.gauge("lockd_lock_calls_under_way", "Calls on this node, waiters included", locks.under_way)?;
        out.gauge("lockd_lock_backlog", "Acquires and reads that are held back by overload", locks.backlog)?;

        let reads = cache.reads().map(|(result, count)| (vec![("result", result)], count));
        out.numbers(Counter, "lockd_cache_reads", "Lookups in the shared tier", reads)?;
        out.histograms("lockd_cache_call_seconds", "How long each item's batch took", cache.latencies())?;
        out.numbers(
            Counter,
            "lockd_cache_failures",
            "Items whose store could not be used",
            [(Vec::new(), cache.failures)],
        )?;

        out.gauge("lockd_connections", "Open gRPC and HTTP connections", self.connections)?;
        out.gauge("lockd_streams", "Open streams", self.streams)?;
        let causes = ["max_connections", "unknown_token"].into_iter().zip(self.turned_away);
        out.numbers(
            Counter,
            "lockd_turned_away",
            "Requests refused unread",
            causes.map(|(cause, n)| (vec![("cause", cause)], n)),
        )?;
        let resident = memory_stats::memory_stats().map_or(0, |memory| memory.physical_mem as u64);
        out.gauge("process_resident_memory_bytes", "Of the whole process", resident)
    }
}
