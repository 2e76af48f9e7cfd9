//! What tasks count as they run, and the figures made of it.

use std::{fmt::Display, time::Duration};

use hdrhistogram::Histogram;

use super::checker::Order;
use crate::report::{Bar, Figures, Fold, Metric, P50, P99, Panel, readable};

pub const CYCLES_PER_S: Metric = Metric::new("cycles_per_s", "cycles/s", Fold::Median);
pub const P999: Metric = Metric::new("p999_us", "p99.9 µs", Fold::Median);
pub const LONGEST_GAP: Metric = Metric::new("longest_gap_ms", "longest gap ms", Fold::Median);
pub const ERRORS: Metric = Metric::new("errors", "errors", Fold::Total);
pub const LOST: Metric = Metric::new("lost_leases", "lost leases", Fold::Total);
pub const VIOLATIONS: Metric = Metric::new("violations", "violations", Fold::Total);
pub const OUT_OF_ORDER: Metric = Metric::new("out_of_order_percent", "out of order %", Fold::Median);
pub const MOST_OVERTAKEN: Metric = Metric::new("most_overtaken", "most overtaken", Fold::Worst);

/// How often something went wrong, and what it was the first time.
#[derive(Clone, Default)]
pub struct Incidents {
    pub count: u64,
    pub first: Option<String>,
}

impl Incidents {
    pub fn record(&mut self, what: impl Display) {
        self.count += 1;
        self.first.get_or_insert_with(|| format!("{what:#}"));
    }

    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.first = self.first.take().or_else(|| other.first.clone());
    }
}

/// All that went wrong, warm-up included.
#[derive(Clone, Default)]
pub struct Trouble {
    pub errors: Incidents,
    pub lost: Incidents,
    pub violations: Incidents,
}

impl Trouble {
    pub fn add(&mut self, other: &Self) {
        self.errors.add(&other.errors);
        self.lost.add(&other.lost);
        self.violations.add(&other.violations);
    }

    pub fn figures(&self) -> [(Metric, f64); 3] {
        [(ERRORS, &self.errors), (LOST, &self.lost), (VIOLATIONS, &self.violations)]
            .map(|(metric, incidents)| (metric, incidents.count as f64))
    }

    /// Says on standard error what the counts stand for.
    pub fn explain(&self) {
        for (kind, incidents) in [(ERRORS, &self.errors), (LOST, &self.lost), (VIOLATIONS, &self.violations)]
        {
            if let Some(first) = &incidents.first {
                eprintln!("{}: {}; one of them: {first}", kind.label, incidents.count);
            }
        }
    }
}

/// The outcome of one load.
pub struct Tally {
    /// Of each cycle that ended within the measured time, in microseconds.
    pub latency: Histogram<u64>,
    pub measured: Duration,
    /// The longest time in which no task at all ended a cycle.
    pub longest_gap: Duration,
    /// For each client, the longest that any one of its tasks went without ending a cycle.
    pub pauses: Vec<Duration>,
    /// Only when the tasks share a name.
    pub order: Option<Order>,
    pub trouble: Trouble,
}

impl Tally {
    pub fn cycles_per_s(&self) -> f64 {
        self.latency.len() as f64 / self.measured.as_secs_f64()
    }

    pub fn figures(&self) -> Figures {
        let quantile = |quantile| self.latency.value_at_quantile(quantile) as f64;
        let speed = [
            (CYCLES_PER_S, self.cycles_per_s()),
            (P50, quantile(0.5)),
            (P99, quantile(0.99)),
            (P999, quantile(0.999)),
            (LONGEST_GAP, millis(self.longest_gap)),
        ];
        let order = self.order.into_iter().flat_map(|order| {
            let share = order.out_of_order as f64 / order.grants.max(1) as f64;
            [(OUT_OF_ORDER, 100.0 * share), (MOST_OVERTAKEN, order.most_overtaken as f64)]
        });
        speed.into_iter().chain(self.trouble.figures()).chain(order).collect()
    }

    /// The latencies, in buckets that double in width.
    pub fn histogram(&self) -> Panel {
        let buckets =
            self.latency.iter_log(1, 2.0).skip_while(|bucket| bucket.count_since_last_iteration() == 0);
        let bars = buckets.map(|bucket| Bar {
            label: format!("under {} µs", readable(bucket.value_iterated_to() as f64 + 1.0)),
            value: bucket.count_since_last_iteration() as f64,
            ours: true,
        });
        Panel { title: "Cycles by latency".into(), bars: bars.collect(), ..Panel::default() }
    }
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}
