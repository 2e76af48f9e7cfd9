//! Presents a run: as tables on the terminal, as one line of JSON, and as one HTML file.

mod html;
mod timeline;

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use serde_json::json;
pub use timeline::Timeline;

use super::{
    checks::{Check, ELSEWHERE, Ledger, Tally},
    faults::{Fault, Kind},
    history::Findings,
};
use crate::report::{print, readable, table};

pub struct Outcome {
    seed: u64,
    faults: Vec<Fault>,
    ledger: Ledger,
    timeline: Timeline,
    /// What this run has not shown.
    warnings: Vec<String>,
}

/// A table, whose columns after the first `texts` hold numbers.
struct Section {
    title: &'static str,
    header: &'static [&'static str],
    texts: usize,
    rows: Vec<Vec<String>>,
}

impl Outcome {
    /// `kinds` are those that were planned.
    pub fn new(
        seed: u64,
        kinds: &[Kind],
        faults: Vec<Fault>,
        findings: Findings,
        mut warnings: Vec<String>,
    ) -> Self {
        let Findings { ledger, timeline } = findings;
        let unused = kinds.iter().filter(|&&kind| faults.iter().all(|fault| fault.kind != kind));
        let unproven = faults.iter().filter(|fault| fault.evidence.is_none());
        let unjudged = Check::ALL.iter().filter(|entry| ledger.tally(entry.0).cases == 0);
        let lists: [(_, Vec<_>); 3] = [
            ("The run ended before these faults had a turn", unused.map(|kind| kind.name()).collect()),
            (
                "Nothing shows that these faults took effect",
                unproven.map(|fault| format!("{} at {:.1?}", fault.kind.name(), fault.began)).collect(),
            ),
            ("These checks had no case to judge", unjudged.map(|entry| entry.0.label()).collect()),
        ];
        let lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
        warnings.extend(lists.map(|(what, items)| format!("{what}: {}.", items.join(", "))));
        Self { seed, faults, ledger, timeline, warnings }
    }

    pub fn broken(&self) -> u64 {
        self.total(|tally| tally.broken)
    }

    fn total(&self, count: impl Fn(Tally) -> u64) -> u64 {
        Check::ALL.iter().map(|entry| count(self.ledger.tally(entry.0))).sum()
    }

    fn headline(&self) -> String {
        let broken = match self.broken() {
            0 => "No promise was broken".into(),
            cases => format!("PROMISES WERE BROKEN {cases} times"),
        };
        let (cases, faults) = (readable(self.total(|tally| tally.cases) as f64), self.faults.len());
        format!(
            "{broken} in {cases} cases, with {faults} faults in {:.0?} (seed {})",
            self.timeline.end, self.seed
        )
    }

    fn breaches(&self) -> Section {
        let breaches = self.ledger.breaches.iter();
        let rows =
            breaches.map(|it| vec![format!("{:.3?}", it.at), it.check.label(), it.why.clone()]).collect();
        Section { title: "The first broken cases", header: &["at", "check", "what happened"], texts: 3, rows }
    }

    fn checks(&self) -> Section {
        let row = |&(check, _, _, demand): &(Check, _, _, &str)| {
            let Tally { cases, broken, excused } = self.ledger.tally(check);
            let counts = [cases, broken, excused].map(|count| readable(count as f64));
            [check.label(), demand.into()].into_iter().chain(counts).collect()
        };
        let header = &["check", "each case", "cases", "broken", "excused by a stall"];
        Section { title: "Checks", header, texts: 2, rows: Check::ALL.iter().map(row).collect() }
    }

    fn elsewhere() -> Section {
        let rows = ELSEWHERE.iter().map(|row| row.map(String::from).into()).collect();
        Section {
            title: "What this run cannot show",
            header: &["promise", "part", "tested in"],
            texts: 3,
            rows,
        }
    }

    fn faults(&self) -> Section {
        let row = |fault: &Fault| {
            let evidence = fault.evidence.clone().unwrap_or_else(|| "NONE".into());
            let spans = [
                Some(fault.began),
                Some(fault.healed - fault.began),
                fault.settled.map(|at| at - fault.healed),
            ];
            let spans =
                spans.map(|span| span.map_or("never".into(), |span| format!("{:.1}", span.as_secs_f64())));
            [fault.what.clone(), evidence].into_iter().chain(spans).collect()
        };
        let header = &["fault", "proof that it took effect", "at, s", "for, s", "settled after, s"];
        Section { title: "Faults", header, texts: 2, rows: self.faults.iter().map(row).collect() }
    }

    pub fn html(&self) -> String {
        html::page(self)
    }

    pub fn print(&self, html: &Path, with_json: bool) -> Result<()> {
        for Section { title, header, texts, rows } in [self.checks(), Self::elsewhere(), self.breaches()] {
            if !rows.is_empty() {
                print(&format!("## {title}\n\n{}\n", table(header.iter().copied(), texts).add_rows(rows)))?;
            }
        }
        self.warnings.iter().try_for_each(|warning| print(warning))?;
        print(&format!("{}. The report is {}", self.headline(), html.display()))?;
        if with_json { print(&self.json().to_string()) } else { Ok(()) }
    }

    fn json(&self) -> serde_json::Value {
        let mut kinds = BTreeMap::<_, u64>::new();
        self.faults.iter().for_each(|fault| *kinds.entry(fault.kind.name()).or_default() += 1);
        let checks: BTreeMap<_, _> =
            Check::ALL.iter().map(|entry| (entry.2, self.ledger.tally(entry.0))).collect();
        json!({
            "seed": self.seed,
            "seconds": self.timeline.end.as_secs(),
            "events": self.timeline.events,
            "cases": self.total(|tally| tally.cases),
            "violations": self.broken(),
            "excused": self.total(|tally| tally.excused),
            "stalls": self.timeline.stalls,
            "faults": self.faults.len(),
            "faults_without_proof": self.faults.iter().filter(|fault| fault.evidence.is_none()).count(),
            "faults_by_kind": kinds,
            "peak_resident_mib": self.timeline.peak_bytes().map(|bytes| bytes >> 20),
            "checks": checks,
            "warnings": self.warnings,
        })
    }
}
