//! The votes by name and by deadline.
//!
//! Most votes are released within moments, and spend their lives in a small hash table. The rest settle
//! into B-trees, which grow and shrink a node at a time, with no pause to rehash, and give listings, copies
//! and snapshots a cursor that survives any change.

use std::{
    collections::{BTreeMap, BTreeSet, hash_map::Entry},
    mem,
    ops::Bound,
};

use foldhash::HashMap;

use super::{AttemptId, Name, holders::Holders, record::Vote};
use crate::clock::Moment;

const MOST_RECENT: usize = 1500;

static NOBODY: Holders = Holders::Few(Vec::new());

/// A name is recent or settled, never both.
#[derive(Default)]
pub struct Votes {
    recent: HashMap<Name, Holders>,
    /// No recent vote ends before this.
    recent_deadline: Option<Moment>,
    settled: BTreeMap<Name, Holders>,
    /// Each settled name under its earliest deadline.
    expiries: BTreeSet<(Moment, Name)>,
}

impl Votes {
    pub fn len(&self) -> usize {
        self.recent.len() + self.settled.len()
    }

    pub fn of(&self, name: &str) -> &Holders {
        self.recent.get(name).or_else(|| self.settled.get(name)).unwrap_or(&NOBODY)
    }

    /// Sets or removes the vote of one attempt, and returns what it had.
    pub fn change(&mut self, name: Name, attempt: AttemptId, vote: Option<Vote>) -> Option<Vote> {
        let deadline = vote.as_ref().map(|vote| vote.deadline);
        let old = match self.recent.entry(name) {
            Entry::Occupied(mut entry) => {
                let old = entry.get_mut().change(attempt, vote);
                if entry.get().len() == 0 {
                    entry.remove();
                }
                old
            }
            Entry::Vacant(entry) => match self.settled.remove_entry(entry.key()) {
                Some((name, mut votes)) => {
                    self.expiries.remove(&(votes.earliest()?, name.clone()));
                    let old = votes.change(attempt, vote);
                    self.put_settled(name, votes);
                    return old;
                }
                None => {
                    entry.insert(Holders::Few(vec![vote?]));
                    None
                }
            },
        };
        self.recent_deadline = self.recent_deadline.into_iter().chain(deadline).min();
        if self.recent.len() > MOST_RECENT {
            self.settle();
        }
        old
    }

    /// Replaces a vote with one that lasts no less, and returns that. It looks the name up only once.
    pub fn prolong(
        &mut self,
        name: &Name,
        attempt: AttemptId,
        longer: impl FnOnce(&Vote) -> Option<Vote>,
    ) -> Option<Vote> {
        let recent = self.recent.get_mut(name);
        let is_settled = recent.is_none();
        let votes = recent.or_else(|| self.settled.get_mut(name))?;
        let (earliest, vote) = (votes.earliest()?, longer(votes.get(attempt)?)?);
        votes.change(attempt, Some(vote.clone()));
        if is_settled {
            self.expiries.remove(&(earliest, name.clone()));
            self.expiries.insert((votes.earliest()?, name.clone()));
        }
        Some(vote)
    }

    fn put_settled(&mut self, name: Name, votes: Holders) {
        if let Some(deadline) = votes.earliest() {
            self.expiries.insert((deadline, name.clone()));
            self.settled.insert(name, votes);
        }
    }

    pub fn settle(&mut self) {
        self.recent_deadline = None;
        mem::take(&mut self.recent).into_iter().for_each(|(name, votes)| self.put_settled(name, votes));
    }

    pub fn edit_all(&mut self, edit: impl Fn(&Name, &Vote) -> Vote) {
        self.settle();
        self.expiries.clear();
        for (name, old) in mem::take(&mut self.settled) {
            let mut votes = Holders::default();
            old.iter().for_each(|vote| drop(votes.change(vote.lease.attempt, Some(edit(&name, vote)))));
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

    pub fn recent(&self) -> impl Iterator<Item = (&Name, &Holders)> {
        self.recent.iter()
    }

    pub fn settled_from(&self, start: Bound<&str>) -> impl Iterator<Item = (&Name, &Holders)> + use<'_> {
        self.settled.range::<str, _>((start, Bound::Unbounded))
    }
}
