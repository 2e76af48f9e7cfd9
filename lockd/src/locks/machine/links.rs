//! The coordinator's view of each voter, and the batches on their way to them.

use std::{collections::BTreeMap, mem, time::Duration};

use lockd_store::{
    clock::Moment,
    voter::{Op, Roster, Status, Token, View, majority},
};

use crate::locks::VoterHealth;

const MOST_OPS_IN_A_BATCH: usize = 1024;
/// So many removals are kept for a voter that is away.
const MOST_MISSED: usize = 1 << 14;
/// How long an unhurried op may wait for a batch to travel in.
const LINGER: Duration = Duration::from_millis(1);
/// A voter is late after twice its last round trip, and this.
const SLACK: Duration = Duration::from_millis(20);

/// A set of voters, by their places in the list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Voters(u8);

impl Voters {
    pub fn only(voter: usize) -> Self {
        Self(1 << voter)
    }

    pub fn insert(&mut self, voter: usize) {
        self.0 |= 1 << voter;
    }

    /// Says whether it was there.
    pub fn remove(&mut self, voter: usize) -> bool {
        let had = self.contains(voter);
        self.0 &= !(1 << voter);
        had
    }

    pub fn contains(self, voter: usize) -> bool {
        self.0 & 1 << voter != 0
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..(u8::BITS - self.0.leading_zeros()) as usize).filter(move |&voter| self.contains(voter))
    }
}

