//! Clients that send oddly, or do not read.

use std::thread;

use crate::harness::{Node, encode, eventually};

const MIB: usize = 1 << 20;

#[test]
fn subscribers_that_never_read_are_dropped_and_the_one_that_reads_gets_everything() {
    let node = Node::start("--maxmemory-clients 32mb");
    let subscribe = || {
        let mut client = node.client();
        client.run("SUBSCRIBE news");
        client
    };
    let (_stuck, mut reader): (Vec<_>, _) = ((0..500).map(|_| subscribe()).collect(), subscribe());
    let (mut publisher, mut watcher, mut most) = (node.client(), node.client(), 0);
    // Short messages are copied for each subscriber, and long ones are shared.
    for (size, messages, rounds) in [(1000, 100, 10), (100_000, 10, 199)] {
        let batch = encode([b"PUBLISH".to_vec(), b"news".to_vec(), vec![b'x'; size]]).repeat(messages);
        for _ in 0..rounds {
            publisher.write(&batch).unwrap();
            (0..messages).for_each(|_| assert!(!publisher.read().is_error()));
            (0..messages).for_each(|_| assert_eq!(reader.read().items()[2].bytes().len(), size));
            most = most.max(watcher.info("mem_clients_normal").parse().unwrap());
        }
    }
    assert_eq!(publisher.run("PUBSUB NUMSUB news"), "[news, :1]");
    assert!(most < 100 * MIB, "clients' buffers took {most} bytes");
}

#[test]
fn clients_that_never_read_their_replies_go_and_the_keys_stay() {
    let node = Node::start("--maxmemory 20mb --maxmemory-policy allkeys-lru");
    let mut client = node.client();
    for key in 0..300 {
        client.call([b"SET".to_vec(), format!("key{key}").into(), vec![b'x'; 100_000]]);
    }
    let (keys, evicted) = (client.run("DBSIZE"), client.info("evicted_keys"));
    assert_ne!(evicted, "0");
    let mut greedy: Vec<_> = (0..10).map(|_| node.client()).collect();
    greedy.iter_mut().for_each(|client| client.write(&encode(["GET", "key299"]).repeat(5000)).unwrap());
    eventually("the ten are closed", || client.info("evicted_clients") == "10");
    assert_eq!((client.run("DBSIZE"), client.info("evicted_keys")), (keys, evicted));
}

#[test]
fn idle_clients_that_have_read_their_long_replies_are_not_closed() {
    let node = Node::start("--maxmemory-clients 1mb");
    node.client().call([b"SET".to_vec(), b"long".to_vec(), vec![b'x'; 300_000]]);
    let mut clients: Vec<_> = (0..40).map(|_| node.client()).collect();
    for _ in 0..2 {
        clients.iter_mut().for_each(|client| assert_eq!(client.run("GET long").bytes().len(), 300_000));
    }
    assert!(clients[0].info("mem_clients_normal").parse::<usize>().unwrap() <= MIB);
}

#[test]
fn a_client_may_send_a_whole_pipeline_before_it_reads_and_its_writes_do_not_wait_for_that() {
    let node = Node::start("");
    let (mut client, mut other) = (node.client(), node.client());
    let echo = encode([b"ECHO".to_vec(), vec![b'x'; 10_000]]);
    client.write(&[echo.repeat(3000), encode(["SET", "last", "1"])].concat()).unwrap();
    eventually("the last command has run", || other.run("GET last") == "1");
    (0..3000).for_each(|_| assert_eq!(client.read().bytes().len(), 10_000));
    assert_eq!(client.read(), "+OK");
}

#[test]
fn what_redis_cli_pipes_gives_the_same_replies_wherever_it_is_split() {
    let node = Node::start("");
    let commands = [encode(["SET", "a", "x\r\ny"]), b"DEL n\nINCR \"n\"\r\n".to_vec(), encode(["GET", "a"])];
    let input = [commands.concat(), b"\r\n".to_vec(), encode(["ECHO", "0123456789\r\n\0abcdefg"])].concat();
    let mut probe = node.client();
    probe.run("INCR n");
    for at in 1..input.len() {
        let mut client = node.client();
        client.run("PING");
        client.write(&input[..at]).unwrap();
        // Once another client has been served twice, the first part has been read.
        (0..2).for_each(|_| assert_eq!(probe.run("PING"), "+PONG"));
        client.write(&input[at..]).unwrap();
        let replies = ["+OK", ":1", ":1", "x\r\ny", "0123456789\r\n\0abcdefg"];
        replies.into_iter().for_each(|reply| assert_eq!(client.read(), reply, "split at {at}"));
    }
}

#[test]
fn input_past_a_limit_is_refused_with_its_cause_after_the_commands_before_it() {
    let node = Node::start("--client-query-buffer-limit 1mb");
    let endless = [&b"*1\r\n$2000000\r\n"[..], &[b'x'; MIB + 1]].concat();
    for (input, cause) in [
        (&b"*1\r\n$536870913\r\n"[..], "invalid bulk length"),
        (b"*1\r\n*1\r\n", "expected '$'"),
        (&endless, "over 1048576 bytes"),
    ] {
        let mut client = node.client();
        client.write(&[b"PING\r\n", input].concat()).unwrap();
        assert_eq!(client.read(), "+PONG");
        assert!(client.read().text().contains(cause));
        assert!(client.try_read().is_err());
    }
}

#[test]
fn many_clients_at_once_lose_no_write() {
    let node = Node::start("");
    thread::scope(|scope| {
        for mut client in (0..8).map(|_| node.client()) {
            scope.spawn(move || {
                client.write(&encode(["INCR", "n"]).repeat(20_000)).unwrap();
                (0..20_000).for_each(|_| drop(client.read()));
            });
        }
    });
    assert_eq!(node.client().run("GET n"), "160000");
}

#[test]
fn a_reply_past_the_limit_is_an_error_and_the_connection_goes_on() {
    let node = Node::start("");
    let mut client = node.client();
    client.run("SETRANGE long 8000000 x");
    assert_eq!(client.run(&format!("MGET{}", " long".repeat(10_000))), "-ERR reply is longer than 1 GiB");
    assert_eq!(client.run("STRLEN long"), ":8000001");
}

#[test]
fn a_long_value_is_sent_as_it_was_when_read() {
    let (node, long) = (Node::start(""), "x".repeat(5000));
    let mut client = node.client();
    assert_eq!(client.call(["SET", "k", &long]), "+OK");
    let commands =
        ["CLIENT REPLY SKIP", "GET k", "MULTI", "MGET k none k", "SETRANGE k 0 y", "GET k", "EXEC"];
    client.write(&commands.map(|command| encode(command.split(' '))).concat()).unwrap();
    let replies: Vec<_> = (0..5).map(|_| client.read().to_string()).collect();
    assert_eq!(replies[4], format!("[[{long}, nil, {long}], :5000, y{}]", &long[1..]));
}
