//! The votes by name and by deadline.
//!
//! Most votes are released within moments, and spend their lives in a small hash table. The rest settle
//! into B-trees, which grow and shrink a node at a time, with no pause to rehash, and give listings, copies
//! and snapshots a cursor that survives any change.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Bound,
};

use foldhash::HashMap;

use super::{AttemptId, Name, record::Vote};
use crate::clock::Moment;

const MOST_RECENT: usize = 1500;

/// Several votes on one name are attempts of one lease, or copies. A name is recent or settled, never both.
#[derive(Default)]
pub struct Votes {
    recent: HashMap<Name, Vec<Vote>>,
    /// No recent vote ends before this.
    recent_deadline: Option<Moment>,
    settled: BTreeMap<Name, Vec<Vote>>,
    /// Each settled name under its earliest deadline.
    expiries: BTreeSet<(Moment, Name)>,
}

impl Votes {
    pub fn len(&self) -> usize {
        self.recent.len() + self.settled.len()
    }

    pub fn of(&self, name: &str) -> &[Vote] {
        self.recent.get(name).or_else(|| self.settled.get(name)).map_or(&[], Vec::as_slice)
    }

    /// Sets or removes the vote of one attempt, and returns what it had.
    pub fn change(&mut self, name: Name, attempt: AttemptId, vote: Option<Vote>) -> Option<Vote> {
        let replace = |votes: &mut Vec<Vote>, vote| {
            let old = votes.iter().position(|vote| vote.lease.attempt == attempt).map(|at| votes.remove(at));
            votes.extend::<Option<Vote>>(vote);
            old
        };
        if !self.recent.contains_key(&name)
            && let Some((name, mut votes)) = self.settled.remove_entry(&name)
        {
            self.expiries.remove(&(earliest(&votes)?, name.clone()));
            let old = replace(&mut votes, vote);
            self.put_settled(name, votes);
            return old;
        }
        self.recent_deadline =
            self.recent_deadline.into_iter().chain(vote.iter().map(|vote| vote.deadline)).min();
        let mut votes = self.recent.remove(&name).unwrap_or_else(|| Vec::with_capacity(1));
        let old = replace(&mut votes, vote);
        if !votes.is_empty() {
            self.recent.insert(name, votes);
        }
        if self.recent.len() > MOST_RECENT {
            self.settle();
        }
        old
    }

    fn put_settled(&mut self, name: Name, votes: Vec<Vote>) {
        if let Some(deadline) = earliest(&votes) {
            self.expiries.insert((deadline, name.clone()));
            self.settled.insert(name, votes);
        }
    }

    pub fn settle(&mut self) {
        self.recent_deadline = None;
        mem::take(&mut self.recent).into_iter().for_each(|(name, votes)| self.put_settled(name, votes));
    }

    pub fn edit_all(&mut self, mut edit: impl FnMut(&Name, &mut Vote)) {
        self.settle();
        self.expiries.clear();
        for (name, mut votes) in mem::take(&mut self.settled) {
            votes.iter_mut().for_each(|vote| edit(&name, vote));
            self.put_settled(name, votes);
        }
    }

    /// No vote ends before this.
    pub fn deadline(&self) -> Option<Moment> {
        self.expiries.first().map(|(deadline, _)| *deadline).into_iter().chain(self.recent_deadline).min()
    }

    /// A name with a vote that has ended.
    pub fn next_expired(&mut self, now: Moment) -> Option<Name> {
        if self.recent_deadline.is_some_and(|deadline| deadline <= now) {
            self.settle();
        }
        self.expiries.first().filter(|(deadline, _)| *deadline <= now).map(|(_, name)| name.clone())
    }

    pub fn recent(&self) -> impl Iterator<Item = (&Name, &Vec<Vote>)> {
        self.recent.iter()
    }

    pub fn settled_from(&self, start: Bound<&str>) -> impl Iterator<Item = (&Name, &Vec<Vote>)> + use<'_> {
        self.settled.range::<str, _>((start, Bound::Unbounded))
    }
}

fn earliest(votes: &[Vote]) -> Option<Moment> {
    votes.iter().map(|vote| vote.deadline).min()
}
