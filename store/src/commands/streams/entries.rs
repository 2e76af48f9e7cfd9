//! Adding, deleting and trimming entries.

use super::ids::{self, Wanted};
use crate::{
    collections::stream::{Id, Stream, Threshold},
    commands::{NO_SUCH_KEY, Outcome, SYNTAX, parse, wrong_arity},
    keyspace::{Edit, Keyspace},
    resp::{Args, Replies, Words},
};

/// Redis could not load a bigger entry.
const LARGEST_ENTRY: usize = 1 << 30;

/// The options of `XADD` and `XTRIM`.
#[derive(Default)]
struct Options {
    threshold: Option<Threshold>,
    is_approximate: bool,
    limit: Option<usize>,
    must_exist: bool,
    id: Option<Wanted>,
}

impl Options {
    /// For `XADD`, it stops after the id.
    #[inline]
    fn parse(words: &mut Words<'_>, is_add: bool) -> Outcome<Self> {
        let mut options = Self::default();
        while options.id.is_none()
            && let Some(word) = words.next()
        {
            if is_add && word == b"*" {
                options.id = Some(Wanted::Any);
                break;
            }
            match (parse::keyword(word).as_bytes(), words.len()) {
                (name @ (b"maxlen" | b"minid"), 1..) => options.parse_threshold(name == b"maxlen", words)?,
                (b"limit", 1..) => {
                    let limit = usize::try_from(parse::integer(words.next().ok_or(SYNTAX)?)?);
                    options.limit = Some(limit.map_err(|_| "ERR The LIMIT argument must be >= 0.")?);
                }
                (b"nomkstream", _) if is_add => options.must_exist = true,
                _ if is_add => options.id = Some(Wanted::parse(word)?),
                _ => return Err(SYNTAX.into()),
            }
        }
        let mistake = match (options.threshold, options.limit) {
            (None, Some(1..)) => "LIMIT cannot be used without specifying a trimming strategy",
            (None, _) if !is_add => "XTRIM must be called with a trimming strategy",
            (_, Some(_)) if !options.is_approximate => "LIMIT cannot be used without the special ~ option",
            _ => return Ok(options),
        };
        Err(format!("{SYNTAX}, {mistake}").into())
    }

    fn parse_threshold(&mut self, is_len: bool, words: &mut Words<'_>) -> Outcome {
        if self.threshold.is_some() {
            return Err(
                "ERR syntax error, MAXLEN and MINID options at the same time are not compatible".into()
            );
        }
        let mut word = words.next().ok_or(SYNTAX)?;
        if matches!(word, b"~" | b"=")
            && let Some(next) = words.next()
        {
            (self.is_approximate, word) = (word == b"~", next);
        }
        self.threshold = Some(if is_len {
            let most = usize::try_from(parse::integer(word)?);
            Threshold::MaxLen(most.map_err(|_| "ERR The MAXLEN argument must be >= 0.")?)
        } else {
            Threshold::MinId(ids::strict(word)?)
        });
        Ok(())
    }

    /// Says how many entries it deleted.
    #[inline]
    fn trim(&self, stream: &mut Edit<'_, Stream>) -> usize {
        let Some(threshold) = self.threshold else { return 0 };
        let whole_nodes =
            self.is_approximate.then(|| match (self.limit, stream.packing().stream_node_max_entries) {
                (Some(0), _) => usize::MAX,
                (Some(limit), _) => limit,
                (None, 0) => 10_000,
                (None, per_node) => per_node.min(10_000) * 100,
            });
        let deleted = stream.log_mut().trim(threshold, whole_nodes);
        if deleted > 0 {
            stream.changed("xtrim");
        }
        deleted
    }
}

