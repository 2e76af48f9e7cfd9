//! Strings, keys of any type, deadlines, databases and transactions.

use super::{Family, compare, exact, shape, unordered};

const TIMES: super::Vocabulary = &[
    ("ttl", &["100000000", "200000000", "0", "-5", "9223372036854775807"]),
    ("moment", &["99999999999000", "88888888888000", "0", "-5", "9223372036854775807"]),
    ("db", &["0", "0", "1", "16", "-1"]),
];

#[test]
fn strings_and_keys_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            (
                "SET <key> <text> [NX|XX] [GET] [EX,<ttl>|PX,<ttl>|PXAT,<moment>|EXAT,<moment>|KEEPTTL]...",
                exact,
            ),
            ("SET <key> <text>", exact),
            ("(GET|STRLEN|GETDEL|INCR|DECR|TYPE|PERSIST) <key>", exact),
            ("(GETSET|SETNX|APPEND) <key> <text>", exact),
            ("(SETEX|PSETEX) <key> <ttl> <text>", exact),
            ("GETEX <key> [EX,<ttl>|PXAT,<moment>|PERSIST]...", exact),
            ("(INCRBY|DECRBY) <key> <integer>", exact),
            ("(GETRANGE|SUBSTR) <key> <index> <index>", exact),
            ("SETRANGE <key> (<index>|536870912) <text>", exact),
            ("(MSET|MSETNX) (<key>,<text>)...", exact),
            ("(MGET|DEL|UNLINK|EXISTS|TOUCH) <key>...", exact),
            ("(EXPIREAT|PEXPIREAT) <key> <moment> [NX|XX|GT|LT]...", exact),
            ("(EXPIRE|PEXPIRE) <key> <ttl> [NX|XX]", exact),
            ("(TTL|PTTL|EXPIRETIME|PEXPIRETIME) <key>", |reply| {
                if reply.text().len() > 2 { shape(reply) } else { exact(reply) }
            }),
            ("(RENAME|RENAMENX) <key> <key>", exact),
            ("COPY <key> <key> [DB,<db>] [REPLACE]", exact),
            ("MOVE <key> <db>", exact),
            ("(SELECT,<db>|SWAPDB,<db>,<db>|DBSIZE|DBSIZE|DBSIZE|FLUSHDB)", exact),
            ("KEYS <pattern>", unordered),
            ("RANDOMKEY", shape),
            ("OBJECT (FREQ|IDLETIME) <key>", shape),
        ],
        vocabulary: TIMES,
        setup: &[],
    });
}

#[test]
fn float_sums_and_common_subsequences_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("INCRBYFLOAT <key> (<float>|<integer>)", exact),
            ("(SET|APPEND) <key> (<float>|<text>)", exact),
            ("LCS <key> <key> [LEN|IDX|IDX] [MINMATCHLEN,<count>] [WITHMATCHLEN]", exact),
        ],
        vocabulary: &[(
            "float",
            &["0.1", "-0.3", "1e-17", "5e-18", "3.0e3", "1e40", "-1e40", "1e4932", "-inf", ".5"],
        )],
        setup: &[],
    });
}

#[test]
fn transactions_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("(MULTI|MULTI|EXEC|EXEC|EXEC|DISCARD|UNWATCH)", exact),
            ("WATCH <key>...", exact),
            ("(SET,<key>,<text>|INCR,<key>|GET,<key>|DEL,<key>|PEXPIREAT,<key>,<moment>)", exact),
            (
                "(SELECT,<db>|SWAPDB,<db>,<db>|FLUSHDB|PING|ECHO,<text>|NOTHING,<key>|PUBLISH,<key>,<text>)",
                exact,
            ),
        ],
        vocabulary: TIMES,
        setup: &[],
    });
}
