//! Files cross between the store and Redis, both ways.

use std::fs;

use super::{
    Kind, Redis,
    clients::public,
    contents::{Contents, contents, difference},
};
use crate::{
    harness::{Client, eventually},
    process::{Process, copy_dir},
};

/// Keys of every type, small and large, with names that begin with `prefix`.
fn fill(client: &mut Client, prefix: &str) {
    let run = |client: &mut Client, commands: &str| client.run_all(&commands.replace('@', prefix));
    for (db, len) in [(0, 3), (5, 600)] {
        run(client, &format!("SELECT {db}; XGROUP CREATE @stream group 0 MKSTREAM"));
        for at in 1..=len {
            let commands = "APPEND @text #; RPUSH @list # w#; SADD @numbers #; SADD @set w#; HSET @hash w# #; \
                ZADD @sorted #.5 w#; PFADD @sketch #; XADD @stream MAXLEN ~ 400 LIMIT 100 # field #";
            run(client, &commands.replace('#', &at.to_string()));
        }
        run(
            client,
            "MULTI; SET @number -70000 EX 100000; HINCRBYFLOAT @hash sum 1.5; EXPIRE @set 100000; EXEC",
        );
        run(
            client,
            "XREADGROUP GROUP group ann COUNT 2 STREAMS @stream >; XGROUP CREATECONSUMER @stream group bob",
        );
    }
    let library = format!("#!lua name={prefix}\nredis.register_function('{prefix}', function() end)");
    assert_eq!(client.call(["FUNCTION", "LOAD", &library]), prefix);
}

#[track_caller]
fn assert_holds(mut client: Client, wanted: &Contents, what: &str) {
    if let Some(difference) = difference(&contents(&mut client), wanted) {
        panic!("{what}: {difference}");
    }
}

#[test]
fn every_public_file_gives_what_it_gives_in_redis_or_is_refused_by_name() {
    let (mut same, mut refused) = (0, 0);
    for path in fs::read_dir(public("data/rdb")).unwrap().map(|entry| entry.unwrap().path()) {
        let Some(name) = path.file_name().unwrap().to_str().unwrap().strip_suffix(".rdb") else { continue };
        let mut store = Process::plan("");
        fs::copy(&path, store.dir().join("dump.rdb")).unwrap();
        if name.ends_with("_with_hfe") {
            assert!(
                !store.try_restart() && store.log().contains("a hash with field expiry is not supported")
            );
            refused += 1;
        } else if name == "zipmap_big_len" {
            // Its count of pairs is one that no Redis writes or loads, and that the store has no need of.
            store.restart();
            assert_eq!(store.client().run("HGETALL zimap_doesnt_compress"), "[MKD1G6, 2, YNNXK, F7TI]");
        } else {
            // Redis 8.8 refuses a stream whose length an early version has miscounted.
            let kind =
                if fs::read(&path).unwrap()[..9] <= b"REDIS0010"[..] { Kind::Redis7 } else { Kind::Redis8 };
            let redis = Redis::start_with(kind, "", Some(&store.dir()));
            store.restart();
            assert_holds(store.client(), &contents(&mut redis.client()), name);
            same += 1;
        }
    }
    assert_eq!((same, refused), (27, 2));
}

#[test]
fn every_redis_loads_the_stores_dump() {
    let store = Process::start("--appendonly no");
    fill(&mut store.client(), "ours");
    assert_eq!(store.client().run("SAVE"), "+OK");
    for kind in Kind::ALL {
        let redis = Redis::start_with(kind, "--sanitize-dump-payload yes", Some(&store.dir()));
        assert_holds(redis.client(), &contents(&mut store.client()), &format!("{kind:?}"));
    }
}

#[test]
fn a_directory_that_any_redis_has_left_opens_with_all_its_data() {
    let layouts = ["--appendonly no", "--appendonly yes", "--appendonly yes --aof-use-rdb-preamble no"];
    for (kind, layout) in Kind::ALL.into_iter().flat_map(|kind| layouts.map(|layout| (kind, layout))) {
        let redis = Redis::start_with(kind, layout, None);
        let (mut client, what) = (redis.client(), format!("{kind:?} {layout}"));
        fill(&mut client, "early");
        if layout.ends_with("appendonly no") {
            client.run_all("SAVE");
        } else {
            client.run_all("CONFIG SET aof-timestamp-enabled yes; SAVE; BGREWRITEAOF");
            eventually("the rewrite is over", || client.info("aof_rewrite_in_progress") == "0");
            fill(&mut client, "late");
            // The log has all that came before a write that waits for its sync.
            client.run_all("CONFIG SET appendfsync always; SET last 1");
        }
        let mut store = Process::plan("");
        copy_dir(redis.dir.path(), &store.dir());
        let wanted = contents(&mut Redis::start_with(kind, layout, Some(&store.dir())).client());
        assert_eq!(wanted.len(), contents(&mut client).len());
        // The second start is from the store's own log.
        for _ in 0..2 {
            store.restart();
            assert_holds(store.client(), &wanted, &what);
        }
    }
}
