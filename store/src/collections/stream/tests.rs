//! Streams against plain ordered maps.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

fn listed<'a>(records: impl Iterator<Item = Record<'a>>) -> Vec<(Id, Fields)> {
    let fields =
        |record: Record<'_>| record.fields().map(|(name, value)| (name.into(), value.into())).collect();
    records.map(|record| (record.id, fields(record))).collect()
}

fn random_fields(random: &mut Rng) -> Fields {
    let count = random.usize(1..4);
    let field = |_| (vec![random.u8(..2)], vec![random.u8(..); [0, 3, 3, 300][random.usize(..4)]]);
    (0..count).map(field).collect()
}

#[test]
fn a_log_agrees_with_an_ordered_map_and_leaves_its_clones_alone() {
    for seed in 0..40 {
        let (mut random, mut log, mut model) =
            (Rng::with_seed(seed), Log::new(), BTreeMap::<Id, Fields>::new());
        let limits = NodeLimits { bytes: [0, 700][random.usize(..2)], entries: random.usize(..9) };
        let mut kept = (log.clone(), Vec::new());
        for step in 0..1000 {
            let [near, far] = [(); 2]
                .map(|()| Id { millis: random.u64(..log.last_id.millis + 2), sequence: random.u64(..3) });
            match random.u8(..40) {
                0..20 => {
                    let id = log
                        .last_id
                        .next()
                        .unwrap()
                        .max(Id { millis: log.last_id.millis + random.u64(..2), sequence: 0 });
                    let fields = random_fields(&mut random);
                    log.append(id, fields.iter().map(|(name, value)| (&name[..], &value[..])), limits);
                    model.insert(id, fields);
                }
                20..28 => assert_eq!(log.delete(near), model.remove(&near).is_some()),
                28 => {
                    assert_eq!(log.delete(log.last_id), model.remove(&log.last_id).is_some());
                    log.last_id = model.keys().last().copied().unwrap_or_default();
                }
                29 => {
                    let (most, whole_nodes) = (random.usize(..100), random.bool().then_some(20));
                    let (deleted, excess) =
                        (log.trim(Threshold::MaxLen(most), whole_nodes), model.len().saturating_sub(most));
                    assert!(whole_nodes.map_or(deleted == excess, |limit| deleted <= excess.min(limit)));
                    (0..deleted).for_each(|_| drop(model.pop_first()));
                }
                30 => {
                    log.trim(Threshold::MinId(near), None);
                    model = model.split_off(&near);
                }
                _ => {
                    let mut wanted: Vec<_> =
                        model.clone().into_iter().filter(|(id, _)| (near..=far).contains(id)).collect();
                    assert_eq!(listed(log.range(near, far)), wanted, "seed {seed}");
                    wanted.reverse();
                    assert_eq!(listed(log.range_back(near, far)), wanted, "seed {seed}");
                }
            }
            assert_eq!(log.len(), model.len());
            if step % 100 == 0 {
                assert_eq!(listed(kept.0.range(Id::ZERO, Id::MAX)), kept.1);
                kept = (log.clone(), model.clone().into_iter().collect());
            }
        }
    }
}

#[test]
fn pending_entries_agree_with_an_ordered_map_and_give_their_memory_back() {
    for seed in 0..10 {
        let (mut random, mut stream, mut model) = (Rng::with_seed(seed), Stream::default(), BTreeMap::new());
        stream.log_mut();
        let empty_bytes = stream.heap_bytes();
        stream.add_group(b"g", Group::default());
        stream.edit_group(b"g", |group, _| {
            for step in 0..5000 {
                let (id, name) =
                    (Id::from(if seed % 2 == 0 { random.u128(..1500) } else { step / 2 }), [random.u8(..3)]);
                match random.u16(..1000) {
                    0 => {
                        group.remove_consumer(&name);
                        model.retain(|_, delivery: &mut Delivery| *delivery.consumer != name);
                    }
                    1..300 => assert_eq!(group.acknowledge(id), model.remove(&id).is_some()),
                    300..980 => {
                        let delivery =
                            Delivery { consumer: group.see(&name, 0).0, at: random.i64(..), count: 1 };
                        group.assign(id, delivery.clone());
                        model.insert(id, delivery);
                    }
                    _ => {
                        let wanted = model.range(id..).map(|(id, delivery)| (*id, delivery));
                        assert!(group.pending().from(id).eq(wanted.clone()));
                        assert!(
                            group
                                .pending_of(&name, id)
                                .eq(wanted.filter(|(_, delivery)| *delivery.consumer == name))
                        );
                    }
                }
                assert_eq!(
                    (group.pending().len(), group.pending().last()),
                    (model.len(), model.keys().last().copied())
                );
            }
        });
        assert!(stream.heap_bytes() > empty_bytes && stream.remove_group(b"g"));
        assert_eq!(stream.heap_bytes(), empty_bytes);
    }
}
