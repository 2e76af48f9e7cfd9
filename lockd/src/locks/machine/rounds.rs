//! Rounds: one question to the voters, and the answers so far.

use std::collections::VecDeque;

use lockd_store::{
    clock::Moment,
    voter::{Answer, Lease, LeaseId, Names, Op, Owner, Question, RoundId, Token, Ttl},
};

use super::{
    ANSWER_LIMIT, CallKey, Coordinator, Timer,
    links::{Haste, Voters},
};

/// No round has this id, so the answer to it is ignored.
const UNAWAITED: RoundId = RoundId(0);

pub enum Purpose {
    Vote {
        names: Names,
        lease: Lease,
    },
    Renew {
        names: Names,
        lease: Lease,
    },
    /// A renewal of the coordinator's own, made only to repair.
    Mend {
        names: Names,
        lease: Lease,
    },
    Release {
        names: Names,
        lease: Lease,
    },
    Abandon {
        names: Names,
        lease: LeaseId,
    },
    Revoke(Box<Question>),
    Check,
    List,
    Join,
}

pub struct Round {
    pub purpose: Purpose,
    /// Who waits for the verdict.
    pub call: Option<CallKey>,
    pub began: Moment,
    pub asked: Voters,
    pub awaited: Voters,
    /// Those who answered, other than by refusing the question.
    pub heard: Voters,
    pub yes: Voters,
    /// The other answers of `heard`.
    pub others: Vec<(usize, Answer)>,
    /// A renewed lease's TTL, minimum hold and owner.
    pub terms: Option<Box<(Ttl, Ttl, Owner)>>,
}

impl Round {
    pub fn count(&self, is: impl Fn(&Answer) -> bool) -> usize {
        self.others.iter().filter(|(_, answer)| is(answer)).count()
    }
}

/// The open rounds. Their ids are consecutive, so they sit in a ring.
#[derive(Default)]
pub struct Rounds {
    ring: VecDeque<Option<Box<Round>>>,
    /// How many rounds came before the ring's first.
    passed: u64,
}

impl Rounds {
    fn push(&mut self, round: Round) -> RoundId {
        self.ring.push_back(Some(Box::new(round)));
        RoundId(self.passed + self.ring.len() as u64)
    }

    fn slot(&mut self, id: RoundId) -> Option<&mut Option<Box<Round>>> {
        self.ring.get_mut(usize::try_from(id.0.checked_sub(self.passed + 1)?).ok()?)
    }

    pub fn take(&mut self, id: RoundId) -> Option<Box<Round>> {
        self.slot(id)?.take()
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = (RoundId, &mut Round)> {
        (self.passed + 1..)
            .zip(&mut self.ring)
            .filter_map(|(id, round)| Some((RoundId(id), round.as_deref_mut()?)))
    }

    pub fn oldest(&self) -> Option<&Round> {
        self.ring.iter().find_map(Option::as_deref)
    }

    /// Must not be called while a round that is to be put back is taken.
    pub fn trim(&mut self) {
        while let Some(None) = self.ring.front() {
            self.ring.pop_front();
            self.passed += 1;
        }
    }

    pub fn shrink(&mut self) {
        self.ring.shrink_to(4 * self.ring.len());
    }
}

impl Coordinator {
    pub(super) fn ask(
        &mut self,
        asked: Voters,
        question: Question,
        purpose: Purpose,
        call: Option<CallKey>,
    ) -> RoundId {
        self.asking += usize::from(call.is_some());
        let (began, heard, yes) = (self.now.boot, Voters::default(), Voters::default());
        let id = self.rounds.push(Round {
            purpose,
            call,
            began,
            asked,
            awaited: asked,
            heard,
            yes,
            others: Vec::new(),
            terms: None,
        });
        self.links.send_to(asked, Op::Ask(id, question), Haste::Now);
        id
    }

    pub(super) fn take_answer(&mut self, voter: usize, id: RoundId, answer: Answer) {
        let Some(Some(round)) = self.rounds.slot(id) else { return };
        if !round.awaited.remove(voter) {
            return;
        }
        self.links.note_round_trip(voter, self.now.boot - round.began);
        if !matches!(answer, Answer::Refused) {
            round.heard.insert(voter);
            match answer {
                Answer::Yes => round.yes.insert(voter),
                Answer::Renewed { ttl, hold, owner } => {
                    round.yes.insert(voter);
                    round.terms.get_or_insert_with(|| Box::new((ttl, hold, owner)));
                }
                other => round.others.push((voter, other)),
            }
        }
        if round.heard.len() >= self.links.majority() || round.awaited.is_empty() {
            self.review(id);
        }
    }

    pub(super) fn expect_nothing_from(&mut self, voter: usize) {
        let bereft =
            self.rounds.iter_mut().filter_map(|(id, round)| round.awaited.remove(voter).then_some(id));
        bereft.collect::<Vec<_>>().into_iter().for_each(|id| self.review(id));
    }

    pub(super) fn expire_rounds(&mut self) {
        let expired =
            self.rounds.iter_mut().take_while(|(_, round)| self.now.boot - round.began >= ANSWER_LIMIT);
        let expired = expired.map(|(id, round)| {
            round.awaited = Voters::default();
            id
        });
        expired.collect::<Vec<_>>().into_iter().for_each(|id| self.review(id));
    }

    /// Draws what conclusions a round allows, and forgets it if no answer is awaited.
    pub(super) fn review(&mut self, id: RoundId) {
        let Some(mut round) = self.rounds.take(id) else { return };
        match round.purpose {
            Purpose::Vote { .. } => self.review_vote(id, &mut round),
            Purpose::Renew { .. } | Purpose::Mend { .. } => self.review_renewal(&mut round),
            Purpose::Release { .. } | Purpose::Abandon { .. } => self.review_release(id, &mut round),
            Purpose::Revoke(_) => self.review_revocation(&mut round),
            Purpose::Check => self.review_check(&mut round),
            Purpose::List => self.review_listing(id, &mut round),
            Purpose::Join => self.review_join(id, &mut round),
        }
        if !round.awaited.is_empty() {
            *self.rounds.slot(id).expect("the ring is not trimmed during a review") = Some(round);
            return;
        }
        let (token, question) = match round.purpose {
            Purpose::Release { names, lease } => (lease.token, Question::Release { names, lease }),
            Purpose::Abandon { names, lease } => (Token(0), Question::Abandon { names, lease }),
            Purpose::Revoke(question) => (Token(0), *question),
            _ => return,
        };
        let unheard = self.links.all().without(round.heard);
        self.links.remove_on(unheard, token, Op::Ask(UNAWAITED, question), Haste::Soon);
    }

    /// Whether a round must be judged by the answers at hand: all are in, or a majority is and the rest are
    /// late. If not, it is reviewed again when they would be.
    pub(super) fn has_heard_enough(&mut self, id: RoundId, round: &Round) -> bool {
        let Some(late_at) = round.awaited.iter().map(|voter| self.links.late_at(voter, round.began)).max()
        else {
            return true;
        };
        if round.heard.len() < self.links.majority() {
            return false;
        }
        if late_at > self.now.boot {
            self.timers.insert((late_at, Timer::Round(id)));
        }
        late_at <= self.now.boot
    }

    /// Takes the round's call, who is owed a verdict.
    pub(super) fn settle(&mut self, round: &mut Round) -> Option<CallKey> {
        let call = round.call.take()?;
        self.asking -= 1;
        Some(call)
    }
}
