//! Any file must be refused, or give values that can be saved and read again, whatever the size of the buffer.
//!
//! Real dumps make a good first corpus.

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

use std::io::BufReader;

use collections::Item;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // A checksum of zero is not checked, and no fuzzer would find the right one.
    let mut file = file.to_vec();
    file.last_chunk_mut::<8>().into_iter().for_each(|sum| sum.fill(0));
    let plan = rdb::Plan { databases: 4, now: 1 << 40, size: Some(file.len() as u64), ..Default::default() };
    let whole = rdb::read_file(&mut &file[..], &plan);
    let pieces =
        rdb::read_file(&mut BufReader::with_capacity(7, &file[..]), &rdb::Plan { size: None, ..plan });
    let counts = |dataset: &rdb::Dataset| dataset.dbs.iter().map(|db| db.len()).collect::<Vec<_>>();
    assert_eq!(whole.as_ref().ok().map(counts), pieces.as_ref().ok().map(counts));
    for entry in whole.iter().flat_map(|dataset| &dataset.dbs).flat_map(|db| db.entries().iter()) {
        let payload = rdb::dump(entry);
        let again = rdb::restore(rdb::unseal(&payload).unwrap(), entry.key(), None, &plan.packing).unwrap();
        assert_eq!((again.kind(), rdb::dump(&again).len()), (entry.kind(), payload.len()));
    }
});
