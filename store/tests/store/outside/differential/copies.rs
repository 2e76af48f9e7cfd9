//! A family's random commands must leave the same data on a primary's replicas, and in its log.

use super::{Family, grammar::generate};
use crate::{
    harness::{Client, eventually},
    outside::{
        Kind, Redis,
        contents::{contents, difference},
    },
    process::Process,
};

/// Later commands soon overwrite a difference, so the copies are compared often.
const ROUNDS: usize = 30;
const STEPS: usize = 15;
const RELAY: &[u8] = b"redis.pcall(unpack(ARGV)) redis.call('INCR', 'relayed')";

/// A family's setup as arguments, since a restart must find the same limits.
fn settings(family: &Family, seed: u64) -> String {
    let setup = family.setup.iter().filter(|_| seed % 2 == 1).map(|it| it.replace("CONFIG SET ", " --"));
    format!("--appendfsync no{}", setup.collect::<String>())
}

struct Copies<'a> {
    family: &'a Family,
    seed: u64,
    primary: Client,
    replicas: [Client; 2],
}

impl Copies<'_> {
    /// After each round, calls `check` with all three servers, the primary first, and a text for a failure.
    fn run(mut self, mut writer: Client, address: &str, check: impl Fn([&mut Client; 3], &str)) {
        let mut random = fastrand::Rng::with_seed(self.seed);
        for round in 0..ROUNDS {
            let mut history = format!("seed {}, round {round}:", self.seed);
            let (is_transaction, is_scripted) = (random.u8(..4) == 0, random.u8(..4) == 0);
            if is_transaction {
                writer.run("MULTI");
            }
            for _ in 0..STEPS {
                let (template, _) = self.family.commands[random.usize(..self.family.commands.len())];
                let words = generate(template, self.family.vocabulary, &mut random);
                let script: &[&[u8]] = if is_scripted { &[b"EVAL", RELAY, b"0"] } else { &[] };
                let reply = writer.call(script.iter().copied().chain(words.iter().map(Vec::as_slice)));
                history += &format!(
                    "\n{:.200} => {:.100}",
                    words.join(&b' ').escape_ascii().to_string(),
                    reply.to_string()
                );
            }
            writer.run("EXEC");
            // The first round's writes travel in a snapshot.
            for replica in self.replicas.iter_mut().filter(|_| round == 0) {
                replica.run_all(&format!("REPLICAOF {address}"));
            }
            self.catch_up(round, &history);
            let [one, other] = &mut self.replicas;
            check([&mut self.primary, one, other], &history);
        }
    }

    fn catch_up(&mut self, round: usize, history: &str) {
        self.primary.run_all(&format!("SELECT 0; SET round {round}"));
        for replica in &mut self.replicas {
            let has_it = || {
                !replica.run("SELECT 0").is_error() && replica.run("GET round").text() == round.to_string()
            };
            eventually(&format!("a replica has caught up with {history}"), has_it);
        }
    }
}

#[track_caller]
fn assert_same(copy: &mut Client, original: &mut Client, what: &str) {
    if let Some(difference) = difference(&contents(copy), &contents(original)) {
        panic!("{what}\n{difference}");
    }
}

/// A replica shows a write before it has logged it, so only a primary may be killed.
fn assert_restart_keeps_all(store: &mut Process, what: &str) {
    let before = contents(&mut store.client());
    if store.client().info("role") != "master" {
        store.stop();
    }
    store.restart();
    assert_eq!(difference(&contents(&mut store.client()), &before), None, "{what}");
}

pub fn from_the_store(family: &Family, seed: u64) {
    let settings = settings(family, seed);
    let (mut primary, mut ours) = (Process::start(&settings), Process::start(&settings));
    let theirs = Redis::start_with(Kind::Redis7, &settings, None);
    let copies =
        Copies { family, seed, primary: primary.client(), replicas: [ours.client(), theirs.client()] };
    copies.run(primary.client(), &primary.words(), |[primary, ours, theirs], history| {
        assert_same(ours, primary, &format!("our replica, {history}"));
        assert_same(theirs, primary, &format!("Redis as the replica, {history}"));
    });
    assert_restart_keeps_all(&mut primary, &format!("the primary's log, seed {seed}"));
    assert_restart_keeps_all(&mut ours, &format!("the replica's log, seed {seed}"));
}

/// Redis does not replicate quite everything about a consumer group, so the measure is its own replica.
pub fn from_redis(kind: Kind, family: &Family, seed: u64) {
    let (settings, diskless) = (settings(family, seed), if seed.is_multiple_of(2) { "no" } else { "yes" });
    let mut ours = Process::start(&settings);
    let settings = format!("{settings} --repl-diskless-sync {diskless} --repl-diskless-sync-delay 0");
    let [primary, theirs] = [(); 2].map(|()| Redis::start_with(kind, &settings, None));
    let copies =
        Copies { family, seed, primary: primary.client(), replicas: [ours.client(), theirs.client()] };
    let address = format!("{} {}", primary.address.ip(), primary.address.port());
    copies.run(primary.client(), &address, |[_, ours, theirs], history| {
        let mut both = [contents(ours), contents(theirs)];
        // Later versions cap the `ENTRIESREAD` that a client gives, but pass the command on as it came.
        for held in both.iter_mut().flat_map(|side| side.values_mut()).filter(|_| kind != Kind::Redis7) {
            *held =
                held.lines().filter(|line| !line.starts_with("entries-read")).collect::<Vec<_>>().join("\n");
        }
        if let Some(difference) = difference(&both[0], &both[1]) {
            panic!("the replica of {kind:?}, {history}\n{difference}");
        }
    });
    assert_restart_keeps_all(&mut ours, &format!("the log of a replica of {kind:?}, seed {seed}"));
}
