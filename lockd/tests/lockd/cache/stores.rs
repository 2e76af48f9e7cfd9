//! The same promises on each kind of store, and through its failure.

use lockd::testing::{Cluster, Node, eventually};

use super::*;
use crate::{
    api::{Http, LOCKD},
    peers::{ask, settled},
};

async fn node_on(url: String) -> Cluster {
    let mut cluster = Cluster::plan(LOCKD, 1).unwrap();
    cluster.set_args(0, ["--cache", &url, "--cache-prefix", "team:"]);
    cluster.start_all().await.unwrap();
    cluster
}

#[tokio::test]
async fn the_embedded_store_keeps_the_promises_and_its_entries_through_a_restart() {
    let mut node = Node::start().await;
    let (endpoints, database) = ([node.endpoint()], Database::default());
    keeps_its_promises(&endpoints, &endpoints).await;
    database.read(&builder(&endpoints).await.build(), "kept").await;
    node.restart().await;
    database.read(&builder(&endpoints).await.build(), "kept").await;
    assert_eq!(database.loads(), 1);
}

#[tokio::test]
async fn peers_share_one_cache_through_a_failover_also_with_a_node_that_asks_their_sentinels() {
    let mut cluster = Cluster::start(LOCKD, 3).await;
    let primary = settled(&cluster).await;
    keeps_its_promises(&[cluster.endpoint(0)], &[cluster.endpoint(1)]).await;
    let sentinels: Vec<_> = (0..3).map(|node| cluster.sentinel(node).to_string()).collect();
    let outsider = node_on(format!("redis+sentinel://{}/lockd", sentinels.join(","))).await;

    let (database, mut caches) = (Database::default(), Vec::new());
    for endpoints in [cluster.endpoints(), outsider.endpoints()] {
        let cache = builder(&endpoints).await.local_bytes(0).build();
        database.read(&cache, "kept").await;
        database.read(&cache, "changed").await;
        caches.push(cache);
    }
    database.write();
    for cache in &caches {
        cache.invalidate("changed").await.unwrap();
    }
    cluster.kill(primary);
    for cache in &caches {
        eventually("the cache works again", async || cache.invalidate("other").await.is_ok()).await;
        assert_eq!([database.read(cache, "kept").await, database.read(cache, "changed").await], [0, 1]);
    }
    keeps_its_promises(&outsider.endpoints(), &outsider.endpoints()).await;
}

#[tokio::test]
async fn a_flush_of_the_store_empties_local_tiers_and_its_absence_is_named() {
    let mut store = Cluster::start(LOCKD, 1).await;
    let (node, database) = (node_on(format!("redis://{}", store.resp(0))).await, Database::default());
    let cache = builder(&node.endpoints()).await.build();
    database.keep_locally(&cache, "key").await;
    assert_eq!(ask(store.resp(0), "EXISTS team:1:e:3:row:key").await, ":1");
    let version = database.write();
    ask(store.resp(0), "FLUSHALL").await;
    database.comes_to(&cache, "key", version).await;

    store.kill(0);
    let refusal = Http(node.http(0)).get("/v1/cache/row/key").await;
    assert!(refusal.status == 503 && refusal.body["error"] == "unavailable", "{refusal:?}");
    let version = database.write();
    database.comes_to(&cache, "key", version).await;
}

#[cfg(feature = "outside")]
mod outside {
    use lockd::testing::{Ports, Process};

    use super::*;

    #[tokio::test]
    async fn redis_keeps_the_promises_although_its_restart_undoes_an_invalidation() {
        let (ports, dir) = (Ports::reserve().unwrap(), tempfile::tempdir().unwrap());
        let start = async || {
            let mut command = std::process::Command::new("redis-server");
            command.args([
                "--bind",
                "127.0.0.1",
                "--save",
                "",
                "--port",
                &ports.address(0).port().to_string(),
            ]);
            let mut redis = Process::spawn(command.current_dir(&dir), &dir.path().join("log")).unwrap();
            redis.ready(async || ask(ports.address(0), "PING").await == "+PONG").await.unwrap();
            redis
        };
        let (mut redis, node) = (start().await, node_on(format!("redis://{}", ports.address(0))).await);
        keeps_its_promises(&node.endpoints(), &node.endpoints()).await;

        let (database, cache) =
            (Database::default(), builder(&node.endpoints()).await.local_bytes(0).build());
        database.read(&cache, "key").await;
        assert_eq!(ask(ports.address(0), "SAVE").await, "+OK");
        let version = database.write();
        cache.invalidate("key").await.unwrap();
        redis.kill();
        let _redis = start().await;
        assert_eq!(ask(ports.address(0), "EXISTS team:1:e:3:row:key").await, ":1");
        eventually("the cache works again", async || cache.invalidate("other").await.is_ok()).await;
        assert_eq!(database.read(&cache, "key").await, version);
    }

    #[tokio::test]
    async fn a_teams_redis_is_reached_over_tls_as_a_user_whose_missing_permission_is_named() {
        let (ports, dir) = (Ports::reserve().unwrap(), tempfile::tempdir().unwrap());
        let command = |line: String| {
            let mut command = std::process::Command::new("sh");
            command.args(["-c", &line]).current_dir(&dir);
            command
        };
        let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let made = command(format!(
            "{request} -subj /CN=team -keyout ca.key -out ca.pem && {request} -subj /CN=redis -keyout key.pem \
             -out cert.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ))
        .output();
        assert!(made.as_ref().is_ok_and(|made| made.status.success()), "this test needs openssl: {made:?}");
        let (plain, secure) = (ports.address(0), ports.address(1));
        let mut start = command(format!(
            "exec redis-server --bind 127.0.0.1 --port {} --tls-port {} --tls-cert-file cert.pem --tls-key-file key.pem \
             --tls-auth-clients no",
            plain.port(),
            secure.port()
        ));
        let mut redis = Process::spawn(&mut start, &dir.path().join("log")).unwrap();
        redis
            .ready(async || ask(plain, "ACL SETUSER app on >s3cret ~lockd:* +@all -hsetnx").await == "+OK")
            .await
            .unwrap();

        let file = |name| dir.path().join(name).display().to_string();
        std::fs::write(file("password"), "s3cret\r\n").unwrap();
        let mut node = Cluster::plan(LOCKD, 1).unwrap();
        let url = format!("rediss://app@{secure}");
        node.set_args(
            0,
            ["--cache", &url, "--cache-ca-file", &file("ca.pem"), "--cache-password-file", &file("password")],
        );
        node.start_all().await.unwrap();
        eventually("it is named", async || node.log(0).contains("may not run HSETNX on")).await;
        ask(plain, "ACL SETUSER app +hsetnx").await;
        eventually("it works", async || node.log(0).contains("the cache can be used")).await;
        keeps_its_promises(&node.endpoints(), &node.endpoints()).await;
        assert!(!node.log(0).contains("s3cret"));
    }
}
