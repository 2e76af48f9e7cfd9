//! Which replies depend on writes that are not safe yet. A read waits only for writes to keys that hash alike.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

const STAMPS: usize = 8192;

/// Numbers the server's turns. The writes of one become safe together.
pub type Batch = u64;

pub struct Pending {
    /// The batch that writes now go into.
    pub open: Batch,
    /// The batches up to this one are safe.
    pub released: Batch,
    /// What the running client's replies wait for.
    pub needed: Batch,
    /// The last batch that wrote any key, every key, and the keys of each hash.
    latest: Batch,
    all: Batch,
    stamps: Box<[Batch]>,
}

impl Default for Pending {
    fn default() -> Self {
        Self { open: 1, released: 0, needed: 0, latest: 0, all: 0, stamps: vec![0; STAMPS].into() }
    }
}

#[inline]
fn stamp_of(key: &[u8]) -> usize {
    FixedState::default().hash_one(key) as usize % STAMPS
}

impl Pending {
    #[inline]
    pub(super) fn write(&mut self, key: &[u8]) {
        self.stamps[stamp_of(key)] = self.open;
        (self.latest, self.needed) = (self.open, self.open);
    }

    /// Makes every read wait for the open batch.
    pub fn cover_all(&mut self) {
        (self.latest, self.all) = (self.open, self.open);
    }

    #[inline]
    pub(super) fn read(&mut self, key: &[u8]) {
        if self.latest > self.released {
            self.needed = self.needed.max(self.all).max(self.stamps[stamp_of(key)]);
        }
    }

    #[inline]
    pub fn read_all(&mut self) {
        self.needed = self.needed.max(self.latest);
    }

    /// Whether a reply may depend on the open batch.
    pub fn is_open_needed(&self) -> bool {
        self.latest == self.open
    }
}
