//! A lease after its grant: renewal, the repair of voters that lack it, and release.

use std::time::Duration;

use lockd_store::voter::{Answer, AttemptId, Ballot, Lease, Names, Op, Question, RoundId};

use super::{
    CallKey, Coordinator, Timer,
    links::Haste,
    rounds::{Purpose, Round},
};
use crate::locks::Outcome;

/// By then a brief hold is over, and whatever made one voter refuse a longer one has mostly gone.
const MEND_AFTER: Duration = Duration::from_millis(20);

impl Coordinator {
    /// With no call, the renewal is the coordinator's own.
    pub(super) fn renew(&mut self, names: Names, lease: Lease, call: Option<CallKey>) -> RoundId {
        self.repairable.entry(lease.attempt).or_default();
        let question = Question::Renew { names: names.clone(), lease };
        let purpose =
            if call.is_some() { Purpose::Renew { names, lease } } else { Purpose::Mend { names, lease } };
        self.ask(self.membership.seated(), question, purpose, call)
    }

    /// A lease on a bare majority would die with one more voter.
    pub(super) fn mend_soon(&mut self, names: &Names, lease: Lease) {
        self.repairable.insert(lease.attempt, Some(Box::new((names.clone(), lease))));
        self.timers.insert((self.now.boot + MEND_AFTER, Timer::Mend(lease.attempt)));
    }

    pub(super) fn mend(&mut self, attempt: AttemptId) {
        if let Some((names, lease)) = self.repairable.remove(&attempt).flatten().map(|mend| *mend)
            && self.membership.lost_since().is_none()
        {
            self.renew(names, lease, None);
        }
    }

    pub(super) fn review_renewal(&mut self, round: &mut Round) {
        let (Purpose::Renew { lease, .. } | Purpose::Mend { lease, .. }) = round.purpose else { return };
        let (majority, mut blocked) = (self.links.majority(), false);
        if round.count(|answer| matches!(answer, Answer::Revoked)) > 0 {
            if let Some(call) = self.settle(round) {
                self.finish(call, Outcome::Lost { is_revoked: true });
            }
        } else if let Some(&(ttl, ..)) = round.terms.as_deref()
            && round.yes.len() >= majority
        {
            if let Some(call) = self.settle(round) {
                self.finish(call, Outcome::Renewed { valid: ttl.validity() });
            }
            blocked = !round.others.is_empty() && self.repair(round);
        } else if round.heard.without(round.yes).len() >= majority {
            if let Some(call) = self.settle(round) {
                self.finish(call, Outcome::Lost { is_revoked: false });
            }
        } else if round.awaited.is_empty()
            && let Some(call) = self.settle(round)
        {
            self.retry(call, round.began);
        }
        // A mend never leads to another, or a lease could outlive its holder for good.
        if blocked && let Purpose::Renew { names, .. } = &round.purpose {
            self.mend_soon(names, lease);
        } else if round.awaited.is_empty() {
            self.repairable.remove(&lease.attempt);
        }
    }

    /// Gives a lease that was just renewed to the voters that lack it, and says whether one has a rival.
    fn repair(&mut self, round: &mut Round) -> bool {
        let (Purpose::Renew { names, lease } | Purpose::Mend { names, lease }) = &round.purpose else {
            return false;
        };
        let Some((ttl, hold, owner)) = round.terms.as_deref().cloned() else { return false };
        // A later answer could come from a voter that has seen a successor come and go.
        let timely = self.now.boot - round.began < ttl.validity();
        if !timely || !self.repairable.contains_key(&lease.attempt) {
            return false;
        }
        let (ballot, mut blocked) = (Ballot { names: names.clone(), lease: *lease, ttl, hold, owner }, false);
        for (voter, answer) in round.others.drain(..) {
            match answer {
                Answer::Lacking { witness } if self.links.reachable().contains(voter) => {
                    self.links.send(voter, Op::Repair { ballot: ballot.clone(), witness }, Haste::Now);
                }
                refusal => {
                    self.clear_way(voter, &ballot.names, ballot.lease, &refusal);
                    blocked = true;
                }
            }
        }
        blocked
    }

    /// A lease counts as lost only if a majority lacked it: one that did not may have been on a bare majority.
    pub(super) fn review_release(&mut self, id: RoundId, round: &mut Round) {
        let majority = self.links.majority();
        let decided = round.yes.len() >= majority || round.others.len() >= majority;
        if round.call.is_some()
            && (decided || self.has_heard_enough(id, round))
            && let Some(call) = self.settle(round)
            && let Some(pending) = self.calls.get_mut(call)
        {
            let lacking = round.heard.without(round.yes).without(pending.told);
            if round.heard.len() < majority {
                pending.told = self.links.all().without(lacking);
                self.retry(call, round.began);
            } else if lacking.len() >= majority {
                self.finish(call, Outcome::Lost { is_revoked: false });
            } else {
                self.finish(call, Outcome::Released);
            }
        }
    }
}
