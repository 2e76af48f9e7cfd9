//! Keys through crashes, damage and a full disk.

use std::{fs, path::Path, thread, time::Duration};

use lockd_store::{Config, Store};

use crate::{
    harness::{Client, encode, eventually},
    process::{Process, copy_dir, own_address},
};

const LIBRARY: &str = "#!lua name=lib\nredis.register_function('seven', function() return 7 end)";

/// Writes some of everything. The sample directory has this, with a rewrite in the middle.
fn write_sample(client: &mut Client) {
    let commands = "SET text hello; SET brief x PXAT 4102444800000; RPUSH list a b c; HSET hash f v; SADD set 1 2; \
        ZADD sorted 1.5 m; XADD stream 1-1 f v; XGROUP CREATE stream g 0; BGREWRITEAOF; \
        XREADGROUP GROUP g ann STREAMS stream >; SELECT 3; MULTI; INCR count; INCR count; EXEC; SELECT 0; LPOP list";
    assert_eq!(client.call(["FUNCTION", "LOAD", LIBRARY]), "lib");
    client.run_all(commands);
    eventually("the rewrite has ended", || client.info("aof_rewrite_in_progress") == "0");
}

fn assert_sample(mut client: Client) {
    let answers = [
        ("GET text", "hello"),
        ("PEXPIRETIME brief", ":4102444800000"),
        ("LRANGE list 0 -1", "[b, c]"),
        ("HGETALL hash", "[f, v]"),
        ("SMEMBERS set", "[1, 2]"),
        ("ZSCORE sorted m", "1.5"),
        ("XPENDING stream g", "[:1, 1-1, 1-1, [[ann, 1]]]"),
        ("FCALL seven 0", ":7"),
        ("SELECT 3", "+OK"),
        ("GET count", "2"),
    ];
    answers.into_iter().for_each(|(command, answer)| assert_eq!(client.run(command), answer, "{command}"));
}

