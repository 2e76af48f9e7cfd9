//! Revocation, and the question whether a token is current.

use std::time::Duration;

use lockd_store::voter::{Answer, Name, Question, RoundId, Standing, Token};

use super::{
    CallKey, Coordinator,
    rounds::{Purpose, Round},
};
use crate::locks::{Holder, Outcome};

impl Holder {
    /// With the time that a revocation leaves it, which has none of a minimum hold.
    pub(super) fn once_revoked(self, at_once: bool) -> Self {
        let most =
            if at_once || self.standing == Standing::Released { Duration::ZERO } else { self.ttl.duration() };
        Self { expires_in: self.expires_in.min(most), ..self }
    }
}

impl Coordinator {
    /// The holders were read first, so that a revocation which comes late cannot hit a successor.
    pub(super) fn revoke(
        &mut self,
        name: Name,
        holders: Vec<Holder>,
        at_once: bool,
        call: Option<CallKey>,
    ) -> RoundId {
        let question =
            Question::Revoke { name, leases: holders.iter().map(|it| it.lease).collect(), at_once };
        self.ask(self.membership.seated(), question.clone(), Purpose::Revoke(Box::new(question)), call)
    }

    pub(super) fn review_revocation(&mut self, round: &mut Round) {
        let is_done = round.yes.len() >= self.links.majority();
        if (is_done || round.awaited.is_empty())
            && let Some(call) = self.settle(round)
        {
            match self.calls.get_mut(call).and_then(|pending| pending.targets.take_if(|_| is_done)) {
                Some(holders) => self.finish(call, Outcome::Revoked(*holders)),
                None => self.retry(call, round.began),
            }
        }
    }

    pub(super) fn check(&mut self, name: Name, token: Token, call: Option<CallKey>) -> RoundId {
        self.ask(self.membership.seated(), Question::Check { name, token }, Purpose::Check, call)
    }

    /// A lease that cannot show a majority is not called current, although it may be valid for a little longer.
    pub(super) fn review_check(&mut self, round: &mut Round) {
        let majority = self.links.majority();
        let is_current = round.yes.len() >= majority;
        let is_decided = is_current || round.count(|answer| matches!(answer, Answer::No)) >= majority;
        if (is_decided || round.awaited.is_empty())
            && let Some(call) = self.settle(round)
        {
            match round.heard.len() >= majority {
                true => self.finish(call, Outcome::Checked { is_current }),
                false => self.retry(call, round.began),
            }
        }
    }
}
