//! The journal's bytes. Integers are little-endian, and checksums are CRC-32C.
//!
//! ```text
//! file:  magic[8] version:u32 salt:u32 checksum:u32, then frames, then zeros
//! frame: length:u32 synced:u64 payload_checksum:u32 checksum:u32 payload[length]
//! ```
//!
//! A frame's own checksum also covers the file's salt and the frame's offset, so that neither stale blocks
//! nor a payload that looks like a frame can pass for one.

use crc_fast::crc32_iscsi;

pub const FILE_HEADER: usize = 20;
pub const FRAME_HEADER: usize = 20;

/// What a journal holds, and in which version of its records.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub magic: [u8; 8],
    pub version: u32,
}

/// Random for each file.
#[derive(Clone, Copy)]
pub struct Salt(pub u32);

pub enum HeaderFault {
    Damaged,
    Version(u32),
}

impl Format {
    pub(super) fn header(self, salt: Salt) -> [u8; FILE_HEADER] {
        let mut header = [0; FILE_HEADER];
        header[..8].copy_from_slice(&self.magic);
        header[8..12].copy_from_slice(&self.version.to_le_bytes());
        header[12..16].copy_from_slice(&salt.0.to_le_bytes());
        let checksum = crc32_iscsi(&header[..16]);
        header[16..].copy_from_slice(&checksum.to_le_bytes());
        header
    }

    pub(super) fn check(self, header: &[u8; FILE_HEADER]) -> Result<Salt, HeaderFault> {
        if header[..8] != self.magic || crc32_iscsi(&header[..16]) != word(header, 16) {
            return Err(HeaderFault::Damaged);
        }
        match word(header, 8) {
            version if version == self.version => Ok(Salt(word(header, 12))),
            version => Err(HeaderFault::Version(version)),
        }
    }
}

pub struct FrameHeader {
    pub length: u32,
    /// How much of the file was on disk when this frame was written.
    pub synced: u64,
    payload_checksum: u32,
}

impl FrameHeader {
    pub fn new(length: u32, synced: u64, payload: &[u8]) -> Self {
        Self { length, synced, payload_checksum: crc32_iscsi(payload) }
    }

    pub fn encode(&self, salt: Salt, offset: u64) -> [u8; FRAME_HEADER] {
        let mut header = [0; FRAME_HEADER];
        header[..4].copy_from_slice(&self.length.to_le_bytes());
        header[4..12].copy_from_slice(&self.synced.to_le_bytes());
        header[12..16].copy_from_slice(&self.payload_checksum.to_le_bytes());
        let checksum = checksum(&header, salt, offset);
        header[16..].copy_from_slice(&checksum.to_le_bytes());
        header
    }

    pub fn decode(header: &[u8], salt: Salt, offset: u64) -> Option<Self> {
        let synced = u64::from(word(header, 4)) | u64::from(word(header, 8)) << 32;
        let plausible = (FILE_HEADER as u64..=offset).contains(&synced);
        (plausible && checksum(header, salt, offset) == word(header, 16)).then(|| Self {
            length: word(header, 0),
            synced,
            payload_checksum: word(header, 12),
        })
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        payload.len() == self.length as usize && crc32_iscsi(payload) == self.payload_checksum
    }
}

fn checksum(header: &[u8], salt: Salt, offset: u64) -> u32 {
    let mut covered = [0; 28];
    covered[..16].copy_from_slice(&header[..16]);
    covered[16..20].copy_from_slice(&salt.0.to_le_bytes());
    covered[20..].copy_from_slice(&offset.to_le_bytes());
    crc32_iscsi(&covered)
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}
