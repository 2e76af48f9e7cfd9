//! PostgreSQL's logical replication, through a slot and a publication that are both called `lockd_NAME`.

mod setup;
mod stream;
mod wire;

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use self::{
    setup::Table,
    wire::{Connection, ServerError},
};
use super::{
    Config,
    batch::Changes,
    database::{Database, Description, End, Position, require},
    rule::Cell,
    source::Source,
};

const DATA_EXCEPTION: &str = "22";

pub struct Postgres(pub Connection);

fn own_name(config: &Config) -> String {
    format!("lockd_{}", config.name)
}

impl Postgres {
    /// The offset up to which the slot has been told to forget, if it is there and whole.
    async fn slot(&mut self, config: &Config) -> Result<Option<u64>> {
        let name = own_name(config);
        let sql = format!(
            "SELECT confirmed_flush_lsn - '0/0', active, database = current_database() AND plugin = 'pgoutput', \
                    restart_lsn IS NULL \
             FROM pg_replication_slots WHERE slot_name = '{name}'"
        );
        let Some([offset, is_active, is_ours, is_lost]) = self.0.rows(&sql).await?.pop() else {
            return Ok(None);
        };
        require!(is_ours == "t", "the slot {name} has another use; set another `name`");
        ensure!(
            is_active != "t",
            "the slot {name} is in use. If a follower of other tables has it, set another `name`"
        );
        Ok(offset.parse().ok().filter(|_| is_lost != "t"))
    }

    async fn open_log(config: &Config, Position { offset, .. }: Position) -> Result<Connection> {
        let (name, mut log) = (own_name(config), Connection::open(&config.source, true).await?);
        let (high, low) = (offset >> 32, offset as u32);
        let options = format!("proto_version '1', publication_names '{name}'");
        log.start_replication(&format!("START_REPLICATION SLOT {name} LOGICAL {high:X}/{low:X} ({options})"))
            .await?;
        Ok(log)
    }
}

impl Database for Postgres {
    type Table = Table;
    type Log = Connection;

    async fn connect(source: &Source) -> Result<Self> {
        Connection::open(source, false).await.map(Self)
    }

    async fn check(config: &Config) -> Result<()> {
        let describe = async || Self::connect(&config.source).await?.describe(config).await;
        match describe().await {
            // Another follower has made the publication at the same moment.
            Err(cause) if matches!(ServerError::code_of(&cause), "23505" | "42710") => describe().await?,
            described => described?,
        };
        Connection::open(&config.source, true).await.map(drop)
    }

    async fn describe(&mut self, config: &Config) -> Result<Description<Table>> {
        setup::describe(&mut self.0, config).await
    }

    async fn end_of_log(&mut self) -> Result<u64> {
        let [offset] = self.0.row("SELECT pg_current_wal_flush_lsn() - '0/0'").await?;
        Ok(offset.parse()?)
    }

    /// The bookmark is written before the slot moves, so a slot that is ahead of it was moved or made by another.
    async fn resume(&mut self, config: &Config, from: Position) -> Result<Option<Connection>> {
        let kept = self.slot(config).await?.unwrap_or(u64::MAX)..=self.end_of_log().await?;
        if kept.contains(&from.offset) { Self::open_log(config, from).await.map(Some) } else { Ok(None) }
    }

    async fn begin(&mut self, config: &Config) -> Result<(Connection, Position)> {
        self.slot(config).await?;
        let name = own_name(config);
        let sql = format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{name}'"
        );
        self.0.rows::<0>(&sql).await?;
        tracing::info!(slot = name, "making the slot, which waits for the transactions under way");
        let sql = format!("SELECT lsn - '0/0' FROM pg_create_logical_replication_slot('{name}', 'pgoutput')");
        let [offset] = self.0.row(&sql).await.context("cannot make the slot")?;
        let start = Position { offset: offset.parse()?, stamp: 0 };
        Ok((Self::open_log(config, start).await?, start))
    }

    async fn read(
        log: Connection,
        tables: &[Table],
        changes: &Changes<'_>,
        saved: watch::Receiver<Position>,
    ) -> Result<End> {
        let end = tokio::select! {
            end = stream::read(log.reader, tables, changes) => end,
            end = stream::confirm(log.writer, saved) => end,
        };
        match end {
            // A value that the server cannot send, as one that is not in its encoding, would stop every later try.
            Err(cause) if ServerError::code_of(&cause).starts_with(DATA_EXCEPTION) => {
                tracing::warn!("the rest of the log is skipped: {cause}");
                Ok(End::LogIsGone)
            }
            end => end,
        }
    }

    async fn count(&mut self, table: &Table) -> Result<u64> {
        let [count] = self.0.row(&format!("SELECT count(*) FROM {}", table.name)).await?;
        Ok(count.parse()?)
    }

    async fn scan(
        &mut self,
        Table { name, fields, .. }: &Table,
        mut each: impl AsyncFnMut(Vec<Cell>) -> Result<()>,
    ) -> Result<()> {
        let columns: Vec<_> = fields.iter().map(|(column, _)| &**column).collect();
        self.0.query(&format!("SELECT {} FROM {name}", columns.join(", "))).await?;
        while let Some(row) = self.0.next_row().await? {
            let cells = row.iter().zip(fields).map(|(value, (_, spelling))| spelling.spell(value.as_deref()));
            each(cells.collect()).await?;
        }
        Ok(())
    }
}
