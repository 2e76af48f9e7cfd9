//! Appends frames to one file.

use std::{
    fs::{File, OpenOptions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use super::frame::{FILE_HEADER, Format, FrameHeader, Salt};

/// Zeros are written ahead, as many as the file has bytes within these bounds. A sync that changes no file
/// size or block map skips the file system's own journal, and takes about half the time.
const LEAST_PADDING: u64 = 128 << 10;
const MOST_PADDING: u64 = 1 << 20;

#[cfg(test)]
thread_local! {
    /// Makes every sync on this thread fail.
    pub static FAIL_SYNCS: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

pub struct Writer {
    file: File,
    salt: Salt,
    end: u64,
    padded_to: u64,
    synced: u64,
    /// Whether a sync has covered a frame that no later frame vouches for.
    needs_seal: bool,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn create(path: &Path, format: Format) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        let salt = Salt(uuid::Uuid::new_v4().as_fields().0);
        file.write_all_at(&format.header(salt), 0)?;
        Ok(Self::new(file, salt, FILE_HEADER as u64))
    }

    /// Continues a file after its last good frame.
    pub fn resume(file: File, salt: Salt, end: u64) -> io::Result<Self> {
        file.set_len(end)?;
        let mut writer = Self::new(file, salt, end);
        writer.sync()?;
        Ok(writer)
    }

    fn new(file: File, salt: Salt, end: u64) -> Self {
        let synced = FILE_HEADER as u64;
        Self { file, salt, end, padded_to: end, synced, needs_seal: false, buffer: Vec::new() }
    }

    pub fn len(&self) -> u64 {
        self.end
    }

    pub fn unsynced(&self) -> u64 {
        self.end - self.synced
    }

    pub fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
        self.buffer.clear();
        self.buffer.shrink_to(LEAST_PADDING as usize);
        self.buffer.extend(FrameHeader::new(length, self.synced, payload).encode(self.salt, self.end));
        self.buffer.extend(payload);
        let end = self.end + self.buffer.len() as u64;
        if end > self.padded_to {
            self.pad(end)?;
        }
        self.file.write_all_at(&self.buffer, self.end)?;
        self.end = end;
        self.needs_seal = false;
        Ok(())
    }

    fn pad(&mut self, from: u64) -> io::Result<()> {
        static ZEROS: [u8; 32 << 10] = [0; 32 << 10];
        self.padded_to = from;
        while self.padded_to < from + from.clamp(LEAST_PADDING, MOST_PADDING) {
            self.file.write_all_at(&ZEROS, self.padded_to)?;
            self.padded_to += ZEROS.len() as u64;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        #[cfg(test)]
        if FAIL_SYNCS.get() {
            return Err(io::Error::other("injected sync failure"));
        }
        self.file.sync_data()?;
        self.note_synced(self.end);
        Ok(())
    }

    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    pub fn note_synced(&mut self, len: u64) {
        self.needs_seal |= self.synced < len;
        self.synced = self.synced.max(len);
    }

    pub fn seal(&mut self) -> io::Result<()> {
        if self.needs_seal { self.append(&[]) } else { Ok(()) }
    }

    pub fn close(mut self) -> io::Result<()> {
        self.sync()?;
        self.seal()?;
        self.file.set_len(self.end)?;
        self.sync()
    }
}
