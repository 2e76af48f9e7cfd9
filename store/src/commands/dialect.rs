//! Turns the forms in which Redis and Valkey log or replicate a command into ones that a client could send here.
//!
//! What uses a feature that the store lacks is left as it is, so that it fails by name.

use super::parse::keyword;
use crate::resp::{Args, OwnedArgs};

/// The command to run instead of this one, if it is not to run as it is.
#[inline]
pub fn translate(args: Args<'_>) -> Option<OwnedArgs> {
    let name = args.get(0)?;
    if name.eq_ignore_ascii_case(b"hsetex") {
        set_fields(args)
    } else if name.eq_ignore_ascii_case(b"xadd") || name.eq_ignore_ascii_case(b"xtrim") {
        trim_exactly(args)
    } else {
        None
    }
}

/// Since Redis 8.0, `HINCRBYFLOAT` is `HSETEX key KEEPTTL FIELDS 1 field value`. No field here has a deadline to keep.
fn set_fields(args: Args<'_>) -> Option<OwnedArgs> {
    let fields = 2 + usize::from(args.get(2)?.eq_ignore_ascii_case(b"keepttl"));
    let count = super::parse::integer(args.get(fields + 1)?).ok()?;
    let pairs = args.from(fields + 2);
    let is_plain =
        args[fields].eq_ignore_ascii_case(b"fields") && count.checked_mul(2) == Some(pairs.len() as i64);
    is_plain.then(|| [b"HSET", &args[1]].into_iter().chain(pairs).collect())
}

/// An approximate trim is replicated as the exact one that it came to, but with its `LIMIT` still there, which is
/// to be ignored. `KEEPREF`, from Redis 8.2, names what trimming has always done.
fn trim_exactly(args: Args<'_>) -> Option<OwnedArgs> {
    let (mut at, mut dropped) = (2, Vec::new());
    // The options of `XADD` end at the id.
    while let Some(word) = args.get(at) {
        let (width, is_dropped) = match keyword(word).as_bytes() {
            b"maxlen" | b"minid" => (2 + usize::from(matches!(args.get(at + 1)?, b"=" | b"~")), false),
            b"nomkstream" => (1, false),
            b"limit" => (2, true),
            b"keepref" => (1, true),
            _ => break,
        };
        if is_dropped {
            dropped.extend(at..at + width);
        }
        at += width;
    }
    let kept = args.from(0).enumerate().filter(|(at, _)| dropped.binary_search(at).is_err());
    (!dropped.is_empty()).then(|| kept.map(|(_, word)| word).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> Option<String> {
        let command = translate(line.split(' ').collect::<OwnedArgs>().args())?;
        let words = command.args().from(0);
        Some(words.map(String::from_utf8_lossy).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn other_forms_of_old_commands_become_ours() {
        for (theirs, ours) in [
            ("HSETEX h KEEPTTL FIELDS 1 a 3.5", "HSET h a 3.5"),
            ("hsetex h fields 2 a 1 b 2", "HSET h a 1 b 2"),
            ("XADD x NOMKSTREAM MINID = 1-0 LIMIT 10 4 limit 1", "XADD x NOMKSTREAM MINID = 1-0 4 limit 1"),
            ("XTRIM x LIMIT 5 MAXLEN = 0 KEEPREF", "XTRIM x MAXLEN = 0"),
        ] {
            assert_eq!(translated(theirs).as_deref(), Some(ours));
        }
    }

    #[test]
    fn ordinary_commands_and_new_features_are_left_alone() {
        for line in [
            "SET a 1",
            "XADD limit 1-1 limit 2",
            "XTRIM x MAXLEN 1 ACKED",
            "XTRIM x MAXLEN",
            "HSETEX h PXAT 9 FIELDS 1 a 1",
            "HSETEX h FNX FIELDS 1 a 1",
            "HSETEX h KEEPTTL FIELDS 2 a 1",
            "HSETEX h",
        ] {
            assert_eq!(translated(line), None, "{line}");
        }
    }
}
