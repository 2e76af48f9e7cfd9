//! A rule: which key and tags a row of one table stands for.

use anyhow::{Context, Result, bail, ensure};
use lockd_proto::cache::{MAX_KEY_BYTES, MAX_TAG_BYTES};

/// A column as a template uses it.
#[derive(PartialEq, Eq)]
pub struct Field {
    pub column: String,
    pub is_hex: bool,
}

/// One field of one row, spelt as the application would.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell {
    Text(String),
    Null,
    /// The log does not have it.
    Unknown,
}

enum Piece {
    Text(String),
    Field(usize),
}

struct Template(Vec<Piece>);

pub struct Rule {
    /// As the user wrote it, with or without its schema.
    pub table: String,
    /// Its place among the configuration's namespaces.
    pub namespace: usize,
    pub fields: Vec<Field>,
    key: Option<Template>,
    tags: Vec<Template>,
    pub has_guard: bool,
    /// All of the above, for telling whether it has changed.
    pub text: String,
}

impl Rule {
    pub fn new(
        table: &str,
        namespace: usize,
        key: Option<&str>,
        tags: &[String],
        has_guard: bool,
    ) -> Result<Self> {
        ensure!(key.is_some() || !tags.is_empty(), "it needs a key or tags, such as key = \"{{id}}\"");
        ensure!(key.is_some() || !has_guard, "a guard needs a key");
        let text = serde_json::to_string(&(table, key, tags, has_guard))?;
        let mut fields = Vec::new();
        let mut template = |what, text, most| Template::new(bare(what, text, most)?, &mut fields);
        let key = key.map(|key| template("key", key, MAX_KEY_BYTES)).transpose()?;
        let tags = tags.iter().map(|tag| template("tag", tag, MAX_TAG_BYTES)).collect::<Result<_>>()?;
        Ok(Self { table: table.into(), namespace, fields, key, tags, has_guard, text })
    }

    /// Where each field is among a table's columns, if it is. As in SQL, case matters only where it has to.
    pub fn places<'a>(&self, columns: impl Iterator<Item = &'a str> + Clone) -> Vec<Option<usize>> {
        let place = |Field { column, .. }: &Field| {
            let exact = columns.clone().position(|name| name == column);
            exact.or_else(|| columns.clone().position(|name| name.eq_ignore_ascii_case(column)))
        };
        self.fields.iter().map(place).collect()
    }

    /// Every table with keys in a namespace is scanned for its guard, or its rows would be ruled out.
    pub fn feeds_guard_of(&self, namespace: usize) -> bool {
        self.namespace == namespace && self.key.is_some()
    }

    /// The key of a row, if it has one that a cache could hold.
    pub fn key_of(&self, row: &[Cell]) -> Cell {
        self.key.as_ref().map_or(Cell::Null, |key| key.fill(row, MAX_KEY_BYTES))
    }

    pub fn tags_of(&self, row: &[Cell]) -> impl Iterator<Item = Cell> {
        self.tags.iter().map(|tag| tag.fill(row, MAX_TAG_BYTES))
    }
}

impl Template {
    /// Adds the fields that it uses to `fields`.
    fn new(whole: &str, fields: &mut Vec<Field>) -> Result<Self> {
        let (mut rest, mut pieces) = (whole, Vec::new());
        while let Some(brace) = rest.find(['{', '}']) {
            pieces.push(Piece::Text(rest[..brace].into()));
            rest = &rest[brace..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                pieces.push(Piece::Text(rest[..1].into()));
                rest = &rest[2..];
                continue;
            }
            let opened = rest.strip_prefix('{').with_context(|| format!("{whole:?} has no opening brace"))?;
            let inside;
            (inside, rest) =
                opened.split_once('}').with_context(|| format!("{whole:?} has no closing brace"))?;
            let (column, is_hex) = match inside.split_once(':') {
                None => (inside, false),
                Some((column, format)) if format.trim() == "hex" => (column, true),
                Some(_) => bail!("{whole:?} asks for a format, and the only format is hex"),
            };
            ensure!(!column.trim().is_empty(), "{whole:?} has braces with no column in them");
            let field = Field { column: column.trim().into(), is_hex };
            pieces.push(Piece::Field(place_in(fields, field)));
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(Self(pieces))
    }

    fn fill(&self, row: &[Cell], most: usize) -> Cell {
        let mut filled = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => filled += text,
                Piece::Field(field) => match &row[*field] {
                    Cell::Text(text) => filled += text,
                    other => return other.clone(),
                },
            }
        }
        if (1..=most).contains(&filled.len()) { Cell::Text(filled) } else { Cell::Null }
    }
}

/// Adds the item unless the list has it.
pub fn place_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// A stray space would quietly name something else.
pub fn bare<'a>(what: &str, text: &'a str, most: usize) -> Result<&'a str> {
    ensure!(text == text.trim(), "the {what} {text:?} has a space at one end; remove it");
    ensure!((1..=most).contains(&text.len()), "a {what} has 1 to {most} bytes, and {text:?} does not");
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_filled_with_the_text_of_its_columns() {
        let rule = Rule::new("t", 0, Some("{{{a}}}:{ b }"), &["of:{b}".into(), "all".into()], false).unwrap();
        let text = |text: &str| Cell::Text(text.into());
        assert_eq!(rule.places(["B", "b", "A"].into_iter()), [Some(2), Some(1)]);
        assert_eq!(rule.key_of(&[text("{b}"), text("é")]), text("{{b}}:é"));
        assert_eq!(rule.key_of(&[text("1"), Cell::Unknown]), Cell::Unknown);
        assert_eq!(rule.key_of(&[text("1"), text(&"x".repeat(MAX_KEY_BYTES))]), Cell::Null);
        assert_eq!(rule.tags_of(&[text("1"), Cell::Null]).collect::<Vec<_>>(), [Cell::Null, text("all")]);
    }
}
