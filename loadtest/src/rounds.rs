//! Measures contenders in alternating rounds, so that a noisy spell falls on all of them alike.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::{
    progress,
    report::{Entry, Figures, Fold, Metric},
};

/// Reads the length of a run from the command line.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.1 to 86400")
}

/// One way to run one contender.
pub struct Candidate<T> {
    /// Candidates of the same contender compete for its one line in the report.
    pub contender: String,
    pub setting: String,
    pub plan: T,
}

/// Which of a contender's settings is reported.
#[derive(Clone, Copy)]
pub enum Best {
    Highest(Metric),
    Lowest(Metric),
}

impl Best {
    pub fn metric(self) -> Metric {
        let (Self::Highest(metric) | Self::Lowest(metric)) = self;
        metric
    }

    fn score(self, figures: &Figures) -> f64 {
        let score = match self {
            Self::Highest(metric) => figures.get(metric),
            Self::Lowest(metric) => figures.get(metric).map(|value| -value),
        };
        score.unwrap_or(f64::NEG_INFINITY)
    }
}

/// Runs every candidate once in each round, and returns one entry for each contender.
pub async fn alternate<T>(
    title: &str,
    rounds: usize,
    best: Best,
    candidates: &[Candidate<T>],
    mut measure: impl AsyncFnMut(&T) -> Result<Figures>,
) -> Result<Vec<Entry>> {
    let bar = progress::bar(rounds * candidates.len());
    let mut runs = vec![Vec::new(); candidates.len()];
    for round in 1..=rounds {
        for (candidate, runs) in candidates.iter().zip(&mut runs) {
            let what = format!("{title}: {} ({}), round {round}", candidate.contender, candidate.setting);
            bar.set_message(what.clone());
            runs.push(measure(&candidate.plan).await.context(what)?);
            bar.inc(1);
        }
    }
    let measured: Vec<_> = candidates.iter().zip(runs).collect();
    let contenders = measured.chunk_by(|(a, _), (b, _)| a.contender == b.contender);
    Ok(contenders.filter_map(|settings| choose(best, settings)).collect())
}

fn choose<T>(best: Best, settings: &[(&Candidate<T>, Vec<Figures>)]) -> Option<Entry> {
    let every_run: Vec<&Figures> = settings.iter().flat_map(|(_, runs)| runs).collect();
    let entries = settings.iter().map(|(candidate, runs)| Entry {
        contender: candidate.contender.clone(),
        setting: candidate.setting.clone(),
        figures: fold(runs, &every_run),
        runs: runs.clone(),
    });
    entries.max_by(|a, b| best.score(&a.figures).total_cmp(&best.score(&b.figures)))
}

/// Totals count `every_run` of the contender: a fault is no less a fault in a setting that was slower.
fn fold(runs: &[Figures], every_run: &[&Figures]) -> Figures {
    let metrics = runs.first().into_iter().flat_map(Figures::iter).map(|(metric, _)| metric);
    let folded = metrics.map(|metric| {
        let values = runs.iter().filter_map(|run| run.get(metric));
        let value = match metric.fold {
            Fold::Median => median(values.collect()),
            Fold::Worst => values.fold(f64::NEG_INFINITY, f64::max),
            Fold::Total => every_run.iter().filter_map(|run| run.get(metric)).sum(),
        };
        (metric, value)
    });
    folded.collect()
}

/// There must be at least one value.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPEED: Metric = Metric::new("speed", "speed", Fold::Median);
    const ERRORS: Metric = Metric::new("errors", "errors", Fold::Total);

    /// Contender `a` is steadily faster in its second setting, and has one lucky run and errors in its first.
    async fn race(best: Best) -> (Vec<usize>, Vec<Entry>) {
        let speeds = [[1.0, 90.0, 2.0], [7.0, 5.0, 6.0], [3.0, 3.0, 4.0]];
        let candidates = [("a", 0), ("a", 1), ("b", 2)].map(|(contender, plan)| Candidate {
            contender: contender.into(),
            setting: plan.to_string(),
            plan,
        });
        let mut order = Vec::new();
        let entries = alternate("race", 3, best, &candidates, async |&plan| {
            let speed = speeds[plan][order.len() / 3];
            order.push(plan);
            Ok([(SPEED, speed), (ERRORS, f64::from(plan == 0))].into_iter().collect())
        });
        let entries = entries.await.unwrap();
        (order, entries)
    }

    #[tokio::test]
    async fn runs_alternate_and_each_contender_gets_its_best_median() {
        let (order, entries) = race(Best::Highest(SPEED)).await;
        assert_eq!(order, [0, 1, 2, 0, 1, 2, 0, 1, 2]);
        let speeds: Vec<_> = entries.iter().map(|entry| entry.figures.get(SPEED)).collect();
        assert_eq!(speeds, [Some(6.0), Some(3.0)]);
        assert_eq!(race(Best::Lowest(SPEED)).await.1[0].setting, "0");
    }

    #[tokio::test]
    async fn errors_in_a_setting_that_is_not_reported_still_count() {
        let (_, entries) = race(Best::Highest(SPEED)).await;
        assert_eq!((entries[0].setting.as_str(), entries[0].figures.get(ERRORS)), ("1", Some(3.0)));
        assert_eq!(entries[1].figures.get(ERRORS), Some(0.0));
    }

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), 3.0);
    }
}
