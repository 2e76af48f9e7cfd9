//! Checks the server and the followed tables, and makes the publication.

use anyhow::{Context, Result};
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::{
    own_name,
    wire::{Connection, ServerError},
};
use crate::follow::{
    Config, WrongSetUp,
    database::{Description, places, require, unspellable},
    rule::{Cell, Rule},
};

/// How PostgreSQL's text becomes the application's.
#[derive(Clone, Copy)]
pub enum Spelling {
    Same,
    Unpadded,
    Boolean,
    Hex,
}

impl Spelling {
    pub fn spell(self, text: Option<&str>) -> Cell {
        let Some(text) = text else { return Cell::Null };
        Cell::Text(String::from(match self {
            Self::Same => text,
            Self::Unpadded => text.trim_end_matches(' '),
            Self::Boolean if text == "t" => "true",
            Self::Boolean => "false",
            Self::Hex => text.trim_start_matches("\\x"),
        }))
    }
}

/// The table of one rule.
pub struct Table {
    /// As SQL, like the columns.
    pub name: String,
    /// The ids of it, of its partitions and of its heirs.
    pub members: Vec<u32>,
    pub fields: Vec<(String, Spelling)>,
}

pub async fn describe(connection: &mut Connection, config: &Config) -> Result<Description<Table>> {
    let (server, publication) = (check_server(connection).await?, own_name(config));
    let (mut tables, mut definitions) = (Vec::new(), Vec::new());
    // A table without a replica identity cannot be updated once it is published, so all are checked first.
    for rule in &config.rules {
        let is_scanned = config.guarded().any(|namespace| rule.feeds_guard_of(namespace));
        let (table, definition) = check_table(connection, rule, is_scanned).await?;
        tables.push(table);
        definitions.push(definition);
    }
    let id = publish(connection, &publication, &tables).await?;
    for (table, definition) in tables.iter().zip(&mut definitions) {
        // These are new if a table was out of the publication or out of its parent for a while, or the publication
        // was told to leave changes out.
        let members = list(table.members.iter());
        let sql = format!(
            "SELECT oid::text FROM pg_publication_rel WHERE prpubid = {id} AND prrelid IN ({members}) \
             UNION SELECT xmin::text FROM pg_inherits WHERE inhrelid IN ({members}) \
             UNION SELECT xmin::text FROM pg_publication WHERE oid = {id} ORDER BY 1"
        );
        *definition += &connection.rows::<1>(&sql).await?.concat().join(",");
    }
    Ok(Description { origin: format!("{server}/{id}"), definitions, tables })
}

