//! The row binlog of MySQL and MariaDB. An offset is a file's number and a place in it, and its stamp is when that
//! file was begun.

mod rows;
mod setup;
mod spelling;
mod statements;
mod stream;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use mysql_async::{Conn, DriverError, OptsBuilder, Row, SslOpts, prelude::Queryable};
use tokio::{sync::watch, time::timeout};

use self::{setup::Table, stream::Log};
use super::{
    Config, WrongSetUp,
    batch::Changes,
    database::{CONNECT_LIMIT, Database, Description, End, Position, require},
    rule::Cell,
    source::Source,
};

/// A paused follower's scan lets go of its table after `net_write_timeout`. A primary key that MySQL has generated
/// is in the log, so it must be among a table's columns.
const SETTINGS: &str = "SET NAMES utf8mb4, sql_mode = '', sql_quote_show_create = 1, autocommit = 1, \
    net_write_timeout = 10 /*!80030 , show_gipk_in_create_table_and_information_schema = 1 */";
/// A login, a database, a table or a privilege is refused.
const DENIED: [u16; 5] = [1044, 1045, 1142, 1227, 1698];
/// The password is wrong or has expired, or the account is locked.
const WRONG_LOGIN: [u16; 4] = [1045, 1698, 1862, 3118];
const TLS_REQUIRED: u16 = 3159;
const PLUGIN_NOT_LOADED: u16 = 1524;
const NO_DATABASE: u16 = 1049;
const BAD_SYNTAX: u16 = 1064;
const REPLICATION: &str = "REPLICATION SLAVE, REPLICATION CLIENT ON *.*";

pub struct MySql {
    pub connection: Conn,
    /// The user, as `GRANT` takes it.
    account: String,
    /// MySQL 8.4 knows it only by its new name, and MariaDB only by its old one.
    show_status: &'static str,
}

