use std::fs;

use tempfile::TempDir;

use super::*;
use crate::rdb::{
    Writer,
    file_tests::{file, plan, string},
    opcodes::AUX,
};

const MANIFEST: &str = "log/a.aof.manifest";

fn commands(lines: &[&str]) -> Vec<u8> {
    let command = |line: &&str| {
        let words: String = line.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
        format!("*{}\r\n{words}", line.split(' ').count())
    };
    lines.iter().map(command).collect::<String>().into()
}

fn directory(files: &[(&str, &[u8])]) -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("log")).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(dir.path().join(name), bytes).unwrap());
    dir
}

/// The count of the snapshot's keys and then the commands, or the error without the directory.
fn read(dir: &TempDir, prefers_log: bool) -> std::result::Result<Vec<String>, String> {
    let mut seen = Vec::new();
    let mut read = || {
        let Some(source) = find(dir.path(), "dump.rdb", "log", "a.aof", prefers_log)? else { return Ok(()) };
        let (dataset, commands) = source.open(&plan())?;
        seen.extend(dataset.map(|dataset| format!("{} keys", dataset.dbs[0].len())));
        commands.replay(|args| {
            seen.push(args.from(0).map(String::from_utf8_lossy).collect::<Vec<_>>().join(" "));
            if &args[0] == b"NEW" { Err("unknown".into()) } else { Ok(()) }
        })
    };
    read().map_err(|error| error.to_string().replace(dir.path().to_str().unwrap(), ""))?;
    Ok(seen)
}

#[test]
fn a_manifest_gives_its_base_and_then_its_increments_but_no_history() {
    let manifest = b"# note\nfile gone seq 1 type h\nfile \"one \\x41\" seq 4 type i startoffset 9\n\
        file base seq 2 type b\ntype i seq 5 file two\n";
    let two = [b"#TS:1700000000\r\n", &commands(&["DEL a"])[..]].concat();
    for (base, first) in [(file(&string("k", "v")), "1 keys"), (commands(&["SET k v"]), "SET k v")] {
        let one = commands(&["SELECT 1", "SET a 1"]);
        let dir =
            directory(&[(MANIFEST, manifest), ("log/base", &base), ("log/one A", &one), ("log/two", &two)]);
        assert_eq!(read(&dir, true).unwrap(), [first, "SELECT 1", "SET a 1", "DEL a"]);
        fs::remove_file(dir.path().join("log/two")).unwrap();
        assert_eq!(
            read(&dir, true).unwrap_err(),
            "/log/two: the manifest lists this file, but it is missing"
        );
    }
}

#[test]
fn a_manifest_that_redis_would_not_write_is_refused_with_its_line() {
    for (manifest, expected) in [
        ("", "line 1: no file is listed"),
        ("file ../x seq 1 type b", "line 1: the file is a path, not a name"),
        ("file a seq 2 type i\nfile b seq 2 type i", "line 2: the seq does not rise"),
        ("file a seq 1 type b\nfile b seq 2 type b", "line 2: a second base"),
        ("file a seq 1 type", "line 1: it needs a file, a seq and a type"),
    ] {
        let error = read(&directory(&[(MANIFEST, manifest.as_bytes())]), true).unwrap_err();
        assert_eq!(error, format!("/{MANIFEST}: {expected}"));
    }
}

#[test]
fn a_single_file_may_begin_with_a_snapshot_and_be_listed_before_it_has_moved() {
    let log = [file(&string("k", "v")), commands(&["DEL k"])].concat();
    assert_eq!(read(&directory(&[("a.aof", &log)]), true).unwrap(), ["1 keys", "DEL k"]);
    let dir = directory(&[("a.aof", &log), (MANIFEST, b"file a.aof seq 1 type b\n")]);
    assert_eq!(read(&dir, true).unwrap(), ["1 keys", "DEL k"]);
}

#[test]
fn a_last_file_cut_anywhere_gives_its_whole_commands_and_stays_as_it_is() {
    let lines = ["SET a 1", "MULTI", "SET b 0123456789", "EXEC"];
    let log = commands(&lines);
    for (cut, zeros) in (0..=log.len()).flat_map(|cut| [(cut, 0), (cut, 5000)]) {
        let bytes = [&log[..cut], &vec![0; zeros]].concat();
        let dir = directory(&[("a.aof", &bytes)]);
        let whole = (1..=lines.len()).filter(|&count| commands(&lines[..count]).len() <= cut).count();
        assert_eq!(read(&dir, true).unwrap(), lines[..whole]);
        assert_eq!(fs::read(dir.path().join("a.aof")).unwrap(), bytes);
    }
}

#[test]
fn damage_before_the_end_is_refused_with_its_file_and_offset() {
    let good = commands(&["SET a 1"]);
    for middle in
        ["\0\0\0", "SET a 1\r\n", "*1\r\n$2\r\nabc\r\n", "*1\r\n$900\r\nabc\r\n", "*0\r\n", "*x\r\n"]
    {
        let error = read(&directory(&[("a.aof", &[&good, middle.as_bytes(), &good].concat())]), true);
        assert!(error.unwrap_err().starts_with("/a.aof: at byte 27: damaged data"), "{middle:?}");
    }
    let one = commands(&["SET a 1", "MULTI", "DEL a"]);
    let manifest = b"file 1 seq 1 type i\nfile 2 seq 2 type i\n";
    let error = read(&directory(&[(MANIFEST, manifest), ("log/1", &one), ("log/2", &good)]), true);
    assert!(error.unwrap_err().starts_with("/log/1: at byte 27: damaged data: an unfinished write"));
    let error = read(&directory(&[("a.aof", &commands(&["SET a 1", "NEW"]))]), true);
    assert_eq!(error.unwrap_err(), "/a.aof: at byte 27: unknown");
}

#[test]
fn the_log_is_chosen_when_it_is_preferred_and_not_stale_or_is_all_there_is() {
    let (log, mut made) = (commands(&["SET a 1"]), vec![AUX]);
    made.put_string(b"ctime");
    made.put_string(b"1000");
    for (written, prefers_log, expected) in
        [(999, true, "SET a 1"), (900, true, "0 keys"), (2000, false, "0 keys")]
    {
        let dir = directory(&[("a.aof", &log), ("dump.rdb", &file(&made))]);
        let written = SystemTime::UNIX_EPOCH + Duration::from_secs(written);
        File::open(dir.path().join("a.aof")).unwrap().set_modified(written).unwrap();
        assert_eq!(read(&dir, prefers_log).unwrap(), [expected]);
    }
    assert_eq!(read(&directory(&[("a.aof", &log)]), false).unwrap(), ["SET a 1"]);
    assert_eq!(read(&directory(&[("dump.rdb", &file(&made))]), true).unwrap(), ["0 keys"]);
    assert_eq!(read(&directory(&[]), true), Ok(Vec::new()));
}
