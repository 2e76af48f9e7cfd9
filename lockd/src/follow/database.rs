//! What the follower needs of a database.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    Config,
    batch::Changes,
    rule::{Cell, Rule},
    source::Source,
};

pub const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// A log that says nothing for this long, although it has been asked for heartbeats, is opened anew.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(60);

/// Only an operator can mend it, and the text says how.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongSetUp(pub String);

/// Fails with a [`WrongSetUp`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($text:tt)*) => {
        anyhow::ensure!($condition, $crate::follow::database::WrongSetUp(format!($($text)*)))
    };
}
pub(super) use require;

/// A place in the log, between two changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// It only grows.
    pub offset: u64,
    /// Tells this log from a later one with the same offsets, where the origin does not.
    pub stamp: u32,
}

/// Why a new session is to begin at once.
pub enum End {
    Redefined,
    LogIsGone,
}

/// The database as it is now.
pub struct Description<T> {
    /// A position means something only under the same origin.
    pub origin: String,
    /// For each rule, a text that changes whenever the table may have changed without a row in the log.
    pub definitions: Vec<String>,
    /// One for each rule.
    pub tables: Vec<T>,
}

pub trait Database: Sized {
    /// What it takes to read the rows of a rule's table.
    type Table;
    type Log;

    async fn connect(source: &Source) -> Result<Self>;

    /// Finds every fault of the set-up, and disturbs no active follower.
    async fn check(config: &Config) -> Result<()>;

    async fn describe(&mut self, config: &Config) -> Result<Description<Self::Table>>;

    /// The offset that the log has reached.
    async fn end_of_log(&mut self) -> Result<u64>;

    /// Opens the log at `from`, unless it is gone from there.
    async fn resume(&mut self, config: &Config, from: Position) -> Result<Option<Self::Log>>;

    /// Opens the log at its end.
    async fn begin(&mut self, config: &Config) -> Result<(Self::Log, Position)>;

    /// Passes the log on. The database may forget what is before the position in `saved`.
    async fn read(
        log: Self::Log,
        tables: &[Self::Table],
        changes: &Changes<'_>,
        saved: watch::Receiver<Position>,
    ) -> Result<End>;

    async fn count(&mut self, table: &Self::Table) -> Result<u64>;

    /// Gives the fields of every row of a rule's table, without keeping them all.
    async fn scan(
        &mut self,
        table: &Self::Table,
        each: impl AsyncFnMut(Vec<Cell>) -> Result<()>,
    ) -> Result<()>;
}

/// Where a rule's fields are among its table's columns.
pub fn places(rule: &Rule, columns: &[&str]) -> Result<Vec<usize>> {
    let found = rule.fields.iter().zip(rule.places(columns.iter().copied())).map(|(field, place)| {
        let (table, column, all) = (&rule.table, &field.column, columns.join(", "));
        let fault = || format!("the table {table} has no column {column}; name one of {all}");
        place.ok_or_else(|| WrongSetUp(fault()).into())
    });
    found.collect()
}

/// Why a column cannot be in a key or a tag.
pub fn unspellable(rule: &Rule, field: usize, kind: &str, is_binary: bool) -> anyhow::Error {
    let (table, column) = (&rule.table, &rule.fields[field].column);
    let advice = match (is_binary, rule.fields[field].is_hex) {
        (true, _) => format!("write {{{column}:hex}}"),
        (false, true) => "only a binary column can be written as hex".into(),
        _ => "applications do not agree on how to spell that. Use integers, decimals, text, UUIDs, dates or enums".into(),
    };
    WrongSetUp(format!("the column {column} of {table} is of type {kind}; {advice}")).into()
}
