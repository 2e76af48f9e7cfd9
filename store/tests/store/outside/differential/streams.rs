//! Streams and consumer groups.

use super::{Family, Vocabulary, compare, exact, shape};
use crate::harness::Reply;

const WORDS: Vocabulary = &[
    ("key", &["k1", "k1", "k1", "k1", "k2"]),
    ("group", &["g1", "g1", "g1", "g2"]),
    ("consumer", &["ann", "bob", "cy"]),
    (
        "id",
        &["0", "0-1", "0-2", "0-3", "0-5", "0-8", "1", "1-1", "1-2", "1-3", "1-4", "1-6", "1-9", "2-1", "02"],
    ),
    ("new", &["0-*", "0-*", "1-*", "1-*", "1-*", "1-*", "1-*", "1-*"]),
    (
        "edge",
        &[
            "-",
            "+",
            "(0-0",
            "(1",
            "(1-2",
            "(-",
            "(",
            "$",
            ">",
            "1-",
            "(18446744073709551615-18446744073709551615",
        ],
    ),
    ("idle", &["0", "0", "-1", "5000000"]),
    ("size", &["0", "3", "5", "8", "20", "-1"]),
];

/// Hides the moments and durations in a report, and the size of Redis's tree.
fn timeless(reply: Reply) -> Reply {
    let Reply::Nest(kind, items) = reply else { return reply };
    let is_number = |item: &Reply| matches!(item, Reply::Leaf(b':', _));
    let is_delivery =
        matches!(&items[..], [Reply::Leaf(b'$', _), .., time, count] if is_number(time) && is_number(count));
    let is_hidden = |at: usize| {
        (is_delivery && at + 2 == items.len())
            || (at > 0
                && ["idle", "seen-time", "radix-tree-keys", "radix-tree-nodes"]
                    .iter()
                    .any(|name| items[at - 1] == *name))
    };
    let blur = |(at, item): (usize, &Reply)| {
        if is_hidden(at) { shape(item.clone()) } else { timeless(item.clone()) }
    };
    Reply::Nest(kind, items.iter().enumerate().map(blur).collect())
}

#[test]
fn entries_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("XADD <key> <new> (<text>,<text>)...", exact),
            ("XADD <key> <new> a <text> [b,<text>]", exact),
            ("XADD <key> (<new>|<id>) a <text>", exact),
            ("XADD <key> [NOMKSTREAM] [MAXLEN,<size>|MINID,=,<id>] [LIMIT,<count>] <new> a b", exact),
            ("XTRIM <key> (MAXLEN,<size>|MINID,<id>) [LIMIT,<size>]", exact),
            ("XDEL <key> <id>...", exact),
            ("(XLEN|TYPE) <key>", exact),
            ("(XRANGE|XREVRANGE) <key> (<id>|<edge>|-|+) (<id>|<edge>|-|+) [COUNT,<count>]", exact),
            ("XREAD [COUNT,<count>] STREAMS (<key>,<id>|<key>,<edge>|<key>,<key>,<id>,<id>)", exact),
            ("XINFO STREAM <key> [FULL|FULL,COUNT,<count>]", timeless),
        ],
        vocabulary: WORDS,
        setup: &["CONFIG SET stream-node-max-entries 3"],
    });
}

/// Apart from the rest, because Redis keeps a node that an exact `MINID` has emptied, and the store does not.
#[test]
fn approximate_trimming_stops_at_the_same_nodes_as_in_redis() {
    compare(&Family {
        commands: &[
            ("XADD <key> <new> a <text>", exact),
            ("XADD <key> <new> b <text>", exact),
            ("!XADD <key> [MAXLEN,~,<size>|MAXLEN,~,<size>,LIMIT,<count>|MAXLEN,20] <new> a b", exact),
            ("!XTRIM <key> (MAXLEN,~,<size>|MINID,~,<id>) [LIMIT,<size>]", exact),
            ("(XDEL,<key>,<id>|XRANGE,<key>,-,+)", exact),
        ],
        vocabulary: WORDS,
        setup: &["CONFIG SET stream-node-max-entries 3"],
    });
}

/// Without `MINID`, which in Redis stops at a deleted entry whose id `XSETID` has made available again.
#[test]
fn setting_the_last_id_behaves_as_in_redis() {
    compare(&Family {
        commands: &[
            ("XADD <key> (<new>|<id>) a <text>", exact),
            ("(XDEL,<key>,<id>|XTRIM,<key>,MAXLEN,<size>|XRANGE,<key>,-,+)", exact),
            ("XSETID <key> <id> [ENTRIESADDED,<size>] [MAXDELETEDID,<id>]", exact),
            ("XINFO STREAM <key>", timeless),
        ],
        vocabulary: WORDS,
        setup: &["CONFIG SET stream-node-max-entries 3"],
    });
}

#[test]
fn groups_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("XADD <key> <new> a <text>", exact),
            ("XADD <key> <new> b <text>", exact),
            ("(XDEL,<key>,<id>|XTRIM,<key>,MAXLEN,<size>)", exact),
            ("XGROUP CREATE <key> <group> (<id>|0|$) [MKSTREAM] [ENTRIESREAD,<count>]", exact),
            ("XGROUP SETID <key> <group> (<id>|0|<edge>) [ENTRIESREAD,<count>]", exact),
            ("XGROUP (CREATECONSUMER|DELCONSUMER) <key> <group> <consumer>", exact),
            ("XGROUP DESTROY <key> g2", exact),
            ("XREADGROUP GROUP <group> <consumer> [COUNT,<count>] STREAMS <key> >", exact),
            (
                "XREADGROUP GROUP <group> <consumer> [COUNT,<count>] [NOACK] STREAMS (<key>,<id>|<key>,<edge>|<key>,<key>,>,>)",
                exact,
            ),
            ("XACK <key> <group> <id>...", exact),
            ("XPENDING <key> <group>", exact),
            ("XPENDING <key> <group> [IDLE,<idle>] (-|<id>|<edge>) (+|<id>) <count> [<consumer>]", timeless),
            (
                "XCLAIM <key> <group> <consumer> <idle> <id>... [IDLE,9000000|TIME,5] [RETRYCOUNT,<count>] [FORCE] [JUSTID] [LASTID,<id>]",
                exact,
            ),
            ("XAUTOCLAIM <key> <group> <consumer> <idle> (-|<id>|<edge>) [COUNT,<count>] [JUSTID]", exact),
            ("XINFO (GROUPS,<key>|CONSUMERS,<key>,<group>|STREAM,<key>,FULL)", timeless),
        ],
        vocabulary: WORDS,
        setup: &["CONFIG SET stream-node-max-entries 3"],
    });
}
