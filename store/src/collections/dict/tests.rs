//! The dictionary against a plain map, through many splits and merges.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::collections::Pair;

fn key(number: u32) -> Vec<u8> {
    number.to_string().into_bytes()
}

fn contents(dict: &Dict<Pair>) -> BTreeMap<Vec<u8>, Vec<u8>> {
    dict.iter().map(Pair::parts).map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
}

#[test]
fn it_agrees_with_a_map_as_it_grows_and_shrinks_and_a_clone_stays_as_it_was() {
    let (mut dict, mut model, mut random) = (Dict::default(), BTreeMap::new(), fastrand::Rng::with_seed(1));
    let empty = dict.heap_bytes;
    for inserts_in_100 in [90, 2, 60, 0] {
        let (clone, before) = (dict.clone(), model.clone());
        for _ in 0..100_000 {
            let (key, value) = (key(random.u32(..20_000)), vec![7; random.usize(..4)]);
            let value_of = |pair: Pair| pair.parts().1.to_vec();
            if random.u8(..100) < inserts_in_100 {
                assert_eq!(dict.insert(Pair::new(&key, &value)).map(value_of), model.insert(key, value));
            } else {
                assert_eq!(dict.remove(&key).map(value_of), model.remove(&key));
            }
        }
        assert_eq!((dict.len(), contents(&dict)), (model.len(), model.clone()));
        assert_eq!(contents(&clone), before);
    }
    model.keys().for_each(|key| drop(dict.remove(key)));
    assert!(dict.heap_bytes <= empty + 128 && dict.tables() == 1, "{} bytes are left", dict.heap_bytes);
}

#[test]
fn a_scan_returns_all_that_stays_whatever_comes_and_goes() {
    let mut dict = Dict::default();
    (0..3000).for_each(|number| drop(dict.insert(Pair::new(&key(number), b""))));
    let (mut cursor, mut seen) = (0, BTreeSet::new());
    for step in 0.. {
        cursor = dict.scan(cursor, 200, |pair| seen.extend([pair.key().to_vec()]));
        assert!(cursor < 1 << 53);
        if cursor == 0 {
            break;
        }
        for number in 10_000..25_000 {
            drop(if step % 2 == 0 {
                dict.insert(Pair::new(&key(number), b""))
            } else {
                dict.remove(&key(number))
            });
        }
    }
    assert!((0..3000).all(|number| seen.contains(&key(number))));
}

#[test]
fn random_items_are_about_equally_likely() {
    let mut dict = Dict::default();
    (0..3000).for_each(|number| drop(dict.insert(Pair::new(&key(number), b""))));
    let mut counts = BTreeMap::<_, u32>::new();
    (0..600_000).for_each(|_| *counts.entry(dict.random().unwrap().key()).or_default() += 1);
    assert_eq!(counts.len(), 3000);
    assert!(counts.values().all(|count| (80..400).contains(count)));
}

#[test]
fn removing_in_scan_order_does_not_rebuild_a_table_at_each_step() {
    let mut dict = Dict::default();
    (0..20_000).for_each(|number| drop(dict.insert(Pair::new(&key(number), b""))));
    let mut keys = Vec::new();
    dict.scan(0, usize::MAX, |pair| keys.push(pair.key().to_vec()));
    let mut rebuilds = 0;
    for key in keys {
        let Ok(place) = dict.find(&key) else { panic!("the key is there") };
        let slots = |dict: &Dict<Pair>| dict.tables.get(place.table).map(|table| table.slots().as_ptr());
        let before = slots(&dict);
        dict.remove_at(place);
        rebuilds += usize::from(slots(&dict) != before);
    }
    assert!(rebuilds < 500, "{rebuilds} rebuilds");
}
