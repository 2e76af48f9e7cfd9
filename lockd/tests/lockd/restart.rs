//! Stopping a node and starting it again, with its journal whole, torn or damaged.

use std::{fs, path::PathBuf};

use lockd::testing::{Cluster, PATIENCE};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    api::{Http, LONG_MS, formed},
    startup::assert_refuses,
};

fn journal(cluster: &Cluster) -> PathBuf {
    cluster.dir(0).join("voter.journal")
}

#[tokio::test]
async fn leases_and_releases_survive_the_death_of_every_node() {
    for nodes in [1, 3] {
        let mut cluster = formed(nodes).await;
        let http = Http(cluster.http(0));
        let (held, freed) = (http.take("held").await, http.take("freed").await);
        http.release("freed", &freed).await.ok();
        (0..nodes).for_each(|node| cluster.kill(node));
        cluster.start_all().await.unwrap();

        http.assert_held("held", &held).await;
        http.renew("held", &held).await.ok();
        assert!(http.take("freed").await.token > freed.token);
    }
}

#[tokio::test]
async fn a_stopping_node_sends_its_waiters_away_and_its_leases_live_on() {
    let mut cluster = formed(1).await;
    let http = Http(cluster.http(0));
    let grant = http.take("job").await;
    let waiter = tokio::spawn(http.acquire("job", json!({ "wait_ms": LONG_MS, "owner": "waiter" })));
    http.queue_becomes("job", &["waiter"]).await;
    let _idle = TcpStream::connect(cluster.grpc(0)).await.unwrap();

    assert!(cluster.stop(0).await.success());
    waiter.await.unwrap().refused(503, "no_quorum", "stopping");
    cluster.restart(0).await;
    http.renew("job", &grant).await.ok();
    assert!(!cluster.log(0).contains("torn"));
}

#[tokio::test]
async fn a_torn_tail_is_dropped_and_every_grant_before_it_is_kept() {
    let mut cluster = formed(1).await;
    let (http, mut grants) = (Http(cluster.http(0)), Vec::new());
    for (name, tail) in [("zeros", &[0; 4096][..]), ("scrap", b"\x07\0\0"), ("noise", &[0xA5; 300])] {
        grants.push((name, http.take(name).await));
        assert!(cluster.stop(0).await.success());
        fs::write(journal(&cluster), [&fs::read(journal(&cluster)).unwrap(), tail].concat()).unwrap();
        cluster.restart(0).await;
        for (name, grant) in &grants {
            http.assert_held(name, grant).await;
        }
    }
    assert!(cluster.log(0).contains("torn tail"));
}

#[tokio::test]
async fn a_damaged_journal_is_refused_and_left_as_it_is() {
    let mut cluster = formed(1).await;
    let http = Http(cluster.http(0));
    let grant = http.take("precious").await;
    assert!(cluster.stop(0).await.success());
    let whole = fs::read(journal(&cluster)).unwrap();
    let vote = whole.windows(8).position(|bytes| bytes == b"precious").unwrap();

    for (offset, cause) in [(vote, "fails its checksum"), (0, "voter.journal is damaged at byte 0")] {
        let mut damaged = whole.clone();
        damaged[offset] ^= 1;
        fs::write(journal(&cluster), &damaged).unwrap();
        assert_refuses(cluster.spawn(0).unwrap(), cause).await;
        assert_eq!(fs::read(journal(&cluster)).unwrap(), damaged);
    }
    fs::write(journal(&cluster), whole).unwrap();
    cluster.restart(0).await;
    http.renew("precious", &grant).await.ok();
}

#[tokio::test]
async fn malformed_resp_ends_only_its_own_connection() {
    let cluster = formed(1).await;
    let http = Http(cluster.http(0));
    let grant = http.take("job").await;
    for (input, cause) in [
        ("*x\r\n", "invalid multibulk length"),
        ("*1\r\n$99999999999999\r\n", "invalid bulk length"),
        ("*1\r\n:1\r\n", "expected '$', got ':'"),
        ("PING \"open\r\n", "unbalanced quotes"),
    ] {
        let (mut stream, mut reply) = (TcpStream::connect(cluster.resp(0)).await.unwrap(), String::new());
        stream.write_all(format!("PING\r\n{input}").as_bytes()).await.unwrap();
        timeout(PATIENCE, stream.read_to_string(&mut reply)).await.unwrap().unwrap();
        assert!(reply.starts_with("+PONG\r\n-ERR Protocol error") && reply.contains(cause), "{reply:?}");
    }
    http.renew("job", &grant).await.ok();
}
