//! Settings, passwords and the control of clients.

use std::{fs, process::Command};

use lockd_store::{Config, Store};
use tempfile::TempDir;

use crate::harness::{Client, Node, eventually};

/// Starts a store from a file with this content, or says why not.
fn from_file(dir: &TempDir, content: &[u8]) -> Result<(Store, Client), String> {
    let path = dir.path().join("redis.conf");
    fs::write(&path, content).unwrap();
    let args =
        [path.to_str().unwrap(), "--port", "0", "--dir", dir.path().to_str().unwrap()].map(String::from);
    let store = Store::start(&Config::from_args(&args).map_err(|cause| cause.to_string())?).unwrap();
    let client = Client::connect(store.address()).unwrap();
    Ok((store, client))
}

#[test]
fn a_file_means_the_same_whatever_its_case_quotes_units_and_line_ends() {
    let files: [&[u8]; 4] = [
        b"maxmemory 2097152\nmaxmemory-policy allkeys-lru\nhash-max-listpack-value 9\n",
        b"\xef\xbb\xbfMAXMEMORY 2MB\r\n\r\n  # caf\xe9's\r\n\tMaxMemory-Policy \"ALLKEYS-LRU\"\r\nhash-max-ziplist-value '9'",
        b"# old line ends\rmaxmemory 2048kb\rmaxmemory-policy allkeys-lru\rhash-max-listpack-value 9\r",
        b"maxmemory 1\nhz 50\nsave \"\"\nmaxmemory 2mb\nmaxmemory-policy allkeys-lru\nhash-max-listpack-value 9\n",
    ];
    for file in files {
        let dir = TempDir::new().unwrap();
        let (_store, mut client) = from_file(&dir, file).unwrap();
        assert_eq!(
            client.run("CONFIG GET maxmemory maxmemory-policy hash-max-ziplist-value"),
            "[hash-max-ziplist-value, 9, maxmemory, 2097152, maxmemory-policy, allkeys-lru]"
        );
    }
}

