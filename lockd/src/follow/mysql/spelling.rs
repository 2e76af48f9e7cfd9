//! How a column's values become the application's text.

use mysql_async::Value;
use uuid::Uuid;

use crate::follow::rule::Cell;

pub enum Spelling {
    Number {
        is_unsigned: bool,
    },
    Text,
    Latin1,
    Date,
    Labels(Vec<String>),
    /// MariaDB's own type.
    Uuid,
    /// `BINARY(16)`.
    UuidBytes,
    /// The log leaves out the zeros that pad a value to this length.
    Hex {
        padded_to: usize,
    },
}

impl Spelling {
    /// From a column's `DATA_TYPE`, `COLUMN_TYPE` and `CHARACTER_SET_NAME`. Of a binary one that it cannot spell, it says so.
    pub fn new(kind: &str, full_kind: &str, charset: &str, is_hex: bool) -> Result<Self, bool> {
        let inside =
            full_kind.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).unwrap_or_default().0;
        let is_binary = kind.ends_with("binary") || kind.ends_with("blob");
        Ok(match kind {
            "binary" if is_hex => Self::Hex { padded_to: inside.parse().unwrap_or(1) },
            _ if is_hex && is_binary => Self::Hex { padded_to: 0 },
            _ if is_hex => return Err(false),
            "binary" if inside == "16" => Self::UuidBytes,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" => {
                Self::Number { is_unsigned: full_kind.contains("unsigned") }
            }
            "uuid" => Self::Uuid,
            "date" => Self::Date,
            "enum" => Self::Labels(labels(inside)),
            "set" => return Err(false),
            _ if charset.starts_with("utf8") || charset == "ascii" => Self::Text,
            _ if charset == "latin1" => Self::Latin1,
            _ => return Err(is_binary),
        })
    }

    pub fn is_unsigned(&self) -> bool {
        matches!(self, Self::Number { is_unsigned: true })
    }

    /// A query gives most values as UTF-8.
    pub fn of_query(&self, value: Value) -> Cell {
        match self {
            Self::Latin1 | Self::Date | Self::Labels(_) | Self::Uuid => Self::Text.of_log(value),
            _ => self.of_log(value),
        }
    }

    pub fn of_log(&self, value: Value) -> Cell {
        let text = match (self, value) {
            (_, Value::NULL) => return Cell::Null,
            (Self::Number { .. }, Value::Int(number)) => Some(number.to_string()),
            (Self::Number { .. }, Value::UInt(number)) => Some(number.to_string()),
            (Self::Number { .. }, Value::Bytes(digits)) => str::from_utf8(&digits).ok().map(unpadded),
            (Self::Text, Value::Bytes(bytes)) => String::from_utf8(bytes).ok(),
            (Self::Latin1, Value::Bytes(bytes)) => {
                Some(encoding_rs::WINDOWS_1252.decode_without_bom_handling(&bytes).0.into_owned())
            }
            (Self::Date, Value::Date(year, month, day, ..)) => Some(format!("{year:04}-{month:02}-{day:02}")),
            (Self::Labels(_), Value::Int(0)) => Some(String::new()),
            // `information_schema` puts a question mark for each character of four bytes.
            (Self::Labels(labels), Value::Int(number)) => {
                labels.get(number as usize - 1).filter(|label| !label.contains('?')).cloned()
            }
            (Self::Uuid | Self::UuidBytes, Value::Bytes(bytes)) => {
                Uuid::from_slice(&padded(bytes, 16)).ok().map(|uuid| uuid.to_string())
            }
            (Self::Hex { padded_to }, Value::Bytes(bytes)) => {
                Some(const_hex::encode(padded(bytes, *padded_to)))
            }
            _ => None,
        };
        text.map_or(Cell::Unknown, Cell::Text)
    }
}

fn padded(mut bytes: Vec<u8>, length: usize) -> Vec<u8> {
    bytes.resize(bytes.len().max(length), 0);
    bytes
}

/// `ZEROFILL` pads a number in a query, and the library pads a long decimal in the log.
fn unpadded(number: &str) -> String {
    let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));
    let digits = digits.trim_start_matches('0');
    [sign, if digits.is_empty() || digits.starts_with('.') { "0" } else { "" }, digits].concat()
}

/// Reads `'a','it''s'`.
fn labels(list: &str) -> Vec<String> {
    let (mut labels, mut chars) = (Vec::new(), list.chars().peekable());
    while chars.any(|it| it == '\'') {
        let mut label = String::new();
        while let Some(char) = chars.next() {
            match char {
                '\'' if chars.next_if_eq(&'\'').is_none() => break,
                '\\' => label.extend(chars.next().map(|it| if it == 'n' { '\n' } else { it })),
                char => label.push(char),
            }
        }
        labels.push(label);
    }
    labels
}
