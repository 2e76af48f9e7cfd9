//! The votes on one name. Most names have one; a crowd of readers or permits is indexed, so that none is searched for.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter, mem,
    ops::Bound::{Excluded, Unbounded},
};

use foldhash::HashMap;

use super::{AttemptId, Lease, LeaseId, Mode, record::Vote};
use crate::clock::Moment;

const MOST_FEW: usize = 8;

type Key = (LeaseId, AttemptId);
const FIRST: Key = (LeaseId::MIN, AttemptId(0));
const LAST: Key = (LeaseId::MAX, AttemptId(u64::MAX));

pub enum Holders {
    Few(Vec<Vote>),
    Many(Box<Crowd>),
}

#[derive(Default)]
pub struct Crowd {
    votes: HashMap<AttemptId, Vote>,
    by_lease: BTreeSet<Key>,
    by_mode: BTreeSet<(Mode, Key)>,
    by_deadline: BTreeSet<(Moment, AttemptId)>,
    /// The permits' numbers that are in use, 64 to a word.
    numbers: BTreeMap<u16, u64>,
}

impl Default for Holders {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl Crowd {
    fn insert(&mut self, vote: Vote) {
        let Lease { id, attempt, mode, .. } = vote.lease;
        self.by_lease.insert((id, attempt));
        self.by_mode.insert((mode, (id, attempt)));
        self.by_deadline.insert((vote.deadline, attempt));
        if let Mode::Permit { number, .. } = mode {
            *self.numbers.entry(number / 64).or_default() |= 1 << (number % 64);
        }
        self.votes.insert(attempt, vote);
    }

    fn remove(&mut self, attempt: AttemptId) -> Option<Vote> {
        let vote = self.votes.remove(&attempt)?;
        let Lease { id, mode, .. } = vote.lease;
        self.by_lease.remove(&(id, attempt));
        self.by_mode.remove(&(mode, (id, attempt)));
        self.by_deadline.remove(&(vote.deadline, attempt));
        if let Mode::Permit { number, .. } = mode
            && self.by_mode.range((mode, FIRST)..=(mode, LAST)).next().is_none()
        {
            self.numbers.entry(number / 64).and_modify(|word| *word &= !(1 << (number % 64)));
        }
        Some(vote)
    }

    /// Those that conflict with `mode`, other kinds first.
    fn conflicting(&self, mode: Mode) -> impl Iterator<Item = &Vote> {
        let last =
            if let Mode::Permit { of, .. } = mode { Mode::Permit { of, number: u16::MAX } } else { mode };
        let others = self
            .by_mode
            .range(..(mode.kind(), FIRST))
            .chain(self.by_mode.range((Excluded((last, LAST)), Unbounded)));
        let same = (mode != Mode::Shared).then(|| self.by_mode.range((mode, FIRST)..=(mode, LAST)));
        others.chain(same.into_iter().flatten()).map(|(_, (_, attempt))| &self.votes[attempt])
    }
}

impl Holders {
    /// One of the two is empty.
    #[inline]
    fn parts(&self) -> (&[Vote], Option<&Crowd>) {
        match self {
            Self::Few(votes) => (votes, None),
            Self::Many(crowd) => (&[], Some(crowd)),
        }
    }

