//! Lists, hashes, sets, sorted sets and `SORT`.

use super::{Family, compare, exact, shape, unordered};
use crate::harness::Reply;

/// Sorts fields with their values.
fn unordered_pairs(reply: Reply) -> Reply {
    let Reply::Nest(kind, items) = reply else { return reply };
    unordered(Reply::Nest(kind, items.chunks(2).map(|pair| Reply::Nest(b'*', pair.to_vec())).collect()))
}

/// For a scan that ends in one step.
fn scanned(reply: Reply, blur: fn(Reply) -> Reply) -> Reply {
    let Reply::Nest(kind, items) = reply else { return reply };
    Reply::Nest(kind, items.into_iter().map(blur).collect())
}

/// A few of these fill one of a list's chunks.
const WIDE: &str = match std::str::from_utf8(&[b'w'; 1500]) {
    Ok(text) => text,
    Err(_) => unreachable!(),
};

#[test]
fn lists_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("(LPUSH|RPUSH) <key> <item>...", exact),
            ("(LPUSH|RPUSH) <key> <item>... <item>...", exact),
            ("(LPUSHX|RPUSHX) <key> <item>...", exact),
            ("(LPOP|RPOP) <key> [<count>]", exact),
            ("(LLEN|TYPE|OBJECT,ENCODING) <key>", exact),
            ("LRANGE <key> (0,-1|<index>,<index>|<integer>,<integer>)", exact),
            ("LTRIM <key> (1,-2|0,100|<index>,<index>)", exact),
            ("LINDEX <key> (<index>|<integer>)", exact),
            ("(LSET|LREM) <key> <index> <item>", exact),
            ("LINSERT <key> (BEFORE|after) <item> <item>", exact),
            (
                "LPOS <key> <item> [RANK,<index>|RANK,-9223372036854775807|COUNT,<count>|MAXLEN,<count>]...",
                exact,
            ),
            ("(LMOVE,<key>,<key>,<end>,<end>|RPOPLPUSH,<key>,<key>)", exact),
            ("LMPOP (1,<key>|2,<key>,<key>|<integer>,<key>) <end> [COUNT,<count>] [COUNT,1]", exact),
        ],
        vocabulary: &[("item", &["a", "a", "b", "c", "1", "", WIDE, WIDE]), ("end", &["LEFT", "right"])],
        setup: &[],
    });
}

#[test]
fn blocking_pops_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("!(RPUSH,<key>,a,b,c|ZADD,<key>,1,a,2,b,3,c|DEL,<key>)", exact),
            ("!(BLPOP|BRPOP|BZPOPMIN|BZPOPMAX) <key>... <timeout>", exact),
            ("!(BLMOVE,<key>,<key>,<end>,<end>|BRPOPLPUSH,<key>,<key>) <timeout>", exact),
            ("!BLMPOP <timeout> (1,<key>|2,<key>,<key>|0,<key>) <end> [COUNT,<count>]", exact),
            ("!BZMPOP <timeout> (1,<key>|2,<key>,<key>|0,<key>) (MIN|max|up) [COUNT,<count>]", exact),
            ("!(MULTI|MULTI|MULTI|EXEC)", exact),
            // Redis notices a timeout only on its tick.
            ("!CONFIG SET hz 500", exact),
        ],
        vocabulary: &[
            ("timeout", &["0.001", "0.001", "0.001", "0.001", "0.001", "-1", "x"]),
            ("end", &["LEFT", "right", "LEFT", "right", "up"]),
        ],
        setup: &[],
    });
}

