//! The guards that a follower keeps.

use cache_sdk::{Client, GuardState};
use lockd::testing::{Cluster, Database, Engine, Program, Relay, eventually};

use super::{PRODUCTS, RULE, Shop, on_engines};
use crate::api::LOCKD;

on_engines!(a_guard_that_is_built_under_inserts_lacks_no_row);

async fn a_guard_that_is_built_under_inserts_lacks_no_row(engine: Engine) {
    let mut shop = Shop::new(engine, PRODUCTS).await;
    shop.run(&format!("INSERT INTO products (id) {}", shop.database.numbers(30_000))).await;
    shop.follow(&format!("{RULE}guard = true")).await;
    shop.cache.invalidate_all().await.unwrap();
    let (mut sql, mut last) = (shop.database.connect().await.unwrap(), 30_000u32);
    eventually("the guard is rebuilt", async || {
        last += 1;
        sql.run(&format!("INSERT INTO products (id) VALUES ({last})")).await.unwrap();
        shop.is_guarded().await
    })
    .await;
    shop.settle().await;
    let all = async |ids: Vec<u32>| anyhow::Ok(ids.into_iter().map(|id| (id, 1)).collect());
    let found = shop.cache.get_or_load_many(29_000..last + 1000, all).await.unwrap();
    assert!((29_000..=last).all(|id| found.contains_key(&id)));
    assert!(found.keys().filter(|id| **id > last).count() < 50, "absent keys reach the loader");
}

#[tokio::test]
async fn a_guard_hides_no_row_while_the_database_is_out_of_reach_or_a_new_slot_waits() {
    let mut shop = Shop::new(Engine::Postgres, PRODUCTS).await;
    shop.follow(&format!("{RULE}guard = true")).await;
    let cache = shop.cache.clone();
    let is_ready = async || cache.guard_state().await.unwrap() == GuardState::Ready;
    eventually("the guard is built", is_ready).await;
    shop.database.stop();
    eventually("the guard is gone", async || !is_ready().await).await;
    shop.database.restart(&[]).await.unwrap();
    eventually("the guard is built again", is_ready).await;

    assert!(shop.followers[0].terminate().await.success());
    let mut open = shop.database.connect().await.unwrap();
    let drop_slot = "SELECT pg_drop_replication_slot('lockd_shop')";
    eventually("the slot is gone", async || {
        shop.database.connect().await.unwrap().run(drop_slot).await.is_ok()
    })
    .await;
    open.run("BEGIN; INSERT INTO products VALUES (3, 0, 0)").await.unwrap();
    let mut follower = shop.spawn(&shop.database.url(), &format!("{RULE}guard = true"));
    follower.logs("making the slot").await.unwrap();
    assert!(!is_ready().await);
}

#[tokio::test]
async fn a_guard_is_removed_when_the_store_is_back_and_the_database_is_not() {
    let (mut database, store) =
        (Database::start(Engine::Postgres).await.unwrap(), Cluster::start(LOCKD, 1).await);
    database.connect().await.unwrap().run(PRODUCTS).await.unwrap();
    let (relay, mut node) = (Relay::start(store.resp(0)).await.unwrap(), Cluster::plan(LOCKD, 1).unwrap());
    node.set_args(0, ["--cache", &format!("redis://{}", relay.address())]);
    node.start_all().await.unwrap();
    let (rules, endpoints) = (format!("{RULE}guard = true"), node.endpoints());
    let mut follower = database.follow(&Program::new(LOCKD), &endpoints, &database.url(), &rules).unwrap();
    follower.logs("the guard is built").await.unwrap();

    relay.partition();
    database.stop();
    // Every later try fails with this error.
    eventually("the guard cannot be removed", async || {
        follower
            .log()
            .split_once("Connection refused")
            .is_some_and(|(_, later)| later.contains("stay as they are"))
    })
    .await;
    relay.cut();
    relay.heal();
    let cache = Client::connect(endpoints).await.unwrap().raw_cache("row").build();
    eventually("the guard is gone", async || cache.guard_state().await == Ok(GuardState::None)).await;
}

#[tokio::test]
async fn a_guard_is_rebuilt_when_it_has_been_filled_by_two_followers_in_turn() {
    let (mut shop, rules) = (Shop::new(Engine::Postgres, PRODUCTS).await, format!("{RULE}guard = true"));
    let insert = |from, to| format!("INSERT INTO products (id) SELECT generate_series({from}, {to})");
    shop.follow(&rules).await;
    shop.followers[0].logs("the guard is built").await.unwrap();
    shop.run(&insert(1, 99_000)).await;
    shop.settle().await;
    assert!(shop.followers[0].terminate().await.success());
    shop.follow(&rules).await;
    assert!(shop.is_guarded().await);
    shop.run(&insert(99_001, 101_000)).await;
    shop.followers[1].logs("rows=101000").await.unwrap();
}
