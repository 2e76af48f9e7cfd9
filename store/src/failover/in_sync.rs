//! The primary's view of its replicas: whom replies wait for, and until when it may answer at all.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{Address, Change, DataId, Members, Record, Step};
use crate::clock::Moment;

/// How many bytes of the write stream there have been.
pub type Offset = u64;

/// A replica does not lead for this long after it has confirmed anything.
pub const LEASE: Duration = Duration::from_millis(400);
/// What the primary counts on, since clocks run at different rates.
const TRUSTED_LEASE: Duration = Duration::from_millis(392);
/// An idle primary puts something in the stream this often, for its replicas to confirm.
const BEAT: Duration = Duration::from_millis(100);
const MARK_EVERY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Nothing waits for it.
    Behind,
    /// Replies wait for it. Once it has this offset, it has all that was acknowledged without it.
    Awaited(Offset),
    /// Silent or gone, but replies wait until the record is without it.
    Leaving,
}

struct Replica {
    address: Address,
    state: State,
    is_linked: bool,
    confirmed: Offset,
    /// Its last confirmation was made at this time or later.
    promised_at: Option<Moment>,
}

/// The replicas of a primary that are, or may become, members.
#[derive(Default)]
pub struct InSync {
    replicas: BTreeMap<DataId, Replica>,
    /// The record's version and members, under an authority.
    recorded: Option<(u64, Members)>,
    /// The members that were asked for. Until the version moves on, the authority may yet record them.
    wish: Option<Members>,
    /// When this node's own promise to its predecessor ends.
    not_before: Moment,
    offset: Offset,
    /// Offsets that had not left before these times.
    marks: VecDeque<(Offset, Moment)>,
    /// Offsets that had been reached by these times.
    ages: VecDeque<(Offset, Moment)>,
    /// A replica that lacks this is silent.
    overdue: Offset,
}

impl InSync {
    /// For a primary that an authority has just named. Its members must confirm something new before it answers.
    pub(super) fn under(record: &Record, offset: Offset, not_before: Moment) -> Self {
        let absent = |address: &Address| Replica {
            address: address.clone(),
            state: State::Awaited(0),
            is_linked: false,
            confirmed: 0,
            promised_at: None,
        };
        Self {
            replicas: record.members.iter().map(|(&data, address)| (data, absent(address))).collect(),
            recorded: Some((record.version, record.members.clone())),
            not_before,
            offset,
            ..Self::default()
        }
    }

    pub(super) fn handle_record(&mut self, record: &Record) {
        if self.recorded.as_ref().is_some_and(|(version, _)| *version < record.version) {
            (self.recorded, self.wish) = (Some((record.version, record.members.clone())), None);
        }
    }

    /// A replica has made its first confirmation on a link, which is passed on next. The link replaces any
    /// earlier one of the same data.
    pub fn handle_link(&mut self, data: DataId, address: Address) {
        let state = self.replicas.get(&data).map_or(State::Behind, |known| known.state);
        self.replicas
            .insert(data, Replica { address, state, is_linked: true, confirmed: 0, promised_at: None });
    }

    /// A replica's link has closed.
    pub fn handle_unlink(&mut self, data: DataId) {
        if let Some(replica) = self.replicas.get_mut(&data) {
            replica.is_linked = false;
            if replica.state != State::Behind {
                replica.state = State::Leaving;
            }
        }
    }

    /// The stream has grown to `offset`. Call this before the new bytes leave.
    pub fn handle_writes(&mut self, now: Moment, offset: Offset) {
        let is_due = self.marks.back().is_none_or(|(_, at)| now - *at >= MARK_EVERY);
        if offset > self.offset && is_due && !self.replicas.is_empty() {
            self.marks.push_back((offset, now));
        }
        self.offset = offset;
    }

