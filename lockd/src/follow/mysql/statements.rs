//! The little that is read out of SQL text. Where it errs, it errs towards invalidating.

use super::setup::Name;

/// What a statement in the log may have done.
pub struct Statement {
    /// In lower case, from its first word.
    text: String,
    database: String,
}

impl Statement {
    /// `database` is the one that was in use. None is a statement that changes no row.
    pub fn new(text: &str, database: &str) -> Option<Self> {
        let mut text = text.trim_start();
        // A comment that begins with `!` or `M!` is code.
        while let Some((comment, rest)) = text.strip_prefix("/*").and_then(|rest| rest.split_once("*/"))
            && !comment.starts_with(['!', 'M'])
        {
            text = rest.trim_start();
        }
        let text = text.to_lowercase();
        let is_idle = match text.split(|it: char| !it.is_ascii_alphabetic()).next() {
            Some("begin" | "commit" | "rollback" | "savepoint" | "release" | "grant" | "revoke") => true,
            Some("analyze" | "optimize" | "flush") => true,
            Some("xa") => !text.starts_with("xa commit"),
            _ => false,
        };
        (!is_idle).then(|| Self { text, database: database.to_lowercase() })
    }

    fn has(&self, name: &str) -> bool {
        let (name, is_inner) =
            (name.to_lowercase(), |it: char| it.is_alphanumeric() || it == '_' || it == '$');
        [name.replace('`', "``"), name.replace('"', "\"\""), name].iter().any(|name| {
            self.text.match_indices(name).any(|(at, _)| {
                !self.text[..at].ends_with(is_inner) && !self.text[at + name.len()..].starts_with(is_inner)
            })
        })
    }

    /// Whether it is a definition, which can reach no table that it does not name.
    fn is_definition(&self) -> bool {
        ["create", "alter", "drop", "rename", "truncate", "repair", "set password", "set default role"]
            .iter()
            .any(|verb| self.text.starts_with(verb))
    }

    /// Any other statement is in the log in place of its rows, and may reach any table by a trigger or a view. So may
    /// an `XA COMMIT`, whose rows were logged at some earlier time.
    pub fn may_change(&self, Name { database, table }: &Name) -> bool {
        let is_there = self.database == database.to_lowercase() || self.has(database);
        let is_of_database = self.has(database) && (self.has("database") || self.has("schema"));
        !self.is_definition() || is_there && self.has(table) || is_of_database
    }
}

/// A foreign key by which a change of its parent changes its own table.
#[derive(Debug, PartialEq, Eq)]
pub struct Cascade {
    pub parent: Name,
    pub by_delete: bool,
    /// The parent's columns whose change does.
    pub by_update: Vec<String>,
}

/// Finds them in what `SHOW CREATE TABLE` gives. MariaDB's `information_schema` hides them from a user who only reads.
pub fn cascades(created: &str, database: &str) -> Vec<Cascade> {
    let names = |text: &str| -> Vec<String> {
        text.replace("``", "\0").split('`').skip(1).step_by(2).map(|name| name.replace('\0', "`")).collect()
    };
    let cascade = |line: &str| {
        let (_, reference) = line.trim_start().strip_prefix("CONSTRAINT ")?.split_once(") REFERENCES ")?;
        let ((parent, columns), actions) = (reference.split_once(" (")?, reference.rsplit_once(')')?.1);
        let does =
            |event| ["CASCADE", "SET"].iter().any(|action| actions.contains(&format!("ON {event} {action}")));
        let mut parent = names(parent);
        let (table, database) = (parent.pop()?, parent.pop().unwrap_or_else(|| database.into()));
        let by_update = if does("UPDATE") { names(columns) } else { Vec::new() };
        let (parent, by_delete) = (Name { database, table }, does("DELETE"));
        (by_delete || !by_update.is_empty()).then_some(Cascade { parent, by_delete, by_update })
    };
    created.lines().filter_map(cascade).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(database: &str, table: &str) -> Name {
        Name { database: database.into(), table: table.into() }
    }

    #[test]
    fn a_statement_reaches_the_tables_that_it_may_have_changed() {
        for (text, database, may_change) in [
            ("TRUNCATE `Products`", "shop", true),
            ("/* migration 7 */ ALTER TABLE shop.products ADD x INT", "other", true),
            ("RENAME TABLE a TO products", "shop", true),
            ("DROP DATABASE shop", "", true),
            ("UPDATE a_view SET price = 1", "shop", true),
            ("XA COMMIT 'x'", "", true),
            ("TRUNCATE products", "other", false),
            ("CREATE TABLE products_old (id INT)", "shop", false),
            ("ANALYZE TABLE products", "shop", false),
            ("BEGIN", "shop", false),
        ] {
            let statement = Statement::new(text, database);
            assert_eq!(
                statement.is_some_and(|it| it.may_change(&name("shop", "products"))),
                may_change,
                "{text}"
            );
        }
    }

    #[test]
    fn a_name_with_a_quote_is_found_as_statements_write_it() {
        let statement = Statement::new("TRUNCATE `a``b`", "shop").unwrap();
        assert!(statement.may_change(&name("shop", "a`b")) && !statement.may_change(&name("shop", "a`c")));
    }

    #[test]
    fn only_foreign_keys_that_change_rows_are_cascades() {
        let created = "CREATE TABLE `t` (\n  `a` int,\n  \
            CONSTRAINT `1` FOREIGN KEY (`a`) REFERENCES `plain` (`id`) ON DELETE NO ACTION,\n  \
            CONSTRAINT `2` FOREIGN KEY (`a`) REFERENCES `p``q` (`id`) ON DELETE SET NULL,\n  \
            CONSTRAINT `3` FOREIGN KEY (`a`, `b`) REFERENCES `far`.`r` (`x`, `y`) ON UPDATE CASCADE\n)";
        let expected = [
            Cascade { parent: name("shop", "p`q"), by_delete: true, by_update: Vec::new() },
            Cascade { parent: name("far", "r"), by_delete: false, by_update: vec!["x".into(), "y".into()] },
        ];
        assert_eq!(cascades(created, "shop"), expected);
    }
}
