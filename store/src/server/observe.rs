//! What operators see of commands: counters, the slow log and `MONITOR`.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Write,
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use super::Server;
use crate::{
    clock::Moment,
    commands::{self, Listed, flags},
    resp::{Args, OwnedArgs},
};

/// A slow command is logged with so many words, of so many bytes each.
const LOGGED_WORDS: usize = 32;
const LOGGED_BYTES: usize = 128;
/// Scripts can make up error codes without end.
const MOST_ERROR_CODES: usize = 128;
const RATE_SAMPLES: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct CommandStats {
    pub calls: u64,
    pub micros: u64,
    pub rejected: u64,
    pub failed: u64,
}

#[derive(Default)]
pub struct Stats {
    pub started: Moment,
    pub last_client_id: i64,
    pub slow_commands: i64,
    pub connections: u64,
    pub rejected_connections: u64,
    pub evicted_clients: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
    pub peak_bytes: usize,
    pub longest_turn: Duration,
    /// By [`Listed::id`].
    pub commands: Vec<CommandStats>,
    pub errors: BTreeMap<String, u64>,
    pub total_errors: u64,
    /// Of the counts of commands, input and output.
    samples: VecDeque<(Moment, [u64; 3])>,
}

impl Stats {
    pub fn new(started: Moment) -> Self {
        Self { started, commands: vec![CommandStats::default(); commands::all().len()], ..Self::default() }
    }

    pub fn reset(&mut self) {
        *self = Self {
            last_client_id: self.last_client_id,
            slow_commands: self.slow_commands,
            ..Self::new(self.started)
        };
    }

    pub fn total_commands(&self) -> u64 {
        self.commands.iter().map(|command| command.calls).sum()
    }

    pub(super) fn sample(&mut self, now: Moment, used_bytes: usize) {
        self.peak_bytes = self.peak_bytes.max(used_bytes);
        self.samples.truncate(RATE_SAMPLES - 1);
        self.samples.push_front((now, [self.total_commands(), self.input_bytes, self.output_bytes]));
    }

    /// Commands, input bytes and output bytes a second, lately.
    pub fn rates(&self) -> [f64; 3] {
        let Some(((end, last), (start, first))) = self.samples.front().zip(self.samples.back()) else {
            return [0.0; 3];
        };
        [0, 1, 2].map(|at| (last[at] - first[at]) as f64 / (*end - *start).as_secs_f64().max(0.001))
    }

    pub fn count_error(&mut self, text: &str) {
        self.total_errors += 1;
        let code = text
            .split(' ')
            .next()
            .filter(|code| code.len() <= 32 && code.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let code = code.unwrap_or("ERR");
        if self.errors.len() < MOST_ERROR_CODES || self.errors.contains_key(code) {
            *self.errors.entry(code.into()).or_default() += 1;
        }
    }
}

pub struct SlowCommand {
    pub id: i64,
    /// Seconds since 1970.
    pub time: i64,
    pub took: Duration,
    pub words: OwnedArgs,
    pub address: SocketAddr,
    pub name: Vec<u8>,
}

impl Server {
    #[cold]
    pub(super) fn log_slow(&mut self, command: &Listed, args: Args<'_>, took: Duration) {
        let shown = if args.len() > LOGGED_WORDS { LOGGED_WORDS - 1 } else { args.len() };
        let mut words = OwnedArgs::default();
        for (at, word) in args.from(0).take(shown).enumerate() {
            let follows = |name: &[u8]| at > 2 && args[at - 1].eq_ignore_ascii_case(name);
            let is_secret =
                command.name == "config|set" && (follows(b"requirepass") || follows(b"masterauth"));
            match word.split_at_checked(LOGGED_BYTES) {
                _ if is_secret => words.push(b"(redacted)"),
                Some((start, rest @ [_, ..])) => {
                    words.push(&[start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat())
                }
                _ => words.push(word),
            }
        }
        if shown < args.len() {
            words.push(format!("... ({} more arguments)", args.len() - shown).as_bytes());
        }
        let (id, client) = (self.stats.slow_commands, self.client());
        let (time, address, name) = (self.keys.now / 1000, client.address, client.name.clone());
        self.stats.slow_commands += 1;
        self.slowlog.push_front(SlowCommand { id, time, took, words, address, name });
        self.slowlog.truncate(self.config.slowlog_max_len);
    }

    /// `source` names who sent it, if not the current client.
    #[cold]
    pub fn show_to_monitors(&mut self, command: &Listed, args: Args<'_>, source: Option<&str>) {
        // Redis flags the script commands only to show them before what they run, as all are shown here.
        let is_skipped = command.is(flags::SKIP_MONITOR) && !command.is(flags::NESTS);
        if self.monitors.is_empty() || command.is(flags::ADMIN | flags::SECRET) || is_skipped {
            return;
        }
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let source = source.map_or_else(|| self.client().address.to_string(), Into::into);
        let mut line =
            format!("{}.{:06} [{} {source}]", time.as_secs(), time.subsec_micros(), self.keys.selected);
        for word in args.from(0) {
            line += " \"";
            for &byte in word {
                let _ = match byte {
                    b'\'' => line.write_char('\''),
                    7 => line.write_str("\\a"),
                    8 => line.write_str("\\b"),
                    _ => write!(line, "{}", byte.escape_ascii()),
                };
            }
            line += "\"";
        }
        for at in 0..self.monitors.len() {
            // A monitor's own `RESET` makes it an ordinary client, which would take the line for a reply.
            if self.monitors[at] != self.current || command.name != "reset" {
                self.push_to(self.monitors[at]).status(&line);
            }
        }
    }
}
