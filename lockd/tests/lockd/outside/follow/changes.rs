//! What each kind of change invalidates.

use std::time::Duration;

use lockd::testing::{Engine, eventually};

use super::{PRODUCTS, RULE, Shop, on_engines};

on_engines!(
    a_change_invalidates_its_old_and_new_key_and_tags_and_nothing_else,
    keys_are_spelt_as_applications_spell_them_in_the_log_and_in_the_guard,
    keys_stay_right_when_a_column_is_added_and_a_swapped_table_is_followed,
    a_row_that_is_seen_late_is_invalidated_again,
);

async fn a_change_invalidates_its_old_and_new_key_and_tags_and_nothing_else(engine: Engine) {
    let mut shop = Shop::new(engine, PRODUCTS).await;
    if engine == Engine::Postgres {
        shop.run("ALTER TABLE products REPLICA IDENTITY FULL").await;
    }
    shop.follow(&format!("{RULE}tags = ['category:{{category}}']")).await;
    shop.expect("INSERT INTO products VALUES (1, 7, 0), (2, NULL, 0)", &["1", "2"], &["3"]).await;
    shop.expect("UPDATE products SET id = 3 WHERE id = 2", &["2", "3"], &["1"]).await;
    shop.expect("BEGIN; DELETE FROM products; ROLLBACK", &[], &["1", "3"]).await;
    for category in ["7", "8", "9"] {
        shop.fill(&format!("list {category}"), &[&format!("category:{category}")]).await;
    }
    shop.expect(
        "UPDATE products SET category = 8 WHERE id = 1",
        &["1", "list 7", "list 8"],
        &["3", "list 9"],
    )
    .await;
    shop.expect("DELETE FROM products WHERE id = 3", &["3"], &["1"]).await;
    shop.expect("TRUNCATE products", &["1", "any other"], &[]).await;
}

async fn keys_are_spelt_as_applications_spell_them_in_the_log_and_in_the_guard(engine: Engine) {
    const V4: &str = "f47ac10b-58cc-4372-a567-0e02b2c3d400";
    const V7: &str = "017f22e2-79b0-7cc3-98c4-dc0c0c07398f";
    let (v4, v7) = (format!("'{}'", V4.to_uppercase()), format!("'{V7}'"));
    let mut columns = vec![
        ("bigint", "-9223372036854775808", "-9223372036854775808"),
        ("varchar(300)", "'Zoë''s 🦀 {x}'", "Zoë's 🦀 {x}"),
        ("char(8)", "'ab'", "ab"),
        ("decimal(24, 2)", "-0.5", "-0.50"),
        ("date", "'2024-02-09'", "2024-02-09"),
    ];
    if engine != Engine::MySql {
        columns.extend([("uuid", &*v4, V4), ("uuid", &*v7, V7)]);
    }
    let bytes = format!("x'{}'", V4.replace('-', ""));
    columns.extend(match engine {
        Engine::Postgres => vec![("boolean", "true", "true"), ("bytea", "'\\xab00'", "ab00")],
        Engine::MySql | Engine::MariaDb => vec![
            ("bigint unsigned", "18446744073709551615", "18446744073709551615"),
            ("mediumint unsigned", "16777215", "16777215"),
            ("mediumint", "-2", "-2"),
            ("int(6) zerofill", "42", "42"),
            ("text CHARACTER SET latin1", "'é€'", "é€"),
            ("enum('a,b', 'it''s')", "'it''s'", "it's"),
            ("binary(16)", &bytes, V4),
            ("binary(2)", "x'ab00'", "ab00"),
        ],
    });
    let list =
        |item: &dyn Fn(usize) -> String, joint| (0..columns.len()).map(item).collect::<Vec<_>>().join(joint);
    let schema = list(&|at| format!("c{at} {}", columns[at].0), ", ");
    let (others, time) =
        if engine == Engine::Postgres { ("timestamptz", "now()") } else { ("time(2)", "'-00:00:01.25'") };
    let mut shop =
        Shop::new(engine, &format!("CREATE TABLE kinds (a json, b {others}, id int, {schema})")).await;
    if engine == Engine::Postgres {
        shop.run("ALTER TABLE kinds REPLICA IDENTITY FULL").await;
    }
    let values = list(&|at| columns[at].1.into(), ", ");
    let insert = |id| format!("INSERT INTO kinds VALUES ('{{\"a\": 1}}', {time}, {id}, {values})");
    let key = |id| format!("{id}/{}", list(&|at| columns[at].2.into(), "/"));
    let template = list(&|at| format!("{{c{at}{}}}", if columns[at].2 == "ab00" { ":hex" } else { "" }), "/");

    shop.run(&insert(1)).await;
    shop.follow(&format!(
        "[[table]]\nname = 'kinds'\nnamespace = 'row'\nkey = '{{id}}/{template}'\nguard = true"
    ))
    .await;
    eventually("the guard is built", async || shop.is_guarded().await).await;
    assert!(!shop.has(&key(1)).await, "the guard has ruled out a row");
    shop.cache.invalidate(key(2)).await.unwrap();
    shop.expect(&insert(2), &[&key(2)], &[&key(1)]).await;
}

