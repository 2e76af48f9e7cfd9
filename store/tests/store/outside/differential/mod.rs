//! Sends the same random commands, good and bad, to the store and to Redis 7.0, and compares the replies
//! and the keyspace notifications. Then [`copies`] has such commands replicated and logged.
//! `DIFF_SEEDS=500` runs more seeds.

mod bits;
mod collections;
mod copies;
mod geo;
mod grammar;
mod streams;
mod strings;

use self::grammar::Vocabulary;
use super::{Kind, Redis};
use crate::harness::{Client, Node, Reply};

const SEEDS: u64 = 12;
const STEPS: usize = 1500;

/// Makes a reply comparable, by taking out what Redis leaves unspecified.
pub type Blur = fn(Reply) -> Reply;

pub struct Family {
    /// In the notation of [`grammar`]. To make one likelier, repeat it.
    pub commands: &'static [(&'static str, Blur)],
    /// Its own placeholders, which come before the common ones.
    pub vocabulary: Vocabulary,
    /// Run first, on every other seed: lower thresholds, for one, so that large encodings are met.
    pub setup: &'static [&'static str],
}

pub fn exact(reply: Reply) -> Reply {
    reply
}

/// Sorts the items of an aggregate.
pub fn unordered(reply: Reply) -> Reply {
    match reply {
        Reply::Nest(kind, mut items) => {
            items.sort();
            Reply::Nest(kind, items)
        }
        leaf => leaf,
    }
}

/// Keeps only types, lengths, nulls and errors.
pub fn shape(reply: Reply) -> Reply {
    match reply {
        Reply::Leaf(b'-' | b'_', _) => reply,
        Reply::Leaf(kind, _) => Reply::Leaf(kind, Vec::new()),
        Reply::Nest(kind, items) => Reply::Nest(kind, items.into_iter().map(shape).collect()),
    }
}

/// Keys of other types, for every family to stumble on.
const STRANGERS: &[&str] = &["SET <key> <text>", "DEL <key>"];

struct Side {
    commands: Client,
    events: Client,
}

impl Side {
    fn new(mut commands: Client, mut events: Client, seed: u64, setup: &[&str]) -> Self {
        commands.run(if seed % 4 < 2 { "HELLO 2" } else { "HELLO 3" });
        let setup = setup.iter().filter(|_| seed % 2 == 1);
        for command in ["CONFIG SET notify-keyspace-events EA"].iter().chain(setup) {
            assert!(!commands.run(command).is_error(), "{command} failed");
        }
        events.run("PSUBSCRIBE __keyevent*");
        Self { commands, events }
    }

    fn run(&mut self, words: &[Vec<u8>], blur: Blur) -> (Reply, Vec<Reply>) {
        let reply = blur(self.commands.call(words));
        self.events.send("PING");
        let events =
            std::iter::repeat_with(|| self.events.read()).take_while(|event| event.items().len() > 2);
        (reply, events.collect())
    }
}

pub fn compare(family: &Family) {
    let seeds = std::env::var("DIFF_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    compare_replies(family, seeds);
    for seed in 0..seeds.div_ceil(6) {
        // Redis spends most of a sync waiting for its timers.
        std::thread::scope(|scope| {
            for kind in Kind::ALL {
                scope.spawn(move || copies::from_redis(kind, family, seed));
            }
            copies::from_the_store(family, seed);
        });
    }
}

fn compare_replies(family: &Family, seeds: u64) {
    for seed in 0..seeds {
        let (node, redis, mut random) = (Node::start(""), Redis::start(), fastrand::Rng::with_seed(seed));
        let mut ours = Side::new(node.client(), node.client(), seed, family.setup);
        let mut theirs = Side::new(redis.client(), redis.client(), seed, family.setup);
        let mut history = Vec::new();
        for _ in 0..STEPS {
            let (template, blur) = match random.u8(..50) {
                0 => (STRANGERS[random.usize(..STRANGERS.len())], exact as Blur),
                _ => family.commands[random.usize(..family.commands.len())],
            };
            let words = grammar::generate(template, family.vocabulary, &mut random);
            history.push(
                words.iter().map(|word| format!("\"{}\"", word.escape_ascii())).collect::<Vec<_>>().join(" "),
            );
            let (got, wanted) = (ours.run(&words, blur), theirs.run(&words, blur));
            let recent = || history[history.len().saturating_sub(25)..].join("\n");
            assert!(
                got == wanted,
                "seed {seed}, after\n{}\nthe store: {got:?}\nRedis:     {wanted:?}",
                recent()
            );
        }
    }
}
