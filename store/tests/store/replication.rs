//! Primaries and replicas without sentinels.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;

use crate::{
    harness::{Client, PATIENCE, encode, eventually},
    process::{Process, own_address},
};

fn follow(replica: &Process, primary: &Process) {
    assert_eq!(replica.client().run(&format!("REPLICAOF {}", primary.words())), "+OK");
    catch_up(replica, primary);
}

fn catch_up(replica: &Process, primary: &Process) {
    let (mut replica, mut primary) = (replica.client(), primary.client());
    eventually("the replica has caught up", || {
        let is_same = |field: &&str| replica.info(field) == primary.info(field);
        ["master_replid", "master_repl_offset"].iter().all(is_same)
            && replica.info("master_link_status") == "up"
    });
}

/// A primary with a key, and a replica that replies wait for.
fn pair(arguments: &str) -> (Process, Process) {
    let primary = Process::start(arguments);
    primary.client().run("SET first 1");
    let replica = Process::start(&format!("{arguments} --replicaof {}", primary.words()));
    eventually("the replica is in sync", || primary.client().info("in_sync_replicas") == "1");
    (primary, replica)
}

fn syncs(node: &Process) -> [String; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| node.client().info(field))
}

#[test]
fn an_acknowledged_write_is_on_the_replicas_disk() {
    let (primary, mut replica) = pair("--repl-ack-timeout 60000");
    let (mut writer, mut reader) = (primary.client(), replica.client());
    for count in 1..=100 {
        assert_eq!(writer.run("INCR count").text(), reader.run("GET count").text(), "write {count}");
    }
    assert!(reader.run("SET own 1").text().starts_with("READONLY"));
    assert_eq!(writer.run("WAITAOF 1 1 0"), "[:1, :1]");
    drop(primary);
    replica.restart();
    assert_eq!(replica.client().run("MGET first count"), "[1, 100]");
}

#[test]
fn only_replies_that_depend_on_an_unconfirmed_write_wait_for_a_frozen_replica() {
    let (primary, replica) = pair("--repl-ack-timeout 60000");
    let [mut writer, mut reader, mut other] = [(); 3].map(|()| primary.client());
    replica.signal(Signal::STOP);
    writer.send("SET pending 1");
    eventually("the write has run", || other.info("cmdstat_set").starts_with("calls=2"));
    reader.send("GET pending");
    assert_eq!(other.run("GET first"), "1");
    assert!(writer.is_silent() && reader.is_silent());
    let mut hasty = primary.client();
    hasty.run_all("CLIENT NO-SYNC ON");
    assert_eq!([hasty.run("INCR unconfirmed"), hasty.run("INCR unconfirmed")], [":1", ":2"]);
    other.run("CONFIG SET repl-ack-timeout 500");
    assert_eq!([writer.read(), reader.read(), other.run("WAIT 1 20")], ["+OK", "1", ":0"]);
    replica.signal(Signal::CONT);
    assert_eq!(writer.run("WAIT 1 0"), ":1");
    eventually("it is in sync again", || other.info("in_sync_replicas") == "1");
}

#[test]
fn asynchronous_replies_wait_for_no_replica_but_can_demand_one() {
    let (primary, mut replica) = pair("--repl-synchronous no --repl-ack-timeout 60000");
    let mut client = primary.client();
    replica.signal(Signal::STOP);
    assert_eq!([client.run("CONFIG SET min-replicas-to-write 1"), client.run("SET k 1")], ["+OK"; 2]);
    replica.kill();
    eventually("writes are refused", || client.run("SET k 2").text().starts_with("NOREPLICAS"));
}

#[test]
fn a_dropped_link_a_restart_and_a_promotion_need_no_new_snapshot() {
    let (mut primary, mut replica) = pair("");
    assert_eq!(primary.client().run("CLIENT KILL TYPE replica"), ":1");
    let mut client = primary.client();
    client.run_all("SELECT 5; INCR count");
    catch_up(&replica, &primary);
    replica.kill();
    client.run("INCR count");
    replica.restart();
    catch_up(&replica, &primary);
    assert_eq!(syncs(&primary), ["1", "2"]);

    primary.stop();
    primary.restart();
    catch_up(&replica, &primary);
    assert_eq!(syncs(&primary), ["0", "1"]);

    assert_eq!(replica.client().run("REPLICAOF NO ONE"), "+OK");
    replica.client().run("SET later 1");
    follow(&primary, &replica);
    assert_eq!(syncs(&replica), ["0", "1"]);
    let mut client = primary.client();
    assert_eq!(["GET later", "SELECT 5", "GET count"].map(|command| client.run(command)), ["1", "+OK", "2"]);
}