    pub fn len(&self) -> usize {
        let (few, crowd) = self.parts();
        few.len() + crowd.map_or(0, |crowd| crowd.votes.len())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Vote> {
        let (few, crowd) = self.parts();
        let many = crowd.into_iter().flat_map(|it| it.by_lease.iter().map(|(_, attempt)| &it.votes[attempt]));
        few.iter().chain(many)
    }

    pub fn get(&self, attempt: AttemptId) -> Option<&Vote> {
        match self {
            Self::Few(votes) => votes.iter().find(|vote| vote.lease.attempt == attempt),
            Self::Many(crowd) => crowd.votes.get(&attempt),
        }
    }

    pub fn of_lease(&self, id: LeaseId) -> impl Iterator<Item = &Vote> {
        let ((few, crowd), range) = (self.parts(), move || (id, FIRST.1)..=(id, LAST.1));
        let many = crowd
            .into_iter()
            .flat_map(move |it| it.by_lease.range(range()).map(|(_, attempt)| &it.votes[attempt]));
        few.iter().filter(move |vote| vote.lease.id == id).chain(many)
    }

    pub fn ended_by(&self, now: Moment) -> impl Iterator<Item = &Vote> {
        let (few, crowd) = self.parts();
        let many = crowd.into_iter().flat_map(move |it| {
            it.by_deadline.range(..=(now, LAST.1)).map(|(_, attempt)| &it.votes[attempt])
        });
        few.iter().filter(move |vote| vote.deadline <= now).chain(many)
    }

    pub fn earliest(&self) -> Option<Moment> {
        match self {
            Self::Few(votes) => votes.iter().map(|vote| vote.deadline).min(),
            Self::Many(crowd) => crowd.by_deadline.first().map(|(deadline, _)| *deadline),
        }
    }

    /// A vote of another lease that conflicts with `mode`. One of another kind comes first.
    pub fn rival(&self, id: LeaseId, mode: Mode) -> Option<&Vote> {
        match self {
            Self::Few(votes) => {
                let rivals =
                    votes.iter().filter(|it| it.lease.id != id && it.lease.mode.conflicts_with(mode));
                rivals.max_by_key(|vote| (vote.lease.mode.kind() != mode.kind(), vote.lease.token))
            }
            Self::Many(crowd) => crowd.conflicting(mode).find(|vote| vote.lease.id != id),
        }
    }

    /// The numbers below `of` that no permit has, from about `start` on and round again.
    pub fn free_numbers(&self, of: u16, start: u16) -> impl Iterator<Item = u16> {
        let (few, crowd) = self.parts();
        let (words, shift) = (of.div_ceil(64), u32::from(start % 64));
        (0..words).map(move |step| (start / 64 + step) % words).flat_map(move |word| {
            let own = few.iter().filter_map(|vote| match vote.lease.mode {
                Mode::Permit { number, .. } if number / 64 == word => Some(1 << (number % 64)),
                _ => None,
            });
            let used = own
                .chain(crowd.and_then(|it| it.numbers.get(&word).copied()))
                .fold(0u64, |all, bit| all | bit);
            let rests =
                iter::successors(Some((!used).rotate_right(shift)), |rest| Some(rest & rest.wrapping_sub(1)));
            let bits =
                rests.take_while(|rest| *rest != 0).map(move |rest| (rest.trailing_zeros() + shift) % 64);
            bits.map(move |bit| word * 64 + bit as u16).filter(move |number| *number < of)
        })
    }

    /// Sets or removes the vote of one attempt, and returns what it had.
    pub fn change(&mut self, attempt: AttemptId, vote: Option<Vote>) -> Option<Vote> {
        match self {
            Self::Few(votes) if votes.len() < MOST_FEW || vote.is_none() => {
                let old =
                    votes.iter().position(|vote| vote.lease.attempt == attempt).map(|at| votes.remove(at));
                votes.reserve_exact(usize::from(vote.is_some()));
                votes.extend(vote);
                old
            }
            Self::Few(votes) => {
                let mut crowd = Box::<Crowd>::default();
                mem::take(votes).into_iter().for_each(|vote| crowd.insert(vote));
                *self = Self::Many(crowd);
                self.change(attempt, vote)
            }
            Self::Many(crowd) => {
                let old = crowd.remove(attempt);
                vote.into_iter().for_each(|vote| crowd.insert(vote));
                old
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::voter::{Token, Ttl};

    #[test]
    fn a_crowd_answers_as_a_list_does() {
        let (mut random, mut crowd) = (fastrand::Rng::with_seed(1), Holders::Many(Box::default()));
        let mode = |random: &mut fastrand::Rng| match random.u8(..40) {
            0 => Mode::Exclusive,
            1 => Mode::Shared,
            2 => Mode::Permit { of: 3, number: 2 },
            _ => Mode::Permit { of: 70, number: random.u16(60..70) },
        };
        for _ in 0..5000 {
            let (id, attempt) = (random.u128(..6).into(), AttemptId(random.u64(..12)));
            let lease = Lease { id, attempt, token: Token(1), mode: mode(&mut random) };
            let now = Moment::BOOT + Duration::from_secs(random.u64(..9));
            crowd.change(
                attempt,
                random.bool().then(|| Vote::new(lease, now, Ttl::from_millis(0), "".into())),
            );

            let (list, asked) = (Holders::Few(crowd.iter().cloned().collect()), mode(&mut random));
            let facts = |it: &Holders| {
                let rival = it.rival(id, asked).map(|vote| vote.lease.mode.kind() == asked.kind());
                let counts = [it.len(), it.of_lease(id).count(), it.ended_by(now).count()];
                (rival, counts, it.earliest(), it.free_numbers(70, 65).collect::<Vec<_>>())
            };
            assert_eq!(facts(&crowd), facts(&list));
            let is_used = |number| {
                list.iter()
                    .any(|vote| matches!(vote.lease.mode, Mode::Permit { number: it, .. } if it == number))
            };
            assert_eq!(
                facts(&crowd).3.into_iter().collect::<BTreeSet<_>>(),
                (0..70).filter(|&it| !is_used(it)).collect()
            );
        }
    }
}