async fn keys_stay_right_when_a_column_is_added_and_a_swapped_table_is_followed(engine: Engine) {
    let mut shop =
        Shop::new(engine, &format!("{PRODUCTS}; INSERT INTO products VALUES (1, 0, 0), (2, 0, 0)")).await;
    shop.follow(RULE).await;
    let first = if engine == Engine::Postgres { "" } else { "FIRST" };
    let sessions = || shop.followers[0].log().matches("following the log").count();
    let sql =
        format!("ALTER TABLE products ADD COLUMN stock int DEFAULT 2 {first}; UPDATE products SET price = 1");
    shop.expect(&sql, &["1", "2"], &[]).await;
    eventually("the new definition is read", async || sessions() == 2).await;
    shop.settle().await;
    shop.expect("UPDATE products SET price = 2 WHERE id = 1", &["1"], &["2"]).await;

    shop.fill("2", &[]).await;
    shop.run("CREATE TABLE next (name text, id int PRIMARY KEY); INSERT INTO next VALUES ('', 1), ('', 2)")
        .await;
    shop.run(match engine {
        Engine::Postgres => "DROP TABLE products; ALTER TABLE next RENAME TO products",
        Engine::MySql | Engine::MariaDb => "RENAME TABLE products TO former, next TO products",
    })
    .await;
    eventually("the new table is followed", async || sessions() >= 3).await;
    shop.settle().await;
    assert!(!shop.has("2").await);
    shop.expect("UPDATE products SET name = 'x' WHERE id = 1", &["1"], &["2"]).await;
}

async fn a_row_that_is_seen_late_is_invalidated_again(engine: Engine) {
    let mut shop = Shop::new(engine, &format!("{PRODUCTS}; INSERT INTO products VALUES (1, 0, 0)")).await;
    shop.followers.push(shop.spawn(&shop.database.url(), RULE));
    shop.settle().await;
    let read = async |price: u64| {
        *shop.cache.get_or_load(1, async move || anyhow::Ok(Some(price))).await.unwrap().unwrap()
    };
    assert_eq!(read(0).await, 0);
    shop.run("UPDATE products SET price = 1").await;
    eventually("the change is invalidated", async || !shop.has("1").await).await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_eq!(read(0).await, 0);
    eventually("the late row is read", async || read(1).await == 1).await;
}

#[tokio::test]
async fn partitions_and_long_keys_that_an_update_leaves_alone_are_followed() {
    let schema = "CREATE TABLE products (id text, category int, price int, PRIMARY KEY (id, category)) PARTITION BY LIST (category); \
        CREATE TABLE one PARTITION OF products FOR VALUES IN (1); \
        CREATE TABLE two (price int, category int NOT NULL, id text NOT NULL); \
        ALTER TABLE two ALTER id SET STORAGE EXTERNAL, SET (toast_tuple_target = 128); \
        ALTER TABLE products ATTACH PARTITION two FOR VALUES IN (2); ALTER TABLE products ADD padding text";
    let mut shop = Shop::new(Engine::Postgres, schema).await;
    shop.follow(RULE).await;
    let long = "k".repeat(1000);
    let insert = format!("INSERT INTO products VALUES ('a', 1, 0, ''), ('{long}', 2, 0, repeat('p', 1100))");
    shop.expect(&insert, &["a", &long], &["b"]).await;
    shop.expect("UPDATE products SET price = 1 WHERE category = 2", &[&long], &["a"]).await;
    shop.expect("TRUNCATE one", &["a"], &[]).await;
}

#[tokio::test]
async fn changes_that_the_wal_has_no_rows_for_invalidate_the_namespace() {
    let schema = "CREATE TYPE colour AS ENUM ('red'); \
        CREATE TABLE products (id colour PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF products DEFAULT";
    let mut shop = Shop::new(Engine::Postgres, schema).await;
    shop.follow(RULE).await;
    for sql in [
        "ALTER TYPE colour RENAME VALUE 'red' TO 'rose'",
        "ALTER TABLE products DETACH PARTITION one; INSERT INTO one VALUES ('rose'); \
         ALTER TABLE products ATTACH PARTITION one DEFAULT",
        "ALTER PUBLICATION lockd_shop SET (publish = 'insert'); DELETE FROM products; \
         ALTER PUBLICATION lockd_shop SET (publish = 'insert, update, delete, truncate')",
    ] {
        shop.fill("any", &[]).await;
        shop.run(sql).await;
        eventually(sql, async || !shop.has("any").await).await;
        shop.settle().await;
    }
}