#[test]
fn a_chain_passes_on_writes_messages_and_expiry() {
    let (primary, middle) = pair("");
    let mut client = primary.client();
    client.run_all("SELECT 2; SET early 1");
    let last = Process::start("--appendonly no");
    follow(&last, &middle);
    let (mut reader, mut subscriber) = (last.client(), last.client());
    subscriber.run("SUBSCRIBE news");
    client.run_all("SET brief 1 PX 1; SET late 2; PUBLISH news hello");
    assert_eq!(subscriber.read(), "[message, news, hello]");
    reader.run("SELECT 2");
    assert_eq!(reader.run("MGET early late"), "[1, 2]");
    eventually("the primary's expiry has come", || reader.run("DBSIZE") == ":2");
}

#[test]
fn a_replica_converges_under_writes_whatever_the_buffer_limits() {
    let limits = "--client-output-buffer-limit replica 64kb 32kb 1 --repl-backlog-size 16kb --save \"\"";
    let (primary, replica) = (Process::start(limits), Process::start(limits));
    let (mut client, value) = (primary.client(), "x".repeat(3 << 20));
    (0..8).for_each(|key| assert_eq!(client.call(["SET", &key.to_string(), &value]), "+OK"));
    replica.client().run(&format!("REPLICAOF {}", primary.words()));
    eventually("the replica has asked", || client.info("connected_slaves") == "1");
    replica.signal(Signal::STOP);
    for round in 0..12 {
        client.call(["SET", "big", &value[round..]]);
    }
    replica.signal(Signal::CONT);
    eventually("it is in sync", || {
        !client.run("INCR count").is_error() && client.info("in_sync_replicas") == "1"
    });
    catch_up(&replica, &primary);
    assert_eq!(syncs(&primary), ["1", "0"]);
    for command in ["STRLEN big", "GET count", "DBSIZE"] {
        assert_eq!(replica.client().run(command), client.run(command));
    }
}

/// Plays a primary up to the replica's `PSYNC`, and answers that with `answer`.
fn play_primary(replica: &Process, answer: &[u8]) -> TcpStream {
    let listener = TcpListener::bind(own_address()).unwrap();
    let address = listener.local_addr().unwrap();
    replica.client().run(&format!("REPLICAOF {} {}", address.ip(), address.port()));
    let mut stream = listener.accept().unwrap().0;
    for line in BufReader::new(stream.try_clone().unwrap()).lines() {
        match line.unwrap().as_str() {
            "lockd-data" => stream.write_all(b"-ERR Unrecognized REPLCONF option\r\n").unwrap(),
            "listening-port" | "ip-address" => stream.write_all(b"+OK\r\n").unwrap(),
            "PSYNC" => break,
            _ => {}
        }
    }
    stream.write_all(answer).unwrap();
    stream
}

/// As a tool that does not know marks gets it.
fn snapshot_of(node: &Process) -> Vec<u8> {
    let (mut stream, mut line) = (BufReader::new(TcpStream::connect(node.address).unwrap()), String::new());
    stream.get_mut().write_all(b"SYNC\r\n").unwrap();
    while line.trim().is_empty() {
        stream.read_line(&mut line).unwrap();
    }
    let mut snapshot = vec![0; line.trim()[1..].parse().unwrap()];
    stream.read_exact(&mut snapshot).unwrap();
    snapshot
}

