//! Reads the binlog's events.

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use mysql_async::{BinlogStream, BinlogStreamRequest, prelude::Queryable};
use mysql_common::binlog::events::{Event, EventData, RowsEventData, TableMapEvent};
use tokio::time::timeout;

use super::{
    MySql, REPLICATION, code_of, lacking, locate,
    rows::{Image, Rows},
    setup::{Parent, Table},
    statements::Statement,
};
use crate::follow::{
    Config,
    batch::{Change, Changes},
    database::{Database, End, Position, SILENCE_LIMIT},
    rule::Cell,
};

/// The server cannot read its log from there.
const UNREADABLE: u16 = 1236;
/// A statement that has loaded a file, an incident, and MariaDB's compressed statements and rows.
const OPAQUE_EVENTS: [u8; 9] = [18, 26, 165, 166, 167, 168, 169, 170, 171];
const FORMAT_DESCRIPTION: u8 = 15;
/// These always lie between transactions: a heartbeat, MySQL's four about GTIDs, and MariaDB's checkpoint and two
/// about GTIDs. Only they tell that a compressed transaction has ended, since the events in one have no position.
const BOUNDARIES: [u8; 8] = [27, 33, 34, 35, 42, 161, 162, 163];

pub struct Log {
    stream: BinlogStream,
    pub position: Position,
}

impl Log {
    /// Gives none if the server no longer has that offset.
    pub async fn open(config: &Config, base: &str, offset: u64) -> Result<Option<Self>> {
        let mut database = MySql::connect(&config.source).await?;
        // Two heartbeats a second, MariaDB's own events as they are, and patience while lockd is behind.
        let sql = "SET @master_heartbeat_period = 500000000, @mariadb_slave_capability = 4, net_write_timeout = 600";
        database.connection.query_drop(sql).await?;
        let file = format!("{base}.{:06}", offset >> 32);
        // The server drops a replica when another comes with its id.
        let request = BinlogStreamRequest::new(fastrand::u32(1 << 31..)).with_filename(file.as_bytes());
        let MySql { connection, account, .. } = database;
        let opening = async {
            let mut stream = connection.get_binlog_stream(request.with_pos((offset as u32).into())).await?;
            while let Some(event) = stream.try_next().await? {
                if event.header().event_type_raw() == FORMAT_DESCRIPTION {
                    return Ok(Some(Self {
                        stream,
                        position: Position { offset, stamp: event.header().timestamp() },
                    }));
                }
            }
            Ok(None)
        };
        match timeout(SILENCE_LIMIT, opening).await.context("the binlog does not open")? {
            Err(cause) if code_of(&cause) == UNREADABLE => Ok(None),
            Err(cause) => Err(lacking(&account, REPLICATION, cause)),
            Ok(log) => log.context("the server has ended the binlog").map(Some),
        }
    }

    pub async fn read(mut self, tables: &[Table], changes: &Changes<'_>) -> Result<End> {
        loop {
            let event =
                match timeout(SILENCE_LIMIT, self.stream.try_next()).await.context("it has fallen silent")? {
                    Err(cause) if code_of(&cause) == UNREADABLE => return Ok(End::LogIsGone),
                    event => event?.context("the server has ended it")?,
                };
            if self.handle(&event, tables, changes).await? && event.header().log_pos() != 0 {
                let end = self.position.offset & !u64::from(u32::MAX) | u64::from(event.header().log_pos());
                self.position.offset = self.position.offset.max(end);
                changes.send(Change::Reached(self.position)).await;
            }
        }
    }

    /// Says whether the log can be read on from the event's end, which it cannot after a table map.
    async fn handle(&mut self, event: &Event, tables: &[Table], changes: &Changes<'_>) -> Result<bool> {
        let kind = event.header().event_type_raw();
        if OPAQUE_EVENTS.contains(&kind) {
            for rule in 0..tables.len() {
                changes.table(rule).await;
            }
            return Ok(false);
        } else if BOUNDARIES.contains(&kind) {
            return Ok(true);
        }
        match event.read_data()? {
            Some(EventData::RowsEvent(rows)) => {
                let map = self.stream.get_tme(rows.table_id()).context("some rows have no table map")?;
                for (rule, table) in tables.iter().enumerate() {
                    pass_on(rule, table, &rows, map, changes).await;
                }
            }
            Some(EventData::QueryEvent(query)) => {
                let statement = Statement::new(&query.query(), &query.schema());
                for (rule, table) in tables.iter().enumerate() {
                    if statement.as_ref().is_some_and(|statement| statement.may_change(&table.name)) {
                        changes.table(rule).await;
                        changes.redefined.notify_one();
                    }
                }
                return Ok(true);
            }
            // The position is not told until the next file has given its stamp.
            Some(EventData::RotateEvent(next)) => {
                self.position.offset = locate(&next.name(), next.position())?.1
            }
            Some(EventData::FormatDescriptionEvent(_)) => {
                self.position.stamp = event.header().timestamp();
                return Ok(true);
            }
            Some(EventData::XidEvent(_)) => return Ok(true),
            _ => {}
        }
        Ok(false)
    }
}

async fn pass_on(
    rule: usize,
    table: &Table,
    event: &RowsEventData<'_>,
    map: &TableMapEvent<'_>,
    changes: &Changes<'_>,
) {
    let (database, name) = (map.database_name(), map.table_name());
    if table.parents.iter().any(|parent| parent.name.is(&database, &name) && is_cascade(parent, event, map)) {
        return changes.table(rule).await;
    } else if !table.name.is(&database, &name) {
        return;
    }
    let chosen = table.fields.iter().map(|field| (field.place, field.spelling.is_unsigned())).collect();
    let unreadable = async || {
        table.warning.call_once(|| {
            tracing::warn!(table = %table.name, "its rows cannot be read in the log, so each invalidates its namespace");
        });
        changes.table(rule).await;
    };
    let Some(rows) = Rows::new(event, map, chosen) else { return unreadable().await };
    let spell = |image: Image| {
        let cells = table.fields.iter().zip(image);
        cells
            .map(|(field, value)| value.map_or(Cell::Unknown, |value| field.spelling.of_log(value)))
            .collect()
    };
    for row in rows {
        let Ok((old, mut new)) = row else { return unreadable().await };
        // What a new image lacks has not changed.
        if let (Some(old), Some(new)) = (&old, &mut new) {
            new.iter_mut()
                .zip(old)
                .filter(|(new, _)| new.is_none())
                .for_each(|(new, old)| new.clone_from(old));
        }
        changes.row(rule, old.map(spell), new.map(spell)).await;
    }
}

fn is_cascade(parent: &Parent, event: &RowsEventData<'_>, map: &TableMapEvent<'_>) -> bool {
    match (event.columns_before_image(), event.columns_after_image()) {
        (None, _) => false,
        (_, None) => parent.by_delete,
        _ if parent.by_update.is_empty() => false,
        _ => Rows::new(event, map, parent.by_update.iter().map(|place| (*place, false)).collect())
            .is_none_or(|mut rows| rows.any(|row| !row.is_ok_and(|(old, new)| old == new))),
    }
}
