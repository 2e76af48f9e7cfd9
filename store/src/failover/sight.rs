//! What one server of an authority has lately seen of one node.

use std::time::Duration;

use super::{Address, DataId, Offset, Report};
use crate::clock::Moment;

/// What a stock Redis says in `INFO`. It takes no orders, and is never a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stock {
    /// Its `run_id`.
    pub run: String,
    /// How much of the stream it has.
    pub offset: Offset,
    /// Its `replica-priority`.
    pub priority: u32,
    /// Whom it follows, if anyone.
    pub follows: Option<Address>,
    /// Whether it is receiving that node's stream.
    pub is_linked: bool,
    /// Those that follow it.
    pub replicas: Vec<Address>,
}

/// A node's answer to a poll.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// From one of our nodes.
    Report(Report),
    /// From a stock Redis.
    Stock(Stock),
}

impl Answer {
    /// Whom the node follows, if anyone.
    pub fn follows(&self) -> Option<&Address> {
        match self {
            Self::Report(Report { follows, .. }) | Self::Stock(Stock { follows, .. }) => follows.as_ref(),
        }
    }

    /// Whether it is receiving that node's stream.
    pub fn is_linked(&self) -> bool {
        let (Self::Report(Report { is_linked, .. }) | Self::Stock(Stock { is_linked, .. })) = self;
        *is_linked
    }

    /// How much of the stream it has.
    pub fn offset(&self) -> Offset {
        let (Self::Report(Report { offset, .. }) | Self::Stock(Stock { offset, .. })) = self;
        *offset
    }

    /// Its `replica-priority`.
    pub fn priority(&self) -> u32 {
        let (Self::Report(Report { priority, .. }) | Self::Stock(Stock { priority, .. })) = self;
        *priority
    }

    /// Those that follow it.
    pub fn replicas(&self) -> &[Address] {
        let (Self::Report(Report { replicas, .. }) | Self::Stock(Stock { replicas, .. })) = self;
        replicas
    }
}

/// One watched address.
#[derive(Clone, Debug)]
pub struct Sight {
    /// The latest answer, however old.
    pub answer: Option<Answer>,
    /// When that came, or when the watch began.
    pub answered_at: Moment,
    /// Whether it has been silent for `down-after-milliseconds`.
    pub is_down: bool,
    /// Whether the latest poll failed.
    pub has_failed: bool,
    /// Its silence counts from here, which leaves out the watcher's own pauses.
    pub(super) silent_since: Moment,
    /// When it was given one of the `parallel-syncs` turns.
    pub(super) moving_since: Option<Moment>,
}

impl Sight {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            answer: None,
            answered_at: now,
            is_down: false,
            has_failed: false,
            silent_since: now,
            moving_since: None,
        }
    }

    /// The latest answer, if that is from one of our nodes.
    pub fn report(&self) -> Option<&Report> {
        match &self.answer {
            Some(Answer::Report(report)) => Some(report),
            _ => None,
        }
    }

    /// The id of the data that it last had.
    pub fn data(&self) -> Option<DataId> {
        self.report().map(|report| report.data)
    }

    pub(super) fn is_reachable(&self, now: Moment, within: Duration) -> bool {
        self.answer.is_some() && !self.has_failed && !self.is_down && now - self.answered_at <= within
    }
}
