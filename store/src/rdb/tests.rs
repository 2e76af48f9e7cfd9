//! Values survive a round trip, and damaged ones do no harm.

use fastrand::Rng;

use super::{listpack::Listpack, *};
use crate::{
    collections::{
        End, Hash, List, Set, SortedSet,
        stream::{Delivery, Group, Id, Stream},
    },
    keyspace::Value,
};

fn word(random: &mut Rng) -> Vec<u8> {
    match random.u16(..2000) {
        0 => vec![7; 16_378],
        1..800 => (random.i64(..) >> random.u32(..64)).to_string().into_bytes(),
        _ => (0..random.usize(..80)).map(|_| random.u8(..)).collect(),
    }
}

fn stream(len: usize, random: &mut Rng) -> Stream {
    let (mut stream, limits) = (Stream::default(), Packing::default().node_limits());
    for _ in 0..len {
        let id = Id {
            millis: stream.last_id.millis + random.u64(1..5000),
            sequence: random.u64(..) >> random.u32(..64),
        };
        let fields: Vec<_> = (0..random.u8(1..3)).map(|name| ([name], word(random))).collect();
        stream.log_mut().append(id, fields.iter().map(|(name, value)| (&name[..], &value[..])), limits);
        let name = [random.u8(..2)];
        stream.add_group(&name, Group::new(id, random.bool().then_some(1)));
        stream.edit_group(&name, |group, _| {
            let (consumer, _) = group.see(&[random.u8(..3)], random.i64(0..));
            group.assign(id, Delivery { consumer, at: random.i64(0..), count: random.i64(0..100) });
        });
        if random.u8(..5) == 0 {
            stream.log_mut().delete(id);
        }
    }
    stream
}

/// One of each kind.
fn values(len: usize, random: &mut Rng) -> [Value; 6] {
    let (mut text, mut list, mut set, mut hash, mut sorted) =
        (Vec::new(), List::default(), Set::default(), Hash::default(), SortedSet::default());
    let packing = &Packing::default();
    for _ in 0..len {
        text.extend(word(random));
        list.push(End::Back, &word(random));
        set.insert(&word(random), packing);
        hash.insert(&word(random), &word(random), packing);
        sorted.insert(&word(random), [f64::INFINITY, -1.0, random.f64()][random.usize(..3)], packing);
    }
    [
        Value::String(text.into()),
        list.into(),
        set.into(),
        hash.into(),
        sorted.into(),
        stream(len, random).into(),
    ]
}

/// All that a key holds, in an order that does not depend on hashes.
fn contents(entry: &Entry) -> Vec<String> {
    let sorted = |mut lines: Vec<String>| {
        lines.sort();
        lines
    };
    let show = |item: &dyn std::fmt::Debug| format!("{item:?}");
    match entry.value() {
        None | Some(Value::String(_)) => vec![show(&entry.text())],
        Some(Value::List(list)) => list.iter().map(|item| show(&item)).collect(),
        Some(Value::Set(set)) => sorted(set.iter().map(|member| show(&member.as_ref())).collect()),
        Some(Value::Hash(hash)) => sorted(hash.iter().map(|pair| show(&pair)).collect()),
        Some(Value::SortedSet(set)) => set.iter().map(|scored| show(&scored)).collect(),
        Some(Value::Stream(stream)) => {
            let mut lines = vec![show(&(stream.last_id, stream.max_deleted, stream.entries_added))];
            lines.extend(
                stream
                    .range(Id::ZERO, Id::MAX)
                    .map(|record| show(&(record.id, record.fields().collect::<Vec<_>>()))),
            );
            for (name, group) in stream.groups() {
                lines.push(show(&(name, group.last_delivered, group.entries_read)));
                for (name, consumer) in group.consumers() {
                    lines.push(show(&(
                        name,
                        consumer.seen_at,
                        group.pending_of(name, Id::ZERO).collect::<Vec<_>>(),
                    )));
                }
            }
            lines
        }
    }
}

fn read(body: &[u8]) -> Result<Entry> {
    restore(body, b"key", None, &Packing::default())
}

fn listpack(encoding: u8, items: &[&str]) -> Vec<u8> {
    let (mut body, mut pack) = (vec![encoding], Listpack::new());
    items.iter().for_each(|item| pack.string(item.as_bytes()));
    body.put_string(&pack.finish());
    body
}