#[test]
fn the_sample_directory_of_the_first_format_opens_and_so_does_a_new_one() {
    let mut node = Process::plan("");
    copy_dir(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1"), &node.dir());
    node.restart();
    assert_sample(node.client());

    let mut node = Process::start("");
    write_sample(&mut node.client());
    node.restart();
    assert_sample(node.client());
}

#[test]
fn no_acknowledged_write_is_lost_by_a_kill_during_rewrites_and_saves() {
    let mut node =
        Process::start("--auto-aof-rewrite-min-size 1 --auto-aof-rewrite-percentage 10 --save 0 1");
    let (mut random, mut acknowledged) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..15 {
        let mut client = node.client();
        let count: usize = client.run("INCRBY count 0").text().parse().unwrap();
        assert!(count >= acknowledged);
        assert_eq!(client.run("LLEN list"), format!(":{count}").as_str());
        let step = [["MULTI"].into(), vec!["RPUSH", "list", "item"], vec!["INCR", "count"], vec!["EXEC"]]
            .map(encode);
        let writer = thread::spawn(move || {
            let mut last = count;
            while client.write(&step.concat().repeat(20)).is_ok() {
                for _ in 0..20 {
                    let Ok(replies) = (0..4).map(|_| client.try_read()).collect::<Result<Vec<_>, _>>() else {
                        return last;
                    };
                    last = replies[3].items()[1].text().parse().unwrap();
                }
            }
            last
        });
        thread::sleep(Duration::from_millis(random.u64(20..120)));
        node.restart();
        acknowledged = writer.join().unwrap();
    }
    assert!(acknowledged > 0 && !node.dir().join("keys/0.log").exists());
}

#[test]
fn a_replay_sees_keys_as_they_were_although_they_have_expired_since() {
    let mut node = Process::start("");
    let mut client = node.client();
    client.run_all("MULTI; SET kept 1 PX 50; INCR kept; PERSIST kept; SET gone 1 PX 50; INCR gone; EXEC");
    node.kill();
    thread::sleep(Duration::from_millis(60));
    node.restart();
    assert_eq!(node.client().run("MGET kept gone"), "[2, nil]");
}

#[test]
fn a_torn_log_gives_every_whole_write_and_a_damaged_one_its_offset() {
    let mut node = Process::start("--save \"\"");
    let mut client = node.client();
    client.run_all("SET first 1; SET second 2; MULTI; SET half 3; SET other 4; EXEC");
    node.kill();
    let path = node.dir().join("keys/0.log");
    let log = fs::read(&path).unwrap();
    let place = |word: &str| log.windows(word.len()).position(|bytes| bytes == word.as_bytes()).unwrap();
    let zeros = [&log[..place("other")], &[0; 5000]].concat();
    for (torn, left) in [
        (&zeros[..], "[1, 2, nil]"),
        (&log[..place("other")], "[1, 2, nil]"),
        (&log[..place("second")], "[1, nil, nil]"),
    ] {
        node.kill();
        fs::write(&path, torn).unwrap();
        node.restart();
        assert_eq!(node.client().run("MGET first second half"), left);
    }

    node.kill();
    let mut damaged = log.clone();
    damaged[place("first")] ^= 1;
    fs::write(&path, &damaged).unwrap();
    assert!(!node.try_restart());
    let offset: usize =
        node.log().split("damaged at byte ").nth(1).unwrap().split(':').next().unwrap().parse().unwrap();
    assert!((place("first") - 100..place("first")).contains(&offset));
    assert!(fs::read(&path).unwrap() == damaged);
}

#[test]
fn a_lost_base_stops_the_start_by_name() {
    let mut node = Process::start("");
    write_sample(&mut node.client());
    node.kill();
    fs::remove_file(node.dir().join("keys/1.rdb")).unwrap();
    assert!(!node.try_restart() && node.log().contains("1.rdb is missing"));
}

#[test]
fn on_a_full_disk_writes_fail_and_reads_go_on_until_it_is_freed() {
    let mut node = Process::start("");
    let mut client = node.client();
    assert_eq!(client.run("SET before 1"), "+OK");
    node.set_disk_full(true);
    client.write(&["SET a 1", "INCR b"].map(|command| encode(command.split(' '))).concat()).unwrap();
    for reply in [client.read(), client.read(), client.run("SET c 1"), client.run("SET d 1")] {
        assert!(reply.to_string().starts_with("-MISCONF"), "{reply}");
    }
    assert!(client.call(["EVAL", "return redis.call('set', 'e', 1)", "0"]).text().contains("MISCONF"));
    assert_eq!(
        (client.run("GET before").text(), client.info("aof_last_write_status")),
        ("1".into(), "err".into())
    );
    assert!(client.run("SAVE").is_error());
    node.set_disk_full(false);
    eventually("it takes writes again", || client.run("SET after 2") == "+OK");
    node.restart();
    assert_eq!(node.client().run("MGET before after d"), "[1, 2, nil]");
}

#[test]
fn without_the_log_a_dump_is_saved_on_request_and_at_a_stop() {
    let mut node = Process::start("--appendonly no --dbfilename own.rdb");
    let mut client = node.client();
    let replies = ["SET saved 1", "SAVE", "SET lost 1"].map(|command| client.run(command));
    assert_eq!(replies, ["+OK"; 3]);
    assert_eq!(client.info("rdb_changes_since_last_save"), "1");
    node.restart();
    assert_eq!(node.client().run("SET stopped 1"), "+OK");
    node.stop();
    node.restart();
    assert_eq!(node.client().run("MGET saved lost stopped"), "[1, nil, 1]");
    assert!(node.dir().join("own.rdb").exists() && !node.dir().join("keys").exists());
}

#[test]
fn the_newest_data_is_loaded_however_the_log_is_turned_off_and_on() {
    let mut node = Process::start("");
    node.client().run("SET 1 x");
    let settings = ["--appendonly no", "", "--appendonly no", "--appendfsync everysec", "--appendfsync no"];
    for (keys, arguments) in (1..).zip(settings) {
        node.arguments = arguments.into();
        node.restart();
        let mut client = node.client();
        assert_eq!(client.run("DBSIZE"), format!(":{keys}").as_str());
        client.run(&format!("SET {} x", keys + 1));
        if arguments == "--appendonly no" {
            assert_eq!(client.run("SAVE"), "+OK");
        }
    }
    let mut client = node.client();
    client.run_all("CONFIG SET appendonly no; SET 7 x; CONFIG SET appendonly yes; SET 8 x");
    assert_eq!(client.run("WAITAOF 1 0 0"), "[:1, :0]");
    node.restart();
    assert_eq!(node.client().run("DBSIZE"), ":8");
}

#[test]
fn a_background_save_has_the_keys_of_one_moment() {
    let mut node = Process::start("--appendonly no");
    let mut client = node.client();
    let fill =
        "for n = 1, 30000 do redis.call('set', n, ARGV[1]) redis.call('sadd', 'set', ARGV[1] .. n) end";
    client.call(["EVAL", fill, "0", "old"]);
    assert_eq!(client.run("BGSAVE"), "+Background saving started");
    client.call(["EVAL", fill, "0", "new"]);
    client.run("FLUSHALL");
    eventually("it has saved", || client.info("rdb_bgsave_in_progress") == "0");
    node.restart();
    let count = "local old = 0 for n = 1, 30000 do if redis.call('get', n) == 'old' then old = old + 1 end end return old";
    assert_eq!(node.client().call(["EVAL", count, "0"]), ":30000");
    assert_eq!(node.client().run("SCARD set"), ":30000");
}

#[test]
fn a_script_that_is_cut_short_by_a_shutdown_leaves_nothing() {
    let mut node = Process::start("--busy-reply-threshold 10");
    let mut client = node.client();
    client.run("SET before 1");
    client.write(&encode(["EVAL", "redis.call('set', 'half', 1) while true do end", "0"])).unwrap();
    eventually("it is busy", || node.client().run("PING").is_error());
    node.stop();
    node.restart();
    assert_eq!(node.client().run("MGET before half"), "[1, nil]");
}

#[test]
fn info_says_whether_the_settings_keep_acknowledged_writes() {
    let node = Process::start("");
    let mut client = node.client();
    for (name, weak, strong) in [
        ("appendonly", "no", "yes"),
        ("appendfsync", "everysec", "always"),
        ("repl-synchronous", "no", "yes"),
    ] {
        for (value, shown) in [(weak, "0"), (strong, "1")] {
            client.run_all(&format!("CONFIG SET {name} {value}"));
            assert_eq!(client.info("keeps_acknowledged_writes"), shown, "{name} {value}");
        }
    }
}

#[test]
fn a_stop_while_files_are_imported_ends_the_node_and_keeps_the_keys() {
    let dir = tempfile::tempdir().unwrap();
    // Only a slow start hears of a stop before it has written its first base.
    let slow = "local function now() local time = redis.call('time') return time[1] + time[2] / 1e6 end \
        local began = now() while now() < began + 0.3 do end";
    let commands = [["EVAL", slow, "0"], ["SET", "kept", "1"]];
    fs::write(dir.path().join("appendonly.aof"), commands.map(encode).concat()).unwrap();
    let config = Config::new(own_address(), dir.path().into());
    let store = Store::launch(&config).unwrap();
    let stopper = thread::spawn(|| drop(store));
    eventually("it has stopped", || stopper.is_finished());
    let store = Store::start(&config).unwrap();
    assert_eq!(Client::connect(store.address()).unwrap().run("GET kept"), "1");
}
