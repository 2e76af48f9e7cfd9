//! A stream: a log of entries under rising ids, and the consumer groups that read it.

mod group;
mod id;
mod id_map;
mod log;
mod node;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::Deref};

pub use self::{
    group::{Delivery, Group},
    id::Id,
    log::{Log, NodeLimits, Threshold},
    node::Record,
};
use super::{Content, footprint};

/// Reads as its [`Log`].
#[derive(Clone, Default)]
pub struct Stream(Option<Box<Parts>>);

#[derive(Clone)]
struct Parts {
    log: Log,
    groups: BTreeMap<Box<[u8]>, Group>,
    group_bytes: usize,
}

impl Parts {
    const fn new() -> Self {
        Self { log: Log::new(), groups: BTreeMap::new(), group_bytes: 0 }
    }
}

fn group_bytes(name: &[u8], group: &Group) -> usize {
    footprint(name.len()) + 2 * size_of::<Group>() + group.heap_bytes()
}

impl Stream {
    #[inline]
    fn parts(&self) -> &Parts {
        static EMPTY: Parts = Parts::new();
        self.0.as_deref().unwrap_or(&EMPTY)
    }

    #[inline]
    fn parts_mut(&mut self) -> &mut Parts {
        self.0.get_or_insert_with(|| Box::new(Parts::new()))
    }

    #[inline]
    pub fn log_mut(&mut self) -> &mut Log {
        &mut self.parts_mut().log
    }

    pub fn groups(&self) -> &BTreeMap<Box<[u8]>, Group> {
        &self.parts().groups
    }

    /// Says whether the name was free.
    pub fn add_group(&mut self, name: &[u8], group: Group) -> bool {
        let parts = self.parts_mut();
        let is_free = !parts.groups.contains_key(name);
        if is_free {
            parts.group_bytes += group_bytes(name, &group);
            parts.groups.insert(name.into(), group);
        }
        is_free
    }

    pub fn remove_group(&mut self, name: &[u8]) -> bool {
        let parts = self.parts_mut();
        parts.groups.remove(name).map(|group| parts.group_bytes -= group_bytes(name, &group)).is_some()
    }

    /// Changes a group, if it is there.
    pub fn edit_group<R>(&mut self, name: &[u8], edit: impl FnOnce(&mut Group, &Log) -> R) -> Option<R> {
        let parts = self.parts_mut();
        let group = parts.groups.get_mut(name)?;
        parts.group_bytes -= group.heap_bytes();
        let result = edit(group, &parts.log);
        parts.group_bytes += group.heap_bytes();
        Some(result)
    }
}

impl Deref for Stream {
    type Target = Log;

    #[inline]
    fn deref(&self) -> &Log {
        &self.parts().log
    }
}

impl Content for Stream {
    #[inline]
    fn heap_bytes(&self) -> usize {
        let bytes =
            |parts: &Parts| footprint(size_of::<Parts>()) + parts.log.heap_bytes() + parts.group_bytes;
        self.0.as_deref().map_or(0, bytes)
    }

    /// An empty stream still has its last id and its groups.
    fn is_spent(&self) -> bool {
        false
    }

    fn encoding(&self) -> &'static str {
        "stream"
    }
}
