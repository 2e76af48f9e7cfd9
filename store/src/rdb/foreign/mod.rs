//! Finds the data in a directory that Redis has left, and reads it. Redis's files are never changed.

mod commands;
mod manifest;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    fs::File,
    io::{self, BufRead, BufReader, Seek},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{Dataset, FileError, Plan, READ_BUFFER, file::read_aux, read_file};
use crate::resp::Args;

/// A dump has its time in whole seconds, and a file system's clock may lag the server's.
const CLEARLY_LATER: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Rdb(#[from] FileError),
    #[error("line {line}: {what}")]
    Manifest { line: usize, what: &'static str },
    #[error("the manifest lists this file, but it is missing")]
    Missing,
    #[error("at byte {offset}: damaged data: {what}")]
    Damaged { offset: u64, what: &'static str },
    #[error("at byte {offset}: {reason}")]
    Refused { offset: u64, reason: String },
}

pub type Result<T> = std::result::Result<T, Error>;

/// Does some work on a file, which any error then names.
fn on<T>(path: &Path, work: impl FnOnce() -> std::result::Result<T, Problem>) -> Result<T> {
    work().map_err(|problem| Error { path: path.into(), problem })
}

fn exists(path: &Path) -> Result<bool> {
    on(path, || Ok(path.try_exists()?))
}

/// Where Redis's data is.
#[derive(Debug, PartialEq, Eq)]
pub enum Source {
    Dump(PathBuf),
    /// One or more files, in order. The first may begin with an RDB.
    Log(Vec<PathBuf>),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths = match self {
            Self::Dump(path) => std::slice::from_ref(path),
            Self::Log(paths) => paths,
        };
        f.write_str(&paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", "))
    }
}

/// Chooses as Redis would with `appendonly` set to `prefers_log`, except that it takes the other kind rather than
/// nothing, and never a log that Redis had stopped writing before it made the dump.
pub fn find(
    dir: &Path,
    dbfilename: impl AsRef<Path>,
    appenddirname: impl AsRef<Path>,
    appendfilename: impl AsRef<Path>,
    prefers_log: bool,
) -> Result<Option<Source>> {
    let dump = dir.join(dbfilename);
    let has_dump = exists(&dump)?;
    let (source, reason) = if has_dump && !prefers_log {
        (Source::Dump(dump), "appendonly is off")
    } else {
        match manifest::log_files(dir, appenddirname.as_ref(), appendfilename.as_ref())? {
            None if !has_dump => return Ok(None),
            None => (Source::Dump(dump), "there is no append-only file"),
            Some(log) if !has_dump => (Source::Log(log), "there is no dump"),
            Some(log) if is_stale(&log, &dump) => {
                (Source::Dump(dump), "it was made after the append-only file was last written")
            }
            Some(log) => (Source::Log(log), "appendonly is on, and the dump is no newer"),
        }
    };
    tracing::info!("loading {source}, because {reason}");
    Ok(Some(source))
}

/// In any doubt it is not, and reading the log reports what is wrong with that.
fn is_stale(log: &[PathBuf], dump: &Path) -> bool {
    let times = || {
        let aux = read_aux(&mut BufReader::new(File::open(dump).ok()?)).ok()?;
        let seconds = str::from_utf8(aux.get("ctime")?).ok()?.parse().ok()?;
        let written =
            log.iter().filter_map(|path| path.metadata().and_then(|it| it.modified()).ok()).max()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))?.duration_since(written).ok()
    };
    times().is_some_and(|lead| lead > CLEARLY_LATER)
}

impl Source {
    /// Reads the snapshot that the data begins with, if there is one. The commands come after it.
    pub fn open(self, plan: &Plan) -> Result<(Option<Dataset>, Commands)> {
        let (first, files) = match self {
            Self::Dump(path) => (path, Vec::new()),
            Self::Log(files) => (files.first().cloned().unwrap_or_default(), files),
        };
        on(&first, || {
            let file = File::open(&first)?;
            let plan = Plan { size: Some(file.metadata()?.len()), ..*plan };
            let mut input = BufReader::with_capacity(READ_BUFFER, file);
            let head = input.fill_buf()?;
            let has_rdb = files.is_empty() || head.starts_with(b"REDIS") || head.starts_with(b"VALKEY");
            let dataset = has_rdb.then(|| read_file(&mut input, &plan)).transpose()?;
            Ok((dataset, Commands { start: input.stream_position()?, files }))
        })
    }
}

/// The part of a source that is still to be read.
pub struct Commands {
    files: Vec<PathBuf>,
    /// Where they begin in the first file.
    start: u64,
}

impl Commands {
    /// Passes on each command, which is never empty, until `apply` refuses one. `SELECT`, `MULTI` and `EXEC` are
    /// among them. The last `MULTI` may have no `EXEC`, and what follows it must then be dropped.
    pub fn replay(self, mut apply: impl FnMut(Args<'_>) -> std::result::Result<(), String>) -> Result<()> {
        for (index, path) in self.files.iter().enumerate() {
            let (start, is_last) = (if index == 0 { self.start } else { 0 }, index + 1 == self.files.len());
            match on(path, || commands::replay(File::open(path)?, start, &mut apply))? {
                None => {}
                Some(offset) if is_last => {
                    tracing::warn!(
                        "{} ends in an unfinished write at byte {offset}, which is left out",
                        path.display()
                    );
                }
                Some(offset) => {
                    let what = "an unfinished write, in a file that is not the last";
                    return Err(Error { path: path.clone(), problem: Problem::Damaged { offset, what } });
                }
            }
        }
        Ok(())
    }
}
