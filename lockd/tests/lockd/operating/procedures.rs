//! The procedures of `docs/operating.md`, step by step. Growth is tested with the other ways to start.

use std::fs;

use cache_sdk::{Cache, Client};
use lockd::testing::{Cluster, PATIENCE, eventually};

use crate::{
    api::{LOCKD, all_vote, formed},
    peers::{ask, settled},
};

async fn read(cache: &Cache<u8>, row: u8) -> u8 {
    *cache.get_or_load("k", async move || anyhow::Ok(Some(row))).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_restored_backup_has_the_keys_and_no_cached_value_and_tokens_still_rise() {
    let old = formed(3).await;
    let (primary, client) = (settled(&old).await, Client::connect(old.endpoints()).await.unwrap());
    let (token, cache) =
        (client.lock("a").acquire().await.unwrap().token(), client.cache("n").local_bytes(0).build());
    client.write_fenced("fenced", token, "kept").await.unwrap();
    eventually("it is cached", async || read(&cache, 1).await == 1 && cache.stats().shared_hits > 0).await;
    assert_eq!(ask(old.resp(primary), "SAVE").await, "+OK");
    cache.invalidate("k").await.unwrap();

    let mut new = Cluster::plan(LOCKD, 3).unwrap();
    fs::create_dir(new.dir(1)).unwrap();
    fs::copy(old.dir(primary).join("dump.rdb"), new.dir(1).join("dump.rdb")).unwrap();
    new.start_all().await.unwrap();
    assert_eq!(settled(&new).await, 1);
    let client = Client::connect(new.endpoints()).await.unwrap();
    assert_eq!(client.read_fenced("fenced").await, Ok(Some("kept".into())));
    assert!(client.write_fenced("fenced", token.get() - 1, "late").await.is_err());
    assert_eq!(read(&client.cache("n").build(), 2).await, 2);
    assert!(client.lock("a").acquire().await.unwrap().token() > token);
}

#[tokio::test]
async fn a_lease_and_a_key_outlive_a_rolling_upgrade_and_the_replacement_of_a_node() {
    let mut cluster = formed(3).await;
    settled(&cluster).await;
    let client = Client::connect(cluster.endpoints()).await.unwrap();
    let guard = client.lock("a").acquire().await.unwrap();
    client.write_fenced("fenced", guard.token(), "kept").await.unwrap();
    for (node, is_replaced) in [(0, false), (1, false), (2, false), (1, true)] {
        assert!(cluster.stop(node).await.success());
        if is_replaced {
            cluster.wipe(node);
        }
        cluster.restart(node).await;
        all_vote(&cluster).await;
        settled(&cluster).await;
        eventually("the key is read", async || client.read_fenced("fenced").await == Ok(Some("kept".into())))
            .await;
        assert!(client.is_current("a", guard.token()).await.unwrap());
    }
    let token = guard.token();
    guard.release().await.unwrap();
    assert!(client.lock("a").wait(PATIENCE).acquire().await.unwrap().token() > token);
}