pub fn xadd(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let (key, mut words) = (&args[1], args.from(2));
    let options = Options::parse(&mut words, true)?;
    let wanted = options.id.filter(|_| words.len() > 0 && words.len().is_multiple_of(2));
    let wanted = wanted.ok_or_else(|| wrong_arity("xadd"))?;
    if wanted == Wanted::Exactly(Id::ZERO) {
        return Err("ERR The ID specified in XADD must be greater than 0-0".into());
    }
    let (is_recording, now, limits) = (keys.is_recording(), keys.now as u64, keys.packing.node_limits());
    let mut stream = keys.edit_or_create::<Stream>(key)?;
    if options.must_exist && stream.is_new() {
        reply.null();
        return Ok(());
    }
    let id = wanted.after(stream.last_id, now)?;
    if words.clone().map(<[u8]>::len).sum::<usize>() > LARGEST_ENTRY {
        return Err("ERR Elements are too large to be stored".into());
    }
    stream.log_mut().append(id, words.clone().pairs(), limits);
    stream.changed("xadd");
    let (is_trimmed, id) = (options.trim(&mut stream) > 0, id.text());
    if is_recording {
        // Another copy of the stream has other nodes, so it is told the length that came out.
        let mut digits = itoa::Buffer::new();
        let trim = is_trimmed.then(|| [b"MAXLEN", digits.format(stream.len()).as_bytes()]);
        let start = [b"XADD", key].into_iter().chain(trim.into_iter().flatten());
        stream.record_as(start.chain([id.as_ref()]).chain(words.map(|word| word as &[u8])));
    }
    reply.bulk(id);
    Ok(())
}

pub fn xtrim(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let options = Options::parse(&mut args.from(2), false)?;
    let deleted = keys.edit::<Stream>(&args[1])?.map_or(0, |mut stream| {
        let (deleted, len) = (options.trim(&mut stream), stream.len());
        if deleted > 0 {
            stream.record_as([b"XTRIM", &args[1], b"MAXLEN", itoa::Buffer::new().format(len).as_bytes()]);
        }
        deleted
    });
    reply.count(deleted);
    Ok(())
}

pub fn xlen(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    reply.count(keys.read::<Stream>(&args[1])?.map_or(0, |stream| stream.len()));
    Ok(())
}

pub fn xdel(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let mut deleted = 0;
    if let Some(mut stream) = keys.edit::<Stream>(&args[1])? {
        let ids = args.from(2).map(ids::strict).collect::<Outcome<Vec<Id>>>()?;
        deleted = ids.into_iter().filter(|&id| stream.log_mut().delete(id)).count();
        if deleted > 0 {
            stream.changed("xdel");
        }
    }
    reply.count(deleted);
    Ok(())
}

pub fn xsetid(keys: &mut Keyspace, args: Args<'_>, reply: &mut Replies) -> Outcome {
    let too_small = |than: &str| Err(format!("ERR The ID specified in XSETID is smaller than {than}").into());
    let (id, mut added, mut max_deleted, mut words) = (ids::strict(&args[2])?, None, Id::ZERO, args.from(3));
    while let Some(word) = words.next() {
        match (parse::keyword(word).as_bytes(), words.next()) {
            (b"entriesadded", Some(count)) => {
                let count = Some(parse::integer(count)?).filter(|&count| count >= 0);
                added = Some(count.ok_or("ERR entries_added must be positive")?);
            }
            (b"maxdeletedid", Some(deleted)) => max_deleted = ids::strict(deleted)?,
            _ => return Err(SYNTAX.into()),
        }
        if id < max_deleted {
            return too_small("the provided max_deleted_entry_id");
        }
    }
    let mut stream = keys.edit::<Stream>(&args[1])?.ok_or(NO_SUCH_KEY)?;
    if stream.last().is_some_and(|top| id < top.id) {
        return too_small("the target stream top item");
    }
    if added.is_some_and(|added| added < stream.len() as i64) {
        return Err(
            "ERR The entries_added specified in XSETID is smaller than the target stream length".into()
        );
    }
    let log = stream.log_mut();
    (log.last_id, log.entries_added) = (id, added.unwrap_or(log.entries_added));
    if max_deleted != Id::ZERO {
        log.max_deleted = max_deleted;
    }
    stream.changed("xsetid");
    reply.ok();
    Ok(())
}
