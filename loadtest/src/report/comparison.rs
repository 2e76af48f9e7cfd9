//! The results of a comparison: rows of contenders, each row with its checks.

use std::{env, path::PathBuf, thread, time::Duration};

use anyhow::Result;
use serde::Serialize;

use super::{
    Bar, Check, Figures, Metric, Output, Panel, Target, Verdict, print, readable, table, warn_of_debug_build,
};
use crate::servers::LOCKD;

/// One contender's results, in its best setting.
#[derive(Debug, Serialize)]
pub struct Entry {
    pub contender: String,
    pub setting: String,
    pub figures: Figures,
    pub runs: Vec<Figures>,
}

impl Entry {
    /// A contender that ran once, and had no settings to choose from.
    pub fn single(contender: impl Into<String>, figures: Figures) -> Self {
        Self { contender: contender.into(), setting: String::new(), runs: vec![figures.clone()], figures }
    }

    pub fn is_ours(&self) -> bool {
        self.contender.starts_with(LOCKD)
    }
}

/// One kind of work, as every contender did it.
#[derive(Debug, Serialize)]
pub struct Row {
    pub title: String,
    /// What ratios and the chart are of.
    #[serde(skip)]
    pub headline: Metric,
    pub entries: Vec<Entry>,
    pub checks: Vec<Check>,
}

impl Row {
    /// One run of lockd alone, with a target for each figure. The first is the headline.
    pub fn of_lockd(title: String, measured: &[(Metric, f64, Target)]) -> Self {
        let figures: Figures = measured.iter().map(|&(metric, value, _)| (metric, value)).collect();
        let entry = Entry::single(LOCKD, figures);
        let checks =
            measured.iter().map(|&(metric, value, target)| Check::new(metric.label, Some(value), target));
        Self { title, headline: measured[0].0, entries: vec![entry], checks: checks.collect() }
    }

    pub fn figure(&self, contender: &str, metric: Metric) -> Option<f64> {
        self.entries.iter().find(|entry| entry.contender == contender)?.figures.get(metric)
    }

    /// Adds a check of one contender's headline figure, divided by another's.
    pub fn check_ratio(&mut self, ours: &str, theirs: &str, target: Target) {
        let both = self.figure(ours, self.headline).zip(self.figure(theirs, self.headline));
        let what = format!("{}: {ours} ÷ {theirs}", self.headline.label);
        self.checks.push(Check::new(what, both.map(|(ours, theirs)| ours / theirs), target));
    }

    fn print(&self) -> Result<()> {
        let cell = |value: Option<f64>| value.map_or_else(|| "-".into(), readable);
        let metrics = self.entries.iter().take(1).flat_map(|entry| entry.figures.iter());
        let metrics: Vec<Metric> = metrics.map(|(metric, _)| metric).collect();
        let mut results = table(["", "setting"].into_iter().chain(metrics.iter().map(|it| it.label)), 2);
        for entry in &self.entries {
            let values = metrics.iter().map(|&metric| cell(entry.figures.get(metric)));
            results.add_row([entry.contender.clone(), entry.setting.clone()].into_iter().chain(values));
        }
        let mut checks = table(["check", "measured", "target", "verdict"], 1);
        for check in &self.checks {
            let verdict = match check.verdict {
                Verdict::Met => "met",
                Verdict::Missed => "MISSED",
                Verdict::NotMeasured => "not measured",
            };
            checks.add_row([&check.what, &cell(check.measured), &check.target.to_string(), verdict]);
        }
        let results = if self.entries.is_empty() { String::new() } else { format!("{results}\n\n") };
        print(&format!("## {}\n\n{results}{checks}\n", self.title))
    }

    fn panel(&self) -> Panel {
        let bar = |entry: &Entry| {
            let value = entry.figures.get(self.headline)?;
            Some(Bar { label: entry.contender.clone(), value, ours: entry.is_ours() })
        };
        let bars = self.entries.iter().filter_map(bar).collect();
        Panel { title: format!("{}: {}", self.title, self.headline.label), bars, ..Panel::default() }
    }
}

/// A whole comparison, printed as it grows.
#[derive(Serialize)]
pub struct Report {
    peers: Vec<String>,
    rounds: usize,
    seconds: f64,
    cores: usize,
    data_dir: PathBuf,
    debug_build: bool,
    rows: Vec<NamedRow>,
    #[serde(skip)]
    charts: Vec<Panel>,
}

#[derive(Serialize)]
struct NamedRow {
    name: String,
    #[serde(flatten)]
    row: Row,
}

impl Report {
    /// Prints the conditions under which the figures are taken.
    pub fn begin(peers: Vec<String>, rounds: usize, each: Duration) -> Result<Self> {
        let (cores, data_dir) = (thread::available_parallelism()?.get(), env::temp_dir());
        let found = if peers.is_empty() { "none".into() } else { peers.join(", ") };
        print(&format!("Peers on PATH: {found}."))?;
        print(&format!("Rounds: {rounds} of {each:?}. Cores: {cores}. Data in {}.\n", data_dir.display()))?;
        let debug_build = warn_of_debug_build()?;
        Ok(Self {
            peers,
            rounds,
            seconds: each.as_secs_f64(),
            cores,
            data_dir,
            debug_build,
            rows: Vec::new(),
            charts: Vec::new(),
        })
    }

    pub fn add(&mut self, name: &str, row: Row) -> Result<()> {
        row.print()?;
        self.rows.push(NamedRow { name: name.into(), row });
        Ok(())
    }

    /// It is drawn after the rows' own.
    pub fn add_chart(&mut self, panel: Panel) {
        self.charts.push(panel);
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.rows.iter().flat_map(|named| &named.row.entries)
    }

    pub fn finish(&self, output: &Output) -> Result<()> {
        let rows = || self.rows.iter().map(|named| &named.row);
        let [met, missed, unknown] = [Verdict::Met, Verdict::Missed, Verdict::NotMeasured].map(|verdict| {
            rows().flat_map(|row| &row.checks).filter(|check| check.verdict == verdict).count()
        });
        print(&format!("Checks: {met} met, {missed} missed, {unknown} not measured."))?;
        let panels = rows().filter(|row| !row.entries.is_empty()).map(Row::panel);
        output.finish(self, &panels.chain(self.charts.iter().cloned()).collect::<Vec<_>>())
    }
}
