//! Runs each example, and checks the story that it tells.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod catalogue;
mod flash_sale;
mod harness;
mod leader;
#[cfg(feature = "outside")]
mod outside;

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
};

use lockd::testing::{Ports, Process, eventually};

#[test]
fn the_late_write_of_a_paused_holder_is_refused() {
    let told = harness::run(&mut harness::example(env!("CARGO_BIN_EXE_paused-holder")));
    for line in ["accepted bob's write", "refused alice's write", "the balance is 250", "is_held() is false"]
    {
        assert!(told.contains(line), "{told}");
    }
}

#[tokio::test]
async fn the_local_cluster_serves_keys_of_every_shard_through_its_proxy() {
    let (ports, dir) = (Ports::reserve().unwrap(), tempfile::tempdir().unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_local-cluster"));
    command.arg(ports.address(0).port().to_string()).env("TMPDIR", dir.path());
    let example = Process::spawn(&mut command, &dir.path().join("log")).unwrap();
    eventually("it is ready", async || example.log().contains("redis+cluster://")).await;
    let (mut proxy, mut replies) = (TcpStream::connect(ports.address(6)).unwrap(), String::new());
    // Only commands on one key are sure to run in the order of a pipeline, so DBSIZE waits for this reply.
    proxy.write_all(b"MSET a 1 b 2 c 3\r\n").unwrap();
    (&proxy).take(5).read_to_string(&mut replies).unwrap();
    proxy.write_all(b"DBSIZE\r\nQUIT\r\n").unwrap();
    proxy.read_to_string(&mut replies).unwrap();
    assert_eq!(replies, "+OK\r\n:3\r\n+OK\r\n");
}
