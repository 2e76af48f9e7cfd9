//! Targets, and whether a measurement meets them.

use std::fmt;

use serde::Serialize;

use super::readable;

/// What a measurement must reach.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::AtLeast(least) => write!(f, "at least {}", readable(least)),
            Self::AtMost(most) => write!(f, "at most {}", readable(most)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Met,
    Missed,
    /// As when the peer is not installed.
    NotMeasured,
}

/// One measurement beside its target.
#[derive(Debug, Serialize)]
pub struct Check {
    pub what: String,
    pub measured: Option<f64>,
    pub target: Target,
    pub verdict: Verdict,
}

impl Check {
    pub fn new(what: impl Into<String>, measured: Option<f64>, target: Target) -> Self {
        let verdict = match (measured.filter(|value| value.is_finite()), target) {
            (None, _) => Verdict::NotMeasured,
            (Some(value), Target::AtLeast(least)) if value >= least => Verdict::Met,
            (Some(value), Target::AtMost(most)) if value <= most => Verdict::Met,
            _ => Verdict::Missed,
        };
        Self { what: what.into(), measured, target, verdict }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_measurement_on_the_right_side_meets_a_target() {
        let verdict = |measured, target| Check::new("", measured, target).verdict;
        assert_eq!(verdict(Some(2.5), Target::AtLeast(2.5)), Verdict::Met);
        assert_eq!(verdict(Some(2.4), Target::AtLeast(2.5)), Verdict::Missed);
        assert_eq!(verdict(Some(0.0), Target::AtMost(0.0)), Verdict::Met);
        assert_eq!(verdict(Some(1.0), Target::AtMost(0.0)), Verdict::Missed);
        assert_eq!(verdict(None, Target::AtMost(0.0)), Verdict::NotMeasured);
        // The ratio to a peer that did no work.
        assert_eq!(verdict(Some(f64::INFINITY), Target::AtLeast(2.5)), Verdict::NotMeasured);
    }
}
