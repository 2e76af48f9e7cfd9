//! The kinds of value that directives take, with Redis's errors.

use std::{fmt, ops::RangeInclusive};

use crate::failover::Address;

pub type Parsed<T> = Result<T, String>;

pub fn yes_or_no(text: &str) -> Parsed<bool> {
    one_of(&[("yes", true), ("no", false)], text).map_err(|_| "argument must be 'yes' or 'no'".into())
}

/// A host that can go into `INFO` and logs as it is. It may be empty, which leaves a directive unset.
pub fn host(text: &str) -> Parsed<String> {
    let address = Address { host: text.into(), port: 0 };
    if address.is_plain() {
        Ok(address.host)
    } else {
        Err("argument must be a host name or an IP address".into())
    }
}

pub fn number<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Parsed<T> {
    within(text.parse().map_err(|_| "argument couldn't be parsed into an integer")?, range)
}

fn within<T: TryFrom<i64>>(number: i64, range: RangeInclusive<i64>) -> Parsed<T> {
    let fitting = range.contains(&number).then(|| number.try_into().ok()).flatten();
    fitting.ok_or_else(|| format!("argument must be between {} and {} inclusive", range.start(), range.end()))
}

/// `1k` is 1,000 bytes and `1kb` is 1,024.
pub fn memory(text: &str, least: i64) -> Parsed<usize> {
    const UNITS: [(&str, i64); 8] = [
        ("", 1),
        ("b", 1),
        ("k", 1000),
        ("kb", 1 << 10),
        ("m", 1_000_000),
        ("mb", 1 << 20),
        ("g", 1_000_000_000),
        ("gb", 1 << 30),
    ];
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let bytes = digits
        .parse::<i64>()
        .ok()
        .zip(one_of(&UNITS, unit).ok())
        .and_then(|(count, unit)| count.checked_mul(unit));
    within(bytes.ok_or("argument must be a memory value")?, least..=i64::MAX)
}

pub fn one_of<T: Copy>(choices: &[(&str, T)], text: &str) -> Parsed<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, value)| *value);
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    chosen.ok_or_else(|| format!("argument(s) must be one of the following: {}", names()))
}

pub fn name_of<T: PartialEq>(choices: &[(&str, T)], value: &T) -> String {
    choices.iter().find(|(_, choice)| choice == value).map(|(name, _)| name.to_string()).unwrap_or_default()
}

/// An amount of memory, or a part of `maxmemory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Bytes(usize),
    Percent(usize),
}

impl Share {
    pub fn parse(text: &str) -> Parsed<Self> {
        match text.strip_suffix('%') {
            Some(percent) => number(percent, 0..=100).map(Self::Percent),
            None => memory(text, 0).map(Self::Bytes),
        }
    }

    pub fn of(self, maxmemory: usize) -> usize {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => maxmemory / 100 * percent,
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "{bytes}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// 0 is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub soft_seconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

impl Default for OutputLimits {
    fn default() -> Self {
        Self {
            normal: OutputLimit::default(),
            replica: OutputLimit { hard: 256 << 20, soft: 64 << 20, soft_seconds: 60 },
            pubsub: OutputLimit { hard: 32 << 20, soft: 8 << 20, soft_seconds: 60 },
        }
    }
}

impl OutputLimits {
    /// These limits, with the classes that `text` names replaced.
    pub fn with(mut self, text: &str) -> Parsed<Self> {
        for group in text.split_whitespace().collect::<Vec<_>>().chunks(4) {
            let [class, hard, soft, seconds] = group else {
                return Err("Wrong number of arguments in buffer limit configuration.".into());
            };
            *match class.to_ascii_lowercase().as_str() {
                "normal" => &mut self.normal,
                "replica" | "slave" => &mut self.replica,
                "pubsub" => &mut self.pubsub,
                _ => return Err("Invalid client class specified in buffer limit configuration.".into()),
            } = OutputLimit {
                hard: memory(hard, 0)?,
                soft: memory(soft, 0)?,
                soft_seconds: number(seconds, 0..=i64::MAX)?,
            };
        }
        Ok(self)
    }
}

impl fmt::Display for OutputLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let classes = [("normal", self.normal), ("slave", self.replica), ("pubsub", self.pubsub)];
        let classes = classes
            .map(|(class, limit)| format!("{class} {} {} {}", limit.hard, limit.soft, limit.soft_seconds));
        f.write_str(&classes.join(" "))
    }
}