#[test]
fn hashes_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("(HSET|HMSET) <key> (<text>,<text>)...", exact),
            ("HSETNX <key> <text> <text>", exact),
            ("(HGET|HEXISTS|HSTRLEN) <key> <text>", exact),
            ("(HMGET|HDEL) <key> <text>...", exact),
            ("(HLEN|TYPE|OBJECT,ENCODING) <key>", exact),
            ("HINCRBY <key> <text> <integer>", exact),
            ("HINCRBYFLOAT <key> <text> (<text>|0.1|-2.5e3|inf)", exact),
            ("(HKEYS|HVALS) <key>", unordered),
            ("HGETALL <key>", unordered_pairs),
            (
                "HRANDFIELD <key> [<count>|<count>,WITHVALUES|-9223372036854775808|9223372036854775807,WITHVALUES]",
                shape,
            ),
            ("HRANDFIELD <key> 100", shape),
            ("!HSCAN <key> (0|0|x) COUNT (1000|1000|0) [MATCH,<pattern>|TYPE,hash]", |it| {
                scanned(it, unordered_pairs)
            }),
        ],
        vocabulary: &[],
        setup: &["CONFIG SET hash-max-listpack-entries 4"],
    });
}

#[test]
fn sets_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("SADD <key> (<text>|<integer>|<index>)...", exact),
            ("SADD <key> (<integer>|<index>)...", exact),
            ("(SREM|SMISMEMBER) <key> (<text>|<index>)...", exact),
            ("SISMEMBER <key> <text>", exact),
            ("(SCARD|TYPE) <key>", exact),
            ("SMOVE <key> <key> (<text>|<index>)", exact),
            ("SMEMBERS <key>", unordered),
            ("(SINTER|SUNION|SDIFF) <key>...", unordered),
            ("(SINTERSTORE|SUNIONSTORE|SDIFFSTORE) <key> <key>...", exact),
            ("SINTERCARD (1,<key>|2,<key>,<key>|<integer>,<key>) [LIMIT,<count>]...", exact),
            ("!SPOP <key> (0|1000|-1|x|1,1)", unordered),
            ("!(SADD,one,<text>|SPOP,one,9|SPOP,none|SPOP,none,1|OBJECT,ENCODING,one)", shape),
            ("!(SADD,grown,<index>|SADD,grown,<integer>|OBJECT,ENCODING,grown)", exact),
            ("SRANDMEMBER <key> [<count>|-9223372036854775808]", shape),
            ("!SSCAN <key> (0|0|x) COUNT (1000|1000|0) [MATCH,<pattern>]", |it| scanned(it, unordered)),
        ],
        vocabulary: &[],
        setup: &["CONFIG SET set-max-intset-entries 4"],
    });
}

const SMALL_SORTED_SETS: &[&str] = &["CONFIG SET zset-max-listpack-entries 4"];

#[test]
fn sorted_sets_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("ZADD <key> (<score>,<text>)...", exact),
            ("!(ZADD,zero,-0,a|ZSCORE,zero,a)", exact),
            ("ZADD <key> (<score>,<text>)...", exact),
            ("ZADD <key> [NX|XX|GT|LT|CH]... (<score>,<text>)...", exact),
            ("ZADD <key> [NX|XX|GT|LT] INCR <score> <text>", exact),
            ("ZINCRBY <key> <score> <text>", exact),
            ("(ZREM|ZMSCORE) <key> <text>...", exact),
            ("(ZSCORE|ZRANK|ZREVRANK) <key> <text>", exact),
            ("(ZCARD|TYPE) <key>", exact),
            ("!(ZADD,grown,1,<text>|OBJECT,ENCODING,grown|OBJECT,ENCODING,grown|DEL,grown)", exact),
            (
                "(ZRANGE|ZREVRANGE|ZRANGESTORE,<key>) <key> <index> <index> [REV] [WITHSCORES] [LIMIT,1,<count>]",
                exact,
            ),
            ("ZRANGE <key> 0 -1 WITHSCORES", exact),
            (
                "(ZRANGE|ZRANGESTORE,<key>) <key> <bound> <bound> BYSCORE [REV] [WITHSCORES] [LIMIT,<count>,<count>]",
                exact,
            ),
            (
                "(ZRANGEBYSCORE|ZREVRANGEBYSCORE) <key> <bound> <bound> [WITHSCORES] [LIMIT,<count>,<count>]",
                exact,
            ),
            ("(ZCOUNT|ZCOUNT|ZREMRANGEBYSCORE) <key> <bound> <bound>", exact),
            ("ZREMRANGEBYRANK <key> <index> <index>", exact),
            ("(ZPOPMIN|ZPOPMAX) <key> [<count>]", exact),
            ("ZMPOP (1,<key>|2,<key>,<key>|<integer>,<key>) (MIN|max) [COUNT,<count>]", exact),
            ("ZRANDMEMBER <key> [<count>|<count>,WITHSCORES]", shape),
            (
                "(ZUNION|ZINTER|ZDIFF) 2 <source> <key> [WEIGHTS,<score>,<score>] [AGGREGATE,<how>] [WITHSCORES]",
                exact,
            ),
            ("(ZUNION|ZINTER|ZDIFF) (1,<source>|3,<key>,<source>,<key>|<integer>,<key>) WITHSCORES", exact),
            (
                "(ZUNIONSTORE|ZINTERSTORE|ZDIFFSTORE) <key> 2 <key> <source> [WEIGHTS,<score>,2] [AGGREGATE,<how>]",
                exact,
            ),
            ("ZINTERCARD (1,<key>|2,<key>,<source>) [LIMIT,<count>|WITHSCORES]", exact),
            ("SADD plain <text>", exact),
            ("!ZSCAN <key> 0 COUNT 1000 [MATCH,<pattern>]", |it| scanned(it, unordered_pairs)),
        ],
        vocabulary: &[
            ("score", &["0", "1", "1", "2", "3", "-1", "1.5", "0.1", "1e20", "inf", "-inf"]),
            ("bound", &["-inf", "-inf", "+inf", "+inf", "0", "1", "(1", "2", "(3", "(", "(inf", "1e999"]),
            ("source", &["k1", "k2", "k3", "plain"]),
            ("how", &["SUM", "min", "MAX"]),
        ],
        setup: SMALL_SORTED_SETS,
    });
}

