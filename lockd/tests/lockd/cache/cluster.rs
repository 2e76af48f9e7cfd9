//! The same promises on a cluster, while its slots move and through a failover.

use lockd::testing::{Ports, Shards};
use lockd_store::{Config, Store, cluster::Slot};

use super::{races::race, stores::node_on, *};
use crate::api::Http;

/// Every kind of key that is not an entry, and the entries that the race uses.
const KEYS: [&str; 7] = ["events", "n:row", "t:3:row:0", "t:3:row:1", "e:3:row:0", "e:3:row:1", "e:3:row:2"];

async fn keeps_them_through_moves_and_a_failover(shards: Shards, kill: impl FnOnce(usize)) {
    shards.form().await.unwrap();
    let node = node_on(format!("redis+cluster://{},{}", shards.0[0], shards.0[1])).await;
    let (endpoints, endpoint, http) = (node.endpoints(), node.endpoint(0), Http(node.http(0)));
    keeps_its_promises(&endpoints, &endpoints).await;
    tokio::join!(race(&endpoint), async {
        for key in KEYS.map(|key| format!("team:1:{key}")) {
            let (slot, from) = (Slot::of(key.as_bytes()).index(), shards.owner(&key, 0).await.unwrap());
            shards.move_slots(slot..slot + 1, from, (from + 1) % 3).await.unwrap();
            // A Redis that takes a slot before it has heard of the last move can leave that slot with no owner.
            shards.settle().await.unwrap();
        }
    });

    let cache = builder(&endpoints).await.local_bytes(0).build();
    let read_all = async |version: u64| {
        let rows = move |keys: Vec<u32>| async move {
            anyhow::Ok(keys.into_iter().map(|key| (key, version)).collect())
        };
        cache
            .get_or_load_many(100..400, rows)
            .await
            .unwrap()
            .into_values()
            .map(|version| *version)
            .sum::<u64>()
    };
    assert_eq!([read_all(1).await, read_all(2).await], [300; 2]);
    cache.invalidate_many(100..200).await.unwrap();
    shards.settle().await.unwrap();
    kill(shards.owner("team:1:events", 0).await.unwrap());
    eventually("the cache works again", async || cache.invalidate("other").await.is_ok()).await;
    // Redis's failover empties the cache. Either way, what was invalidated has gone.
    assert!([200, 0].contains(&read_all(0).await));
    cache.invalidate_all().await.unwrap();
    keeps_its_promises(&endpoints, &endpoints).await;
    assert_eq!(http.post("/v1/cache/paced/key/claim", r#"{"max_loads_per_s": 10}"#).await.status, 202);
}

#[tokio::test]
async fn the_stores_own_cluster() {
    let (ports, dir) = (Ports::reserve().unwrap(), tempfile::tempdir().unwrap());
    let start = |at| {
        let (port, dir) = (ports.address(at).port(), dir.path().display());
        let words = format!(
            "--bind 127.0.0.1 --port {port} --dir {dir}/{at} --cluster-enabled yes --cluster-node-timeout 2000"
        );
        Store::start(&Config::from_args(&words.split(' ').map(String::from).collect::<Vec<_>>()).unwrap())
            .unwrap()
    };
    let mut stores: Vec<_> = (0..6).map(start).collect();
    keeps_them_through_moves_and_a_failover(Shards(stores.iter().map(Store::address).collect()), |at| {
        drop(stores.remove(at))
    })
    .await;
}

#[cfg(feature = "outside")]
mod outside {
    use super::{
        super::stores::outside::{programs, start},
        *,
    };

    #[tokio::test]
    async fn clusters_of_redis_and_of_valkey() {
        for program in &programs()[1..] {
            let ([ports, buses], dir) =
                ([(); 2].map(|()| Ports::reserve().unwrap()), tempfile::tempdir().unwrap());
            let mut servers = Vec::new();
            for at in 0..6 {
                let bus = buses.address(at).port();
                let lines = format!(
                    "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 2000\nrepl-diskless-sync-delay 0"
                );
                servers.push(start(program, dir.path(), ports.address(at), &lines).await);
            }
            keeps_them_through_moves_and_a_failover(
                Shards((0..6).map(|at| ports.address(at)).collect()),
                |at| servers[at].kill(),
            )
            .await;
        }
    }
}
