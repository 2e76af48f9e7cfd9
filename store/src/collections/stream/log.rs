//! The entries of a stream, in shared nodes, with the counts from which a group's lag is told.

use std::{collections::VecDeque, sync::Arc};

use super::{Id, Record, node::Node};

/// When a node is full. 0 is no limit.
#[derive(Clone, Copy)]
pub struct NodeLimits {
    pub bytes: usize,
    pub entries: usize,
}

/// Whatever the limits say, a node stays small enough to copy and to save in one step.
const LARGEST_NODE: usize = 1 << 20;

/// What trimming keeps.
#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    MaxLen(usize),
    MinId(Id),
}

/// Every node has an entry that is not deleted.
#[derive(Clone)]
pub struct Log {
    nodes: VecDeque<Arc<Node>>,
    node_bytes: usize,
    len: usize,
    /// No entry's id is greater.
    pub last_id: Id,
    /// The greatest id that was deleted by name.
    pub max_deleted: Id,
    pub entries_added: i64,
}

impl Log {
    pub(super) const fn new() -> Self {
        let nodes = VecDeque::new();
        Self { nodes, node_bytes: 0, len: 0, last_id: Id::ZERO, max_deleted: Id::ZERO, entries_added: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        self.node_bytes + self.nodes.capacity() * size_of::<usize>()
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The entries of one node.
    pub fn node(&self, index: usize) -> impl Iterator<Item = Record<'_>> {
        self.nodes[index].records()
    }

    /// `id` must be greater than [`Self::last_id`].
    #[inline]
    pub fn append<'a>(
        &mut self,
        id: Id,
        fields: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
        limits: NodeLimits,
    ) {
        let size: usize = fields.clone().map(|(name, value)| name.len() + value.len()).sum();
        let most_bytes = if limits.bytes == 0 { LARGEST_NODE } else { limits.bytes.min(LARGEST_NODE) };
        let has_room = |node: &Arc<Node>| {
            // An id set back by hand may fall among deleted ones.
            node.last < id
                && node.size() + size < most_bytes
                && (limits.entries == 0 || node.added < limits.entries)
        };
        if !self.nodes.back().is_some_and(has_room) {
            self.start_node(id, fields.clone().map(|(name, _)| name), size, most_bytes);
        }
        self.edit_node(self.nodes.len() - 1, |node| node.push(id, fields));
        (self.len, self.last_id, self.entries_added) =
            (self.len + 1, id, self.entries_added.saturating_add(1));
    }

    fn start_node<'a>(
        &mut self,
        id: Id,
        names: impl Iterator<Item = &'a [u8]>,
        size: usize,
        most_bytes: usize,
    ) {
        let mut capacity = size + 32;
        if let Some(last) = self.nodes.len().checked_sub(1) {
            if self.nodes[last].last >= id {
                let top = self.last().map_or(Id::ZERO, |record| record.id);
                self.edit_node(last, |node| node.last = top);
            }
            self.edit_node(last, Node::seal);
            // The next node is likely to be as big as this one.
            capacity = capacity.max((self.nodes[last].size() * 17 / 16).min(most_bytes));
        }
        let node = Node::new(id, names, capacity);
        self.node_bytes += node.heap_bytes();
        self.nodes.push_back(Arc::new(node));
    }

    #[inline]
    fn edit_node<R>(&mut self, index: usize, edit: impl FnOnce(&mut Node) -> R) -> R {
        self.node_bytes -= self.nodes[index].heap_bytes();
        let node = Arc::make_mut(&mut self.nodes[index]);
        let result = edit(node);
        self.node_bytes += node.heap_bytes();
        result
    }

    fn remove_node(&mut self, index: usize) {
        self.node_bytes -= self.nodes.remove(index).map_or(0, |node| node.heap_bytes());
    }

    /// The first node that can have this id or a greater one.
    fn node_for(&self, id: Id) -> usize {
        self.nodes.partition_point(|node| node.last < id)
    }

    /// From `start` to `end`, both included.
    pub fn range(&self, start: Id, end: Id) -> impl Iterator<Item = Record<'_>> {
        let records = self.nodes.range(self.node_for(start)..).flat_map(|node| node.records());
        records.skip_while(move |record| record.id < start).take_while(move |record| record.id <= end)
    }

    /// From `end` down to `start`.
    pub fn range_back(&self, start: Id, end: Id) -> impl Iterator<Item = Record<'_>> {
        let nodes = self.nodes.range(..self.nodes.len().min(self.node_for(end) + 1)).rev();
        let records = nodes.flat_map(|node| node.records().collect::<Vec<_>>().into_iter().rev());
        records.skip_while(move |record| record.id > end).take_while(move |record| record.id >= start)
    }

    pub fn get(&self, id: Id) -> Option<Record<'_>> {
        self.range(id, id).next()
    }

    pub fn first(&self) -> Option<Record<'_>> {
        self.nodes.front()?.records().next()
    }

    pub fn last(&self) -> Option<Record<'_>> {
        self.nodes.back()?.records().last()
    }

    /// Zero if there is no entry.
    pub fn first_id(&self) -> Id {
        self.first().map_or(Id::ZERO, |record| record.id)
    }

    /// Says whether the entry was there.
    pub fn delete(&mut self, id: Id) -> bool {
        let index = self.node_for(id);
        if index == self.nodes.len() || !self.edit_node(index, |node| node.delete(id)) {
            return false;
        }
        if self.nodes[index].live == 0 {
            self.remove_node(index);
        }
        (self.len, self.max_deleted) = (self.len - 1, self.max_deleted.max(id));
        true
    }

    /// Deletes the oldest entries and says how many. With `whole_nodes` it deletes only whole nodes, and no
    /// more entries than that.
    pub fn trim(&mut self, threshold: Threshold, whole_nodes: Option<usize>) -> usize {
        let before = self.len;
        while let Some(node) = self.nodes.front() {
            let excess = match threshold {
                Threshold::MaxLen(most) => self.len.saturating_sub(most).min(node.live),
                Threshold::MinId(least) if node.last < least => node.live,
                Threshold::MinId(_) if whole_nodes.is_some() => 0,
                Threshold::MinId(least) => node.records().take_while(|record| record.id < least).count(),
            };
            if excess == 0
                || whole_nodes.is_some_and(|most| excess < node.live || before - self.len + excess > most)
            {
                break;
            }
            self.len -= excess;
            if excess < node.live {
                self.edit_node(0, |node| node.delete_first(excess));
                break;
            }
            self.remove_node(0);
        }
        before - self.len
    }

    /// Whether an entry may have been deleted among those that are left, at `id` or later.
    pub(super) fn has_gap_from(&self, id: Id) -> bool {
        self.len > 0 && self.max_deleted != Id::ZERO && self.max_deleted >= id.max(self.first_id())
    }

    /// How many entries were ever added up to this id, if that can be told.
    pub fn position_of(&self, id: Id) -> Option<i64> {
        if self.entries_added == 0 || id == self.last_id || (self.len == 0 && id < self.last_id) {
            return Some(self.entries_added);
        }
        let (first, removed) = (self.first_id(), self.entries_added - self.len as i64);
        let is_known = id < self.last_id && id <= first && !self.has_gap_from(first);
        is_known.then(|| removed + i64::from(id == first))
    }
}
