//! Attempts to win a lock: one token, proposed to all voters at once.

use std::time::Duration;

use lockd_store::voter::{
    Answer, AttemptId, Ballot, Lease, Mode, Names, Op, Question, RoundId, Ticket, Token, VoteInfo,
};

use super::{
    CallKey, Coordinator,
    links::{Haste, Voters},
    rounds::{Purpose, Round},
};
use crate::locks::{Acquire, Call, Error, Grant, Holder, Outcome};

/// A caller that will not wait tries so many more times after a split vote.
const SPLIT_RETRIES: u32 = 6;
const LONGEST_JITTER: Duration = Duration::from_millis(40);
/// A caller tries so many times in a row to get above the marks, or to find a free permit.
const TOKEN_RETRIES: u32 = 32;

/// Why an attempt failed.
enum Defeat {
    /// A majority would vote for a higher token.
    LowToken,
    /// A majority would vote for another permit, such as this one.
    Number(Mode),
    /// A majority has permits of a semaphore of this other size.
    Size(u16),
    /// A majority names one rival, or has earlier waiters.
    Taken,
    /// Attempts that cannot win may stand in each other's way.
    Split,
    /// Its owner holds as many names as one may.
    Surfeit,
    Abandoned,
    NoMajority,
}

impl Coordinator {
    pub(super) fn attempt(
        &mut self,
        acquire: Acquire,
        ticket: Option<Ticket>,
        call: Option<CallKey>,
    ) -> RoundId {
        let Acquire { names, mode, ttl, hold, owner, lease: id, .. } = acquire;
        self.highest_token = Token(self.wall_number().max(self.highest_token.0.saturating_add(1)));
        let lease = Lease { id, attempt: AttemptId(self.random.u64(..)), token: self.highest_token, mode };
        let ballot = Ballot { names: names.clone(), lease, ttl, hold, owner };
        let question = Question::Vote { ballot, ticket: ticket.or(acquire.ticket) };
        self.ask(self.membership.seated(), question, Purpose::Vote { names, lease }, call)
    }

    pub(super) fn review_vote(&mut self, id: RoundId, round: &mut Round) {
        for (_, answer) in &round.others {
            if let Answer::LowToken { mark } = answer {
                self.highest_token = self.highest_token.max(*mark);
            }
        }
        if round.yes.len() >= self.links.majority() {
            self.win(round);
        } else if let Some(defeat) = self.defeat(id, round) {
            let haste = if round.yes.is_empty() { Haste::Soon } else { Haste::Now };
            self.undo_attempt(round, haste);
            if let Some(call) = self.settle(round) {
                self.go_on_after(call, round, defeat);
            }
        }
    }

    /// Also sees each answer that comes after the grant.
    fn win(&mut self, round: &mut Round) {
        let call = self.settle(round);
        let Purpose::Vote { ref names, lease } = round.purpose else { return };
        if let Some(call) = call
            && let Some(pending) = self.calls.get(call)
            && let Call::Acquire(acquire) = &pending.call
        {
            let grant = Grant {
                names: names.clone(),
                lease,
                valid: acquire.ttl.validity(),
                waited: round.began - pending.began,
            };
            self.finish(call, Outcome::Granted(grant));
        }
        for (voter, refusal) in round.others.drain(..) {
            self.clear_way(voter, names, lease, &refusal);
            self.mend_soon(names, lease);
        }
    }

    fn defeat(&mut self, id: RoundId, round: &Round) -> Option<Defeat> {
        let majority = self.links.majority();
        let queued = round.count(|answer| matches!(answer, Answer::Queued { .. }));
        let behind_one = rival(round).map_or(0, |(_, votes)| votes);
        let willing = round.yes.len() + round.count(|answer| matches!(answer, Answer::LowToken { .. }));
        let Purpose::Vote { lease: Lease { mode, .. }, .. } = round.purpose else { return None };
        let free = round.others.iter().filter_map(|(_, answer)| match answer {
            Answer::Held { free, .. } => *free,
            _ => None,
        });
        let sizes = rivals(round).filter_map(|rival| match (mode, rival.lease.mode) {
            (Mode::Permit { of: own, .. }, Mode::Permit { of, .. }) if of != own => Some(of),
            _ => None,
        });
        if round.count(|answer| matches!(answer, Answer::No)) > 0 {
            Some(Defeat::Abandoned)
        } else if round.count(|answer| matches!(answer, Answer::Surfeit)) >= majority {
            Some(Defeat::Surfeit)
        } else if willing >= majority {
            Some(Defeat::LowToken)
        } else if willing + free.clone().count() >= majority {
            let likeliest = free.clone().max_by_key(|number| free.clone().filter(|it| it == number).count());
            likeliest.map(|number| Defeat::Number(mode.numbered(number)))
        } else if sizes.clone().count() >= majority {
            sizes.max().map(Defeat::Size)
        } else if behind_one + queued >= majority + free.count() {
            Some(Defeat::Taken)
        } else if !self.has_heard_enough(id, round) {
            None
        } else if round.heard.len() >= majority {
            Some(Defeat::Split)
        } else {
            Some(Defeat::NoMajority)
        }
    }

