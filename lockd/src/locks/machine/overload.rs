//! What happens when more is asked than the voters can do. Only new acquires and reads are held back, and then
//! refused, so that renewals and releases find a short way to the voters.

use std::time::Duration;

use super::{CallKey, Coordinator};
use crate::locks::{Call, Error, Outcome};

/// With so many calls before the voters, more would only lengthen their queues.
pub const MOST_ASKING: usize = 1 << 13;
/// A call is held back for no longer, and no more are. So little is left to do once the load has passed.
const LONGEST_HELD_BACK: Duration = Duration::from_millis(500);
const MOST_HELD_BACK: usize = 1 << 16;

impl Coordinator {
    /// Whether even renewals and releases should be left with their callers for now.
    pub fn is_saturated(&self) -> bool {
        self.asking >= 2 * MOST_ASKING
    }

    /// Whether any call is before the voters.
    pub fn is_asking(&self) -> bool {
        self.asking > 0
    }

    pub(super) fn begin_or_hold_back(&mut self, call: CallKey) {
        let goes_first = self.calls.get(call).is_none_or(|pending| {
            matches!(
                pending.call,
                Call::Renew { .. } | Call::Release { .. } | Call::Abandon { .. } | Call::Revoke { .. }
            )
        });
        if goes_first || self.asking < MOST_ASKING && self.backlog.is_empty() {
            self.begin(call);
        } else if self.backlog.len() < MOST_HELD_BACK {
            self.backlog.push_back(call);
        } else {
            self.refuse(call);
        }
    }

    pub(super) fn work_off_backlog(&mut self) {
        while let Some(&call) = self.backlog.front() {
            match self.calls.get(call).map(|pending| self.now.boot - pending.began) {
                Some(waited) if waited >= LONGEST_HELD_BACK => self.refuse(call),
                Some(_) if self.asking >= MOST_ASKING => return,
                _ => self.begin(call),
            }
            self.backlog.pop_front();
        }
    }

    fn refuse(&mut self, call: CallKey) {
        let cause = "this node is overloaded, and puts renewals and releases first; ask again later";
        self.finish(call, Outcome::Failed(Error::Limit(cause.into())));
    }
}
