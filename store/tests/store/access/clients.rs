//! What clients meet on a TLS port, and the directives that set one up.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use lockd_store::sentinel::SentinelConfig;

use super::*;
use crate::harness::{PATIENCE, encode, eventually};

fn is_served(mut client: Client) -> bool {
    client.write(b"PING\r\n").is_ok() && client.try_read().is_ok()
}

#[test]
fn a_secured_store_speaks_only_tls_and_knows_its_clients_addresses() {
    let certificates = Certificates::new();
    let (_dir, store) = embedded(Ipv4Addr::LOCALHOST, &certificates.credentials());
    assert!(certificates.client(store.address()).run("GET a").text().starts_with("NOAUTH"));
    let mut client = logged_in(certificates.client(store.address()));
    let listed = client.run("CLIENT INFO").text();
    assert!(
        listed.contains(&format!(" addr={} laddr={} ", client.local_address(), store.address())),
        "{listed}"
    );
    assert!(!is_served(Client::connect(store.address()).unwrap()));
    assert!(!is_served(Certificates::new().client(store.address())));
    client.run_all("CONFIG SET maxclients 1");
    assert_eq!(certificates.client(store.address()).run("PING"), "-ERR max number of clients reached");
}

#[test]
fn values_of_any_length_come_back_whole_to_a_client_that_reads_late() {
    let certificates = Certificates::new();
    let (_dir, store) = embedded(Ipv4Addr::LOCALHOST, &certificates.credentials());
    let mut client = logged_in(certificates.client(store.address()));
    // Around the sizes of a read from the socket, of a record, and of the server's buffer.
    let lengths = [4 << 10, 16 << 10, 64 << 10].into_iter().flat_map(|edge| edge - 60..edge);
    for length in lengths {
        assert_eq!(client.call(["ECHO", &"x".repeat(length)]).bytes().len(), length);
    }
    let value: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(3 << 20).collect();
    assert_eq!(client.call([&b"SET"[..], b"long", &value]), "+OK");
    client.write(&[encode(["GET", "long"]).repeat(10), encode(["QUIT"])].concat()).unwrap();
    let mut other = logged_in(certificates.client(store.address()));
    eventually("the socket is full", || other.run("CLIENT LIST").text().contains("cmd=get"));
    assert!((0..10).all(|_| client.read().bytes() == value));
    assert_eq!(client.read(), "+OK");
    eventually("it has gone", || other.info("connected_clients") == "1");
}

#[test]
fn a_handshake_that_stalls_is_closed_and_delays_nobody() {
    let certificates = Certificates::new();
    let (_dir, store) = embedded(Ipv4Addr::LOCALHOST, &certificates.credentials());
    let mut stalled = TcpStream::connect(store.address()).unwrap();
    stalled.set_read_timeout(Some(PATIENCE)).unwrap();
    stalled.write_all(&[0x16, 3, 1]).unwrap();
    assert!(is_served(certificates.client(store.address())));
    assert_eq!(stalled.read(&mut [0]).unwrap(), 0);
}

#[test]
fn an_idle_connection_takes_little_memory() {
    const BATCH: usize = 80;
    let certificates = Certificates::new();
    let server = certificates.server(false, "tls-auth-clients no");
    let resident = || server.client().info("used_memory_rss").parse::<usize>().unwrap();
    let connect = |_| {
        let mut client = certificates.client(server.tls_address());
        assert_eq!(client.run("PING"), "+PONG");
        client
    };
    let mut idle = Vec::new();
    let mut costs = [(); 5].map(|()| {
        let before = resident();
        idle.extend((0..BATCH).map(connect));
        resident().saturating_sub(before) / BATCH
    });
    // The median, because the heap grows in leaps once it has huge pages.
    costs.sort_unstable();
    assert!(costs[2] < 40_000, "{costs:?} bytes each");
}

#[test]
fn a_client_needs_a_certificate_unless_that_is_turned_off() {
    let certificates = Certificates::new();
    let served = ["", "tls-auth-clients optional", "tls-auth-clients no"].map(|directive| {
        let server = certificates.server(false, directive);
        is_served(certificates.client(server.tls_address()))
    });
    assert_eq!(served, [false, true, true]);
}

#[test]
fn settings_that_cannot_work_stop_the_start_and_say_why() {
    let certificates = Certificates::new();
    let (files, path) = (certificates.directives(), certificates.path("conf"));
    let arguments = |text: &str| {
        fs::write(&path, text.replace("; ", "\n").replace("FILES", &files)).unwrap();
        [path.display().to_string()]
    };
    for (text, cause) in [
        ("tls-port 6380", "needs tls-cert-file and tls-key-file"),
        ("FILES; tls-port 6380; tls-key-file \"\"", "needs tls-key-file"),
        ("FILES; tls-port 6380; tls-ca-cert-file \"\"", "tls-auth-clients no"),
        ("FILES; tls-port 6380; tls-cert-file missing.crt", "cannot use missing.crt"),
        ("FILES; tls-replication yes; tls-client-key-file a.key", "needs tls-client-cert-file"),
        ("tls-auth-clients maybe", "optional"),
        ("tls-protocols TLSv1.1", "not supported"),
        ("tls-ca-cert-dir certificates", "not supported"),
        ("FILES; cluster-enabled yes; tls-port 6380; tls-cluster yes", "tls-replication must be the same"),
        ("FILES; cluster-enabled yes; tls-cluster yes; tls-replication yes", "needs tls-port"),
        ("FILES; cluster-enabled yes; tls-port 6380; port 0", "must be yes"),
    ] {
        let error = Config::from_args(&arguments(text)).err().expect(text).to_string();
        assert!(error.contains(cause), "{error}");
    }
    let error = SentinelConfig::from_args(&arguments("FILES; tls-replication yes")).err().unwrap();
    assert!(error.to_string().contains("needs tls-port"), "{error}");
}
