//! Reads settings as `redis-server` does: a file, then `--directive value` arguments. Writes them back too.

use std::{fs, io, path::Path};

use super::{Config, Refusal, canonical, foreign::LISTS};
use crate::resp::split_words;

pub const DEEPEST_INCLUDE: usize = 16;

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

/// Comments may be in any encoding, so a file is taken as bytes.
fn lines(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).split(|&byte| byte == b'\n');
    lines.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'))
}

fn words(line: &[u8]) -> Result<Vec<String>, &'static str> {
    let (mut line, mut places) = (line.trim_ascii().to_vec(), Vec::new());
    if !line.starts_with(b"#") {
        split_words(&mut line, &mut places).map_err(|_| "a quote is not closed, or has no space after it")?;
    }
    let word = |place: std::ops::Range<usize>| {
        String::from_utf8(line[place].to_vec()).map_err(|_| "this line is not UTF-8")
    };
    places.into_iter().map(word).collect()
}

/// Gives `take` the name, the values and the place of each directive in a file.
pub fn for_each_directive(
    path: &str,
    mut take: impl FnMut(&str, &[String], &str) -> Result<(), ConfigError>,
) -> Result<(), ConfigError> {
    let file = fs::read(path).map_err(|cause| ConfigError::Read(path.into(), cause))?;
    for (line, number) in lines(&file).zip(1..) {
        let place = format!("{path}, line {number}");
        let words = words(line).map_err(|cause| ConfigError::Directive(place.clone(), cause.into()))?;
        if let Some((name, values)) = words.split_first() {
            take(name, values, &place)?;
        }
    }
    Ok(())
}

impl Config {
    /// Reads the arguments that follow the program's name.
    pub fn from_args(args: &[String]) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        let mut groups = args.chunk_by(|_, next| !next.starts_with("--")).peekable();
        match groups.next_if(|group| !group[0].starts_with("--")) {
            Some([path]) => {
                config.read_file(path, 0)?;
                config.file = std::path::absolute(path).ok();
            }
            Some([_, extra, ..]) => {
                return Err(ConfigError::Directive(extra.clone(), "expected a --directive".into()));
            }
            _ => {}
        }
        for group in groups {
            config.take(&group[0][2..], &group[1..], &group[0], 0)?;
        }
        if config.cluster.is_enabled {
            config.databases = 1;
            if config.replication.primary.is_some() || config.is_proxy() {
                let cause = "a node of a cluster takes neither replicaof nor proxy";
                return Err(ConfigError::Directive("cluster-enabled".into(), cause.into()));
            }
            if config.tls.for_cluster != config.tls.for_replication {
                let cause =
                    "a cluster's replicas use the port of its bus, so tls-replication must be the same";
                return Err(ConfigError::Directive("tls-cluster".into(), cause.into()));
            }
            config.check_port_for_peers("tls-cluster")?;
        }
        config.tls.load()?;
        Ok(config)
    }

    fn read_file(&mut self, path: &str, depth: usize) -> Result<(), ConfigError> {
        for_each_directive(path, |name, values, place| self.take(name, values, place, depth))
    }

    /// No error shows a value, which may be a password.
    pub(crate) fn take(
        &mut self,
        name: &str,
        values: &[String],
        place: &str,
        depth: usize,
    ) -> Result<(), ConfigError> {
        let (known, wrong) = (canonical(name), |cause: String| ConfigError::Directive(place.into(), cause));
        match values {
            [path] if known == "include" && depth < DEEPEST_INCLUDE => {
                return self.read_file(path, depth + 1);
            }
            _ if known == "include" => {
                return Err(wrong("include takes one file, which must not include itself".into()));
            }
            _ => {}
        }
        let mut value = values.join(" ");
        if known == "save"
            && std::mem::replace(&mut self.persistence.has_save_line, true)
            && !value.is_empty()
        {
            value = format!("{} {value}", self.persistence.save);
        }
        match self.set(&known, &value) {
            Err(Refusal::Unknown) => Err(wrong(format!("{name:?} is not a directive; check its spelling"))),
            Err(Refusal::Unsupported(cause)) => Err(wrong(cause)),
            _ if values.len() != 1 && !LISTS.contains(&known.as_str()) => Err(wrong(format!(
                "{known} takes one value, not {}; a comment needs a line of its own",
                values.len()
            ))),
            Err(Refusal::Value(cause)) => Err(wrong(format!("{known}: {cause}"))),
            Ok(()) => Ok(()),
        }
    }

    /// Brings the file into line with what `CONFIG SET` has changed, and leaves the rest of it alone.
    pub(crate) fn rewrite(&self, path: &Path) -> io::Result<()> {
        let (path, old) = (fs::canonicalize(path)?, fs::read(path)?);
        let is_stale = |line: &&[u8]| {
            words(line)
                .is_ok_and(|words| words.first().is_some_and(|name| self.changed.contains(&canonical(name))))
        };
        let mut new: Vec<u8> = lines(old.trim_ascii_end())
            .filter(|line| !is_stale(line))
            .flat_map(|line| [line, b"\n"].concat())
            .collect();
        for (name, value) in self.values().filter(|(name, _)| self.changed.contains(*name)) {
            let escaped = |byte: u8| {
                if byte.is_ascii_graphic() && !b"\"\\".contains(&byte) {
                    char::from(byte).into()
                } else {
                    format!("\\x{byte:02x}")
                }
            };
            new.extend(
                format!(
                    "{name} \"{}\"\n",
                    value.bytes().map(escaped).collect::<String>().replace("\\x20", " ")
                )
                .bytes(),
            );
        }
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        io::Write::write_all(&mut draft, &new)?;
        draft.as_file().set_permissions(fs::metadata(&path)?.permissions())?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        crate::directory::sync_parent(&path)
    }
}
