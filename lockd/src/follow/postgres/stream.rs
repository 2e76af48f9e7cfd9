//! Reads the `pgoutput` stream, and tells the server how far it may forget.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Buf;
use foldhash::HashMap;
use pg_walstream::protocol::{
    ColumnInfo, LogicalReplicationMessage as Message, LogicalReplicationParser, TupleData,
};
use tokio::{sync::watch, time::timeout};

use super::{
    setup::{Spelling, Table},
    wire::{Reader, Writer},
};
use crate::follow::{
    batch::{Change, Changes},
    database::{End, Position, SILENCE_LIMIT},
    rule::Cell,
};

const CONFIRM_EVERY: Duration = Duration::from_secs(1);

/// A rule's fields in one relation, as the log has last described that.
struct Layout {
    rule: usize,
    /// The place of each, and whether the log has its old value.
    fields: Vec<Option<(usize, bool, Spelling)>>,
}

impl Layout {
    fn new(rule: usize, table: &Table, columns: &[ColumnInfo], changes: &Changes<'_>) -> Self {
        let places = changes.rules[rule].places(columns.iter().map(|column| &*column.name));
        let fields = places.into_iter().zip(&table.fields);
        Self {
            rule,
            fields: fields
                .map(|(at, (_, spelling))| at.map(|at| (at, columns[at].is_key(), *spelling)))
                .collect(),
        }
    }

    /// A long value that an update has left alone is only in the old row.
    fn cells(&self, row: &TupleData, old: Option<&TupleData>, is_old: bool) -> Vec<Cell> {
        let cell = |field: &Option<(usize, bool, Spelling)>| {
            let (place, is_identity, spelling) =
                field.filter(|(_, is_identity, _)| *is_identity || !is_old)?;
            let value = row.get_column(place).filter(|value| !value.is_unchanged());
            let value = value.or(old.filter(|_| is_identity).and_then(|old| old.get_column(place)))?;
            Some(spelling.spell(value.as_str().as_deref().filter(|_| !value.is_null())))
        };
        self.fields.iter().map(|field| cell(field).unwrap_or(Cell::Unknown)).collect()
    }
}

pub async fn read(mut reader: Reader, tables: &[Table], changes: &Changes<'_>) -> Result<End> {
    let (mut parser, mut is_in_transaction) = (LogicalReplicationParser::with_protocol_version(1), false);
    let mut layouts = HashMap::<u32, Vec<Layout>>::default();
    let reach = async |offset| changes.send(Change::Reached(Position { offset, stamp: 0 })).await;
    loop {
        let mut data = timeout(SILENCE_LIMIT, reader.copy_data()).await.context("it has fallen silent")??;
        let (tag, offset) = (data.try_get_u8()?, data.try_get_u64()?);
        if tag != b'w' {
            // A keepalive is all that tells of other tables' transactions.
            if !is_in_transaction {
                reach(offset).await;
            }
            continue;
        }
        // The end of the log, and the server's clock.
        data.try_get_u128()?;
        let message = parser.parse_wal_message_bytes(data)?.message;
        let of = |relation| layouts.get(relation).into_iter().flatten();
        match &message {
            Message::Begin { .. } => is_in_transaction = true,
            Message::Commit { end_lsn, .. } => {
                is_in_transaction = false;
                reach(*end_lsn).await;
            }
            Message::Relation { relation_id, columns, .. } => {
                let rules =
                    tables.iter().enumerate().filter(|(_, table)| table.members.contains(relation_id));
                let rules = rules.map(|(rule, table)| Layout::new(rule, table, columns, changes));
                layouts.insert(*relation_id, rules.collect());
                changes.redefined.notify_one();
            }
            Message::Insert { relation_id, tuple } => {
                for layout in of(relation_id) {
                    changes.row(layout.rule, None, Some(layout.cells(tuple, None, false))).await;
                }
            }
            Message::Update { relation_id, old_tuple, new_tuple, .. } => {
                for layout in of(relation_id) {
                    // There is no old row if its identity has not changed.
                    let old = layout.cells(old_tuple.as_ref().unwrap_or(new_tuple), None, true);
                    changes
                        .row(layout.rule, Some(old), Some(layout.cells(new_tuple, old_tuple.as_ref(), false)))
                        .await;
                }
            }
            Message::Delete { relation_id, old_tuple, .. } => {
                for layout in of(relation_id) {
                    changes.row(layout.rule, Some(layout.cells(old_tuple, None, true)), None).await;
                }
            }
            Message::Truncate { relation_ids, .. } => {
                for layout in relation_ids.iter().flat_map(of) {
                    changes.table(layout.rule).await;
                }
            }
            _ => {}
        }
    }
}

/// It goes on while the reader waits for lockd, or the server would take the follower for dead.
pub async fn confirm(mut writer: Writer, mut saved: watch::Receiver<Position>) -> Result<End> {
    loop {
        let offset = saved.borrow_and_update().offset.to_be_bytes();
        // Written, flushed and applied; no clock; and a keepalive is wanted.
        writer.copy_data(&[b"r", &offset[..], &offset, &offset, &[0; 8], &[1]].concat()).await?;
        let _ = timeout(CONFIRM_EVERY, saved.changed()).await;
    }
}
