//! An ordered map from ids, in shared chunks: the pending entries of a group or of a consumer.

use std::{collections::VecDeque, sync::Arc};

use super::Id;

const CHUNK: usize = 128;

/// No chunk is empty.
#[derive(Clone)]
pub struct IdMap<V> {
    chunks: VecDeque<Arc<Vec<(Id, V)>>>,
    len: usize,
}

impl<V> Default for IdMap<V> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), len: 0 }
    }
}

impl<V: Clone> IdMap<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The chunk for an id, and its place there.
    fn locate(&self, id: Id) -> (usize, Result<usize, usize>) {
        let chunk = self.chunks.partition_point(|items| items[0].0 <= id).saturating_sub(1);
        (chunk, self.chunks.get(chunk).map_or(Err(0), |items| items.binary_search_by_key(&id, |item| item.0)))
    }

    pub fn get(&self, id: Id) -> Option<&V> {
        let (chunk, at) = self.locate(id);
        at.ok().map(|at| &self.chunks[chunk][at].1)
    }

    pub fn last(&self) -> Option<Id> {
        Some(self.chunks.back()?.last()?.0)
    }

    /// In order, from `start` on.
    pub fn from(&self, start: Id) -> impl Iterator<Item = (Id, &V)> {
        let (chunk, Ok(at) | Err(at)) = self.locate(start);
        self.chunks.range(chunk..).flat_map(|items| items.iter()).skip(at).map(|(id, value)| (*id, value))
    }

    /// Returns the value that it replaces.
    pub fn insert(&mut self, id: Id, value: V) -> Option<V> {
        match self.locate(id) {
            (chunk, Ok(at)) => {
                return Some(std::mem::replace(&mut Arc::make_mut(&mut self.chunks[chunk])[at].1, value));
            }
            (_, Err(_)) if self.chunks.is_empty() => self.chunks.push_back(Arc::new(vec![(id, value)])),
            // Ids mostly rise, and this leaves full chunks behind them.
            (chunk, Err(CHUNK)) if chunk + 1 == self.chunks.len() => {
                self.chunks.push_back(Arc::new(vec![(id, value)]));
            }
            (chunk, Err(at)) => {
                let items = Arc::make_mut(&mut self.chunks[chunk]);
                items.insert(at, (id, value));
                if items.len() > CHUNK {
                    let upper = items.split_off(CHUNK / 2);
                    items.shrink_to(CHUNK);
                    self.chunks.insert(chunk + 1, Arc::new(upper));
                }
            }
        }
        self.len += 1;
        None
    }

    pub fn remove(&mut self, id: Id) -> Option<V> {
        let (chunk, Ok(at)) = self.locate(id) else { return None };
        let items = Arc::make_mut(&mut self.chunks[chunk]);
        let (_, value) = items.remove(at);
        if items.is_empty() {
            self.chunks.remove(chunk);
        } else if items.len() * 8 < items.capacity() {
            items.shrink_to_fit();
        }
        self.len -= 1;
        Some(value)
    }
}
