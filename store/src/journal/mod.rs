//! An append-only file of checksummed frames that tells a torn tail from damage.
//!
//! **Guarantee.** Opening yields every frame that was synced, in order, and a prefix of the later ones.
//! If a synced frame is unreadable, opening fails with its offset instead of dropping it.
//!
//! **Mechanism.** A power cut can keep any subset of the unsynced pages, so a good frame after a bad one
//! proves nothing. Each frame therefore records how much of the file was already synced when it was
//! written. A bad frame is damage if a later frame says that it was synced, and a torn tail otherwise.
//! [`Journal::seal`] writes an empty frame to vouch for the last real one.
//!
//! **Limit.** Damage to frames that nothing has vouched for yet looks like a torn tail.

mod frame;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

pub use frame::Format;
pub use reader::OpenError;
use writer::Writer;

use crate::directory::sync_parent;

/// An open journal. After an error, only a finished rewrite makes it trustworthy again.
pub struct Journal {
    path: PathBuf,
    format: Format,
    current: Writer,
    /// The file that will replace the current one. It receives every append as well.
    rewrite: Option<Writer>,
}

impl Journal {
    /// Opens or creates the journal, and gives each frame to `replay`, which says why if it cannot read one.
    pub fn open(
        path: &Path,
        format: Format,
        replay: impl FnMut(&[u8]) -> Result<(), String>,
    ) -> Result<Self, OpenError> {
        let io = |cause| OpenError::io(path, cause);
        let current = if path.try_exists().map_err(io)? {
            let (file, salt, end) = reader::read(path, format, replay)?;
            Writer::resume(file, salt, end).map_err(io)?
        } else {
            let mut writer = Writer::create(&draft_of(path), format).map_err(io)?;
            install(&mut writer, path).map_err(io)?;
            writer
        };
        let mut journal = Self { path: path.to_owned(), format, current, rewrite: None };
        journal.drop_rewrite();
        Ok(journal)
    }

    /// The bytes in use.
    pub fn len(&self) -> u64 {
        self.current.len()
    }

    /// Writes one frame. It survives the death of the process at once, and a power cut after [`Self::sync`].
    pub fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        self.current.append(payload)?;
        self.rewrite.as_mut().map_or(Ok(()), |rewrite| rewrite.append(payload))
    }

    /// Puts all frames on disk.
    pub fn sync(&mut self) -> io::Result<()> {
        self.current.sync()
    }

    /// For a sync on another thread, which [`Self::note_synced`] then reports.
    pub fn file(&self) -> io::Result<fs::File> {
        self.current.file()
    }

    /// The first `len` bytes are on disk.
    pub fn note_synced(&mut self, len: u64) {
        self.current.note_synced(len);
    }

    /// Vouches for the frames that have been synced.
    pub fn seal(&mut self) -> io::Result<()> {
        self.current.seal()
    }

    /// Starts a replacement file, to be given the whole state with [`Self::append_to_rewrite`].
    pub fn begin_rewrite(&mut self) -> io::Result<()> {
        self.rewrite = Some(Writer::create(&draft_of(&self.path), self.format)?);
        Ok(())
    }

    /// Writes a frame to the replacement alone.
    pub fn append_to_rewrite(&mut self, payload: &[u8]) -> io::Result<()> {
        /// Keeps the sync that finishes the rewrite short.
        const MOST_UNSYNCED: u64 = 1 << 20;
        let Some(rewrite) = &mut self.rewrite else { return Ok(()) };
        rewrite.append(payload)?;
        if rewrite.unsynced() > MOST_UNSYNCED { rewrite.sync() } else { Ok(()) }
    }

    /// Swaps the replacement in, atomically.
    pub fn finish_rewrite(&mut self) -> io::Result<()> {
        let Some(mut rewrite) = self.rewrite.take() else { return Ok(()) };
        install(&mut rewrite, &self.path)?;
        let old = std::mem::replace(&mut self.current, rewrite);
        // Closing the last handle of a big file frees its blocks, which takes long.
        std::thread::Builder::new().name("journal-free".into()).spawn(|| drop(old)).map(drop)
    }

    /// Abandons the replacement, if there is one, and frees its space.
    pub fn drop_rewrite(&mut self) {
        self.rewrite = None;
        let _ = fs::remove_file(draft_of(&self.path));
    }

    /// Leaves the file synced, sealed and without padding.
    pub fn close(mut self) -> io::Result<()> {
        self.drop_rewrite();
        self.current.close()
    }
}

fn draft_of(path: &Path) -> PathBuf {
    path.with_extension("rewrite")
}

fn install(draft: &mut Writer, path: &Path) -> io::Result<()> {
    draft.sync()?;
    fs::rename(draft_of(path), path)?;
    sync_parent(path)
}

#[cfg(test)]
pub use writer::FAIL_SYNCS;