#[test]
fn a_broken_snapshot_leaves_the_old_data_and_an_unknown_command_stops_by_name() {
    let (source, mut replica) = (Process::start(""), Process::start(""));
    source.client().run("SET new 1");
    replica.client().run("SET old 1");
    let snapshot = snapshot_of(&source);
    let opening = format!("+FULLRESYNC {} 0\r\n${}\r\n", "a".repeat(40), snapshot.len()).into_bytes();
    let mut damaged = snapshot.clone();
    damaged[snapshot.len() - 10] ^= 1;
    for (round, broken) in [&snapshot[..snapshot.len() - 12], &damaged].into_iter().enumerate() {
        let stream = play_primary(&replica, &[&opening, broken].concat());
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        eventually("it says why", || replica.log().matches("the old data is kept").count() > round);
        assert_eq!(replica.client().run("MGET old new"), "[1, nil]");
    }

    let commands = ["SET before 1", "MULTI", "SET half 1", "JSON.SET k . 1", "EXEC", "SET after 1"];
    let stream = commands.map(|command| encode(command.split(' '))).concat();
    let _primary = play_primary(&replica, &[opening, snapshot, stream].concat());
    eventually("it has stopped", || replica.log().contains("cannot apply JSON.SET"));
    assert!(replica.client().info("master_link_error").contains("JSON.SET"));
    replica.stop();
    replica.restart();
    assert_eq!(replica.client().run("MGET old new before half after"), "[nil, 1, 1, nil, nil]");
}

#[test]
fn a_replica_logs_in_and_can_refuse_to_serve_stale_data() {
    let primary = Process::start("--requirepass secret");
    let replica = Process::start(&format!("--replica-serve-stale-data no --replicaof {}", primary.words()));
    let mut client = replica.client();
    eventually("it says why", || replica.log().contains("NOAUTH"));
    assert!(client.run("GET k").text().starts_with("MASTERDOWN"));
    client.run("CONFIG SET masterauth secret");
    eventually("it serves", || client.run("GET k") == "nil");
    assert!(!replica.log().contains("secret"));
}

#[test]
fn a_writable_replica_keeps_its_own_writes_beside_its_primarys() {
    let (primary, mut replica) = pair("--replica-read-only no");
    let mut client = replica.client();
    assert_eq!(["SELECT 1", "SET own 1"].map(|command| client.run(command)), ["+OK"; 2]);
    primary.client().run("SET second 2");
    catch_up(&replica, &primary);
    replica.restart();
    let mut client = replica.client();
    assert_eq!(["GET second", "SELECT 1", "GET own"].map(|command| client.run(command)), ["2", "+OK", "1"]);
}

#[test]
fn failover_swaps_the_roles_under_writes_and_frees_blocked_clients() {
    let (primary, replica) = pair("");
    let mut blocked: Vec<Client> = (0..50).map(|_| primary.client()).collect();
    blocked.iter_mut().for_each(|client| client.send("BLPOP list 0"));
    eventually("all wait", || primary.client().info("blocked_clients") == "50");
    let (mut client, began) = (primary.client(), Instant::now());
    let writer = thread::spawn(move || {
        let is_in_time = |_: &_| began.elapsed() < Duration::from_secs(30);
        std::iter::repeat_with(|| client.run("INCR count"))
            .take_while(is_in_time)
            .position(|reply| reply.is_error())
    });
    assert_eq!(primary.client().run("FAILOVER"), "+OK");
    let acknowledged = writer.join().unwrap().unwrap();
    assert_eq!(replica.client().run("INCR count"), format!(":{}", acknowledged + 1).as_str());
    blocked.iter_mut().for_each(|client| assert!(client.read().text().starts_with("UNBLOCKED")));
    catch_up(&primary, &replica);
    assert_eq!(syncs(&replica), ["0", "1"]);
    assert!(primary.client().run("ROLE").to_string().starts_with("[slave, "));
}

#[test]
fn a_primary_that_has_been_idle_restarts_without_a_new_snapshot() {
    let (mut primary, replica) = pair("--repl-ping-replica-period 1 --save \"\"");
    let offset = || primary.client().info("master_repl_offset");
    let before = offset();
    eventually("it has pinged", || offset() != before);
    primary.client().run("CONFIG SET repl-ping-replica-period 3600");
    catch_up(&replica, &primary);
    primary.stop();
    primary.restart();
    catch_up(&replica, &primary);
    assert_eq!(syncs(&primary), ["0", "1"]);
}

#[test]
fn a_write_that_was_let_in_does_not_run_once_the_node_is_read_only() {
    let (primary, replica) = pair("--replica-read-only no");
    let (mut blocked, mut client) = (replica.client(), replica.client());
    blocked.send("BLPOP list 0");
    eventually("it waits", || client.info("blocked_clients") == "1");
    client.run("CONFIG SET replica-read-only yes");
    primary.client().run("RPUSH list item");
    assert!(blocked.read().text().starts_with("READONLY"));

    client.run_all(&format!("REPLICAOF NO ONE; MULTI; REPLICAOF {}; SET own 1", primary.words()));
    assert!(client.run("EXEC").to_string().starts_with("[+OK, -READONLY"));
    catch_up(&replica, &primary);
    assert_eq!([client.run("GET own"), client.run("LLEN list")], ["nil", ":1"]);
}

