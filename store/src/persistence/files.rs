//! What the files are called, and how one takes its place whole.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    ops::Range,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    thread,
};

use tempfile::NamedTempFile;

use crate::directory::sync_parent;

const LOG_DIR: &str = "keys";
const DRAFT: &str = "lockd-draft-";
/// More dirty pages at once would hold up the log's syncs.
const MOST_UNSYNCED: u64 = 16 << 20;

pub type Generation = u64;

/// Closing the last handle of a big file frees its blocks, which takes long.
pub fn close_elsewhere(files: impl Send + 'static) {
    let _ = thread::Builder::new().name("close".into()).spawn(|| drop(files));
}

/// A file that is deleted unless it is given a name.
pub struct Draft {
    file: NamedTempFile,
    len: u64,
    synced: u64,
}

impl Draft {
    pub fn create(dir: &Path) -> io::Result<Self> {
        Ok(Self { file: NamedTempFile::with_prefix_in(DRAFT, dir)?, len: 0, synced: 0 })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.as_file().write_all(bytes)?;
        self.len += bytes.len() as u64;
        if self.len - self.synced >= MOST_UNSYNCED {
            self.file.as_file().sync_data()?;
            self.synced = self.len;
        }
        Ok(())
    }

    /// Puts it on disk, without its last `surplus` bytes.
    pub fn finish(&mut self, surplus: usize) -> io::Result<()> {
        self.len -= surplus as u64;
        self.file.as_file().set_len(self.len)?;
        self.file.as_file().sync_all()
    }

    /// It must be finished.
    pub fn install(self, path: &Path) -> io::Result<()> {
        let old = File::open(path);
        self.file.persist(path)?;
        close_elsewhere(old);
        sync_parent(path)
    }
}

/// The log's directory.
#[derive(Clone)]
pub struct Layout(PathBuf);

impl Layout {
    /// Also removes what a crash has left half done.
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        for entry in fs::read_dir(data_dir)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(DRAFT) {
                fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()))?;
            }
        }
        Ok(Self(data_dir.join(LOG_DIR)))
    }

    pub fn base(&self, generation: Generation) -> PathBuf {
        self.0.join(format!("{generation}.rdb"))
    }

    pub fn journal(&self, generation: Generation) -> PathBuf {
        self.0.join(format!("{generation}.log"))
    }

    pub fn create(&self) -> io::Result<()> {
        if self.0.is_dir() {
            return Ok(());
        }
        DirBuilder::new().mode(0o700).create(&self.0)?;
        sync_parent(&self.0)
    }

    /// The generations that have a file of this kind, in order.
    fn list(&self, suffix: &str) -> io::Result<Vec<Generation>> {
        let mut found = Vec::new();
        if self.0.is_dir() {
            for entry in fs::read_dir(&self.0)? {
                let name = entry?.file_name();
                found.extend(name.to_str().and_then(|name| name.strip_suffix(suffix)?.parse::<u32>().ok()));
            }
        }
        found.sort_unstable();
        Ok(found.into_iter().map(Generation::from).collect())
    }

    /// The journals to replay. The first one's number is also the base's.
    pub fn current(&self) -> io::Result<Range<Generation>> {
        let base = self.list(".rdb")?.pop().unwrap_or(0);
        let mut journals = base..base;
        for generation in self.list(".log")?.into_iter().filter(|&generation| generation >= base) {
            if generation != journals.end {
                let lost =
                    if journals.is_empty() { self.base(generation) } else { self.journal(journals.end) };
                return Err(io::Error::other(format!("{} is missing; restore it", lost.display())));
            }
            journals.end += 1;
        }
        Ok(journals)
    }

    pub fn remove_before(&self, base: Generation) -> io::Result<()> {
        let older =
            |suffix| Ok::<_, io::Error>(self.list(suffix)?.into_iter().filter(|&number| number < base));
        let paths = older(".rdb")?.map(|it| self.base(it)).chain(older(".log")?.map(|it| self.journal(it)));
        let mut open = Vec::new();
        for path in paths {
            open.push(File::open(&path));
            fs::remove_file(path)?;
        }
        close_elsewhere(open);
        Ok(())
    }

    /// Removes the whole log at one stroke.
    pub fn erase(&self) -> io::Result<()> {
        if self.list(".log")?.is_empty() && self.list(".rdb")?.is_empty() {
            return Ok(());
        }
        let aside = self.0.with_file_name(format!("{DRAFT}{LOG_DIR}"));
        fs::rename(&self.0, &aside)?;
        sync_parent(&aside)?;
        fs::remove_dir_all(aside)
    }
}
