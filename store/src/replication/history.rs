//! Which stream of writes a node's data comes from, and the latest of that stream.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::failover::Offset;
use crate::random::random_name;

/// An offset from a primary or a dump must be below this, so that the stream has room to go on.
pub const OFFSET_LIMIT: Offset = 1 << 62;

/// Two nodes with the same id and offset have the same data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub id: String,
    pub offset: Offset,
    /// The history that this one continues, and the offset at which they parted.
    pub previous: Option<(String, Offset)>,
}

impl History {
    pub fn new(offset: Offset) -> Self {
        Self { id: random_name(), offset, previous: None }
    }

    /// Goes on under another id. One under which nothing was written is of use to nobody, and is not kept.
    pub fn continue_as(&mut self, id: String) {
        if id != self.id {
            self.previous = Some((self.oldest_id().into(), self.offset)).filter(|(old, _)| *old != id);
            self.id = id;
        }
    }

    /// The id that most other nodes will know.
    pub fn oldest_id(&self) -> &str {
        self.previous.as_ref().filter(|(_, end)| *end == self.offset).map_or(&self.id, |(id, _)| id)
    }

    /// Whether a node at this place has a prefix of this history.
    pub fn includes(&self, id: &[u8], offset: Offset) -> bool {
        let previous = self.previous.as_ref().map(|(id, end)| (id, *end));
        previous
            .into_iter()
            .chain([(&self.id, self.offset)])
            .any(|(own, end)| own.as_bytes() == id && offset <= end)
    }
}

/// A ring with the end of the stream.
#[derive(Default)]
pub struct Backlog(VecDeque<u8>);

impl Backlog {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn push(&mut self, bytes: &[u8], size: usize) {
        let bytes = &bytes[bytes.len().saturating_sub(size)..];
        self.0.drain(..(self.0.len() + bytes.len()).saturating_sub(size));
        let len = self.0.len() + bytes.len();
        if len > self.0.capacity() {
            self.0.reserve_exact(len.saturating_mul(2).min(size) - self.0.len());
        }
        self.0.shrink_to(size);
        self.0.extend(bytes);
    }

    /// The last `count` bytes, if it has so many.
    pub fn last(&self, count: u64) -> Option<[&[u8]; 2]> {
        let (skipped, (front, back)) =
            (self.0.len().checked_sub(count.try_into().ok()?)?, self.0.as_slices());
        Some([&front[skipped.min(front.len())..], &back[skipped.saturating_sub(front.len())..]])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_has_the_end_of_the_stream_however_it_wraps() {
        let (mut backlog, mut stream, mut random) =
            (Backlog::default(), Vec::new(), fastrand::Rng::with_seed(1));
        for _ in 0..500 {
            let bytes: Vec<u8> = (0..random.usize(..130)).map(|_| random.u8(..)).collect();
            backlog.push(&bytes, 100);
            stream.extend(bytes);
            let count = random.usize(..110);
            let expected = (count <= stream.len().min(100)).then(|| stream[stream.len() - count..].to_vec());
            assert_eq!(backlog.last(count as u64).map(|parts| parts.concat()), expected);
        }
    }

    #[test]
    fn a_history_includes_its_predecessor_only_up_to_their_parting() {
        let mut history = History { id: "a".into(), offset: 10, previous: None };
        ["b", "c"].into_iter().for_each(|id| history.continue_as(id.into()));
        history.offset = 20;
        let places = [("a", 10), ("a", 11), ("c", 20), ("c", 21), ("d", 0)];
        assert_eq!(
            places.map(|(id, at)| history.includes(id.as_bytes(), at)),
            [true, false, true, false, false]
        );
    }
}
