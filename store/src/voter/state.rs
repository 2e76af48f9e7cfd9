//! What a voter must remember. It changes only by records, so a replay rebuilds it exactly.

use std::{collections::BTreeMap, mem, ops::Bound, time::Duration};

use super::{
    AttemptId, Lease, LeaseId, Mode, Name, Names, Owner, Token,
    holders::Holders,
    marks::Marks,
    record::{Cover, Identity, Record, Standing, Vote},
    shares::Shares,
    votes::Votes,
};
use crate::clock::{BootId, Moment};

/// The durable part of a voter.
#[derive(Default)]
pub struct State {
    pub(super) identity: Option<Identity>,
    pub(super) boot: Option<BootId>,
    pub(super) votes: Votes,
    pub(super) covers: BTreeMap<Name, Cover>,
    pub(super) marks: Marks,
    pub(super) shares: Shares,
    /// About the size of a snapshot.
    live_bytes: u64,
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
            Record::Mark(mark) => self.marks.raise_all(mark),
            Record::PutPlain(name, vote) => self.put(name, vote.into()),
            Record::Put(name, vote) => self.put(name, vote),
            Record::Remove(name, attempt) => self.change(name, attempt, None),
            Record::Cover(name, Some(cover)) => drop(self.covers.insert(name, cover)),
            Record::Cover(name, None) => drop(self.covers.remove(&name)),
        }
    }

    /// A renewal may have been lost with the page cache, so each vote is treated as given just now.
    fn boot_at(&mut self, id: BootId, now: Moment) {
        let covers = mem::take(&mut self.covers);
        if self.boot.replace(id.clone()) == Some(id) {
            return;
        }
        self.votes.edit_all(|name, vote| {
            // Nobody relies on a released vote's TTL.
            let ttl = if vote.standing == Standing::Released { Duration::ZERO } else { vote.ttl.duration() };
            // It may have had successors.
            let (deadline, copied) = (now + ttl, vote.copied || covers.contains_key(name));
            let hold = vote.hold.as_ref().map_or(Duration::ZERO, |hold| hold.span);
            Vote { deadline, copied, ..vote.clone() }.held_for(now, hold)
        });
        // These stand in for any votes that were given under a cover and lost. No caller can release them: a
        // coordinator takes only random lease ids.
        for (name, Cover { ttl, ceiling }) in covers {
            let lease = Lease {
                id: LeaseId::default(),
                attempt: AttemptId(ceiling.0),
                token: ceiling,
                mode: Mode::Exclusive,
            };
            let owner = Owner::new_static("(unknown since a power cut)");
            self.put(name, Vote { copied: true, ..Vote::new(lease, now, ttl, owner) });
        }
    }

    fn put(&mut self, name: Name, mut vote: Vote) {
        self.marks.raise(&name, vote.lease.mode, vote.lease.token);
        self.marks.raise_own(vote.lease);
        vote.owner = self.shares.add(&vote.owner);
        self.change(name, vote.lease.attempt, Some(vote));
    }

    /// Sets or removes the vote of one attempt.
    fn change(&mut self, name: Name, attempt: AttemptId, vote: Option<Vote>) {
        let fixed = 48 + name.len();
        let size = |vote: &Option<Vote>| vote.as_ref().map_or(0, |vote| (fixed + vote.owner.len()) as u64);
        self.live_bytes += size(&vote);
        let old = self.votes.change(name, attempt, vote);
        self.live_bytes -= size(&old);
        old.iter().for_each(|old| self.shares.remove(&old.owner));
    }

    pub(super) fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    /// What a token must pass.
    pub(super) fn mark(&self, names: &Names, lease: LeaseId, mode: Mode) -> Token {
        names.iter().map(|name| self.marks.of(name, mode)).fold(self.marks.own(lease, mode), Token::max)
    }

    pub(super) fn witness(&self, names: &Names, mode: Mode) -> u64 {
        names.iter().fold(0, |sum, name| sum.wrapping_add(self.marks.witness(name, mode)))
    }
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
        let write = |name: &Name, votes: &Holders, out: &mut Vec<u8>| {
            votes.iter().for_each(|vote| Record::put(name.clone(), vote.clone()).encode(out));
        };
        if self.cursor.is_none() {
            state.identity.iter().for_each(|identity| Record::Identity(identity.clone()).encode(out));
            state.boot.iter().for_each(|id| Record::Boot { id: id.clone(), now: Moment::BOOT }.encode(out));
            Record::Mark(state.marks.highest()).encode(out);
            state
                .covers
                .iter()
                .for_each(|(name, cover)| Record::Cover(name.clone(), Some(*cover)).encode(out));
            state.votes.recent().for_each(|(name, votes)| write(name, votes, out));
        }
        let mut names =
            state.votes.settled_from(self.cursor.as_deref().map_or(Bound::Unbounded, Bound::Excluded));
        for (name, votes) in names.by_ref().take(most) {
            write(name, votes, out);
            self.cursor = Some(name.clone());
        }
        names.next().is_some()
    }
}