fn code_of(error: &mysql_async::Error) -> u16 {
    if let mysql_async::Error::Server(error) = error { error.code } else { 0 }
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// `binlog.000012` and 4 give `binlog` and 12 << 32 | 4.
fn locate(file: &str, place: u64) -> Result<(&str, u64)> {
    let parts = file.rsplit_once('.').and_then(|(base, number)| Some((base, number.parse::<u32>().ok()?)));
    let (base, number) = parts.with_context(|| format!("the binlog {file:?} has no number"))?;
    Ok((base, u64::from(number) << 32 | place.min(u32::MAX.into())))
}

fn lacking(account: &str, privilege: &str, cause: mysql_async::Error) -> anyhow::Error {
    match DENIED.contains(&code_of(&cause)) {
        true => WrongSetUp(format!("a privilege is missing; run GRANT {privilege} TO {account};")).into(),
        false => cause.into(),
    }
}

/// Why no connection was made.
fn refused(source: &Source, cause: mysql_async::Error) -> anyhow::Error {
    let is_unknown_plugin =
        matches!(cause, mysql_async::Error::Driver(DriverError::UnknownAuthPlugin { .. }));
    let advice = match code_of(&cause) {
        // MySQL asks an unknown user for any plugin at random.
        code if code == PLUGIN_NOT_LOADED || is_unknown_plugin => {
            "check `source`: the user must exist, with caching_sha2_password or mysql_native_password".into()
        }
        code if WRONG_LOGIN.contains(&code) => "check `source`".into(),
        code if DENIED.contains(&code) || code == NO_DATABASE => {
            let (database, user) = (quoted(&source.database), quoted(&source.user));
            format!("check `source`, or run GRANT SELECT ON {database}.* TO {user};")
        }
        TLS_REQUIRED => "add ?sslmode=verify-full to `source`".into(),
        _ => return source.unreachable(&cause),
    };
    WrongSetUp(format!("{cause}; {advice}")).into()
}

impl MySql {
    /// The base name of the log's files, its end, and the databases that are alone in it or left out of it.
    async fn status(&mut self) -> Result<(String, u64, [String; 2])> {
        let status = match self.connection.query_first::<Row, _>(self.show_status).await {
            Err(cause) if code_of(&cause) == BAD_SYNTAX => {
                self.show_status = "SHOW MASTER STATUS";
                self.connection.query_first(self.show_status).await
            }
            status => status,
        };
        let status = status.map_err(|cause| lacking(&self.account, REPLICATION, cause))?;
        let text = |column: usize| status.as_ref().and_then(|row| row.get_opt::<String, _>(column)?.ok());
        let [file, place, only, without] = [0, 1, 2, 3].map(|column| text(column).unwrap_or_default());
        require!(
            !file.is_empty(),
            "there is no binlog; add log_bin to the [mysqld] section of my.cnf, and restart"
        );
        let (base, offset) = locate(&file, place.parse()?)?;
        Ok((base.into(), offset, [only, without]))
    }
}

impl Database for MySql {
    type Table = Table;
    type Log = Log;

    async fn connect(source: &Source) -> Result<Self> {
        let roots = source.ca_file.iter().map(|path| path.clone().into()).collect();
        let tls =
            SslOpts::default().with_root_certs(roots).with_disable_built_in_roots(source.ca_file.is_some());
        let options = OptsBuilder::default()
            .ip_or_hostname(&source.host)
            .tcp_port(source.port)
            .prefer_socket(false)
            .user(Some(&source.user))
            .pass(Some(&source.password))
            .db_name(Some(&source.database))
            .ssl_opts(source.has_tls.then_some(tls))
            .max_allowed_packet(Some(1 << 30))
            .init(vec![SETTINGS]);
        let connecting = timeout(CONNECT_LIMIT, Conn::new(options)).await;
        let mut connection =
            connecting.map_err(|late| source.unreachable(&late))?.map_err(|cause| refused(source, cause))?;
        let account: String = connection.query_first("SELECT CURRENT_USER()").await?.unwrap_or_default();
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let account = format!("{}@{}", quoted(user), quoted(host));
        Ok(Self { connection, account, show_status: "SHOW BINARY LOG STATUS" })
    }

    async fn check(config: &Config) -> Result<()> {
        let mut database = Self::connect(&config.source).await?;
        database.describe(config).await?;
        database.begin(config).await.map(drop)
    }

    async fn describe(&mut self, config: &Config) -> Result<Description<Table>> {
        setup::describe(self, config).await
    }

    async fn end_of_log(&mut self) -> Result<u64> {
        Ok(self.status().await?.1)
    }

    async fn resume(&mut self, config: &Config, from: Position) -> Result<Option<Log>> {
        let (base, end, _) = self.status().await?;
        if from.offset > end {
            return Ok(None);
        }
        Ok(Log::open(config, &base, from.offset).await?.filter(|log| log.position == from))
    }

    async fn begin(&mut self, config: &Config) -> Result<(Log, Position)> {
        let (base, end, _) = self.status().await?;
        let log =
            Log::open(config, &base, end).await?.context("the binlog cannot be read from its own end")?;
        let start = log.position;
        Ok((log, start))
    }

    async fn read(
        log: Log,
        tables: &[Table],
        changes: &Changes<'_>,
        _: watch::Receiver<Position>,
    ) -> Result<End> {
        log.read(tables, changes).await
    }

    async fn count(&mut self, table: &Table) -> Result<u64> {
        let count = self.connection.query_first(format!("SELECT count(*) FROM {}", table.name)).await?;
        Ok(count.unwrap_or_default())
    }

    async fn scan(
        &mut self,
        Table { name, fields, .. }: &Table,
        mut each: impl AsyncFnMut(Vec<Cell>) -> Result<()>,
    ) -> Result<()> {
        let columns: Vec<_> = fields.iter().map(|field| quoted(&field.column)).chain(["0".into()]).collect();
        let mut rows = self
            .connection
            .query_stream::<Row, _>(format!("SELECT {} FROM {name}", columns.join(", ")))
            .await?;
        while let Some(row) = rows.try_next().await? {
            let cells = fields.iter().zip(row.unwrap()).map(|(field, value)| field.spelling.of_query(value));
            each(cells.collect()).await?;
        }
        Ok(())
    }
}
