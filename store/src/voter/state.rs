//! What a voter must remember. It changes only by records, so a replay rebuilds it exactly.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    ops::Bound,
};

use super::{
    AttemptId, Name, Owner, Token,
    record::{Identity, Record, Vote},
};
use crate::clock::{BootId, Moment};

/// Names share this many marks, so that a released name costs no memory. Sharing only makes a token fail
/// that could have passed.
const SLOTS: usize = 16_384;

/// The durable part of a voter.
///
/// The tables are B-trees: they grow and shrink a node at a time, with no pause to rehash, and give
/// listings, copies and snapshots a cursor that survives any change.
pub struct State {
    pub(super) identity: Option<Identity>,
    pub(super) boot: Option<BootId>,
    /// Several votes on one name are attempts of one lease, or copies.
    votes: BTreeMap<Name, Vec<Vote>>,
    /// Each name under its earliest deadline.
    expiries: BTreeSet<(Moment, Name)>,
    marks: Vec<Token>,
    /// No mark is below this.
    floor: Token,
    highest: Token,
    /// Consecutive votes mostly have one owner, and then share its text.
    last_owner: Owner,
    /// About the size of a snapshot.
    live_bytes: u64,
}

impl Default for State {
    fn default() -> Self {
        Self {
            identity: None,
            boot: None,
            votes: BTreeMap::new(),
            expiries: BTreeSet::new(),
            marks: vec![Token(0); SLOTS],
            floor: Token(0),
            highest: Token(0),
            last_owner: Owner::default(),
            live_bytes: 0,
        }
    }
}

impl State {
    /// Applies one journal frame.
    pub fn replay(&mut self, mut frame: &[u8]) -> Result<(), String> {
        while !frame.is_empty() {
            let record;
            (record, frame) = postcard::take_from_bytes(frame).map_err(|e| format!("bad record: {e}"))?;
            self.apply(record);
        }
        Ok(())
    }

    pub(super) fn apply(&mut self, record: Record) {
        match record {
            Record::Identity(identity) => self.identity = Some(identity),
            Record::Boot { id, now } => self.boot_at(id, now),
            Record::Mark(mark) => {
                self.floor = self.floor.max(mark);
                self.highest = self.highest.max(mark);
            }
            Record::Put(name, vote) => self.put(name, vote),
            Record::Remove(name, attempt) => self.change(name, attempt, None),
        }
    }

    /// A renewal may have been lost with the page cache, so each vote is treated as renewed just now.
    fn boot_at(&mut self, id: BootId, now: Moment) {
        if self.boot.replace(id.clone()) == Some(id) {
            return;
        }
        self.expiries.clear();
        for (name, votes) in &mut self.votes {
            votes.iter_mut().for_each(|vote| vote.deadline = now + vote.ttl.duration());
            self.expiries.extend(earliest(votes).map(|deadline| (deadline, name.clone())));
        }
    }

    fn put(&mut self, name: Name, mut vote: Vote) {
        let mark = &mut self.marks[slot(&name)];
        *mark = vote.lease.token.max(*mark);
        self.highest = self.highest.max(vote.lease.token);
        if vote.owner != self.last_owner {
            self.last_owner = vote.owner;
        }
        vote.owner = self.last_owner.clone();
        self.change(name, vote.lease.attempt, Some(vote));
    }

    /// Sets or removes the vote of one attempt.
    fn change(&mut self, name: Name, attempt: AttemptId, vote: Option<Vote>) {
        let mut entry = match self.votes.entry(name) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Vec::with_capacity(1)),
        };
        let name = entry.key().clone();
        let size = |vote: &Vote| (48 + name.len() + vote.owner.len()) as u64;
        let votes = entry.get_mut();
        let before = earliest(votes);
        if let Some(at) = votes.iter().position(|vote| vote.lease.attempt == attempt) {
            self.live_bytes -= size(&votes.remove(at));
        }
        self.live_bytes += vote.as_ref().map_or(0, size);
        votes.extend(vote);
        if let Some(before) = before {
            self.expiries.remove(&(before, name.clone()));
        }
        match earliest(votes) {
            Some(after) => drop(self.expiries.insert((after, name))),
            None => drop(entry.remove()),
        }
    }

    pub(super) fn votes(&self, name: &str) -> &[Vote] {
        self.votes.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn names_from(
        &self,
        start: Bound<&str>,
    ) -> impl Iterator<Item = (&Name, &Vec<Vote>)> + use<'_> {
        self.votes.range::<str, _>((start, Bound::Unbounded))
    }

    pub(super) fn locks(&self) -> usize {
        self.votes.len()
    }

    pub(super) fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    /// No vote on this name has had a greater token.
    pub(super) fn mark(&self, name: &str) -> Token {
        self.marks[slot(name)].max(self.floor)
    }

    pub(super) fn highest_mark(&self) -> Token {
        self.highest
    }

    pub(super) fn next_expiry(&self) -> Option<&(Moment, Name)> {
        self.expiries.first()
    }
}

fn slot(name: &str) -> usize {
    usize::from(crc16::State::<crc16::XMODEM>::calculate(name.as_bytes())) % SLOTS
}

fn earliest(votes: &[Vote]) -> Option<Moment> {
    votes.iter().map(|vote| vote.deadline).min()
}

/// Writes a state out a piece at a time. The pieces, interleaved in order with the records made
/// meanwhile, replay to that state, except that every mark is raised to the highest.
#[derive(Default)]
pub struct Snapshot {
    /// The last name written.
    cursor: Option<Name>,
}

impl Snapshot {
    /// Appends the records of up to `most` more names to `out`, and says whether any are left.
    pub fn write_next(&mut self, state: &State, most: usize, out: &mut Vec<u8>) -> bool {
        if self.cursor.is_none() {
            state.identity.iter().for_each(|identity| Record::Identity(identity.clone()).encode(out));
            state.boot.iter().for_each(|id| Record::Boot { id: id.clone(), now: Moment::BOOT }.encode(out));
            Record::Mark(state.highest).encode(out);
        }
        let mut names = state.names_from(self.cursor.as_deref().map_or(Bound::Unbounded, Bound::Excluded));
        for (name, votes) in names.by_ref().take(most) {
            votes.iter().for_each(|vote| Record::Put(name.clone(), vote.clone()).encode(out));
            self.cursor = Some(name.clone());
        }
        names.next().is_some()
    }
}
