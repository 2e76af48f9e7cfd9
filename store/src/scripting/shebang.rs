//! The first line of a script or a library, and the flags that a script or a function declares.

use crate::{
    commands::{Outcome, quote},
    resp::split_words,
};

/// In the order of their bits.
const NAMES: [&str; 5] = ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

#[derive(Clone, Copy, Default)]
pub struct Flags(u8);

impl Flags {
    pub const NO_WRITES: Self = Self(1);
    pub const ALLOW_OOM: Self = Self(1 << 1);
    pub const NO_CLUSTER: Self = Self(1 << 3);
    pub const ALLOW_CROSS_SLOT: Self = Self(1 << 4);

    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// `None` if no flag has that name.
    pub fn with(self, name: &[u8]) -> Option<Self> {
        NAMES.iter().position(|known| known.as_bytes() == name).map(|bit| Self(self.0 | 1 << bit))
    }

    pub fn names(self) -> Vec<&'static str> {
        NAMES.into_iter().zip(0..).filter(|(_, bit)| self.has(Self(1 << bit))).map(|(name, _)| name).collect()
    }
}

/// The words of the first line, and the code. That keeps the line end, so that line numbers stay true.
fn split(source: &[u8]) -> Option<(Vec<Vec<u8>>, &[u8])> {
    let (line, code) = source.split_at(memchr::memchr(b'\n', source)?);
    let (mut line, mut places) = (line.to_vec(), Vec::new());
    split_words(&mut line, &mut places).ok()?;
    Some((places.into_iter().map(|at| line[at].to_vec()).collect(), code))
}

/// A script's flags, if it has a shebang, and its code.
pub fn of_script(source: &[u8]) -> Outcome<(Option<Flags>, &[u8])> {
    if !source.starts_with(b"#!") {
        return Ok((None, source));
    }
    let (words, code) = split(source).ok_or("ERR Invalid script shebang")?;
    if words[0] != b"#!lua" {
        return Err(format!("ERR Unexpected engine in script shebang: {}", quote(&words[0])).into());
    }
    let mut flags = Flags::default();
    for option in &words[1..] {
        let unknown = || format!("ERR Unknown lua shebang option: {}", quote(option));
        let names = option.strip_prefix(b"flags=").ok_or_else(unknown)?;
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            let unknown = || format!("ERR Unexpected flag in script shebang: {}", quote(name));
            flags = flags.with(name).ok_or_else(unknown)?;
        }
    }
    Ok((Some(flags), code))
}

/// A library's name and its code.
pub fn of_library(source: &[u8]) -> Outcome<(String, &[u8])> {
    if !source.starts_with(b"#!") {
        return Err("ERR Missing library metadata".into());
    }
    let (words, code) = split(source).ok_or("ERR Invalid library metadata")?;
    let mut name = None;
    for option in &words[1..] {
        let named = option.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="));
        let (_, value) =
            named.ok_or_else(|| format!("ERR Invalid metadata value given: {}", quote(option)))?;
        if name.replace(String::from_utf8_lossy(value).into_owned()).is_some() {
            return Err("ERR Invalid metadata value, name argument was given multiple times".into());
        }
    }
    let name = name.ok_or("ERR Library name was not given")?;
    if !words[0].eq_ignore_ascii_case(b"#!lua") {
        return Err(format!("ERR Engine '{}' not found", quote(&words[0][2..])).into());
    }
    Ok((name, code))
}
