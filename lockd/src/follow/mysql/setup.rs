//! Checks the server and the followed tables.

use std::{collections::BTreeMap, fmt, sync::Once};

use anyhow::{Context, Result};
use mysql_async::{Row, prelude::Queryable};

use super::{MySql, code_of, lacking, quoted, spelling::Spelling, statements::cascades};
use crate::follow::{
    Config, WrongSetUp,
    database::{Description, places, require, unspellable},
    rule::Rule,
};

const NO_TABLE: u16 = 1146;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub database: String,
    pub table: String,
}

impl Name {
    /// Some servers fold case.
    pub fn is(&self, database: &str, table: &str) -> bool {
        self.table.eq_ignore_ascii_case(table) && self.database.eq_ignore_ascii_case(database)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", quoted(&self.database), quoted(&self.table))
    }
}

pub struct Field {
    pub column: String,
    pub place: usize,
    pub spelling: Spelling,
}

/// A table whose changes cascade to a followed one. The log has no rows for a cascade.
#[derive(Debug)]
pub struct Parent {
    pub name: Name,
    pub by_delete: bool,
    /// The places of the columns whose change cascades.
    pub by_update: Vec<usize>,
}

/// The table of one rule.
pub struct Table {
    pub name: Name,
    pub fields: Vec<Field>,
    pub parents: Vec<Parent>,
    /// Of rows that cannot be read.
    pub warning: Once,
}

/// A column's name, kind, full kind and character set.
type Column = (String, String, String, Option<String>);

pub async fn describe(database: &mut MySql, config: &Config) -> Result<Description<Table>> {
    let (base, _, [only, without]) = database.status().await?;
    let origin = format!("{}/{base}", check_server(database).await?);
    let (mut tables, mut definitions) = (Vec::new(), Vec::new());
    for rule in &config.rules {
        let (table, definition) = check_table(database, rule, &config.source.database).await?;
        let is_in = |list: &str| list.split(',').any(|listed| listed == table.name.database);
        require!(
            !is_in(&without) && (only.is_empty() || is_in(&only)),
            "the binlog leaves {} out; remove binlog_do_db and binlog_ignore_db from my.cnf, and restart",
            table.name
        );
        tables.push(table);
        definitions.push(definition);
    }
    Ok(Description { origin, definitions, tables })
}

/// Gives what tells this server from one that has replaced it.
async fn check_server(database: &mut MySql) -> Result<String> {
    const WANTED: [(&str, &str); 3] =
        [("binlog_format", "ROW"), ("binlog_row_image", "FULL"), ("log_bin_compress", "OFF")];
    let names = WANTED.map(|(name, _)| format!("'{name}'")).join(", ");
    let sql = format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names}, 'server_id', 'server_uuid')");
    let variables: BTreeMap<String, String> = database.connection.query(sql).await?.into_iter().collect();
    for (name, wanted) in WANTED {
        let value = variables.get(name).map_or(wanted, String::as_str);
        require!(
            value == wanted,
            "{name} is {value}; run SET GLOBAL {name} = '{wanted}'; and set it in my.cnf too"
        );
    }
    Ok(variables.get("server_uuid").or(variables.get("server_id")).cloned().unwrap_or_default())
}

impl MySql {
    /// The statement that made a table, and its columns.
    async fn definition(&mut self, name: &Name) -> Result<(String, Vec<Column>)> {
        let created = match self.connection.query_first::<Row, _>(format!("SHOW CREATE TABLE {name}")).await {
            Err(cause) if code_of(&cause) == NO_TABLE => {
                let fault =
                    format!("there is no table {name}; create it, or write its name as DATABASE.TABLE");
                return Err(WrongSetUp(fault).into());
            }
            created => {
                created.map_err(|cause| lacking(&self.account, &format!("SELECT ON {name}"), cause))?
            }
        };
        // A view's answer has more columns.
        let created = created.filter(|row| row.len() == 2).and_then(|row| row.get_opt::<Vec<u8>, _>(1)?.ok());
        let created = created.with_context(|| {
            WrongSetUp(format!("{name} is not a table; follow the tables that it is made from"))
        })?;
        let sql = "SELECT column_name, data_type, column_type, character_set_name FROM information_schema.columns \
                   WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
        let columns = self.connection.exec(sql, (&name.database, &name.table)).await?;
        Ok((String::from_utf8_lossy(&created).into_owned(), columns))
    }
}

async fn check_table(database: &mut MySql, rule: &Rule, usual: &str) -> Result<(Table, String)> {
    let (schema, table) = rule.table.split_once('.').unwrap_or((usual, &rule.table));
    let name = Name { database: schema.into(), table: table.into() };
    let ((created, columns), mut fields) = (database.definition(&name).await?, Vec::new());
    let places = places(rule, &columns.iter().map(|(name, ..)| &**name).collect::<Vec<_>>())?;
    for (field, place) in places.into_iter().enumerate() {
        let (column, kind, full_kind, charset) = &columns[place];
        let charset = charset.as_deref().unwrap_or_default();
        let spelling =
            Spelling::new(kind, full_kind, charset, rule.fields[field].is_hex).map_err(|is_binary| {
                if charset.is_empty() || kind == "set" || rule.fields[field].is_hex {
                    return unspellable(rule, field, full_kind, is_binary);
                }
                let mend = format!("ALTER TABLE {name} CONVERT TO CHARACTER SET utf8mb4;");
                WrongSetUp(format!("the column {column} of {name} is in {charset}; run {mend}")).into()
            })?;
        fields.push(Field { column: column.clone(), place, spelling });
    }

    let (mut parents, mut unread) = (Vec::new(), cascades(&created, schema));
    let mut read = vec![name.clone()];
    while let Some(cascade) = unread.pop() {
        let (created, columns) = database.definition(&cascade.parent).await?;
        if !read.contains(&cascade.parent) {
            unread.extend(cascades(&created, &cascade.parent.database));
            read.push(cascade.parent.clone());
        }
        let is_referred_to =
            |place: &usize| cascade.by_update.iter().any(|it| it.eq_ignore_ascii_case(&columns[*place].0));
        let by_update = (0..columns.len()).filter(is_referred_to).collect();
        parents.push(Parent { name: cascade.parent, by_delete: cascade.by_delete, by_update });
    }
    let definition = format!("{columns:?}{parents:?}");
    Ok((Table { name, fields, parents, warning: Once::new() }, definition))
}
