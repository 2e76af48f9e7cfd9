//! Claims a data directory for one process.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

/// Why a data directory cannot be claimed.
#[derive(Debug, thiserror::Error)]
pub enum DirectoryError {
    #[error("the data directory {} is in use by another process; give each node its own --dir", .0.display())]
    InUse(PathBuf),
    #[error("the data directory {} is a file; name a directory", .0.display())]
    IsFile(PathBuf),
    #[error("cannot use {} as the data directory: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

/// The claim, which lasts until this is dropped or the process ends.
pub struct Directory(File);

impl Directory {
    /// Creates the directory if it is missing, readable by its owner alone: it will hold lease ids.
    pub fn claim(path: &Path) -> Result<Self, DirectoryError> {
        let io = |cause| DirectoryError::Io { path: path.to_owned(), cause };
        if path.is_file() {
            return Err(DirectoryError::IsFile(path.to_owned()));
        }
        if !path.is_dir() {
            DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(io)?;
            fs::canonicalize(path).and_then(|path| sync_parent(&path)).map_err(io)?;
        }
        let directory = File::open(path).map_err(io)?;
        match directory.try_lock() {
            Ok(()) => Ok(Self(directory)),
            Err(TryLockError::WouldBlock) => Err(DirectoryError::InUse(path.to_owned())),
            Err(TryLockError::Error(cause)) => Err(io(cause)),
        }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread has just forked shares the descriptor.
        let _ = self.0.unlock();
    }
}

/// Makes the creation or renaming of `path` survive a power cut.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}
