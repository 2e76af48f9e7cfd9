//! The store's settings, read as `redis-server` reads its own: a file, then `--directive value` arguments.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    str::FromStr,
};

use crate::resp::split_words;

/// How a store node runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The RESP address: `bind` and `port`.
    pub listen: SocketAddr,
    /// The data directory: `dir`.
    pub dir: PathBuf,
    /// The most connections, coordinators' aside: `maxclients`.
    pub max_clients: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 6379).into(), dir: ".".into(), max_clients: 10_000 }
    }
}

/// Why settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The file cannot be read.
    #[error("cannot read {0}: {1}")]
    Read(String, io::Error),
    /// The line or argument named first is wrong, for the reason named second.
    #[error("{0}: {1}")]
    Directive(String, String),
}

impl Config {
    /// Reads the arguments that follow the program's name.
    pub fn from_args(args: &[String]) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        let mut groups = args.chunk_by(|_, next| !next.starts_with("--")).peekable();
        match groups.next_if(|group| !group[0].starts_with("--")) {
            Some([path]) => config.read_file(path)?,
            Some([_, extra, ..]) => {
                return Err(ConfigError::Directive(extra.clone(), "expected a --directive".into()));
            }
            _ => {}
        }
        for group in groups {
            let set = config.set(&group[0][2..], &group[1..]);
            set.map_err(|cause| ConfigError::Directive(group[0].clone(), cause))?;
        }
        Ok(config)
    }

    fn read_file(&mut self, path: &str) -> Result<(), ConfigError> {
        let text = fs::read_to_string(path).map_err(|cause| ConfigError::Read(path.into(), cause))?;
        for (line, number) in text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
            if !line.starts_with('#') {
                let read = self.read_line(line);
                read.map_err(|cause| ConfigError::Directive(format!("{path}, line {number}"), cause))?;
            }
        }
        Ok(())
    }

    fn read_line(&mut self, line: &str) -> Result<(), String> {
        let (mut line, mut places) = (line.as_bytes().to_vec(), Vec::new());
        split_words(&mut line, &mut places).map_err(|_| "unbalanced quotes")?;
        let words: Vec<String> =
            places.into_iter().map(|at| String::from_utf8_lossy(&line[at]).into()).collect();
        words.split_first().map_or(Ok(()), |(name, values)| self.set(name, values))
    }

    fn set(&mut self, name: &str, values: &[String]) -> Result<(), String> {
        match name.to_ascii_lowercase().as_str() {
            "bind" => self.listen.set_ip(one(values, "one IP address")?),
            "port" => self.listen.set_port(one(values, "a port number")?),
            "dir" => self.dir = one(values, "one path")?,
            "maxclients" => self.max_clients = one(values, "a number")?,
            _ => return Err(format!("unknown directive {name:?}; known are bind, port, dir and maxclients")),
        }
        Ok(())
    }
}

fn one<T: FromStr>(values: &[String], expected: &str) -> Result<T, String> {
    let parsed = if let [value] = values { value.parse().ok() } else { None };
    parsed.ok_or_else(|| format!("expected {expected}, found {:?}", values.join(" ")))
}
