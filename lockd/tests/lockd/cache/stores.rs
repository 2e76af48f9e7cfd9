//! The same promises on each kind of store, and through its failure.

use std::{net::SocketAddr, sync::OnceLock};

use lockd::testing::{Cluster, Node, eventually};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::*;
use crate::{
    api::{Http, LOCKD},
    peers::{ask, settled},
};

pub async fn node_on(url: String) -> Cluster {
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
    let cache = builder(&endpoints).await.build();
    database.read(&cache, "kept").await;
    cache.invalidate("another, which syncs the fill").await.unwrap();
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

#[tokio::test]
async fn nodes_that_use_different_caches_refuse_until_they_agree() {
    let (store, mut cluster) = (Cluster::start(LOCKD, 1).await, Cluster::plan(LOCKD, 3).unwrap());
    let on = |prefix: &str| {
        ["--cache", &format!("redis://{}", store.resp(0)), "--cache-prefix", prefix].map(String::from)
    };
    (0..3).zip(["team:", "team:", "typo:"]).for_each(|(node, prefix)| cluster.set_args(node, on(prefix)));
    cluster.start_all().await.unwrap();
    for node in 0..3 {
        let refuses = async || {
            Http(cluster.http(node))
                .get("/v1/cache/row/key")
                .await
                .body
                .to_string()
                .contains("different caches")
        };
        eventually("the node says why it refuses", refuses).await;
    }
    cluster.kill(2);
    cluster.set_args(2, on("team:"));
    cluster.restart(2).await;
    for node in 0..3 {
        eventually("it serves", async || {
            Http(cluster.http(node)).get("/v1/cache/row/key").await.status == 404
        })
        .await;
    }
    keeps_its_promises(&[cluster.endpoint(0)], &[cluster.endpoint(2)]).await;
}

#[tokio::test]
async fn a_full_store_evicts_values_and_spares_a_claim() {
    let mut node = Cluster::plan(LOCKD, 1).unwrap();
    node.set_args(0, ["--cache-memory-mib", "1"]);
    node.start_all().await.unwrap();
    let http = Http(node.http(0));
    assert_eq!(http.post("/v1/cache/row/slow/claim", r#"{"claim_ttl_ms": 600000}"#).await.status, 202);
    // A claim counts only while its namespace's stamp is there, which must be used more than any value is.
    for _ in 0..300 {
        assert_eq!(http.get("/v1/cache/row/slow").await.status, 404);
    }
    let cache = Client::connect(node.endpoints()).await.unwrap().raw_cache("row").local_bytes(0).build();
    for batch in 0..50 {
        let rows =
            async |keys: Vec<u32>| anyhow::Ok(keys.into_iter().map(|key| (key, vec![0; 1000])).collect());
        assert_eq!(cache.get_or_load_many(batch * 100..batch * 100 + 100, rows).await.unwrap().len(), 100);
    }
    assert!(ask(node.resp(0), "DBSIZE").await[1..].parse::<u32>().unwrap() < 1100);
    assert_eq!(http.post("/v1/cache/row/slow/claim", "").await.body["error"], "loading");
}

#[tokio::test]
async fn long_invalidations_do_not_fill_the_store() {
    let mut node = Cluster::plan(LOCKD, 1).unwrap();
    node.set_args(0, ["--cache-memory-mib", "32"]);
    node.start_all().await.unwrap();
    let cache = builder(&node.endpoints()).await.build();
    for _ in 0..80 {
        cache.invalidate_tag("tag").await.unwrap();
        cache.invalidate_many(vec!["k".repeat(1024); 500]).await.unwrap();
    }
}

/// Stands before a store. It keeps back the first write that has `word` in it, and ends that connection.
async fn keep_back(store: SocketAddr, word: &'static str) -> (SocketAddr, Arc<OnceLock<Vec<u8>>>) {
    let (listener, kept) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(OnceLock::new()));
    let both = (listener.local_addr().unwrap(), kept.clone());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (kept, mut far) = (kept.clone(), TcpStream::connect(store).await.unwrap());
            tokio::spawn(async move {
                let ((mut asked, mut answer), (mut answered, mut pass)) = (near.split(), far.split());
                let passing = async {
                    let mut bytes = vec![0; 1 << 16];
                    while let Ok(len @ 1..) = asked.read(&mut bytes).await {
                        let bytes = &bytes[..len];
                        let is_kept =
                            String::from_utf8_lossy(bytes).contains(word) && kept.set(bytes.into()).is_ok();
                        if is_kept || pass.write_all(bytes).await.is_err() {
                            break;
                        }
                    }
                };
                tokio::select! { () = passing => {}, _ = tokio::io::copy(&mut answered, &mut answer) => {} }
            });
        }
    });
    both
}