/// Their order is defined only where all scores are equal.
#[test]
fn ranges_of_names_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            ("!ZADD <key> (0,<text>)...", exact),
            (
                "(ZRANGE|ZRANGESTORE,<key>) <key> <cut> <cut> BYLEX [REV] [LIMIT,<count>,<count>|WITHSCORES]",
                exact,
            ),
            ("(ZRANGEBYLEX|ZREVRANGEBYLEX) <key> <cut> <cut> [LIMIT,<count>,<count>]", exact),
            ("(ZLEXCOUNT|ZLEXCOUNT|ZREMRANGEBYLEX) <key> <cut> <cut>", exact),
        ],
        vocabulary: &[("cut", &["-", "-", "+", "+", "[a", "(a", "[b", "(c", "[", "(", "[1", "(hello"])],
        setup: SMALL_SORTED_SETS,
    });
}

#[test]
fn sorting_behaves_as_in_redis() {
    compare(&Family {
        commands: &[
            (
                "!(RPUSH,list,<item>|SADD,set,<item>|ZADD,sorted,<index>,<item>|RPUSH,words,a|RPUSH,words,<item>)",
                exact,
            ),
            (
                "!(SET,w3,<text>|SET,w10,<index>|HSET,h1,f,<index>|HSET,h2,f,<index>|SET,w1,<index>|SET,w2,7)",
                exact,
            ),
            (
                "(SORT|SORT_RO) <source> [ASC|DESC] [ALPHA] [LIMIT,<count>,<count>] [GET,<get>]... [STORE,out]",
                exact,
            ),
            ("!SORT <source> BY (w*|h*->f) [DESC] [LIMIT,<count>,<count>] [GET,<get>]", exact),
            ("!SORT (list|sorted) BY nosort [DESC] [LIMIT,<count>,<count>] [GET,<get>] [STORE,out]", exact),
            ("!SORT set BY nosort [DESC] STORE out", exact),
            ("!SORT list BY w* ALPHA [DESC]", exact),
            ("!(LRANGE,out,0,-1|LRANGE,out,0,-1|LTRIM,list,1,6|DEL,<source>)", exact),
        ],
        vocabulary: &[
            ("item", &["1", "2", "3", "10", "-4", "2.5", "1.0"]),
            ("source", &["list", "list", "set", "sorted", "words", "k1"]),
            ("get", &["#", "w*", "h*->f", "h*", "w*->f", "h*->", "fixed"]),
        ],
        setup: SMALL_SORTED_SETS,
    });
}
