//! Lets a contended lock pass from waiter to waiter without a sync for each.
//!
//! **Guarantee.** After a power cut, a voter refuses all that it would have refused with every vote on disk.
//!
//! **Mechanism.** With a waiter's vote it syncs a *cover*: a bound on the TTL and the token of the votes
//! that may follow on that name. Those are journalled but not synced. A voter that reboots and finds a cover
//! takes the name to be held by an unknown lease with that TTL and that token. The cover is lifted soon, by
//! a sync that puts the votes themselves on disk, and so is every cover when the voter is stopped.
//!
//! **Limit.** A voter that loses power under a cover cannot renew that name's lease. If a majority do, the
//! lease ends at its deadline, as its holder expects when renewals fail.

use std::time::Duration;

use super::{Output, Voter};
use crate::{
    clock::Moment,
    voter::{
        Ballot, Mode, Token, Ttl,
        record::{Cover, Record},
    },
};

const LIFETIME: Duration = Duration::from_millis(100);
/// Tokens follow the wall clock in microseconds, so this is ample for a lifetime.
const HEADROOM: u64 = 1_000_000;

/// A cover on any other kind would cost more leases after a power cut, or would not bound them.
fn is_plain(ballot: &Ballot) -> bool {
    ballot.lease.mode == Mode::Exclusive && ballot.names.more().is_empty() && ballot.hold == Ttl::ZERO
}

impl Voter {
    pub(super) fn is_covered(&self, ballot: &Ballot) -> bool {
        let covers = |cover: &Cover| {
            ballot.ttl.duration() <= cover.ttl.duration() && ballot.lease.token <= cover.ceiling
        };
        self.state.covers.get(ballot.names.first()).is_some_and(covers) && is_plain(ballot)
    }

    pub(super) fn cover(&mut self, now: Moment, ballot: &Ballot) {
        let name = ballot.names.first();
        if !is_plain(ballot) {
            return;
        } else if !self.state.covers.contains_key(name) {
            self.covered.push_back((now + LIFETIME, name.clone()));
        }
        let ceiling = Token(ballot.lease.token.0 + HEADROOM).min(Token::MAX);
        self.record_synced(Record::Cover(name.clone(), Some(Cover { ttl: ballot.ttl, ceiling })));
    }

    /// Gives the last records. A cover left in the journal would make a planned reboot look like a power cut.
    pub fn stop(mut self) -> Output {
        if let Some(&(last, _)) = self.covered.back() {
            self.lift_covers(last);
        }
        self.output
    }

    pub(super) fn lift_covers(&mut self, now: Moment) {
        let due = self.covered.partition_point(|(end, _)| *end <= now);
        for (_, name) in self.covered.drain(..due).collect::<Vec<_>>() {
            self.record_synced(Record::Cover(name, None));
        }
    }
}
