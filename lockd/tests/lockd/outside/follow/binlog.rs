//! What only a binlog has, or lacks.

use lockd::testing::Engine;

use super::{RULE, Shop, on_engines};

on_engines!([on_mysql: MySql, on_mariadb: MariaDb] changes_that_the_binlog_has_no_rows_for_invalidate_the_namespace);

async fn changes_that_the_binlog_has_no_rows_for_invalidate_the_namespace(engine: Engine) {
    let schema = "CREATE TABLE categories (id int PRIMARY KEY, name text); INSERT INTO categories VALUES (1, ''), (2, ''); \
        CREATE TABLE products (id int PRIMARY KEY, price int, \
            category int, FOREIGN KEY (category) REFERENCES categories (id) ON DELETE CASCADE ON UPDATE CASCADE); \
        INSERT INTO products VALUES (1, 0, 1), (2, 0, 2)";
    let mut shop = Shop::new(engine, schema).await;
    shop.follow(RULE).await;
    shop.expect("UPDATE categories SET name = 'x'; INSERT INTO categories VALUES (3, '')", &[], &["1", "2"])
        .await;
    shop.expect("UPDATE categories SET id = 4 WHERE id = 1", &["1"], &[]).await;
    shop.expect("DELETE FROM categories WHERE id = 4", &["1"], &[]).await;
    shop.expect("SET binlog_format = STATEMENT; UPDATE products SET price = 1", &["2"], &[]).await;
    shop.expect("SET binlog_row_image = MINIMAL; UPDATE products SET price = 2", &["2"], &["1"]).await;
    shop.run("XA START 'x'; UPDATE products SET price = 3; XA END 'x'; XA PREPARE 'x'").await;
    shop.settle().await;
    shop.expect("XA COMMIT 'x'", &["2"], &[]).await;
}

#[tokio::test]
async fn mysqls_own_forms_of_rows_and_transactions_invalidate_just_their_keys() {
    // A hidden column comes before the key, and so does JSON. The index adds a hidden column after it.
    let schema = "SET GLOBAL show_gipk_in_create_table_and_information_schema = OFF; \
        SET sql_generate_invisible_primary_key = ON; \
        CREATE TABLE products (facts json, more json, number int, price int INVISIBLE DEFAULT 0, id int AS (number + 1), \
            INDEX ((CAST(more -> '$' AS UNSIGNED ARRAY)))); \
        INSERT INTO products (facts, more, number) VALUES \
            (JSON_OBJECT('size', 0, 'text', repeat('x', 500)), '[1, 2]', 0), \
            (JSON_OBJECT('size', 0, 'text', repeat('x', 500)), NULL, 1), (NULL, '[3]', 2)";
    let mut shop = Shop::new(Engine::MySql, schema).await;
    shop.follow(RULE).await;
    let update =
        "UPDATE products SET facts = JSON_SET(facts, '$.size', price + 1), price = price + 1 WHERE id < 3";
    for settings in [
        "SET GLOBAL binlog_row_metadata = FULL",
        "SET GLOBAL binlog_row_value_options = PARTIAL_JSON",
        "SET GLOBAL binlog_transaction_compression = ON",
        "SET GLOBAL binlog_checksum = NONE",
        "SET GLOBAL enforce_gtid_consistency = ON, gtid_mode = OFF_PERMISSIVE; \
         SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = ON",
    ] {
        shop.run(settings).await;
        shop.expect(update, &["1", "2"], &["3"]).await;
    }
    shop.expect(&format!("SET gtid_next = 'AUTOMATIC:tag'; {update}"), &["1", "2"], &["3"]).await;
    shop.expect("DELETE FROM products WHERE id = 3", &["3"], &["1", "2"]).await;

    // The log has no heartbeats while it is busy.
    let mut sql = shop.database.connect().await.unwrap();
    sql.run(update).await.unwrap();
    let writing = async { while sql.run(update).await.is_ok() {} };
    tokio::select! {
        followed = shop.database.is_followed(&shop.client) => followed.unwrap(),
        () = writing => panic!("an update has failed"),
    }
}
