//! The names of the cache's keys in its store. The format's version is part of each.
//!
//! ```text
//! PREFIX 1:e:LENGTH:NAMESPACE:KEY   an entry, as `record` describes it
//! PREFIX 1:n:NAMESPACE              a stamp, as `stamps` describes it
//! PREFIX 1:t:LENGTH:NAMESPACE:TAG   a stamp
//! PREFIX 1:g:NAMESPACE              a guard, as `filter` describes it
//! PREFIX 1:p:NAMESPACE              when the next load may begin
//! PREFIX 1:f:KEY                    a fenced value
//! PREFIX 1:delayed                  a sorted set of invalidations, by when they are due
//! PREFIX 1:events                   the stream
//! PREFIX 1:id                       a random number that tells this cache from others
//! ```

use lockd_proto::v1::Place;

#[derive(Clone)]
pub struct Layout(String);

impl Layout {
    pub fn new(prefix: &str) -> Self {
        Self(format!("{prefix}1:"))
    }

    /// The word after the version, if it is a key of this cache.
    pub fn kind_of<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        key.strip_prefix(self.0.as_bytes())?.split(|&byte| byte == b':').next()
    }

    fn within(&self, kind: &str, namespace: &str, name: &str) -> String {
        [&self.0, kind, itoa::Buffer::new().format(namespace.len()), ":", namespace, ":", name].concat()
    }

    pub fn entry(&self, namespace: &str, key: &str) -> String {
        self.within("e:", namespace, key)
    }

    /// The empty tag stands for the whole namespace.
    pub fn stamp(&self, namespace: &str, tag: &str) -> String {
        if tag.is_empty() { [&self.0, "n:", namespace].concat() } else { self.within("t:", namespace, tag) }
    }

    pub fn guard(&self, namespace: &str) -> String {
        [&self.0, "g:", namespace].concat()
    }

    pub fn fenced(&self, key: &str) -> String {
        [&self.0, "f:", key].concat()
    }

    pub fn pace(&self, namespace: &str) -> String {
        [&self.0, "p:", namespace].concat()
    }

    pub fn delayed(&self) -> String {
        [&self.0, "delayed"].concat()
    }

    /// A key that holds nothing of use.
    pub fn probe(&self) -> String {
        [&self.0, "probe"].concat()
    }

    pub fn events(&self) -> String {
        [&self.0, "events"].concat()
    }

    pub fn id(&self) -> String {
        [&self.0, "id"].concat()
    }
}

/// The place of an item that has passed its check.
pub fn place_of(place: &Option<Place>) -> &Place {
    place.as_ref().expect("the item has been checked")
}
