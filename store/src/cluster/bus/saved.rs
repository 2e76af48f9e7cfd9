//! Keeps a node's id and its latest map. Each is one frame, so a crash leaves the last whole one.

use std::{io, path::Path};

use crate::{
    authority::encode,
    cluster::{Map, NodeId},
    journal::{Format, Journal, OpenError},
};

const FORMAT: Format = Format { magic: *b"LOCKDMAP", version: 1 };
/// The journal is written anew once it has so much more than one map.
const SLACK: u64 = 4 << 20;

pub struct Saved {
    journal: Journal,
    has_failed: bool,
}

impl Saved {
    pub fn open(dir: &Path) -> Result<(Self, Option<(NodeId, Map)>), OpenError> {
        let mut latest = None;
        let journal = Journal::open(&dir.join("cluster.journal"), FORMAT, |frame| {
            if !frame.is_empty() {
                latest = Some(postcard::from_bytes(frame).map_err(|cause| cause.to_string())?);
            }
            Ok(())
        })?;
        Ok((Self { journal, has_failed: false }, latest))
    }

    /// Without a sync, a power cut may leave an earlier map, which the other nodes then correct.
    pub fn save(&mut self, id: NodeId, map: &Map, must_sync: bool) -> io::Result<()> {
        let (frame, journal) = (encode(&(id, map)), &mut self.journal);
        let saved = if self.has_failed || journal.len() > SLACK + frame.len() as u64 {
            journal
                .begin_rewrite()
                .and_then(|()| journal.append_to_rewrite(&frame))
                .and_then(|()| journal.finish_rewrite())
        } else {
            journal.append(&frame).and_then(|()| if must_sync { journal.sync() } else { Ok(()) })
        };
        self.has_failed = saved.is_err();
        saved
    }
}
