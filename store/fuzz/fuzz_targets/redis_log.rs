//! Any manifest and log must be refused, or give just the commands that a client's parser finds in it.

#![no_main]
#![allow(dead_code, unused_imports, reason = "only the reader is fuzzed")]

#[path = "../../src/collections/mod.rs"]
mod collections;
#[path = "../../src/keyspace/mod.rs"]
mod keyspace;
#[path = "../../src/rdb/mod.rs"]
mod rdb;
#[path = "../../src/resp/mod.rs"]
mod resp;

use std::{fs, sync::LazyLock};

use tempfile::TempDir;

static DIR: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

type Commands = Vec<Vec<Vec<u8>>>;

fn read(manifest: &[u8], log: &[u8]) -> rdb::foreign::Result<Commands> {
    fs::write(DIR.path().join("a.manifest"), manifest).unwrap();
    fs::write(DIR.path().join("a"), log).unwrap();
    let source = rdb::foreign::find(DIR.path(), "none", ".", "a", true)?.unwrap();
    let mut commands = Vec::new();
    source.open(&rdb::Plan { databases: 1, ..Default::default() })?.1.replay(|args| {
        commands.push(args.from(0).map(<[u8]>::to_vec).collect());
        Ok(())
    })?;
    Ok(commands)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    const MANIFEST: &[u8] = b"file a seq 1 type i";
    let _ = read(data, b"");
    let Ok(commands) = read(MANIFEST, data) else { return };
    assert_eq!(read(MANIFEST, &[data, &[0; 9]].concat()).ok().as_ref(), Some(&commands));
    // The parser knows neither annotations nor a preamble.
    if data.starts_with(b"*") && !data.contains(&b'#') {
        let (mut parser, mut input) = (resp::Parser::default(), data.to_vec());
        for command in commands {
            assert_eq!(parser.parse(&mut input), Ok(true));
            let (args, end) = parser.batch(&input).next().unwrap();
            assert!(args.from(0).eq(&command));
            input.drain(..end);
        }
    }
});
