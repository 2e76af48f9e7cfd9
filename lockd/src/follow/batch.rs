//! Changes on their way from the log to lockd.

use anyhow::Result;
use cache_sdk::{Cache, Error};
use foldhash::HashSet;
use futures_util::future::try_join_all;
use tokio::sync::{Notify, mpsc};

use super::{
    database::Position,
    rule::{Cell, Rule},
};

/// Namespaces go by their places in the configuration.
pub enum Change {
    Key(usize, String),
    Tag(usize, String),
    Whole(usize),
    /// All that is before it has been passed on.
    Reached(Position),
}

/// Takes what a log's reader finds. It waits while lockd is behind.
pub struct Changes<'a> {
    pub rules: &'a [Rule],
    pub sender: mpsc::Sender<Change>,
    /// Asks for a new look at the tables' definitions.
    pub redefined: &'a Notify,
}

impl Changes<'_> {
    pub async fn send(&self, change: Change) {
        // The receiver lives as long as the reader.
        let _ = self.sender.send(change).await;
    }

    /// A row of a rule's table has come, gone or changed.
    pub async fn row(&self, rule: usize, old: Option<Vec<Cell>>, new: Option<Vec<Cell>>) {
        let (new, rule) = (new.filter(|new| Some(new) != old.as_ref()), &self.rules[rule]);
        for row in old.iter().chain(&new) {
            self.send_cell(rule, rule.key_of(row), Change::Key).await;
            for tag in rule.tags_of(row) {
                self.send_cell(rule, tag, Change::Tag).await;
            }
        }
    }

    async fn send_cell(&self, rule: &Rule, cell: Cell, change: fn(usize, String) -> Change) {
        match cell {
            Cell::Text(text) => self.send(change(rule.namespace, text)).await,
            Cell::Unknown => self.send(Change::Whole(rule.namespace)).await,
            Cell::Null => {}
        }
    }

    /// Any rows of a rule's table may have changed.
    pub async fn table(&self, rule: usize) {
        self.send(Change::Whole(self.rules[rule].namespace)).await;
    }
}

#[derive(Default)]
pub struct Part {
    pub keys: HashSet<String>,
    pub tags: HashSet<String>,
    pub is_whole: bool,
}

/// Changes that are sent together, each once.
pub struct Batch {
    /// One for each namespace.
    pub parts: Vec<Part>,
    pub reached: Option<Position>,
}

impl Batch {
    pub fn new(namespaces: usize, changes: impl IntoIterator<Item = Change>) -> Self {
        let (mut parts, mut reached): (Vec<_>, _) =
            ((0..namespaces).map(|_| Part::default()).collect(), None);
        for change in changes {
            match change {
                Change::Key(namespace, key) => _ = parts[namespace].keys.insert(key),
                Change::Tag(namespace, tag) => _ = parts[namespace].tags.insert(tag),
                Change::Whole(namespace) => parts[namespace].is_whole = true,
                Change::Reached(position) => reached = Some(position),
            }
        }
        Self { parts, reached }
    }

    pub fn into_changes(self) -> impl Iterator<Item = Change> {
        let parts = self.parts.into_iter().enumerate().flat_map(|(namespace, part)| {
            let keys = part.keys.into_iter().map(move |key| Change::Key(namespace, key));
            let tags = part.tags.into_iter().map(move |tag| Change::Tag(namespace, tag));
            keys.chain(tags).chain(part.is_whole.then_some(Change::Whole(namespace)))
        });
        parts.chain(self.reached.map(Change::Reached))
    }

    /// Returns once lockd has acknowledged all of it.
    pub async fn send(&self, caches: &[Cache<Vec<u8>>]) -> Result<(), Error> {
        let parts = self.parts.iter().zip(caches).map(async |(part, cache)| match part {
            Part { is_whole: true, .. } => cache.invalidate_all().await,
            Part { keys, tags, .. } if keys.is_empty() && tags.is_empty() => Ok(()),
            Part { keys, tags, .. } => {
                tokio::try_join!(cache.invalidate_many(keys), cache.invalidate_tags(tags)).map(drop)
            }
        });
        try_join_all(parts).await.map(drop)
    }
}
