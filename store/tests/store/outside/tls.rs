//! TLS with Redis's programs, which use OpenSSL, and show certificates of their own.

use std::process::Command;

use super::{Kind, Redis};
use crate::{access::Certificates, harness::eventually, process::Process};

#[test]
fn redis_cli_talks_to_a_store_and_a_sentinel_and_fetches_a_snapshot() {
    let certificates = Certificates::new();
    let run = |server: &Process, words: &[&str]| {
        let mut command = Command::new("redis-cli");
        command.current_dir(certificates.path("")).args(["-p", &server.tls_port().to_string(), "--tls"]);
        command.args(["--cacert", "ca.crt", "--cert", "tls.crt", "--key", "tls.key"]).args(words);
        let output = command.output().expect("this test needs redis-cli");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let [store, sentinel] = [false, true].map(|is_sentinel| certificates.server(is_sentinel, ""));
    assert_eq!([run(&store, &["SET", "a", "1"]), run(&store, &["GET", "a"])], ["OK\n", "1\n"]);
    assert!(run(&sentinel, &["ROLE"]).starts_with("sentinel"));
    run(&store, &["--rdb", "copy.rdb"]);
    assert!(std::fs::read(certificates.path("copy.rdb")).unwrap().starts_with(b"REDIS"));
}

#[test]
fn a_store_follows_redis_and_redis_follows_a_store() {
    let certificates = Certificates::new();
    let redis = |arguments: String| {
        let files = certificates.directives().replace('"', "");
        let files: String = files.lines().map(|line| format!("--{line} ")).collect();
        Redis::start_with(Kind::Redis7, &(files + &arguments), None)
    };
    let place = Process::plan_with_file(false, "");
    let first = redis(format!("--tls-port {} --repl-diskless-sync-delay 0", place.port()));
    first.client().run_all("SET before 1");
    let store =
        certificates.server(false, &format!("tls-replication yes\nreplicaof 127.0.0.1 {}", place.port()));
    let last = redis(format!("--tls-replication yes --replicaof 127.0.0.1 {}", store.tls_port()));
    eventually("the snapshot has come", || last.client().run("GET before") == "1");
    first.client().run_all("SET after 2");
    eventually("the stream has come", || last.client().run("GET after") == "2");
}
