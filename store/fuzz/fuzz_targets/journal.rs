//! A damaged journal must be refused, or give a prefix of its frames that has all those that an intact frame
//! vouches for.

#![no_main]
#![allow(dead_code, unused_imports, reason = "only the reader is fuzzed")]

#[path = "../../src/directory.rs"]
mod directory;
#[path = "../../src/journal/mod.rs"]
mod journal;

use std::{fs, path::Path, sync::LazyLock};

use journal::{Format, Journal, OpenError};
use tempfile::TempDir;

static DIR: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

fn open(path: &Path) -> Result<(Journal, Vec<Vec<u8>>), OpenError> {
    let mut frames = Vec::new();
    let journal = Journal::open(path, Format { magic: *b"FUZZFUZZ", version: 1 }, |frame| {
        frames.push(frame.to_vec());
        Ok(())
    })?;
    Ok((journal, frames))
}

/// Frames, each with whether a sync follows it; bits to flip, each with its place; and how many bytes to cut off.
type Case = (Vec<(Vec<u8>, bool)>, Vec<(u16, u8)>, u8);

libfuzzer_sys::fuzz_target!(|case: Case| {
    let ((frames, flips, cut), path) = (case, DIR.path().join("journal"));
    let _ = fs::remove_file(&path);
    let (mut journal, mut synced, mut spans) = (open(&path).unwrap().0, 0, Vec::new());
    for (frame, is_synced) in &frames {
        let start = journal.len() as usize;
        journal.append(frame).unwrap();
        spans.push((start..journal.len() as usize, synced));
        if *is_synced {
            journal.note_synced(journal.len());
            synced = spans.len();
        }
    }
    let written = &fs::read(&path).unwrap()[..journal.len() as usize];
    let mut damaged = written.to_vec();
    flips.iter().for_each(|&(at, bits)| damaged[usize::from(at) % written.len()] ^= bits);
    damaged.truncate(written.len().saturating_sub(cut.into()));
    fs::write(&path, &damaged).unwrap();

    let Ok((_, read)) = open(&path) else {
        assert!(damaged != written && fs::read(&path).unwrap() == damaged);
        return;
    };
    assert!(frames.iter().map(|(frame, _)| frame).take(read.len()).eq(&read));
    let intact = spans.iter().filter(|(span, _)| damaged.get(span.clone()) == written.get(span.clone()));
    assert!(intact.map(|(_, vouched)| *vouched).all(|vouched| read.len() >= vouched));
    assert!(damaged != written || read.len() == frames.len());
});
