//! How many votes each owner has.

use std::mem;

use foldhash::HashMap;

use super::Owner;

/// Consecutive votes mostly have one owner, which then needs no lookup, and whose text they share.
#[derive(Default)]
pub struct Shares {
    latest: (Owner, u64),
    others: HashMap<Owner, u64>,
}

impl Shares {
    pub fn of(&self, owner: &Owner) -> u64 {
        if *owner == self.latest.0 { self.latest.1 } else { self.others.get(owner).copied().unwrap_or(0) }
    }

    /// Returns the text for the vote to keep.
    pub fn add(&mut self, owner: &Owner) -> Owner {
        self.turn_to(owner).1 += 1;
        self.latest.0.clone()
    }

    pub fn remove(&mut self, owner: &Owner) {
        self.turn_to(owner).1 -= 1;
    }

    fn turn_to(&mut self, owner: &Owner) -> &mut (Owner, u64) {
        if *owner != self.latest.0 {
            let next = self.others.remove_entry(owner).unwrap_or_else(|| (owner.clone(), 0));
            match mem::replace(&mut self.latest, next) {
                (_, 0) => self.others.shrink_to(1024.max(4 * self.others.len())),
                (former, count) => _ = self.others.insert(former, count),
            }
        }
        &mut self.latest
    }
}
