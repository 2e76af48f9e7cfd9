//! The table of a client's acquires, with their queues of requests and their one set of timers.

mod ask;
mod entry;
mod patience;
mod watchdog;

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    time::Duration,
};

use lockd_proto::{
    MAX_BATCH,
    v1::{Request, reply::Outcome},
};
use slotmap::{Key, KeyData, SlotMap};

pub use self::ask::{Ask, Hold, State};
use self::entry::Entry;
use super::Moment;
use crate::Error;

/// The gap between renewals when all leases are renewed at once, which leaves room for other work.
const PACE: Duration = Duration::from_micros(50);

/// More acquires on their way would be no faster, and renewals would have to follow them.
const MOST_UNANSWERED: usize = 4 * MAX_BATCH;

/// A message ends once its names are so long.
const MOST_NAMES_BYTES: usize = 1 << 20;

slotmap::new_key_type! {
    /// Names one acquire. It is not used again for another.
    pub struct Handle;
}

/// An entry has at most one unanswered request of each kind, so a request's id is its handle and its kind,
/// and replies find their entry without a map. The kind takes the top two bits of the handle's index.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Acquire,
    Renew,
    Release,
}

impl Kind {
    const SHIFT: u32 = 30;

    fn id(self, handle: Handle) -> u64 {
        handle.data().as_ffi() | (self as u64) << Self::SHIFT
    }

    fn of(id: u64) -> Option<(Self, Handle)> {
        let kind = *[Self::Acquire, Self::Renew, Self::Release].get((id >> Self::SHIFT & 3) as usize)?;
        Some((kind, KeyData::from_ffi(id & !(3 << Self::SHIFT)).into()))
    }
}

struct Slot {
    entry: Entry,
    /// Its place in `timers`. That may be too early, so that a step which only postpones costs nothing.
    armed: Moment,
    /// Whether it is in the outbox, and whether among the acquires.
    is_listed: [bool; 2],
    is_unanswered: bool,
}

pub(super) struct Locks {
    slots: SlotMap<Handle, Slot>,
    timers: BTreeSet<(Moment, Handle)>,
    /// Filled only while there is a stream to empty it.
    outbox: VecDeque<Handle>,
    /// Acquires wait here instead, behind all renewals and releases. So one that is asked again never finds its
    /// own abandoned self in the way.
    acquires: VecDeque<Handle>,
    /// How many acquires have been sent, and neither answered nor queued.
    unanswered: usize,
    attached: bool,
    changed: VecDeque<Handle>,
    random: Box<dyn FnMut() -> u128 + Send>,
}

impl Locks {
    pub fn new(random: Box<dyn FnMut() -> u128 + Send>) -> Self {
        let (slots, timers, outbox, acquires, changed) = Default::default();
        Self { slots, timers, outbox, acquires, unanswered: 0, attached: false, changed, random }
    }

    pub fn acquire(&mut self, now: Moment, ask: Ask) -> Handle {
        self.insert(Entry::new(now, ask))
    }

    pub fn release(&mut self, now: Moment, handle: Handle) {
        self.step(handle, |entry| entry.release(now));
    }

    pub fn forget(&mut self, now: Moment, handle: Handle) {
        self.edit(handle, |entry| entry.forget(now));
    }

    pub fn state(&self, now: Moment, handle: Handle) -> State {
        self.slots.get(handle).map_or(State::Released, |slot| slot.entry.state(now))
    }

