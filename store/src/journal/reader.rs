//! Reads a journal to its last good frame, and judges what follows it.

use std::{
    fs::{File, OpenOptions},
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use super::frame::{FILE_HEADER, FRAME_HEADER, Format, FrameHeader, HeaderFault, Salt};

/// Why a journal cannot be opened. The file is left as it was.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is damaged at byte {offset}: {cause}", path.display())]
    Damaged { path: PathBuf, offset: u64, cause: String },
    #[error("{} has format version {found}, and this build reads version {known}", path.display())]
    Version { path: PathBuf, found: u32, known: u32 },
}

impl OpenError {
    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        Self::Io { path: path.to_owned(), cause }
    }
}

/// Returns the file, its salt and the end of its last good frame.
pub fn read(
    path: &Path,
    format: Format,
    mut replay: impl FnMut(&[u8]) -> Result<(), String>,
) -> Result<(File, Salt, u64), OpenError> {
    let io = |cause| OpenError::io(path, cause);
    let damaged = |offset, cause: &str| OpenError::Damaged { path: path.into(), offset, cause: cause.into() };
    let file = OpenOptions::new().read(true).write(true).open(path).map_err(io)?;
    let mut input = BufReader::with_capacity(1 << 16, &file);
    let mut bytes = Vec::new();

    read_up_to(&mut input, FILE_HEADER as u64, &mut bytes).map_err(io)?;
    let header = bytes.as_slice().try_into().map_err(|_| HeaderFault::Damaged);
    let salt = header.and_then(|header| format.check(header)).map_err(|fault| match fault {
        HeaderFault::Damaged => damaged(0, "it does not begin with a journal header"),
        HeaderFault::Version(found) => OpenError::Version { path: path.into(), found, known: format.version },
    })?;

    let mut end = FILE_HEADER as u64;
    while read_frame(&mut input, salt, end, &mut bytes).map_err(io)? {
        replay(&bytes).map_err(|cause| damaged(end, &cause))?;
        end += (FRAME_HEADER + bytes.len()) as u64;
    }

    input.seek(SeekFrom::Start(end)).map_err(io)?;
    read_up_to(&mut input, u64::MAX, &mut bytes).map_err(io)?;
    let mut later = bytes.windows(FRAME_HEADER).zip(end..);
    if later.any(|(header, at)| FrameHeader::decode(header, salt, at).is_some_and(|h| h.synced > end)) {
        return Err(damaged(end, "a record that was synced fails its checksum"));
    }
    if bytes.iter().any(|&byte| byte != 0) {
        tracing::warn!(file = %path.display(), offset = end, "dropped a torn tail that was never synced");
    }
    Ok((file, salt, end))
}

/// Leaves the payload of the frame at `offset` in `bytes`, and says whether the frame is whole.
fn read_frame(input: &mut impl Read, salt: Salt, offset: u64, bytes: &mut Vec<u8>) -> io::Result<bool> {
    read_up_to(input, FRAME_HEADER as u64, bytes)?;
    if bytes.len() < FRAME_HEADER {
        return Ok(false);
    }
    let Some(header) = FrameHeader::decode(bytes, salt, offset) else { return Ok(false) };
    read_up_to(input, header.length.into(), bytes)?;
    Ok(header.matches(bytes))
}

fn read_up_to(input: &mut impl Read, most: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.clear();
    input.take(most).read_to_end(bytes).map(drop)
}