#[tokio::test]
async fn a_command_that_reaches_the_store_late_brings_back_neither_a_claim_nor_a_stamp() {
    for word in ["LKDc", ":t:3:row:tag"] {
        let store = Cluster::start(LOCKD, 1).await;
        let (address, kept) = keep_back(store.resp(0), word).await;
        let (node, database) = (node_on(format!("redis://{address}")).await, Database::default());
        let cache = builder(&node.endpoints()).await.claim_ttl(ms(3000)).local_bytes(0).build();
        let (resume, overtaken) = database.pause_in_load(&cache, "key").await;
        let version = database.write();
        if word == "LKDc" { cache.invalidate("key").await } else { cache.invalidate_tag("tag").await }
            .unwrap();
        let mut late = TcpStream::connect(store.resp(0)).await.unwrap();
        late.write_all(kept.get().unwrap()).await.unwrap();
        late.read_u8().await.unwrap();
        drop(resume);
        assert_eq!((overtaken.await.unwrap(), database.read(&cache, "key").await), (0, version), "{word}");
    }
}

#[cfg(feature = "outside")]
pub mod outside {
    use std::{env, path::Path, process::Command};

    use lockd::testing::{Ports, Process};

    use super::*;
    use crate::outside::{HOUR, WallClock, is_offset_by};

    #[tokio::test]
    async fn invalidations_hold_and_spread_when_the_stores_wall_clock_jumps() {
        let (clock, mut cluster) = (WallClock::new(), Cluster::plan(LOCKD, 1).unwrap());
        clock.env().into_iter().for_each(|(name, value)| cluster.set_env(0, name, value));
        cluster.start_all().await.unwrap();
        let (database, endpoints) = (Database::default(), cluster.endpoints());
        let (one, other) = (builder(&endpoints).await.build(), builder(&endpoints).await.build());
        // The node reads the store's clock every 100 ms. Without a pause, it has mostly not seen the jump yet.
        for (key, offset, pause) in [("a", -HOUR, 0), ("b", HOUR, 0), ("c", 0, 300), ("d", HOUR, 300)] {
            database.keep_locally(&other, "kept").await;
            let (resume, overtaken) = database.pause_in_load(&one, key).await;
            clock.set(offset);
            let time = ask(cluster.resp(0), "TIME").await;
            assert!(is_offset_by(time.split(' ').nth(2).unwrap().parse().unwrap(), offset), "{time}");
            tokio::time::sleep(ms(pause)).await;
            let version = database.write();
            one.invalidate_many([key, "kept"]).await.unwrap();
            drop(resume);
            assert_eq!(overtaken.await.unwrap(), version - 1);
            assert_eq!(
                [database.read(&one, key).await, database.read(&other, key).await],
                [version; 2],
                "{key}"
            );
            database.comes_to(&other, "kept", version).await;
        }
    }

    /// Redis 7.0, Redis 8.8 and Valkey 9.1.
    pub fn programs() -> [String; 3] {
        let fetched = |path| format!("{}/../target/peers/{path}", env!("CARGO_MANIFEST_DIR"));
        [
            ("REDIS_7_0", "redis-server".into()),
            ("REDIS_8_8", fetched("redis/bin/redis-server")),
            ("VALKEY_9_1", fetched("valkey/bin/valkey-server")),
        ]
        .map(|(variable, usual)| env::var(variable).unwrap_or(usual))
    }

