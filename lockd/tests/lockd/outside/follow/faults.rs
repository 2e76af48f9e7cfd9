//! Followers that die, and logs that go.

use lockd::testing::{Engine, Ports, Sql, eventually};

use super::{PRODUCTS, RULE, Shop, on_engines};
use crate::operating::get_text;

on_engines!(
    a_successor_goes_on_where_a_killed_follower_was_and_through_a_restart_of_the_database,
    the_namespace_is_invalidated_when_the_log_is_gone,
    the_lag_grows_while_lockd_is_away_and_no_change_is_lost,
);

async fn shop(engine: Engine) -> Shop {
    Shop::new(engine, &format!("{PRODUCTS}; INSERT INTO products VALUES (1, 0, 0), (2, 0, 0)")).await
}

async fn a_successor_goes_on_where_a_killed_follower_was_and_through_a_restart_of_the_database(
    engine: Engine,
) {
    let mut shop = shop(engine).await;
    shop.follow(RULE).await;
    let mut standby = shop.spawn(&shop.database.url(), RULE);
    standby.logs("waiting to be the active follower").await.unwrap();
    shop.expect("UPDATE products SET price = 1 WHERE id = 1", &["1"], &["2"]).await;
    assert!(!standby.log().contains("following the log"));
    shop.followers[0].kill();
    shop.followers.push(standby);
    shop.expect("UPDATE products SET price = 2 WHERE id = 1", &["1"], &["2"]).await;
    shop.database.restart(&[]).await.unwrap();
    shop.expect("UPDATE products SET price = 3 WHERE id = 1", &["1"], &["2"]).await;
}

async fn the_namespace_is_invalidated_when_the_log_is_gone(engine: Engine) {
    let mut shop = shop(engine).await;
    let losses = if engine == Engine::Postgres {
        vec![
            "SELECT pg_drop_replication_slot('lockd_shop')".into(),
            "SELECT pg_replication_slot_advance('lockd_shop', pg_current_wal_lsn())".into(),
        ]
    } else {
        let reset = if engine == Engine::MySql { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" };
        // The second makes a new log with the same name and at least the same length.
        vec![
            format!("{reset} TO 5"),
            format!("DO sleep(1); {reset} TO 5; CREATE TABLE wide AS {}", shop.database.numbers(999)),
        ]
    };
    shop.follow(RULE).await;
    for loss in losses {
        shop.fill("1", &[]).await;
        assert!(shop.followers.last_mut().unwrap().terminate().await.success());
        shop.run("UPDATE products SET price = price + 1").await;
        eventually("the log is gone", async || {
            shop.database.connect().await.unwrap().run(&loss).await.is_ok()
        })
        .await;
        shop.follow(RULE).await;
        eventually("the namespace is invalidated", async || !shop.has("1").await).await;
        shop.settle().await;
    }
    shop.expect("UPDATE products SET price = 9 WHERE id = 1", &["1"], &["2"]).await;
}

async fn the_lag_grows_while_lockd_is_away_and_no_change_is_lost(engine: Engine) {
    let (mut shop, ports) = (shop(engine).await, Ports::reserve().unwrap());
    shop.follow(&format!("metrics-listen = '{}'\n{RULE}", ports.address(0))).await;
    let metric = async |name: &str| {
        let text = get_text(ports.address(0), "/metrics", "").await;
        let value = text.lines().find_map(|line| line.strip_prefix(&format!("lockd_follow_{name} ")));
        value.unwrap().parse::<f64>().unwrap()
    };
    shop.expect("UPDATE products SET price = 1 WHERE id = 1", &["1"], &["2"]).await;
    assert_eq!([metric("active").await, metric("keys_total").await], [1.0, 1.0]);
    eventually("there is no lag", async || metric("lag_seconds").await == 0.0).await;

    shop.fill("1", &[]).await;
    shop.node.stop();
    shop.run("UPDATE products SET price = 2 WHERE id = 1").await;
    eventually("the lag shows", async || metric("lag_seconds").await > 1.0).await;
    shop.node.restart().await;
    shop.settle().await;
    eventually("the cache is back", async || shop.has("2").await).await;
    assert!(!shop.has("1").await);
    eventually("there is no lag", async || metric("lag_seconds").await == 0.0).await;
}

#[tokio::test]
async fn a_value_that_the_server_cannot_send_does_not_stop_the_follower() {
    let mut shop = Shop::new(Engine::Postgres, "SELECT 1").await;
    let mut outside = Sql::connect(&shop.database.url_of("root", "postgres")).await.unwrap();
    outside.run("DROP DATABASE shop WITH (FORCE)").await.unwrap();
    outside.run("CREATE DATABASE shop ENCODING SQL_ASCII TEMPLATE template0").await.unwrap();
    shop.run("CREATE TABLE products (id int PRIMARY KEY, name text)").await;
    shop.follow(RULE).await;
    shop.expect("INSERT INTO products VALUES (1, chr(233))", &["1"], &[]).await;
    shop.expect("INSERT INTO products VALUES (2, '')", &["2"], &["1"]).await;
}

#[tokio::test]
async fn the_slot_advances_while_only_other_tables_are_busy() {
    let mut shop = shop(Engine::Postgres).await;
    shop.follow(RULE).await;
    shop.run("CREATE TABLE busy AS SELECT generate_series(1, 10000)").await;
    let end = shop.run("SELECT pg_current_wal_flush_lsn()").await.concat();
    let sql = format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots");
    eventually("the slot has advanced", async || shop.run(&sql).await == ["t"]).await;
}
