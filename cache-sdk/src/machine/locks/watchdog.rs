//! Keeps track of how long one lease is valid and when to renew it.

use std::time::Duration;

use lockd_proto::v1::Granted;

use super::{Ask, Hold};
use crate::{Token, machine::Moment};

#[derive(Clone, Copy)]
pub(super) struct Watchdog {
    pub token: Token,
    /// A third of the TTL.
    period: Duration,
    /// When the latest request that succeeded was sent.
    proven_at: Moment,
    valid_until: Moment,
    renew_at: Moment,
    /// The end of the longest hold.
    limit: Moment,
    renewals: u64,
    fixed: bool,
}

/// A little early if that lets it share a batch with others, so that many leases wake nobody more often than a few.
fn next_renewal(last: Moment, period: Duration) -> Moment {
    let (due, grain) = ((last + period).as_micros(), (period.as_micros() as u64 / 64).max(1));
    Moment::from_micros(if period >= Duration::from_secs(2) { due - due % grain } else { due })
}

impl Watchdog {
    /// Watches the lease that answered a request sent at `sent`.
    pub fn new(sent: Moment, ttl: Duration, grant: &Granted) -> Self {
        Self {
            token: Token(grant.token),
            period: ttl / 3,
            proven_at: sent,
            valid_until: sent + Duration::from_millis(grant.valid_ms),
            renew_at: next_renewal(sent, ttl / 3),
            limit: Moment::NEVER,
            renewals: 0,
            fixed: false,
        }
    }

    /// The caller has the lease from now on.
    pub fn hand_over(&mut self, now: Moment, ask: &Ask) {
        (self.limit, self.fixed, self.renewals) = (now + ask.longest_hold, ask.fixed, 0);
        if self.fixed {
            self.renew_at = Moment::NEVER;
        }
    }

    pub fn until(&self) -> Moment {
        self.valid_until.min(self.limit)
    }

    pub fn limit(&self) -> Moment {
        self.limit
    }

    pub fn renew_at(&self) -> Moment {
        self.renew_at
    }

    pub fn risk_at(&self) -> Moment {
        self.proven_at + self.period * 2
    }

    pub fn hold(&self, now: Moment) -> Option<Hold> {
        let Self { token, renewals, .. } = *self;
        (now < self.until()).then(|| Hold {
            token,
            until: self.until(),
            renewals,
            at_risk: now >= self.risk_at(),
        })
    }

    /// Brings the next renewal forward to `moment`.
    pub fn renew_by(&mut self, moment: Moment) {
        if !self.fixed {
            self.ask_by(moment);
        }
    }

    /// The same even for a fixed lease, which learns from the answer whether it was revoked, but gains no time.
    pub fn ask_by(&mut self, moment: Moment) {
        self.renew_at = self.renew_at.min(moment);
    }

    /// A renewal leaves now. The next is planned here, so that a call to hurry that comes meanwhile counts.
    pub fn renewing(&mut self, now: Moment) {
        self.renew_at = if self.fixed { Moment::NEVER } else { next_renewal(now, self.period) };
    }

    pub fn renewed(&mut self, sent: Moment, valid_ms: u64) {
        if self.fixed {
            return;
        }
        self.proven_at = sent;
        self.valid_until = self.valid_until.max(sent + Duration::from_millis(valid_ms));
        self.renewals += 1;
    }
}
