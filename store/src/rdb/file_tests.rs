//! Whole files, built byte by byte: what is read from them, and how they are refused.

use std::io::{BufReader, Read};

use super::{opcodes::*, *};
use crate::keyspace::{Eviction, Keyspace, Policy};

pub fn plan() -> Plan {
    Plan { databases: 16, now: 1_800_000_000_000, ..Plan::default() }
}

pub fn file(body: &[u8]) -> Vec<u8> {
    let mut bytes = [b"REDIS0010", body, &[END]].concat();
    bytes.extend(checksum(&bytes));
    bytes
}

pub fn string(key: &str, text: &str) -> Vec<u8> {
    let mut bytes = vec![types::STRING];
    bytes.put_string(key.as_bytes());
    bytes.put_string(text.as_bytes());
    bytes
}

fn refusal(bytes: &[u8]) -> String {
    read_file(&mut &bytes[..], &plan()).err().expect("a refusal").to_string()
}

#[test]
fn a_file_is_read_to_its_last_byte_and_no_further_through_any_buffer() {
    let body = [
        &[AUX, 1, b'a', 0xc0, 7, FUNCTION, 2, b'f', b'n', SELECT, 3, COUNTS, 2, 1, SLOT_COUNTS, 9, 2, 1][..],
        &[DEADLINE_MILLIS, 5, 0, 0, 0, 0, 0, 0, 0],
        &string("expired", "x"),
        &[types::SET, 1, b'e', 0],
        &string("kept", "12"),
        &[SELECT, 0, DEADLINE_SECONDS, 2, 0, 0, 0],
        &string("old", "y"),
    ];
    let bytes = [file(&body.concat()), b"more".to_vec()].concat();
    for capacity in 1..=bytes.len() {
        let (mut input, mut rest) = (BufReader::with_capacity(capacity, &bytes[..]), String::new());
        let data = read_file(&mut input, &plan()).unwrap();
        input.read_to_string(&mut rest).unwrap();
        let held = |db: usize, key: &[u8]| {
            data.dbs[db].entries().get(key).map(|entry| (entry.text().unwrap(), entry.deadline()))
        };
        assert_eq!(held(3, b"expired"), Some((&b"x"[..], Some(5))));
        assert_eq!(held(3, b"kept"), Some((&b"12"[..], None)));
        assert_eq!(held(0, b"old"), Some((&b"y"[..], Some(2000))));
        assert_eq!((data.dbs.len(), data.dbs[3].len(), data.dbs[3].volatile()), (16, 2, 1));
        assert_eq!((&data.aux["a"][..], &data.libraries[0][..], &rest[..]), (&b"7"[..], &b"fn"[..], "more"));
    }
}

#[test]
fn any_cut_or_changed_byte_is_refused_unless_the_checksum_is_zero() {
    let mut bytes = file(&string("key", "value"));
    for at in 0..bytes.len() {
        assert!(refusal(&bytes[..at]).ends_with("the file ends too soon"));
        bytes[at] ^= 4;
        refusal(&bytes);
        bytes[at] ^= 4;
    }
    bytes.last_chunk_mut::<8>().unwrap().fill(0);
    assert_eq!(read_file(&mut &bytes[..], &plan()).unwrap().dbs[0].len(), 1);
}

#[test]
fn what_the_store_lacks_is_refused_by_name() {
    let json = [0x81, 0x45, 0xe2, 0x52, 0x38, 0xdf, 0x91, 0x2c, 0x03];
    let cases: [(&[&[u8]], &str); 6] = [
        (&[&[7, 1, b'k'], &json], "at byte 21, key \"k\": the data of the module type ReJSON-RL is not"),
        (&[&[MODULE_AUX], &json], "at byte 19: the data of the module type ReJSON-RL is not"),
        (&[&[24, 1, b'h']], "key \"h\": a hash with field expiry is not"),
        (&[&[KEY_METADATA, 1, 0, 0, 0, 0, 2, 9, 0], &string("m", "")], "key \"m\": a module's metadata"),
        (&[&[SELECT, 16, COUNTS, 1, 0], &string("far", "")], "key \"far\": database 16 is past the 16"),
        (&[&string("twin", "1"), &string("twin", "2")], "key \"twin\": damaged data: a key is there twice"),
    ];
    for (body, expected) in cases {
        let refusal = refusal(&file(&body.concat()));
        assert!(refusal.contains(expected), "{refusal}");
    }
    assert!(refusal(b"REDIS0015").ends_with("the format REDIS0015 is not supported"));
    assert!(refusal(b"VALKEY080\xf3").ends_with("an unfinished import of slots is not supported"));
}

#[test]
fn a_count_of_keys_changes_neither_the_keys_nor_much_of_their_memory() {
    const KEYS: u64 = 5000;
    let memory = |count: u64, is_sized: bool| {
        let mut body = vec![COUNTS];
        body.put_length(count);
        body.push(0);
        (0..KEYS).for_each(|key| body.extend(string(&format!("key:{key}"), "value")));
        let bytes = file(&body);
        let plan = Plan { size: is_sized.then_some(bytes.len() as u64), ..plan() };
        let db = read_file(&mut &bytes[..], &plan).unwrap().dbs.swap_remove(0);
        assert_eq!(db.len() as u64, KEYS);
        assert!((0..KEYS).all(|key| db.entries().get(format!("key:{key}").as_bytes()).is_some()));
        db.entries().heap_bytes()
    };
    let grown = memory(0, false);
    for count in [10, KEYS, 3 * KEYS, 30 * KEYS, u64::MAX] {
        assert!(memory(count, false).max(memory(count, true)) < grown * 5 / 4, "{count}");
    }
}

#[test]
fn keys_keep_the_past_that_the_policy_uses() {
    let bytes = file(&[&[IDLE, 60, FREQUENCY, 99][..], &string("used", ""), &string("new", "")].concat());
    for (policy, expected) in [(Policy::AllKeysLru, [60, 0]), (Policy::AllKeysLfu, [99, 5])] {
        let plan = Plan { eviction: Eviction { policy, ..Eviction::default() }, ..plan() };
        let (data, mut keys) = (read_file(&mut &bytes[..], &plan).unwrap(), Keyspace::new(1));
        (keys.eviction, keys.now) = (plan.eviction, plan.now);
        let past = ["used", "new"].map(|key| {
            let entry = data.dbs[0].entries().get(key.as_bytes()).unwrap();
            if policy.counts_uses() { keys.frequency(entry).into() } else { keys.idle_time(entry) / 1000 }
        });
        assert_eq!(past, expected);
    }
}
