//! Reads JSON into Lua values.

use mlua::{Lua, Value};

use super::Settings;
use crate::scripting::{
    modules::DEEPEST,
    native::{Native, Raise, string},
};

pub fn decode(lua: &Lua, text: &[u8], settings: &Settings) -> Native {
    if text.len() >= 2 && text[..2].contains(&0) {
        return Err("JSON parser does not support UTF-16 or UTF-32".into());
    }
    let mut decoder = Decoder { lua, settings, text, at: 0, token_at: 0 };
    let first = decoder.token();
    let value = decoder.value(first, 0)?;
    match decoder.token() {
        Token::End => Ok(value),
        other => Err(decoder.unexpected("the end", &other)),
    }
}

enum Token {
    /// One of `{}[]:,`.
    Mark(u8),
    String(Vec<u8>),
    Number(f64),
    Boolean(bool),
    Null,
    End,
    Invalid(&'static str),
}

struct Decoder<'a> {
    lua: &'a Lua,
    settings: &'a Settings,
    text: &'a [u8],
    at: usize,
    /// Where the last token began, or went wrong.
    token_at: usize,
}

impl Decoder<'_> {
    fn value(&mut self, token: Token, depth: usize) -> Native {
        Ok(match token {
            Token::String(text) => string(self.lua, text)?,
            Token::Number(number) => Value::Number(number),
            Token::Boolean(truth) => Value::Boolean(truth),
            Token::Null => Value::NULL,
            Token::Mark(b'[') => self.table(b']', depth + 1)?,
            Token::Mark(b'{') => self.table(b'}', depth + 1)?,
            other => return Err(self.unexpected("value", &other)),
        })
    }

    fn table(&mut self, closing: u8, depth: usize) -> Native {
        if depth > self.settings.decode_depth.get().min(DEEPEST) {
            let text = format!("Found too many nested data structures ({depth}) at character {}", self.at);
            return Err(Raise::Text(text));
        }
        let (table, is_array) = (self.lua.create_table()?, closing == b']');
        for index in 1.. {
            match self.token() {
                Token::Mark(mark) if mark == closing && index == 1 => break,
                item if is_array => table.raw_seti(index, self.value(item, depth)?)?,
                Token::String(name) => match self.token() {
                    Token::Mark(b':') => {
                        let item = self.token();
                        table.raw_set(string(self.lua, name)?, self.value(item, depth)?)?;
                    }
                    other => return Err(self.unexpected("colon", &other)),
                },
                other => return Err(self.unexpected("object key string", &other)),
            }
            match self.token() {
                Token::Mark(b',') => {}
                Token::Mark(mark) if mark == closing => break,
                other if is_array => return Err(self.unexpected("comma or array end", &other)),
                other => return Err(self.unexpected("comma or object end", &other)),
            }
        }
        Ok(Value::Table(table))
    }

    fn unexpected(&self, expected: &str, token: &Token) -> Raise {
        let found = match token {
            Token::Mark(b'{') => "T_OBJ_BEGIN",
            Token::Mark(b'}') => "T_OBJ_END",
            Token::Mark(b'[') => "T_ARR_BEGIN",
            Token::Mark(b']') => "T_ARR_END",
            Token::Mark(b':') => "T_COLON",
            Token::Mark(_) => "T_COMMA",
            Token::String(_) => "T_STRING",
            Token::Number(_) => "T_NUMBER",
            Token::Boolean(_) => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(flaw) => flaw,
        };
        Raise::Text(format!("Expected {expected} but found {found} at character {}", self.token_at + 1))
    }

    fn token(&mut self) -> Token {
        self.at += self.text[self.at..].iter().take_while(|byte| b" \t\r\n".contains(byte)).count();
        self.token_at = self.at;
        let (token, len) = match &self.text[self.at..] {
            [] | [0, ..] => (Token::End, 0),
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Mark(*mark), 1),
            [b'"', ..] => return self.string().map_or_else(Token::Invalid, Token::String),
            rest if rest.starts_with(b"true") => (Token::Boolean(true), 4),
            rest if rest.starts_with(b"false") => (Token::Boolean(false), 5),
            rest if rest.starts_with(b"null") => (Token::Null, 4),
            rest => match (number(rest, self.settings.invalid_in.get() == 1), rest[0]) {
                (Some((number, len)), _) => (Token::Number(number), len),
                (None, b'-' | b'0'..=b'9') => (Token::Invalid("invalid number"), 0),
                (None, _) => (Token::Invalid("invalid token"), 0),
            },
        };
        self.at += len;
        token
    }

    fn string(&mut self) -> Result<Vec<u8>, &'static str> {
        let (mut bytes, start) = (Vec::new(), self.at);
        self.at += 1;
        loop {
            self.token_at = self.at;
            let (byte, len) = match self.text[self.at..] {
                [] | [0, ..] => return Err("unexpected end of string"),
                [b'"', ..] => break,
                [b'\\', b'u', ..] => {
                    let character = unicode(&self.text[self.at..]).ok_or("invalid unicode escape code")?;
                    bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
                    self.at += 6 * character.len_utf16();
                    continue;
                }
                [b'\\', ref escape @ ..] => {
                    let known = b"\"\\/btnfr".iter().position(|code| Some(code) == escape.first());
                    (b"\"\\/\x08\t\n\x0C\r"[known.ok_or("invalid escape code")?], 2)
                }
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            self.at += len;
        }
        (self.at, self.token_at) = (self.at + 1, start);
        Ok(bytes)
    }
}

/// Reads `\uXXXX`, or two of them that are a surrogate pair.
fn unicode(text: &[u8]) -> Option<char> {
    let units = text.as_chunks::<6>().0.iter().take(2).map_while(|escape| {
        let add = |unit: u16, &digit: &u8| Some(unit << 4 | char::from(digit).to_digit(16)? as u16);
        escape.strip_prefix(b"\\u")?.iter().try_fold(0, add)
    });
    char::decode_utf16(units).next()?.ok()
}

/// The number at the front of `text`, and its length. If `is_lax`, it may be any that C reads.
fn number(text: &[u8], is_lax: bool) -> Option<(f64, usize)> {
    let sign = usize::from(matches!(text.first(), Some(b'+' | b'-')));
    let (rest, factor) = (&text[sign..], if text.starts_with(b"-") { -1.0 } else { 1.0 });
    if !is_lax
        && (text.starts_with(b"+")
            || !matches!(rest, [b'0'..=b'9', ..])
            || matches!(rest, [b'0', b'0'..=b'9' | b'x' | b'X', ..]))
    {
        return None;
    }
    if let [b'0', b'x' | b'X', digits @ ..] = rest {
        let digits = digits.iter().map_while(|&digit| char::from(digit).to_digit(16));
        let (number, len) =
            digits.fold((0.0, 0), |(sum, len), digit| (sum * 16.0 + f64::from(digit), len + 1));
        return (len > 0).then_some((factor * number, sign + 2 + len));
    }
    let digits = |from: usize| from + text[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let is_named =
        |name: &&str| rest.get(..name.len()).is_some_and(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let mut len = digits(sign);
    if let Some(name) = ["infinity", "inf", "nan"].into_iter().find(is_named) {
        len = sign + name.len();
    } else if len > 0 {
        len = if text.get(len) == Some(&b'.') { digits(len + 1) } else { len };
        len = match text[len..] {
            [b'e' | b'E', b'0'..=b'9', ..] => digits(len + 1),
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits(len + 2),
            _ => len,
        };
    }
    Some((str::from_utf8(&text[..len]).ok()?.parse().ok()?, len))
}
