//! Writes Lua values as JSON.

use mlua::{Lua, Table, Value};

use super::Settings;
use crate::scripting::{
    modules::{DEEPEST, array_shape},
    native::{Budget, Native, Raise, as_number, string, type_name},
};

pub fn encode(lua: &Lua, value: &Value, settings: &Settings) -> Native {
    let mut encoder = Encoder { lua, settings, out: Vec::new(), budget: Budget::of_run() };
    encoder.value(value, 0)?;
    Ok(string(lua, encoder.out)?)
}

struct Encoder<'a> {
    lua: &'a Lua,
    settings: &'a Settings,
    out: Vec<u8>,
    budget: Budget,
}

fn cannot(kind: &str, reason: &str) -> Raise {
    Raise::Text(format!("Cannot serialise {kind}: {reason}"))
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Native<()> {
        match (value, as_number(value)) {
            (_, Some(number)) => self.number(number)?,
            (Value::String(text), _) => self.string(&text.as_bytes()),
            (Value::Boolean(truth), _) => self.out.extend(if *truth { "true" } else { "false" }.bytes()),
            (Value::Table(table), _) => self.table(table, depth + 1)?,
            _ if value.is_nil() || value.is_null() => self.out.extend(b"null"),
            _ => return Err(cannot(type_name(value), "type not supported")),
        }
        self.budget.allows(self.out.len())
    }

    fn number(&mut self, number: f64) -> Native<()> {
        match (self.settings.invalid_out.get(), self.settings.precision.get()) {
            (0, _) if !number.is_finite() => return Err(cannot("number", "must not be NaN or Inf")),
            (2, _) if !number.is_finite() => self.out.extend(b"null"),
            _ if number.is_nan() => self.out.extend(b"nan"),
            (_, 14) if number.fract() == 0.0 && (1.0..1e14).contains(&number.abs()) => {
                self.out.extend(itoa::Buffer::new().format(number as i64).bytes());
            }
            (_, digits) => {
                // Lua itself writes 14 digits, and drops the zeros that rounding has left.
                let rounded = format!("{number:.*e}", digits - 1).parse().unwrap_or(number);
                if let Some(text) = self.lua.coerce_string(Value::Number(rounded))? {
                    self.out.extend_from_slice(&text.as_bytes());
                }
            }
        }
        Ok(())
    }

    fn string(&mut self, text: &[u8]) {
        self.out.push(b'"');
        for &byte in text {
            match byte {
                b'"' | b'\\' | b'/' => self.out.extend([b'\\', byte]),
                8..=10 | 12 | 13 => self.out.extend([b'\\', b"btn fr"[usize::from(byte - 8)]]),
                ..b' ' | 0x7F => self.out.extend(format!("\\u{byte:04x}").bytes()),
                _ => self.out.push(byte),
            }
        }
        self.out.push(b'"');
    }

    fn table(&mut self, table: &Table, depth: usize) -> Native<()> {
        if depth > self.settings.encode_depth.get().min(DEEPEST) {
            return Err(Raise::Text(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        if let Some(len) = self.array_len(table)? {
            for index in 1..=len {
                self.out.push(if index == 1 { b'[' } else { b',' });
                self.value(&table.raw_get(index)?, depth)?;
            }
            self.out.push(b']');
            return Ok(());
        }
        self.out.push(b'{');
        for (at, pair) in table.pairs::<Value, Value>().enumerate() {
            let (key, value) = pair?;
            self.out.extend((at > 0).then_some(b','));
            match (&key, as_number(&key)) {
                (Value::String(name), _) => self.string(&name.as_bytes()),
                (_, Some(number)) => {
                    self.out.push(b'"');
                    self.number(number)?;
                    self.out.push(b'"');
                }
                _ => return Err(cannot(type_name(&key), "table key must be a number or string")),
            }
            self.out.push(b':');
            self.value(&value, depth)?;
        }
        self.out.push(b'}');
        Ok(())
    }

    /// `None` for an object, which an empty table is.
    fn array_len(&self, table: &Table) -> Native<Option<usize>> {
        let Some((count, len @ 1..)) = array_shape(table)? else { return Ok(None) };
        let ratio = self.settings.sparse_ratio.get();
        let is_sparse =
            ratio > 0 && len > count.saturating_mul(ratio) && len > self.settings.sparse_safe.get();
        if is_sparse && self.settings.sparse_as_object.get() == 0 {
            return Err(cannot("table", "excessively sparse array"));
        }
        Ok((!is_sparse).then_some(len))
    }
}
