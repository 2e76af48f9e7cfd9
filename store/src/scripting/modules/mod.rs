//! The Lua modules that Redis gives its scripts.

mod bit;
mod json;
mod msgpack;
mod random;
mod structs;

use mlua::{Lua, MultiValue, Table, Value};

use super::{bridge::MOST_VALUES, native::Native};

/// How deep a decoder or an encoder recurses at most.
const DEEPEST: usize = 1000;

/// Each under its global name.
pub fn all(lua: &Lua) -> mlua::Result<Table> {
    lua.create_table_from([
        ("bit", bit::module(lua)?),
        ("cjson", json::module(lua)?),
        ("cmsgpack", msgpack::module(lua)?),
        ("random", random::module(lua)?),
        ("struct", structs::module(lua)?),
    ])
}

fn add_result(results: &mut MultiValue, value: Value) -> Native<()> {
    results.push_back(value);
    if results.len() <= MOST_VALUES { Ok(()) } else { Err("too many results".into()) }
}

/// The number of keys and the greatest, if all are whole numbers from 1 up.
fn array_shape(table: &Table) -> Native<Option<(usize, usize)>> {
    let (mut count, mut greatest) = (0, 0);
    for pair in table.pairs::<Value, Value>() {
        let (Value::Integer(index @ 1..), _) = pair? else { return Ok(None) };
        (count, greatest) = (count + 1, greatest.max(index as usize));
    }
    Ok(Some((count, greatest)))
}

/// Reads up to 8 bytes, the most significant first.
fn big_endian<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> u64 {
    bytes.into_iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The value of the lowest `size` bytes, from 1 to 8, in two's complement.
fn signed(bits: u64, size: usize) -> i64 {
    let unused = 64 - 8 * size;
    (bits << unused) as i64 >> unused
}
