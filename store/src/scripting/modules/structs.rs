//! `struct`: packs numbers and strings into bytes, by a format.

use mlua::{Lua, MultiValue, Table, Value};

use super::{add_result, big_endian, signed};
use crate::scripting::native::{Arguments, Budget, Native, Raise, as_number, define, string};

const WIDEST_INTEGER: usize = 32;

pub fn module(lua: &Lua) -> mlua::Result<Table> {
    let module = lua.create_table()?;
    define(lua, &module, "pack", pack)?;
    define(lua, &module, "unpack", unpack)?;
    define(lua, &module, "size", size)?;
    Ok(module)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Integer {
        is_signed: bool,
    },
    Float,
    Padding,
    /// Of size 0, as many as the string has, or as the number before it says.
    Characters,
    /// Ended by a zero byte.
    Terminated,
}

struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(rest: &'a [u8]) -> Self {
        Self { rest, is_big_endian: cfg!(target_endian = "big"), alignment: 1 }
    }

    /// The next field, its size, and the padding that it needs if it would begin at `offset`.
    fn next(&mut self, offset: usize) -> Native<Option<(Kind, usize, usize)>> {
        while let Some(&option) = self.rest.split_off_first() {
            let integer = Kind::Integer { is_signed: option.is_ascii_lowercase() };
            let (kind, size) = match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.number(4)? {
                    size @ ..=WIDEST_INTEGER => (integer, size),
                    size => {
                        let text = format!("integral size {size} is larger than limit of {WIDEST_INTEGER}");
                        return Err(Raise::Text(text));
                    }
                },
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => (Kind::Characters, self.number(1)?),
                b's' => (Kind::Terminated, 0),
                _ => {
                    self.set(option)?;
                    continue;
                }
            };
            let mask = if kind == Kind::Characters { 0 } else { size.min(self.alignment).saturating_sub(1) };
            return Ok(Some((kind, size, offset.wrapping_neg() & mask)));
        }
        Ok(None)
    }

    fn set(&mut self, option: u8) -> Native<()> {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => self.alignment = self.number(8)?,
            _ => {
                return Err(Raise::Argument(1, format!("invalid format option '{}'", option.escape_ascii())));
            }
        }
        let uneven = || Raise::Text(format!("alignment {} is not a power of 2", self.alignment));
        self.alignment.is_power_of_two().then_some(()).ok_or_else(uneven)
    }

    fn number(&mut self, default: usize) -> Native<usize> {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.iter().take_while(|it| it.is_ascii_digit()).count());
        let add = |sum: i32, digit: &u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
        let number = digits.iter().try_fold(0, add).ok_or("integral size overflow")?;
        Ok(if digits.is_empty() { default } else { number as usize })
    }

    fn write(&self, bits: u64, size: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend(bits.to_le_bytes());
        out.resize(start + size, 0);
        if self.is_big_endian {
            out[start..].reverse();
        }
    }

    fn read(&self, bytes: &[u8]) -> u64 {
        if self.is_big_endian { big_endian(bytes) } else { big_endian(bytes.iter().rev()) }
    }
}

fn pack(args: Arguments<'_>) -> Native {
    let (text, budget) = (args.string(1)?.as_bytes(), Budget::of_run());
    let (mut format, mut out, mut position) = (Format::new(&text), Vec::new(), 1);
    while let Some((kind, size, padding)) = format.next(out.len())? {
        out.resize(out.len() + padding, 0);
        position += usize::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => out.push(0),
            Kind::Integer { .. } => format.write(args.number(position)? as i128 as u64, size, &mut out),
            Kind::Float if size == 4 => {
                format.write((args.number(position)? as f32).to_bits().into(), 4, &mut out)
            }
            Kind::Float => format.write(args.number(position)?.to_bits(), 8, &mut out),
            Kind::Characters | Kind::Terminated => {
                let bytes = args.string(position)?.as_bytes();
                let taken = if size == 0 { Some(&*bytes) } else { bytes.get(..size) };
                out.extend(taken.ok_or_else(|| Raise::Argument(position + 1, "string too short".into()))?);
                out.extend((kind == Kind::Terminated).then_some(0));
            }
        }
        budget.allows(out.len())?;
    }
    Ok(string(args.lua, out)?)
}

/// The values, and then the position after them.
fn unpack(args: Arguments<'_>) -> Native<MultiValue> {
    let (text, data) = (args.string(1)?.as_bytes(), args.string(2)?.as_bytes());
    let offset = (args.number_or(3, 1.0)? as usize).checked_sub(1);
    let mut offset = offset.ok_or_else(|| Raise::Argument(3, "offset must be 1 or greater".into()))?;
    let (mut format, mut results) = (Format::new(&text), MultiValue::new());
    let short = || Raise::Argument(2, "data string too short".into());
    while let Some((kind, mut size, padding)) = format.next(offset)? {
        offset = offset.saturating_add(padding);
        let rest = data.get(offset..).ok_or_else(short)?;
        if kind == Kind::Terminated {
            size = memchr::memchr(0, rest).ok_or("unfinished string in data")? + 1;
        } else if kind == Kind::Characters && size == 0 {
            let before = results.pop_back().as_ref().and_then(as_number);
            size = before.ok_or("format 'c0' needs a previous size")? as i64 as usize;
        }
        let bytes = rest.get(..size).ok_or_else(short)?;
        offset += size;
        let value = match kind {
            Kind::Padding => continue,
            Kind::Integer { is_signed: true } => {
                Value::Number(signed(format.read(bytes), size.clamp(1, 8)) as f64)
            }
            Kind::Integer { is_signed: false } => Value::Number(format.read(bytes) as f64),
            Kind::Float if size == 4 => Value::Number(f32::from_bits(format.read(bytes) as u32).into()),
            Kind::Float => Value::Number(f64::from_bits(format.read(bytes))),
            Kind::Characters => string(args.lua, bytes)?,
            Kind::Terminated => string(args.lua, &bytes[..size - 1])?,
        };
        add_result(&mut results, value)?;
    }
    results.push_back(Value::Number(offset as f64 + 1.0));
    Ok(results)
}

fn size(args: Arguments<'_>) -> Native {
    let text = args.string(1)?.as_bytes();
    let (mut format, mut total) = (Format::new(&text), 0);
    while let Some(field) = format.next(total)? {
        match field {
            (Kind::Terminated, ..) => return Err(Raise::Argument(1, "option 's' has no fixed size".into())),
            (Kind::Characters, 0, _) => {
                return Err(Raise::Argument(1, "option 'c0' has no fixed size".into()));
            }
            (_, size, padding) => total += padding + size,
        }
    }
    Ok(Value::Number(total as f64))
}
