//! Sums a history up by time, and draws that as SVG: faults, stalls, breaches, work done and memory.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use super::html::escape;
use crate::{
    chaos::{
        NODES,
        checks::{Ledger, STALL},
        event::{Event, Work},
        faults::{Fault, Kind},
    },
    report::readable,
};

const BUCKETS: u32 = 500;
const SHORTEST_BUCKET: Duration = Duration::from_millis(500);
/// Labels end here, and lanes begin.
const AXIS: f64 = 150.0;
const WIDTH: f64 = 980.0;
const ROW: f64 = 14.0;
const PLOT: f64 = 44.0;
const GAP: f64 = 4.0;

#[derive(Clone, Default)]
struct Bucket {
    work: [u32; Work::ALL.len()],
    /// From the first to the last of the stalls that ended in it.
    stalled: Option<Range<Duration>>,
}

#[derive(Default)]
pub struct Timeline {
    pub end: Duration,
    pub events: u64,
    pub stalls: u64,
    step: Duration,
    last_pulse: Duration,
    buckets: Vec<Bucket>,
    /// The resident bytes of each life of each process, by its id.
    memory: [BTreeMap<u32, Vec<(Duration, u64)>>; NODES + 1],
}

impl Timeline {
    pub fn new(expected: Duration) -> Self {
        Self { step: SHORTEST_BUCKET.max(expected / BUCKETS), ..Self::default() }
    }

    pub fn see(&mut self, at: Duration, event: &Event) {
        if self.step.is_zero() {
            return;
        }
        (self.end, self.events) = (at, self.events + 1);
        let place = at.div_duration_f64(self.step) as usize;
        self.buckets.resize(place + 1, Bucket::default());
        let bucket = &mut self.buckets[place];
        if let Some((work, _)) = event.work() {
            bucket.work[work as usize] += 1;
        }
        match *event {
            Event::Weighed { process, pid, bytes } => {
                self.memory[process].entry(pid).or_default().push((at, bytes))
            }
            Event::Pulse => {
                let last = std::mem::replace(&mut self.last_pulse, at);
                if at - last > STALL {
                    self.stalls += 1;
                    bucket.stalled.get_or_insert(last..at).end = at;
                }
            }
            _ => {}
        }
    }

    /// Of each node, and last of the harness.
    pub fn peak_bytes(&self) -> [u64; NODES + 1] {
        self.memory.each_ref().map(|lives| lives.values().flatten().map(|sample| sample.1).max().unwrap_or(0))
    }

    pub fn draw(&self, faults: &[Fault], ledger: &Ledger) -> String {
        let mut canvas = Canvas { svg: String::new(), y: 0.0, end: self.end.max(self.step) };
        for kind in
            Kind::chosen(&[]).into_iter().filter(|&kind| faults.iter().any(|fault| fault.kind == kind))
        {
            let bars = faults.iter().filter(|fault| fault.kind == kind).flat_map(|fault| {
                let settling = fault.healed..fault.settled.unwrap_or(self.end);
                [
                    ("fault", fault.began..fault.healed, &*fault.what),
                    ("settling", settling, "the nodes settle"),
                ]
            });
            canvas.bars(&kind.name(), bars);
        }
        let stalls = self.buckets.iter().filter_map(|bucket| bucket.stalled.clone());
        canvas.bars("machine stalled", stalls.map(|span| ("stall", span, "no pulse")));
        canvas.bars("promise broken", ledger.breaches.iter().map(|it| ("breach", it.at..it.at, &*it.why)));

        let (top, seconds) = (canvas.y, self.step.as_secs_f64());
        for work in Work::ALL {
            // The last bucket is not full.
            let full = self.buckets.iter().zip(0..).take(self.buckets.len().saturating_sub(1));
            let rates = full.map(|(it, place)| {
                (self.step * place + self.step / 2, f64::from(it.work[work as usize]) / seconds)
            });
            canvas.plot(work.label(), "/s", vec![rates.collect()]);
        }
        for (process, lives) in self.memory.iter().enumerate() {
            let label = if process < NODES {
                format!("node {process}, resident")
            } else {
                "clients, resident".into()
            };
            let in_mib = |life: &Vec<(Duration, u64)>| {
                life.iter().map(|it| (it.0, it.1 as f64 / 1_048_576.0)).collect()
            };
            canvas.plot(&label, " MiB", lives.values().map(in_mib).collect());
        }
        for fault in faults {
            canvas.rectangle("band", &(fault.began..fault.healed), top..canvas.y - GAP, &fault.what);
        }
        canvas.finish()
    }
}

/// Lanes, one below the other, on one axis of time.
struct Canvas {
    svg: String,
    y: f64,
    end: Duration,
}

impl Canvas {
    fn x(&self, at: Duration) -> f64 {
        AXIS + WIDTH * at.div_duration_f64(self.end)
    }

    fn text(&mut self, class: &str, x: f64, y: f64, text: &str) {
        self.svg += &format!("<text class=\"{class}\" x=\"{x:.1}\" y=\"{y:.1}\">{}</text>\n", escape(text));
    }

    fn rectangle(&mut self, class: &str, span: &Range<Duration>, rows: Range<f64>, title: &str) {
        let (x, y, height, title) = (self.x(span.start), rows.start, rows.end - rows.start, escape(title));
        let width = (self.x(span.end) - x).max(1.5);
        self.svg += &format!(
            "<rect class=\"{class}\" x=\"{x:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"{height}\"><title>{title}</title></rect>\n"
        );
    }

    fn lane(&mut self, label: &str, height: f64) -> Range<f64> {
        let rows = self.y..self.y + height;
        self.rectangle("lane", &(Duration::ZERO..self.end), rows.clone(), label);
        self.text("end", AXIS - 2.0 * GAP, self.y + height / 2.0 + GAP, label);
        self.y += height + GAP;
        rows
    }

    /// Each has a class, a span and a title.
    fn bars<'a>(&mut self, label: &str, bars: impl Iterator<Item = (&'a str, Range<Duration>, &'a str)>) {
        let rows = self.lane(label, ROW);
        bars.for_each(|(class, span, title)| self.rectangle(class, &span, rows.clone(), title));
    }

    /// The scale starts at zero, and its top is written beside the lane.
    fn plot(&mut self, label: &str, unit: &str, lines: Vec<Vec<(Duration, f64)>>) {
        let rows = self.lane(label, PLOT);
        let top = lines.iter().flatten().map(|point| point.1).fold(1.0, f64::max).ceil();
        self.text("", AXIS + WIDTH + GAP, rows.start + ROW - GAP, &(readable(top) + unit));
        for line in lines {
            let point = |(at, value)| format!("{:.1},{:.1} ", self.x(at), rows.end - PLOT * value / top);
            let points: String = line.into_iter().map(point).collect();
            self.svg += &format!("<polyline points=\"{points}\"/>\n");
        }
    }

    fn finish(mut self) -> String {
        let seconds = self.end.as_secs();
        let step = [1, 5, 10, 30, 60, 300, 1800].into_iter().find(|step| seconds / step < 16).unwrap_or(7200);
        for tick in (0..=seconds).step_by(step as usize) {
            self.text("middle", self.x(Duration::from_secs(tick)), self.y + ROW, &format!("{tick} s"));
        }
        let (width, height) = (AXIS + WIDTH + 70.0, self.y + 2.0 * ROW);
        format!(
            "<svg role=\"img\" aria-label=\"Timeline\" viewBox=\"0 0 {width} {height}\">\n{}</svg>",
            self.svg
        )
    }
}
