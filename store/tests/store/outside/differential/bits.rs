//! Bitmaps and HyperLogLogs, down to their bytes.

use super::{Family, compare, exact};
use crate::{harness::Node, outside::Redis};

#[test]
fn bitmaps_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("SETBIT <key> <bit> (0|1|1)", exact),
            ("(GETBIT,<key>,<bit>|GET,<key>|SET,<key>,<text>)", exact),
            (
                "BITCOUNT <key> [<index>,<index>|<index>,<index>,BIT|<bit>,<bit>,BIT|<index>,<index>,byte]",
                exact,
            ),
            ("BITPOS <key> (0|1) [<index>|<index>,<index>|<index>,<index>,BIT|<bit>,<bit>,BIT]", exact),
            ("BITOP (AND|OR|XOR|NOT) <key> <key> [<key>]...", exact),
            (
                "(BITFIELD|BITFIELD|BITFIELD_RO) <key> (GET,<type>,<at>|SET,<type>,<at>,<number>|INCRBY,<type>,<at>,<number>|OVERFLOW,<overflow>)...",
                exact,
            ),
        ],
        vocabulary: &[
            ("bit", &["0", "1", "7", "8", "13", "100", "300", "-1", "4294967296"]),
            ("at", &["0", "3", "8", "#0", "#1", "#3", "61"]),
            ("type", &["u1", "i1", "u4", "i5", "u8", "i8", "i32", "u63", "i64", "i64", "u64", "I8"]),
            (
                "number",
                &[
                    "0",
                    "1",
                    "-1",
                    "7",
                    "200",
                    "-200",
                    "1000000",
                    "4611686018427387904",
                    "-4611686018427387904",
                ],
            ),
            ("overflow", &["WRAP", "SAT", "SAT", "FAIL"]),
        ],
        setup: &[],
    });
}

#[test]
fn hyperloglogs_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("PFADD <key> [<text>|<integer>|<index>]...", exact),
            ("(PFCOUNT|PFMERGE) <key> [<key>] [<key>]", exact),
            ("(GET|GET|GET|DEL) <key>", exact),
        ],
        vocabulary: &[],
        setup: &["CONFIG SET hll-sparse-max-bytes 50"],
    });
}

#[test]
fn a_growing_or_corrupt_hyperloglog_has_the_bytes_and_counts_of_redis() {
    let (node, redis) = (Node::start(""), Redis::start());
    let (mut ours, mut theirs) = (node.client(), redis.client());
    let batches = (0..70).flat_map(|batch: u32| {
        let elements: Vec<String> = (0..=batch * batch).map(|at| format!("element-{batch}-{at}")).collect();
        [format!("PFADD h {}", elements.join(" ")), "PFCOUNT h".into(), "GET h".into()]
    });
    let damage = [
        "PFADD c a",
        "APPEND c hello",
        "PFCOUNT c",
        "PFCOUNT h c",
        "PFMERGE h c",
        "SETRANGE c 4 x",
        "PFADD c b",
    ];
    for command in batches.chain(damage.map(String::from)) {
        assert_eq!(ours.run(&command), theirs.run(&command), "{command:.40}");
    }
}