    /// Starts a server from a file with these lines, in a directory named for its port.
    pub async fn start(program: &str, dir: &Path, address: SocketAddr, lines: &str) -> Process {
        let (dir, mut command) = (dir.join(address.port().to_string()), Command::new(program));
        std::fs::create_dir_all(&dir).unwrap();
        std::fs::write(dir.join("conf"), format!("bind 127.0.0.1\nport {}\n{lines}", address.port()))
            .unwrap();
        command.arg("./conf").args(lines.starts_with("sentinel").then_some("--sentinel"));
        let mut server = Process::spawn(command.current_dir(&dir), &dir.join("log")).expect(program);
        let is_up = async || match lines.starts_with("sentinel") {
            true => TcpStream::connect(address).await.is_ok(),
            false => ask(address, "PING").await == "+PONG",
        };
        server.ready(is_up).await.unwrap();
        server
    }

    #[tokio::test]
    async fn redis_and_valkey_keep_the_promises_although_a_failover_undoes_an_invalidation() {
        let scenario = async |program: &String| {
            let (ports, dir) = (Ports::reserve().unwrap(), tempfile::tempdir().unwrap());
            let [old, new, watcher] = [0, 1, 2].map(|offset| ports.address(offset));
            let words = format!("127.0.0.1 {}", old.port());
            let mut primary = start(program, dir.path(), old, "repl-diskless-sync-delay 0").await;
            let _replica = start(program, dir.path(), new, &format!("replicaof {words}")).await;
            eventually("it follows", async || ask(old, "INFO replication").await.contains("state=online"))
                .await;
            let watching =
                format!("sentinel monitor team {words} 1\nsentinel down-after-milliseconds team 2000");
            let _sentinel = start(program, dir.path(), watcher, &watching).await;
            let node = node_on(format!("redis+sentinel://{watcher}/team")).await;
            keeps_its_promises(&node.endpoints(), &node.endpoints()).await;

            let (database, cache) =
                (Database::default(), builder(&node.endpoints()).await.local_bytes(0).build());
            database.read(&cache, "key").await;
            let has_it = async || ask(new, "GETRANGE team:1:e:3:row:key 0 3").await.ends_with("LKDv");
            eventually("the replica has the value", has_it).await;
            assert_eq!(ask(old, "ACL SETUSER default -psync -sync").await, "+OK");
            ask(old, "CLIENT KILL TYPE replica").await;
            let version = database.write();
            cache.invalidate("key").await.unwrap();
            primary.kill();
            eventually("the cache works again", async || cache.invalidate("other").await.is_ok()).await;
            assert_eq!(ask(new, "EXISTS team:1:e:3:row:key").await, ":1");
            assert_eq!(database.read(&cache, "key").await, version);
            keeps_its_promises(&node.endpoints(), &node.endpoints()).await;
        };
        futures_util::future::join_all(programs().iter().map(scenario)).await;
    }

    #[tokio::test]
    async fn redis_keeps_the_promises_although_its_restart_undoes_an_invalidation() {
        let (ports, dir) = (Ports::reserve().unwrap(), tempfile::tempdir().unwrap());
        let start = async || start(&programs()[0], dir.path(), ports.address(0), "save \"\"").await;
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
            let mut command = Command::new("sh");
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
            .ready(async || ask(plain, "ACL SETUSER app on >s3cret ~lockd:* +@all -setrange").await == "+OK")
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
        eventually("it is named", async || node.log(0).contains("may not run SETRANGE on")).await;
        ask(plain, "ACL SETUSER app +setrange").await;
        eventually("it works", async || node.log(0).contains("the cache can be used")).await;
        keeps_its_promises(&node.endpoints(), &node.endpoints()).await;
        assert!(!node.log(0).contains("s3cret"));
    }
}
