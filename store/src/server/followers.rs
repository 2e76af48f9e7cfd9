//! Who follows each name: the watchers of a key, or the subscribers of a channel.

use std::collections::BTreeMap;

use ahash::HashMap;

use super::ClientKey;

/// Each name's followers are kept in the order of a number that they bring.
#[derive(Default)]
pub struct Followers(HashMap<Box<[u8]>, BTreeMap<i64, ClientKey>>);

impl Followers {
    pub fn for_each_of(databases: usize) -> Vec<Self> {
        std::iter::repeat_with(Self::default).take(databases).collect()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, name: &[u8], order: i64, client: ClientKey) {
        self.0.entry(name.into()).or_default().insert(order, client);
    }

    pub fn remove(&mut self, name: &[u8], order: i64) {
        if self
            .0
            .get_mut(name)
            .is_some_and(|followers| followers.remove(&order).is_some() && followers.is_empty())
        {
            self.0.remove(name);
        }
    }

    pub fn count(&self, name: &[u8]) -> usize {
        self.0.get(name).map_or(0, BTreeMap::len)
    }

    pub fn of(&self, name: &[u8]) -> impl Iterator<Item = ClientKey> + use<'_> {
        self.0.get(name).into_iter().flat_map(|followers| followers.values().copied())
    }

    /// The first follower from `order` on.
    pub fn next(&self, name: &[u8], order: i64) -> Option<(i64, ClientKey)> {
        self.0.get(name)?.range(order..).next().map(|(&order, &client)| (order, client))
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.0.keys().map(|name| &**name)
    }
}