#[test]
fn every_kind_of_value_comes_back_the_same_from_bounded_steps() {
    for (seed, len) in (0..).zip([1, 2, 5, 30, 200, 700, 9000]) {
        for value in values(len, &mut Rng::with_seed(seed)) {
            let (mut cursor, mut body, mut is_done) = (Cursor::default(), vec![type_of(value.kind())], false);
            while !is_done {
                let before = body.len();
                is_done = cursor.step(&value, &mut body);
                assert!(body.len() - before < 128 << 10);
            }
            let entry = Entry::boxed(b"key", value, None);
            assert_eq!(unseal(&dump(&entry)), Some(&body[..]));
            assert!(contents(&read(&body).unwrap()) == contents(&entry), "{:?} of {len}", entry.kind());
        }
    }
}

/// Encodings that are read but never written, with what they hold.
const FOREIGN: &[(&[u8], &[&str])] = &[
    (b"\x00\xc3\x06\x0c\x01ab\xe0\x01\x01", &["abababababab"]),
    (b"\x03\x02\x01a\x031.5\x01b\xff", &["b", "-inf", "a", "1.5"]),
    (b"\x09\x09\x01\x01a\x01\x02bxx\xff", &["a", "b"]),
    (b"\x0a\x15\x15\0\0\0\x0f\0\0\0\x03\0\0\x01a\x03\xf3\x02\xf0\xff\xff\xff\xff", &["a", "2", "-1"]),
    (b"\x0b\x0c\x02\0\0\0\x02\0\0\0\xfe\xff\x07\0", &["-2", "7"]),
    (b"\x12\x02\x01\x01a\x02\x0a\x0a\0\0\0\x01\0\xdf\xff\x02\xff", &["a", "-1"]),
];

#[test]
fn older_and_packed_encodings_are_read() {
    for (body, wanted) in FOREIGN {
        let entry = read(body).unwrap();
        let words: Vec<Vec<u8>> = match entry.value() {
            Some(Value::List(list)) => list.iter().map(Vec::from).collect(),
            Some(Value::Set(set)) => set.iter().map(|member| member.as_ref().into()).collect(),
            Some(Value::Hash(hash)) => {
                hash.iter().flat_map(|(field, value)| [field.into(), value.into()]).collect()
            }
            Some(Value::SortedSet(set)) => {
                set.iter().flat_map(|(member, score)| [member.into(), score.to_string().into()]).collect()
            }
            _ => vec![entry.text().unwrap().into()],
        };
        assert!(words.iter().eq(wanted.iter().map(|word| word.as_bytes())), "{wanted:?}");
    }
}

#[test]
fn what_no_command_could_have_made_is_refused_with_its_reason() {
    let huge = b"\x81\x7f\xff\xff\xff\xff\xff\xff\xff";
    for (body, reason) in [
        (listpack(types::SET_LISTPACK, &["a", "a"]), "member twice"),
        (listpack(types::HASH_LISTPACK, &["a", "1", "a", "2"]), "field twice"),
        (listpack(types::HASH_LISTPACK, &["a"]), "ends too soon"),
        (listpack(types::SORTED_SET_LISTPACK, &["a", "nan"]), "not a number"),
        ([&b"\x05\x01\x01a"[..], &f64::NAN.to_le_bytes()].concat(), "not a number"),
        (vec![types::LIST, 0], "empty"),
        ([&[types::STRING][..], huge].concat(), "over 1 GiB"),
        ([&b"\x00\xc3\x02"[..], huge, b"\x00a"].concat(), "does not expand"),
        (vec![types::MODULE_2], "module"),
        (vec![types::LAST_EXPIRING_HASH], "field expiry"),
    ] {
        let error = read(&body).err().unwrap().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_damaged_payload_is_refused_or_gives_a_sound_value() {
    let (mut random, mut refused) = (Rng::with_seed(1), 0);
    let written = values(6, &mut random)
        .map(|value| unseal(&dump(&Entry::boxed(b"key", value, None))).unwrap().to_vec());
    let bodies: Vec<&[u8]> =
        written.iter().map(Vec::as_slice).chain(FOREIGN.iter().map(|(body, _)| *body)).collect();
    for round in 0..60_000 {
        let mut body = bodies[round % bodies.len()].to_vec();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..body.len());
            match random.u8(..8) {
                0 => body.truncate(at + 1),
                1 => body.insert(at, random.u8(..)),
                2 => body[0] = random.u8(..30),
                3 => body[at] = [0, 0x80, 0x81, 0xc3, 0xff][random.usize(..5)],
                _ => body[at] ^= 1 << random.u8(..8),
            }
        }
        match read(&body) {
            Ok(entry) => {
                assert_eq!(contents(&read(unseal(&dump(&entry)).unwrap()).unwrap()), contents(&entry))
            }
            Err(_) => refused += 1,
        }
    }
    assert!((10_000..59_000).contains(&refused), "{refused}");
}