impl FromIterator<usize> for Voters {
    fn from_iter<I: IntoIterator<Item = usize>>(voters: I) -> Self {
        Self(voters.into_iter().fold(0, |set, voter| set | 1 << voter))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    Now,
    /// With the next batch. Under contention that halves the batches, and voters' wake-ups with them.
    Soon,
}

/// Ops that leave together. Most are for every voter, and are kept and encoded only once.
pub struct Batch {
    /// What each voter's request is to carry.
    pub views: Vec<View>,
    pub ops: Vec<(Voters, Op)>,
}

#[cfg(test)]
impl Batch {
    /// What a voter decodes, if anything is for it.
    pub fn request(&self, voter: usize) -> Option<lockd_store::voter::Request> {
        let ops: Vec<Op> =
            self.ops.iter().filter(|(to, _)| to.contains(voter)).map(|(_, op)| op.clone()).collect();
        (!ops.is_empty()).then(|| lockd_store::voter::Request { view: self.views[voter], ops })
    }
}

struct Link {
    address: String,
    connected: bool,
    status: Result<Status, String>,
    /// When it was first asked something since it last spoke.
    owing_since: Option<Moment>,
    round_trip: Duration,
    /// Removals to send when it returns. When they overflow, those of the latest tokens go: it never saw
    /// their votes.
    missed: BTreeMap<(Token, u64), Op>,
}

pub struct Links {
    links: Vec<Link>,
    /// Those whose status is known.
    reachable: Voters,
    outbox: Batch,
    /// So many further names are in its ops, each of which counts as one.
    more_names: usize,
    sealed: Vec<Batch>,
    /// Those for whom something that is answered waits to leave.
    asked: Voters,
    haste: Option<Haste>,
    flush_by: Option<Moment>,
    last_missed: u64,
}

impl Links {
    pub fn new(addresses: &[String]) -> Self {
        let link = |address: &String| Link {
            address: address.clone(),
            connected: false,
            status: Err("not connected yet".into()),
            owing_since: None,
            round_trip: Duration::ZERO,
            missed: BTreeMap::new(),
        };
        let links = addresses.iter().map(link).collect();
        Self {
            links,
            reachable: Voters::default(),
            outbox: Batch { views: vec![View::default(); addresses.len()], ops: Vec::new() },
            more_names: 0,
            sealed: Vec::new(),
            asked: Voters::default(),
            haste: None,
            flush_by: None,
            last_missed: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.links.len()
    }

    pub fn majority(&self) -> usize {
        majority(self.len())
    }

    pub fn all(&self) -> Voters {
        (0..self.len()).collect()
    }

    pub fn connected(&self) -> Voters {
        (0..self.len()).filter(|&voter| self.links[voter].connected).collect()
    }

    pub fn reachable(&self) -> Voters {
        self.reachable
    }

    pub fn address(&self, voter: usize) -> String {
        self.links[voter].address.clone()
    }

    pub fn statuses(&self) -> impl Iterator<Item = (usize, &Status)> + Clone {
        self.links.iter().enumerate().filter_map(|(voter, link)| Some((voter, link.status.as_ref().ok()?)))
    }

    pub fn health(&self) -> Vec<VoterHealth> {
        let health = |link: &Link| VoterHealth { address: link.address.clone(), status: link.status.clone() };
        self.links.iter().map(health).collect()
    }

    pub fn open(&mut self, voter: usize) {
        self.links[voter].connected = true;
    }

    /// Says whether it was open.
    pub fn close(&mut self, voter: usize, cause: String) -> bool {
        self.reachable.remove(voter);
        self.asked.remove(voter);
        for (to, _) in self.sealed.iter_mut().chain([&mut self.outbox]).flat_map(|batch| &mut batch.ops) {
            to.remove(voter);
        }
        let link = &mut self.links[voter];
        (link.status, link.owing_since, link.round_trip) = (Err(cause), None, Duration::ZERO);
        mem::take(&mut link.connected)
    }

    /// Notes that a voter spoke, and says whether its link is open.
    pub fn hear(&mut self, voter: usize) -> bool {
        self.links[voter].owing_since = None;
        self.links[voter].connected
    }

    /// Returns the status before. A voter that had none is sent the removals that it missed.
    pub fn set_status(&mut self, voter: usize, status: Status) -> Option<Status> {
        self.reachable.insert(voter);
        let before = mem::replace(&mut self.links[voter].status, Ok(status)).ok();
        if before.is_none() {
            mem::take(&mut self.links[voter].missed)
                .into_values()
                .for_each(|op| self.send(voter, op, Haste::Now));
        }
        before
    }

    /// What is queued already leaves under the roster that it was meant for.
    pub fn set_roster(&mut self, roster: Option<&Roster>) {
        for voter in 0..self.len() {
            let seated = roster.zip(self.links[voter].status.as_ref().ok());
            let view = seated.map_or_else(View::default, |(roster, status)| roster.view(status.id));
            if view != self.outbox.views[voter] {
                self.seal();
                self.outbox.views[voter] = view;
            }
        }
    }

    pub fn note_round_trip(&mut self, voter: usize, took: Duration) {
        self.links[voter].round_trip = took;
    }

    /// When a voter is late with its answer to what was asked at `asked`.
    pub fn late_at(&self, voter: usize, asked: Moment) -> Moment {
        let link = &self.links[voter];
        link.owing_since.map_or(asked, |since| since.min(asked)) + (2 * link.round_trip + SLACK)
    }

    pub fn silent_for(&self, span: Duration, now: Moment) -> Voters {
        let silent = |link: &Link| link.owing_since.is_some_and(|since| now - since >= span);
        (0..self.len()).filter(|&voter| silent(&self.links[voter])).collect()
    }

    pub fn send(&mut self, voter: usize, op: Op, haste: Haste) {
        self.send_to(Voters::only(voter), op, haste);
    }

    pub fn send_to(&mut self, voters: Voters, op: Op, haste: Haste) {
        if voters.is_empty() {
            return;
        }
        if matches!(op, Op::Ask(..) | Op::Ping(..)) {
            self.asked.0 |= voters.0;
        }
        self.more_names += op.more_names().len();
        self.outbox.ops.push((voters, op));
        if self.outbox.ops.len() + self.more_names >= MOST_OPS_IN_A_BATCH {
            self.seal();
        }
        if self.haste != Some(Haste::Now) {
            self.haste = Some(haste);
        }
    }

    /// Sends a removal of votes up to `token`: now to those who are reachable, later to the others.
    pub fn remove_on(&mut self, voters: Voters, token: Token, op: Op, haste: Haste) {
        let away = voters.without(self.reachable);
        for voter in away.iter() {
            self.last_missed += 1;
            let missed = &mut self.links[voter].missed;
            missed.insert((token, self.last_missed), op.clone());
            if missed.len() > MOST_MISSED {
                missed.pop_last();
            }
        }
        self.send_to(voters.without(away), op, haste);
    }

    fn seal(&mut self) {
        self.more_names = 0;
        if !self.outbox.ops.is_empty() {
            let next =
                Batch { views: self.outbox.views.clone(), ops: Vec::with_capacity(self.outbox.ops.len()) };
            self.sealed.push(mem::replace(&mut self.outbox, next));
        }
    }

    pub fn flush_by(&self) -> Option<Moment> {
        self.flush_by
    }

    pub fn take_batches(&mut self, now: Moment) -> Vec<Batch> {
        let haste = self.haste.take();
        if haste == Some(Haste::Now) || self.flush_by.is_some_and(|due| due <= now) {
            self.flush_by = None;
            self.seal();
            for voter in mem::take(&mut self.asked).iter() {
                self.links[voter].owing_since.get_or_insert(now);
            }
        } else if haste.is_some() {
            self.flush_by.get_or_insert(now + LINGER);
        }
        mem::take(&mut self.sealed)
    }
}