#[test]
fn a_wrong_or_unsafe_line_stops_the_start_with_its_number_and_shows_no_password() {
    let lines = [
        ("requirepas secret", "not a directive"),
        ("requirepass my secret", "takes one value"),
        ("requirepass \"secret", "quote"),
        ("rename-command FLUSHALL \"\"", "not supported"),
        ("tls-key-file-pass secret", "not supported"),
        ("maxmemory 2 GB", "takes one value"),
        ("maxmemory lots", "memory value"),
        ("replica-announce-ip a,b", "host name or an IP address"),
        ("replicaof a,b 6379", "host name or an IP address"),
    ];
    for (line, cause) in lines {
        let error =
            from_file(&TempDir::new().unwrap(), format!("# one\r\n\r\n{line}\r\n").as_bytes()).err().unwrap();
        assert!(error.contains("line 3: ") && error.contains(cause) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn config_set_changes_all_or_nothing_and_a_rewrite_keeps_it() {
    let dir = TempDir::new().unwrap();
    let (store, mut client) = from_file(&dir, b"# mine\nTimeout 500\nmaxclients 77").unwrap();
    assert!(client.run("CONFIG SET maxclients 5 maxmemory-policy none").is_error());
    assert!(client.run("CONFIG SET dir /").text().ends_with("can't set immutable config"));
    assert_eq!(client.call(["CONFIG", "SET", "timeout", "600", "requirepass", "a \"b\\\n"]), "+OK");
    assert_eq!(client.run("CONFIG REWRITE"), "+OK");
    drop(store);

    let rewritten = fs::read(dir.path().join("redis.conf")).unwrap();
    assert!(rewritten.starts_with(b"# mine\nmaxclients 77\n"));
    let (_store, mut client) = from_file(&dir, &rewritten).unwrap();
    assert_eq!(client.call(["AUTH", "a \"b\\\n"]), "+OK");
    assert_eq!(client.run("CONFIG GET timeout maxclients"), "[maxclients, 77, timeout, 600]");
}

#[test]
fn an_announced_host_is_a_name_or_an_address_or_unset() {
    let node = Node::start("");
    let mut client = node.client();
    for host in ["localhost", "::1", ""] {
        assert_eq!(client.call(["CONFIG", "SET", "replica-announce-ip", host]), "+OK");
    }
    assert!(client.call(["CONFIG", "SET", "replica-announce-ip", "a\r\nb"]).is_error());
}

#[test]
fn nothing_runs_before_the_password_is_given() {
    let node = Node::start("--requirepass secret");
    let mut client = node.client();
    assert_eq!(client.run("GET a"), "-NOAUTH Authentication required.");
    assert!(client.run("HELLO 3").text().starts_with("NOAUTH"));
    assert!(client.run("AUTH secre").text().starts_with("WRONGPASS"));
    assert!(client.run("AUTH other secret").text().starts_with("WRONGPASS"));
    assert!(!client.run("HELLO 3 AUTH default secret").is_error());
    assert_eq!(client.run("GET a"), "nil");
    client.run("RESET");
    assert!(client.run("GET a").is_error());
}

#[test]
fn a_coordinator_gets_past_maxclients_and_a_pause_and_cannot_be_killed() {
    let node = Node::start("--maxclients 1");
    let mut client = node.client();
    client.run("PING");
    assert_eq!(node.client().read(), "-ERR max number of clients reached");
    client.run("CLIENT PAUSE 100000 WRITE");
    // A stall here could make the greeting late, and then it is judged as any client's; coordinators retry.
    let mut coordinator = node.client();
    eventually("the voter answers", || {
        coordinator = node.client();
        coordinator.write(b"VOTER 2\r\n").is_ok() && coordinator.try_read().is_ok_and(|reply| reply == "+OK")
    });
    assert_eq!(client.run("CLIENT KILL TYPE normal"), ":0");
}

#[test]
fn a_pause_of_writes_holds_them_in_order_and_lets_reads_through() {
    let node = Node::start("");
    let (mut operator, mut writer) = (node.client(), node.client());
    operator.run("CLIENT PAUSE 100000 WRITE");
    writer.write(b"SET a \"1 2\"\r\nGET a\r\n").unwrap();
    eventually("the write waits", || operator.info("blocked_clients") == "1");
    assert_eq!(operator.run("GET a"), "nil");
    operator.run("CLIENT UNPAUSE");
    assert_eq!([writer.read(), writer.read()], ["+OK", "1 2"]);
}

#[test]
fn clients_can_be_listed_silenced_and_killed() {
    let node = Node::start("");
    let (mut operator, mut client) = (node.client(), node.client());
    let id = client.run("CLIENT ID").text();
    ["CLIENT REPLY SKIP", "SELECT 2", "CLIENT REPLY OFF", "CLIENT SETNAME quiet"]
        .into_iter()
        .for_each(|command| client.send(command));
    assert_eq!(client.run("CLIENT REPLY ON"), "+OK");
    assert_eq!(client.run("ECHO heard"), "heard");
    let line = operator.run(&format!("CLIENT LIST ID {id}")).text();
    assert!([" name=quiet ", " db=2 ", " cmd=echo "].iter().all(|part| line.contains(part)), "{line}");
    assert_eq!(operator.run(&format!("CLIENT KILL ID {id}")), ":1");
    assert!(client.try_read().is_err());
}

#[test]
fn info_counts_what_happened() {
    let node = Node::start("");
    let mut client = node.client();
    ["SET a x", "GET a", "GET b", "INCR a", "GET"].into_iter().for_each(|command| drop(client.run(command)));
    assert_eq!(client.info("total_commands_processed"), "4");
    assert_eq!(
        ["keyspace_hits", "keyspace_misses", "errorstat_ERR"].map(|field| client.info(field)),
        ["1", "1", "count=2"]
    );
    assert!(client.info("cmdstat_get").ends_with("rejected_calls=1,failed_calls=0"));
    assert!(client.info("cmdstat_incr").ends_with("rejected_calls=0,failed_calls=1"));
}

#[test]
fn the_program_ends_on_shutdown_and_removes_its_pidfile() {
    let dir = TempDir::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_lockd-store"));
    let mut child = command
        .args(["--port", "0", "--pidfile", "pid", "--logfile", "log"])
        .current_dir(dir.path())
        .spawn()
        .unwrap();
    let log = || fs::read_to_string(dir.path().join("log")).unwrap_or_default();
    eventually("it is ready", || log().contains("Ready to accept connections") && log().ends_with('\n'));
    assert_eq!(fs::read_to_string(dir.path().join("pid")).unwrap(), format!("{}\n", child.id()));
    let address = log().split("resp=").nth(1).unwrap().trim().parse().unwrap();
    Client::connect(address).unwrap().send("SHUTDOWN");
    assert!(child.wait().unwrap().success() && !dir.path().join("pid").exists());
}
