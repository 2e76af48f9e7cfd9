//! Plain statements to either database, for tests and benchmarks.

use anyhow::Result;
use mysql_async::{Row, prelude::Queryable};

use super::{
    database::Database,
    mysql::MySql,
    postgres::Postgres,
    source::{Dialect, Source},
};

/// A connection to PostgreSQL, MySQL or MariaDB.
pub struct Sql(Connection);

enum Connection {
    Postgres(Postgres),
    MySql(MySql),
}

impl Sql {
    /// Takes a URL as the follower does.
    pub async fn connect(url: &str) -> Result<Self> {
        let source = Source::parse(url, None, None)?;
        Ok(Self(match source.dialect {
            Dialect::Postgres => Connection::Postgres(Postgres::connect(&source).await?),
            Dialect::MySql => Connection::MySql(MySql::connect(&source).await?),
        }))
    }

    /// The offset that the change log has reached.
    pub async fn end_of_log(&mut self) -> Result<u64> {
        match &mut self.0 {
            Connection::Postgres(database) => database.end_of_log().await,
            Connection::MySql(database) => database.end_of_log().await,
        }
    }

    /// Runs statements. If it is one query, this gives the first value of each row, as text.
    pub async fn run(&mut self, sql: &str) -> Result<Vec<String>> {
        match &mut self.0 {
            Connection::Postgres(database) => Ok(database.0.rows::<1>(sql).await?.concat()),
            Connection::MySql(database) => {
                let (mut results, mut values) = (database.connection.query_iter(sql).await?, Vec::new());
                while !results.is_empty() {
                    let first = |row: Row| row.get_opt(0).and_then(Result::ok).unwrap_or_default();
                    values.extend(results.map::<_, String>(first).await?);
                }
                // A later statement's error shows only now.
                results.drop_result().await?;
                Ok(values)
            }
        }
    }
}