    /// A replica has stored the stream up to `offset`.
    pub fn handle_confirmation(&mut self, data: DataId, offset: Offset) {
        let Some(replica) = self.replicas.get_mut(&data).filter(|_| offset <= self.offset) else { return };
        let passed = self.marks.partition_point(|(mark, _)| *mark <= offset);
        replica.confirmed = replica.confirmed.max(offset);
        replica.promised_at = replica.promised_at.max(passed.checked_sub(1).map(|last| self.marks[last].1));
    }

    /// Takes in replicas that have caught up, and lets go of those that have left a write unconfirmed for
    /// `patience`. Call it after the confirmations that have arrived, and at least every 50 ms.
    pub fn tick(&mut self, now: Moment, patience: Duration) {
        while self.marks.front().is_some_and(|(_, at)| now - *at >= LEASE) {
            self.marks.pop_front();
        }
        if self.ages.back().is_none_or(|(offset, at)| *offset < self.offset && now - *at >= MARK_EVERY) {
            self.ages.push_back((self.offset, now));
        }
        while let Some(&(offset, at)) = self.ages.front()
            && now - at >= patience
        {
            self.overdue = offset;
            self.ages.pop_front();
        }
        self.replicas.retain(|data, replica| {
            let mut binding = self.recorded.iter().map(|(_, members)| members).chain(&self.wish);
            let is_bound = binding.any(|members| members.contains_key(data));
            let is_close =
                replica.confirmed == self.offset || replica.promised_at.is_some_and(|at| now - at < 2 * BEAT);
            let is_back = replica.is_linked && replica.confirmed >= self.overdue && is_close;
            replica.state = match replica.state {
                State::Awaited(_) if replica.confirmed < self.overdue => State::Leaving,
                State::Behind | State::Leaving if is_back => State::Awaited(self.offset),
                state => state,
            };
            if replica.state == State::Leaving && !is_bound {
                replica.state = State::Behind;
            }
            replica.is_linked || replica.state != State::Behind
        });
        if let Some((_, members)) = &self.recorded
            && self.wish.is_none()
            && now >= self.not_before
        {
            let belongs = |(data, replica): &(&DataId, &Replica)| matches!(replica.state, State::Awaited(from) if replica.confirmed >= from || members.contains_key(data));
            let wanted = self.replicas.iter().filter(belongs).map(|(&data, it)| (data, it.address.clone()));
            self.wish = Some(wanted.collect()).filter(|wanted| wanted != members);
        }
    }

    /// Whether to put something in the stream, so that the lease is renewed.
    pub fn wants_beat(&self, now: Moment) -> bool {
        self.recorded.is_some()
            && !self.replicas.is_empty()
            && self.marks.back().is_none_or(|(_, at)| now - *at >= BEAT)
    }

    fn awaited(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.values().filter(|replica| replica.state != State::Behind)
    }

    /// Whether this replica has all that was acknowledged, and any authority knows so.
    pub fn can_succeed(&self, data: DataId) -> bool {
        self.replicas.get(&data).is_some_and(|replica| match (&self.recorded, replica.state) {
            (Some((_, members)), _) => members.contains_key(&data),
            (None, State::Awaited(from)) => replica.confirmed >= from,
            (None, _) => false,
        })
    }

    /// Whether replies wait for this replica.
    #[cfg(test)]
    pub fn awaits(&self, data: DataId) -> bool {
        self.replicas.get(&data).is_some_and(|replica| replica.state != State::Behind)
    }

    /// Whether no other node can have begun to lead. Otherwise no reply about keys may leave.
    pub fn has_lease(&self, now: Moment) -> bool {
        let is_promised = |replica: &Replica| replica.promised_at.is_some_and(|at| now - at < TRUSTED_LEASE);
        self.recorded.is_none() || now >= self.not_before && self.awaited().all(is_promised)
    }

    /// The writes up to here are on every replica that could be promoted.
    pub fn replicated(&self) -> Offset {
        self.awaited().map(|replica| replica.confirmed).min().unwrap_or(Offset::MAX)
    }

    /// What the authority is asked to record.
    pub fn wish(&self) -> Option<Change> {
        Some(Change { base: self.recorded.as_ref()?.0, step: Step::Members(self.wish.clone()?) })
    }
}