fn list(items: impl Iterator<Item: ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Gives the timeline, which changes in a failover or a restore: either can undo commits that were cached.
async fn check_server(connection: &mut Connection) -> Result<String> {
    let sql = "SELECT current_setting('wal_level'), quote_ident(rolname), pg_is_in_recovery(), \
                   rolreplication OR rolsuper OR EXISTS \
                       (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')), \
                   least(current_setting('max_replication_slots')::int, current_setting('max_wal_senders')::int) > 0, \
                   CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END \
               FROM pg_roles WHERE rolname = current_user";
    let [level, user, is_standby, may_replicate, has_slots, timeline] = connection.row(sql).await?;
    require!(is_standby == "f", "the server is a standby; point `source` at the primary");
    require!(
        level == "logical",
        "wal_level is {level}; run ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL"
    );
    require!(
        has_slots == "t",
        "the server allows no replication; run ALTER SYSTEM SET max_replication_slots = 10; \
         ALTER SYSTEM SET max_wal_senders = 10; and restart PostgreSQL"
    );
    require!(may_replicate == "t", "{user} may not read the log; run ALTER ROLE {user} WITH REPLICATION;");
    Ok(timeline)
}

async fn check_table(connection: &mut Connection, rule: &Rule, is_scanned: bool) -> Result<(Table, String)> {
    let quoted = escape_literal(&rule.table.split('.').map(escape_identifier).collect::<Vec<_>>().join("."));
    let sql = format!(
        "SELECT oid, oid::regclass, relkind IN ('r', 'p'), has_table_privilege(oid, 'SELECT'), \
                row_security_active(oid), quote_ident(current_user) \
         FROM pg_class WHERE oid = coalesce(to_regclass({quoted}), to_regclass(lower({quoted})))"
    );
    let [id, name, is_table, may_read, hides_rows, user] =
        connection.rows(&sql).await?.pop().with_context(|| {
            WrongSetUp(format!(
                "there is no table {}; create it, or write its name as SCHEMA.TABLE",
                rule.table
            ))
        })?;
    require!(is_table == "t", "{name} is not a table; follow the tables that it is made from");
    require!(
        !is_scanned || may_read == "t",
        "a guard reads the table; run GRANT SELECT ON {name} TO {user};"
    );
    require!(
        !is_scanned || hides_rows == "f",
        "row security would hide rows of {name} from its guard; run ALTER ROLE {user} WITH BYPASSRLS;"
    );

    // A column's `xmin` changes when it is altered, even to the type that it had. An enum's labels change by themselves.
    let sql = format!(
        "SELECT attname, format_type(atttypid, NULL), coalesce(nullif(typbasetype, 0), atttypid)::regtype, \
                typcategory, attgenerated <> '', a.xmin || ' ' || ARRAY(SELECT enumlabel FROM pg_enum \
                    WHERE enumtypid IN (atttypid, typbasetype) ORDER BY enumsortorder)::text \
         FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid \
         WHERE attrelid = {id} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    );
    let (columns, mut fields) = (connection.rows::<6>(&sql).await?, Vec::new());
    let places = places(rule, &columns.iter().map(|[name, ..]| &**name).collect::<Vec<_>>())?;
    for (field, [column, kind, base, category, is_generated, _]) in
        places.iter().map(|at| &columns[*at]).enumerate()
    {
        require!(
            is_generated == "f",
            "the log lacks the generated column {column} of {name}; use its sources"
        );
        let spelling = match (&**base, &**category, rule.fields[field].is_hex) {
            ("bytea", _, true) => Spelling::Hex,
            ("boolean", _, false) => Spelling::Boolean,
            ("character", _, false) => Spelling::Unpadded,
            ("smallint" | "integer" | "bigint" | "numeric" | "uuid" | "date", _, false)
            | (_, "S" | "E", false) => Spelling::Same,
            _ => return Err(unspellable(rule, field, kind, base == "bytea")),
        };
        fields.push((column.clone(), spelling));
    }
    let members = check_members(connection, &id, &fields).await?;
    let definition = format!("{members:?}{columns:?}");
    let fields =
        fields.into_iter().map(|(column, spelling)| (escape_identifier(&column), spelling)).collect();
    Ok((Table { name, members, fields }, definition))
}

/// The log has the old values of only those columns that are in a table's replica identity.
async fn check_members(
    connection: &mut Connection,
    id: &str,
    fields: &[(String, Spelling)],
) -> Result<Vec<u32>> {
    let sql = format!(
        "WITH RECURSIVE tree(id) AS (SELECT {id}::oid UNION SELECT inhrelid FROM pg_inherits, tree WHERE inhparent = id) \
         SELECT id, id::regclass, relkind = 'p', relpersistence = 'p' AND relkind <> 'f', relreplident = 'f', \
             (SELECT string_agg(attname, E'\\n') FROM pg_index, pg_attribute \
              WHERE indrelid = id AND attrelid = id AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) \
                  AND indimmediate AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) \
         FROM tree JOIN pg_class ON oid = id ORDER BY 1"
    );
    let mut members = Vec::new();
    for [id, name, is_partitioned, is_logged, is_full, identity] in connection.rows(&sql).await? {
        require!(is_logged == "t", "{name} writes no log; run ALTER TABLE {name} SET LOGGED;");
        let hidden = fields.iter().find(|(column, _)| !identity.lines().any(|known| known == column));
        require!(
            is_partitioned == "t" || is_full == "t" || !identity.is_empty() && hidden.is_none(),
            "the replica identity of {name} hides the old value of {} in an update or a delete; run \
             ALTER TABLE {name} REPLICA IDENTITY FULL;",
            hidden.map_or("every column", |(column, _)| column)
        );
        members.push(id.parse()?);
    }
    Ok(members)
}

/// Gives the publication's id.
async fn publish(connection: &mut Connection, name: &str, tables: &[Table]) -> Result<String> {
    let mut names: Vec<_> = tables.iter().map(|table| &table.name).collect();
    names.sort();
    names.dedup();
    let sql = format!(
        "SELECT oid, pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot \
         FROM pg_publication WHERE pubname = '{name}'"
    );
    if connection.rows::<2>(&sql).await?.is_empty() {
        mend(connection, &format!("CREATE PUBLICATION {name} FOR TABLE {}", list(names.iter()))).await?;
    }
    let [id, is_whole] = connection.row(&sql).await?;
    require!(
        is_whole == "t",
        "the publication leaves changes out; run ALTER PUBLICATION {name} \
         SET (publish = 'insert, update, delete, truncate', publish_via_partition_root = false);"
    );
    let members = list(tables.iter().flat_map(|table| &table.members));
    let sql = format!(
        "SELECT c.oid::regclass, t.pubname IS NOT NULL FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         LEFT JOIN pg_publication_tables t ON (pubname, schemaname, tablename) = ('{name}', nspname, relname) \
         WHERE c.oid IN ({members}) AND relkind = 'r' AND (t.pubname IS NULL OR to_jsonb(t) ->> 'rowfilter' IS NOT NULL)"
    );
    let lacking = connection.rows::<2>(&sql).await?;
    for [table, is_filtered] in &lacking {
        require!(
            is_filtered == "f",
            "the publication filters {table}; run ALTER PUBLICATION {name} SET TABLE {};",
            list(names.iter())
        );
    }
    if !lacking.is_empty() {
        let lacking = list(lacking.iter().map(|[table, _]| format!("ONLY {table}")));
        mend(connection, &format!("ALTER PUBLICATION {name} ADD TABLE {lacking}")).await?;
    }
    Ok(id)
}

async fn mend(connection: &mut Connection, statement: &str) -> Result<()> {
    connection.rows::<0>(statement).await.map(drop).map_err(|cause| match ServerError::code_of(&cause) {
        "42501" => WrongSetUp(format!("{cause}; as the tables' owner, run {statement};")).into(),
        _ => cause,
    })
}