    fn go_on_after(&mut self, call: CallKey, round: &Round, defeat: Defeat) {
        let now = self.now.boot;
        let Some(pending) = self.calls.get_mut(call) else { return };
        let Call::Acquire(acquire) = &pending.call else { return };
        let may_wait = now < pending.began + acquire.wait;
        pending.round = None;
        if !matches!(defeat, Defeat::NoMajority) {
            pending.troubled = None;
            pending.retries += 1;
        }
        let retries = pending.retries;
        match defeat {
            Defeat::NoMajority => self.retry(call, round.began),
            Defeat::Abandoned => {
                let cause = "this lease id was abandoned or revoked; make a new one for each acquire";
                self.finish(call, Outcome::Failed(Error::Invalid(cause.into())));
            }
            Defeat::Surfeit => {
                let (owner, most) = (&acquire.owner, self.limits.leases_per_client);
                let cause = format!(
                    "the owner {owner:?} would hold more than {most} names, which is the limit (max-leases-per-client)"
                );
                self.finish(call, Outcome::Failed(Error::Limit(cause)));
            }
            Defeat::LowToken if retries <= TOKEN_RETRIES => {
                // A node with a faster clock may keep raising the mark, so leap ever further ahead of it.
                let leap = if retries > 1 { 256 << retries.min(12) } else { 0 };
                self.highest_token.0 = self.highest_token.0.saturating_add(leap);
                self.begin(call);
            }
            Defeat::Size(of) => {
                let cause = format!(
                    "the holders of this semaphore say that it has {of} permits; every caller must agree"
                );
                self.finish(call, Outcome::Failed(Error::Invalid(cause)));
            }
            Defeat::Number(mode) if retries <= TOKEN_RETRIES => {
                self.suggest(call, mode);
                self.begin(call);
            }
            _ if may_wait => {
                // Each voter has a free number, but no majority has the same. They will all wake it again at once.
                if let Defeat::Number(_) = defeat {
                    pending.rests_until = now + LONGEST_JITTER;
                }
                self.wait(call, round)
            }
            Defeat::Split if retries <= SPLIT_RETRIES => {
                let window =
                    ((now - round.began + Duration::from_micros(500)) * (1 << retries)).min(LONGEST_JITTER);
                let pause = window.mul_f32(self.random.f32());
                self.begin_at(call, now + pause);
            }
            _ => {
                if pending.ticket.is_none() {
                    self.contention.note(acquire.names.first());
                }
                let holders = rival(round).map(|(vote, _)| Holder::from(vote));
                self.finish(call, Outcome::Held(holders.into_iter().collect()));
            }
        }
    }

    /// Ends a round that can no longer win, on every voter that may have voted for it.
    pub(super) fn undo_attempt(&mut self, round: &mut Round, haste: Haste) {
        if let Purpose::Vote { names, lease } = &round.purpose {
            let refused = round.others.iter().map(|(voter, _)| *voter).collect();
            self.undo(round.asked.without(refused), names.clone(), *lease, haste);
            round.awaited = Voters::default();
        }
    }

    pub(super) fn undo(&mut self, voters: Voters, names: Names, lease: Lease, haste: Haste) {
        self.links.remove_on(voters, lease.token, Op::Undo { names, attempt: lease.attempt }, haste);
    }

    /// Removes a stray vote that stands against a lease which has a majority. If its token is lower, it is
    /// not and never will be a valid lease: a voter that both majorities share has passed it.
    pub(super) fn clear_way(&mut self, voter: usize, names: &Names, winner: Lease, refusal: &Answer) {
        if let Answer::Held { rival, .. } = refusal
            && rival.lease.token < winner.token
            && rival.lease.mode.conflicts_with(winner.mode)
            && rival.lease.id != winner.id
        {
            self.undo(Voters::only(voter), names.clone(), rival.lease, Haste::Soon);
        }
    }
}

fn rivals(round: &Round) -> impl Iterator<Item = &VoteInfo> + Clone {
    round.others.iter().filter_map(|(_, answer)| match answer {
        Answer::Held { rival, .. } => Some(&**rival),
        _ => None,
    })
}

/// The rival that most voters named, and how many did.
fn rival(round: &Round) -> Option<(&VoteInfo, usize)> {
    let rivals = rivals(round);
    let votes = |of: &VoteInfo| rivals.clone().filter(|rival| rival.lease.id == of.lease.id).count();
    rivals.clone().map(|rival| (rival, votes(rival))).max_by_key(|(rival, votes)| (*votes, rival.lease.token))
}

impl From<&VoteInfo> for Holder {
    fn from(vote: &VoteInfo) -> Self {
        let VoteInfo { lease, left, ttl, standing, .. } = *vote;
        Self { owner: vote.owner.clone(), lease, expires_in: left, ttl, standing, is_certain: false }
    }
}