#[test]
fn replies_still_wait_for_a_replica_once_a_failed_log_is_turned_off() {
    let (primary, replica) = pair("--repl-ack-timeout 60000 --save \"\"");
    let mut client = primary.client();
    primary.set_disk_full(true);
    assert!(client.run("SET refused 1").is_error());
    client.run("CONFIG SET appendonly no");
    eventually("the replica is in sync", || client.info("in_sync_replicas") == "1");
    assert_eq!(client.run("SET taken 1"), "+OK");
    assert_eq!(replica.client().run("GET taken"), "1");
}

#[test]
fn a_failed_log_leaves_no_client_waiting_for_a_reply_that_it_took_back() {
    let (primary, replica) = pair("--repl-ack-timeout 60000");
    let [mut client, mut other] = [(); 2].map(|()| primary.client());
    let id = client.run("CLIENT ID").text();
    replica.signal(Signal::STOP);
    client.send("SET held 1");
    eventually("the write has run", || other.info("cmdstat_set").starts_with("calls=2"));
    client.send("BLPOP list 0");
    eventually("it waits", || other.run(&format!("CLIENT UNBLOCK {id}")) == ":1");
    primary.set_disk_full(true);
    other.send("SET failing 1");
    assert_eq!(client.try_read().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
}

#[test]
fn writes_stay_paused_for_a_shutdown_when_a_failover_is_given_up() {
    let (primary, replica) = pair("--repl-synchronous no --shutdown-timeout 600");
    let [mut stopper, mut writer, mut other] = [(); 3].map(|()| primary.client());
    replica.signal(Signal::STOP);
    other.run_all("SET unconfirmed 1; FAILOVER");
    stopper.send("SHUTDOWN");
    eventually("it is stopping", || other.run("INFO commandstats").text().contains("cmdstat_shutdown"));
    other.run_all("FAILOVER ABORT");
    writer.send("SET late 1");
    eventually("the write has come", || other.run("CLIENT LIST").text().contains("cmd=set"));
    assert_eq!(other.run("GET late"), "nil");
    other.run_all("SHUTDOWN ABORT");
    assert_eq!(writer.read(), "+OK");
}

#[test]
fn the_stream_follows_the_whole_snapshot_whenever_and_whether_a_tool_confirms() {
    let primary = Process::start("--save \"\"");
    let mut client = primary.client();
    // It is more than the socket holds.
    client.run("SETRANGE big 30000000 x");
    for (round, request) in ["SYNC\r\n", "PSYNC ? -1\r\n"].into_iter().enumerate() {
        let (mut stream, mut line) =
            (BufReader::new(TcpStream::connect(primary.address).unwrap()), String::new());
        stream.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        stream.get_mut().write_all(request.as_bytes()).unwrap();
        while !line.starts_with('$') {
            line.clear();
            assert!(stream.read_line(&mut line).unwrap() > 0);
        }
        if round == 1 {
            stream.get_mut().write_all(b"REPLCONF ACK 7\r\n").unwrap();
            eventually("it has confirmed", || client.run("INFO replication").text().contains(",offset=7,"));
        }
        client.run("SET later 1");
        let mut snapshot = vec![0; line.trim()[1..].parse().unwrap()];
        stream.read_exact(&mut snapshot).unwrap();
        assert_eq!(snapshot[snapshot.len() - 9], 0xff, "the snapshot's last opcode");
        assert!(stream.lines().any(|line| line.unwrap() == "later"));
    }
}

#[test]
fn a_wait_for_the_log_ends_when_the_log_is_turned_off() {
    let node = Process::start("");
    let [mut waiter, mut other] = [(); 2].map(|()| node.client());
    waiter.send("WAITAOF 1 1 0");
    eventually("it waits", || other.run("INFO commandstats").text().contains("cmdstat_waitaof"));
    other.run("CONFIG SET appendonly no");
    assert_eq!(waiter.read(), "[:0, :0]");
}
