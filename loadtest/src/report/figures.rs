//! Named numbers: what one run measured, or several runs together.

use serde::{Serialize, Serializer};

/// How the values of several runs become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Median,
    /// The greatest.
    Worst,
    Total,
}

/// Something that is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metric {
    /// Its name in JSON.
    pub key: &'static str,
    /// Its name in tables and charts.
    pub label: &'static str,
    pub fold: Fold,
}

pub const P50: Metric = Metric::new("p50_us", "p50 µs", Fold::Median);
pub const P99: Metric = Metric::new("p99_us", "p99 µs", Fold::Median);

impl Metric {
    pub const fn new(key: &'static str, label: &'static str, fold: Fold) -> Self {
        Self { key, label, fold }
    }
}

/// Values in the order in which they are shown.
#[derive(Clone, Debug, Default)]
pub struct Figures(Vec<(Metric, f64)>);

impl Figures {
    pub fn get(&self, wanted: Metric) -> Option<f64> {
        self.iter().find_map(|(metric, value)| (metric == wanted).then_some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Metric, f64)> {
        self.0.iter().copied()
    }
}

impl FromIterator<(Metric, f64)> for Figures {
    fn from_iter<I: IntoIterator<Item = (Metric, f64)>>(figures: I) -> Self {
        Self(figures.into_iter().collect())
    }
}

impl Serialize for Figures {
    /// Whole values have no decimal point, so that a typed reader can take counts as integers.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let number = |value: f64| match (value * 100.0).round() / 100.0 {
            whole if whole.fract() == 0.0 => serde_json::Value::from(whole as i64),
            value => value.into(),
        };
        serializer.collect_map(self.iter().map(|(metric, value)| (metric.key, number(value))))
    }
}

/// A number for people: thousands grouped, and decimals only where they matter.
pub fn readable(value: f64) -> String {
    if !value.is_finite() || (value.abs() < 100.0 && value.fract() != 0.0) {
        return format!("{value:.2}");
    }
    let sign = if value < 0.0 { "-" } else { "" };
    format!("{sign}{}", indicatif::HumanCount(value.abs().round() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_for_people_and_plain_for_programs() {
        assert_eq!([1234567.8, 2.456, 7.0, -1200.0].map(readable), ["1,234,568", "2.46", "7", "-1,200"]);
        let figures =
            [("count", 3.0), ("ratio", 2.456)].map(|(key, n)| (Metric::new(key, "", Fold::Total), n));
        let json = serde_json::to_string(&Figures::from_iter(figures)).unwrap();
        assert_eq!(json, r#"{"count":3,"ratio":2.46}"#);
    }
}