    pub fn releasing(&self) -> Vec<Handle> {
        self.handles(|entry| entry.kind() == Some(Kind::Release))
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn has_requests(&self) -> bool {
        !self.outbox.is_empty() || !self.acquires.is_empty() && self.unanswered < MOST_UNANSWERED
    }

    /// Also says which list it was on.
    fn next_to_send(&mut self) -> Option<(Handle, usize)> {
        let urgent = self.outbox.pop_front().map(|handle| (handle, 0));
        urgent
            .or_else(|| (self.unanswered < MOST_UNANSWERED).then(|| Some((self.acquires.pop_front()?, 1)))?)
    }

    pub fn poll_changed(&mut self) -> Option<Handle> {
        self.changed.pop_front()
    }

    /// Requests are made only now, so that an acquire which was cancelled while it queued here costs
    /// nothing, and so that leases and waits count from as late as they may.
    pub fn take_requests(&mut self, now: Moment) -> Vec<Request> {
        let mut requests = Vec::with_capacity((self.outbox.len() + self.acquires.len()).min(MAX_BATCH));
        let mut bytes = 0;
        while requests.len() < MAX_BATCH
            && bytes < MOST_NAMES_BYTES
            && let Some((handle, list)) = self.next_to_send()
        {
            let Some(slot) = self.slots.get_mut(handle) else { continue };
            slot.is_listed[list] = false;
            if let Some(id) = slot.entry.kind().map(|kind| kind.id(handle))
                && let Some(call) = slot.entry.send(now, id, &mut self.random)
            {
                if slot.entry.is_unanswered() && !mem::replace(&mut slot.is_unanswered, true) {
                    self.unanswered += 1;
                }
                bytes += slot.entry.ask.names_bytes();
                requests.push(Request { id, call: Some(call) });
            }
        }
        requests
    }

    pub fn handle_reply(&mut self, now: Moment, id: u64, outcome: Outcome) {
        if let Some((kind, handle)) = Kind::of(id) {
            self.step(handle, |entry| entry.handle_reply(now, kind, outcome));
        }
    }

    /// A new stream is ready.
    pub fn attach(&mut self, now: Moment) {
        self.attached = true;
        // The node that was left may have taken a voter with it, and some lease's majority with that.
        self.renew_all_soon(now);
        for handle in self.handles(Entry::has_request) {
            self.settle(handle);
        }
    }

    /// The stream is gone, if there was one.
    pub fn detach(&mut self, now: Moment) {
        if mem::take(&mut self.attached) {
            self.outbox.clear();
            self.acquires.clear();
            self.slots.values_mut().for_each(|slot| slot.is_listed = [false; 2]);
            for handle in self.handles(|_| true) {
                self.step(handle, |entry| entry.interrupt(now));
            }
        }
    }

    pub fn renew_all_soon(&mut self, now: Moment) {
        let mut moment = now;
        for handle in self.handles(|entry| entry.kind() == Some(Kind::Renew)) {
            self.edit(handle, |entry| entry.renew_by(moment));
            moment = moment + PACE;
        }
    }

    /// Renews the leases that have these tokens, to learn whether it is they that were revoked.
    pub fn doubt(&mut self, now: Moment, mut tokens: Vec<u64>) {
        tokens.sort_unstable();
        for handle in
            self.handles(|entry| entry.token().is_some_and(|it| tokens.binary_search(&it.0).is_ok()))
        {
            self.edit(handle, |entry| entry.ask_by(now));
        }
    }

    pub fn lose_all(&mut self) {
        for handle in self.handles(|_| true) {
            self.edit(handle, Entry::disown);
        }
    }

    pub fn deadline(&self) -> Moment {
        self.timers.first().map_or(Moment::NEVER, |(moment, _)| *moment)
    }

    pub fn tick(&mut self, now: Moment, unavailable: impl Fn() -> Error) {
        while let Some(&(moment, handle)) = self.timers.first()
            && moment <= now
        {
            self.timers.pop_first();
            self.slots[handle].armed = Moment::NEVER;
            self.step(handle, |entry| entry.tick(now, &unavailable));
        }
    }

    fn handles(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<Handle> {
        self.slots.iter().filter(|(_, slot)| wanted(&slot.entry)).map(|(handle, _)| handle).collect()
    }

    fn insert(&mut self, entry: Entry) -> Handle {
        let handle = self.slots.insert(Slot {
            entry,
            armed: Moment::NEVER,
            is_listed: [false; 2],
            is_unanswered: false,
        });
        self.settle(handle);
        handle
    }

    fn step(&mut self, handle: Handle, step: impl FnOnce(&mut Entry) -> Option<Entry>) {
        if let Some(cleanup) = self.edit(handle, step).flatten() {
            self.insert(cleanup);
        }
    }

    fn edit<T>(&mut self, handle: Handle, edit: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let result = edit(&mut self.slots.get_mut(handle)?.entry);
        self.settle(handle);
        Some(result)
    }

    /// Brings the queues and timers into line with an entry.
    fn settle(&mut self, handle: Handle) {
        let slot = &mut self.slots[handle];
        if slot.entry.take_changed() {
            self.changed.push_back(handle);
        }
        if slot.is_unanswered && !slot.entry.is_unanswered() {
            (slot.is_unanswered, self.unanswered) = (false, self.unanswered - 1);
        }
        if slot.entry.is_done() {
            self.timers.remove(&(slot.armed, handle));
            self.slots.remove(handle);
            return;
        }
        if self.attached && slot.entry.has_request() {
            let is_acquire = slot.entry.kind() == Some(Kind::Acquire);
            if !mem::replace(&mut slot.is_listed[usize::from(is_acquire)], true) {
                if is_acquire { &mut self.acquires } else { &mut self.outbox }.push_back(handle);
            }
        }
        let due = slot.entry.due();
        if due < slot.armed {
            if slot.armed != Moment::NEVER {
                self.timers.remove(&(slot.armed, handle));
            }
            slot.armed = due;
            self.timers.insert((due, handle));
        }
    }
}
