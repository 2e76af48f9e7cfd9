//! A set of slots, kept as ranges.

use serde::{Deserialize, Serialize};

use crate::keyspace::Slot;

/// The ranges are in order, and neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slots(Vec<(Slot, Slot)>);

impl Slots {
    /// Each with its first slot and its last.
    pub fn ranges(&self) -> &[(Slot, Slot)] {
        &self.0
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.0.iter().flat_map(|(first, last)| first.through(*last))
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.iter().map(|(first, last)| last.index() + 1 - first.index()).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it has this one.
    pub fn contains(&self, slot: Slot) -> bool {
        self.0.get(self.0.partition_point(|(_, last)| *last < slot)).is_some_and(|(first, _)| *first <= slot)
    }

    pub(super) fn is_sound(&self) -> bool {
        self.0.iter().all(|(first, last)| first <= last)
            && self.0.is_sorted_by(|one, next| one.1.index() + 1 < next.0.index())
    }

    pub(super) fn add(&mut self, more: &Self) {
        self.0.extend(&more.0);
        self.0.sort_unstable();
        self.0.dedup_by(|next, one| {
            let touches = next.0.index() <= one.1.index() + 1;
            one.1 = if touches { one.1.max(next.1) } else { one.1 };
            touches
        });
    }

    pub(crate) fn remove(&mut self, gone: &Self) {
        for &(from, to) in &gone.0 {
            let hit = self.0.partition_point(|(_, last)| *last < from)
                ..self.0.partition_point(|(first, _)| *first <= to);
            if !hit.is_empty() {
                let (first, last) = (self.0[hit.start].0, self.0[hit.end - 1].1);
                let before = Slot::new(from.index().wrapping_sub(1)).map(|end| (first, end));
                let after = Slot::new(to.index() + 1).map(|start| (start, last));
                self.0.splice(hit, before.into_iter().chain(after).filter(|(first, last)| first <= last));
            }
        }
    }
}

/// From ranges, each with its first slot and its last. One that runs backwards is empty.
impl FromIterator<(Slot, Slot)> for Slots {
    fn from_iter<I: IntoIterator<Item = (Slot, Slot)>>(ranges: I) -> Self {
        let mut all = Self::default();
        all.add(&Self(ranges.into_iter().filter(|(first, last)| first <= last).collect()));
        all
    }
}

impl FromIterator<Slot> for Slots {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        slots.into_iter().map(|slot| (slot, slot)).collect()
    }
}
