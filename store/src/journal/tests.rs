use std::{fs, path::Path};

use super::*;

const FORMAT: Format = Format { magic: *b"TESTFILE", version: 3 };

fn open(path: &Path) -> Result<(Journal, Vec<String>), OpenError> {
    let mut frames = Vec::new();
    let journal = Journal::open(path, FORMAT, |payload| {
        frames.extend((!payload.is_empty()).then(|| String::from_utf8_lossy(payload).into_owned()));
        Ok(())
    })?;
    Ok((journal, frames))
}

fn scratch() -> (tempfile::TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("test.journal");
    (dir, path)
}

fn write_synced(journal: &mut Journal, payloads: &[&str]) {
    for payload in payloads {
        journal.append(payload.as_bytes()).unwrap();
        journal.sync().unwrap();
    }
}

#[test]
fn a_tail_torn_at_any_byte_keeps_the_frames_before_it() {
    let (_dir, path) = scratch();
    let (mut journal, _) = open(&path).unwrap();
    write_synced(&mut journal, &["one", "two"]);
    let whole = journal.len() as usize;
    journal.append(b"three").unwrap();
    let (torn_end, bytes) = (journal.len() as usize, fs::read(&path).unwrap());

    for cut in whole..torn_end {
        for padding in [0, 100] {
            fs::write(&path, [&bytes[..cut], &vec![0; padding]].concat()).unwrap();
            let (mut journal, frames) = open(&path).unwrap();
            assert_eq!(frames, ["one", "two"], "cut at {cut}");
            journal.append(b"four").unwrap();
            assert_eq!(open(&path).unwrap().1, ["one", "two", "four"]);
        }
    }
}

#[test]
fn a_hole_among_unsynced_frames_is_a_torn_tail() {
    let (_dir, path) = scratch();
    let (mut journal, _) = open(&path).unwrap();
    write_synced(&mut journal, &["one"]);
    let hole = journal.len() as usize;
    journal.append(b"lost").unwrap();
    journal.append(b"kept by the disk").unwrap();
    let mut bytes = fs::read(&path).unwrap();
    bytes[hole..hole + 8].fill(0);
    fs::write(&path, bytes).unwrap();
    assert_eq!(open(&path).unwrap().1, ["one"]);
}

#[test]
fn any_damaged_byte_of_synced_data_is_refused_and_left_alone() {
    let (_dir, path) = scratch();
    let (mut journal, _) = open(&path).unwrap();
    write_synced(&mut journal, &["one", "two", "three"]);
    let synced = journal.len() as usize;
    journal.close().unwrap();
    let good = fs::read(&path).unwrap();

    for at in 0..synced {
        let mut bytes = good.clone();
        bytes[at] ^= 0x10;
        fs::write(&path, &bytes).unwrap();
        match open(&path) {
            Err(OpenError::Damaged { offset, .. }) => assert!(offset <= at as u64 && at as u64 - offset < 25),
            other => panic!("byte {at}: {:?}", other.map(|(_, frames)| frames)),
        }
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[test]
fn an_emptied_file_is_damage_and_not_a_fresh_start() {
    let (_dir, path) = scratch();
    fs::write(&path, b"").unwrap();
    assert!(matches!(open(&path), Err(OpenError::Damaged { offset: 0, .. })));
}

#[test]
fn another_version_is_refused_by_number() {
    let (_dir, path) = scratch();
    Journal::open(&path, Format { version: 4, ..FORMAT }, |_| Ok(())).unwrap();
    assert!(matches!(open(&path), Err(OpenError::Version { found: 4, known: 3, .. })));
}

#[test]
fn a_rewrite_counts_only_once_it_is_finished() {
    for (finish, expected) in [(false, ["old", "live"]), (true, ["state", "live"])] {
        let (dir, path) = scratch();
        let (mut journal, _) = open(&path).unwrap();
        write_synced(&mut journal, &["old"]);
        journal.begin_rewrite().unwrap();
        journal.append_to_rewrite(b"state").unwrap();
        write_synced(&mut journal, &["live"]);
        if finish {
            journal.finish_rewrite().unwrap();
        }
        drop(journal);
        assert_eq!(open(&path).unwrap().1, expected);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}
