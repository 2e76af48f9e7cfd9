//! How far the log has been followed. It is kept in lockd's store, so it is lost only together with the cache.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Follower, database::Position};

const VERSION: u32 = 1;

/// As JSON. One that cannot be read counts as none, which costs a cold cache.
#[derive(Serialize, Deserialize)]
pub struct Bookmark {
    version: u32,
    pub origin: String,
    pub position: Position,
    /// Digests of the rules that were followed, each with its table's definition.
    pub rules: Vec<String>,
    /// How many more keys the guard of each namespace has room for.
    #[serde(default)]
    pub room: BTreeMap<String, i64>,
}

impl Bookmark {
    pub fn new(origin: String, position: Position, rules: Vec<String>) -> Self {
        Self { version: VERSION, origin, position, rules, room: BTreeMap::new() }
    }
}

impl Follower {
    fn bookmark_key(&self) -> String {
        format!("lockd-follow/{}/{}", self.config.name, self.config.source)
    }

    pub(super) async fn read_bookmark(&self) -> Result<Option<Bookmark>> {
        let json = self.client.read_fenced(self.bookmark_key()).await?.unwrap_or_default();
        Ok(serde_json::from_slice(&json).ok().filter(|bookmark: &Bookmark| bookmark.version == VERSION))
    }

    /// It needs no token, and so works on any store.
    pub(super) async fn write_bookmark(&self, bookmark: &Bookmark) -> Result<()> {
        Ok(self.client.write_fenced(self.bookmark_key(), 0u64, serde_json::to_vec(bookmark)?).await?)
    }
}
