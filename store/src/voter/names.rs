//! The names that one lease is for.

use std::{iter, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Name;

/// One name or more, in order and each once. A voter takes all of them or none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    first: Name,
    more: Option<Arc<Vec<Name>>>,
}

impl Names {
    /// The same names in any order give the same result.
    pub fn new(name: Name, mut more: Vec<Name>) -> Self {
        if more.is_empty() {
            return name.into();
        }
        more.push(name);
        more.sort_unstable();
        more.dedup();
        Self { first: more.remove(0), more: (!more.is_empty()).then(|| Arc::new(more)) }
    }

    /// The least of them, by which a waiter is known.
    pub fn first(&self) -> &Name {
        &self.first
    }

    /// All but the first.
    pub fn more(&self) -> &[Name] {
        self.more.as_deref().map_or(&[], Vec::as_slice)
    }

    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = &Name> {
        iter::once(&self.first).chain(self.more())
    }
}

impl From<Name> for Names {
    fn from(first: Name) -> Self {
        Self { first, more: None }
    }
}

impl Serialize for Names {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.first, self.more()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <(Name, Vec<Name>)>::deserialize(deserializer).map(|(first, more)| Self::new(first, more))
    }
}
