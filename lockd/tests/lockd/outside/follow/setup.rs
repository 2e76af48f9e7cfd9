//! A wrong set-up is reported at the start, with a statement that mends it.

use lockd::testing::Engine;

use super::{PRODUCTS, RULE, Shop, on_engines};

const PASSWORD: &str = "s3cret";

impl Shop {
    async fn refusal(&self, login: &str, rules: &str) -> String {
        let mut follower = self.spawn(&self.database.url_of(login, "shop"), rules);
        let (status, log) = (follower.exit().await.code(), follower.log());
        assert!(status == Some(78) && !log.contains(PASSWORD), "{status:?}: {log}");
        log
    }

    /// Each fault in turn is mended by the very statement that is reported. Then a follower works.
    async fn mend_as_told(&mut self, rules: &str, faults: &[&str]) {
        let login = format!("app:{PASSWORD}");
        for fault in faults {
            let refusal = self.refusal(&login, rules).await;
            assert!(refusal.contains(fault), "{fault}: {refusal}");
            self.run(refusal.split_once(" run ").unwrap().1.split_once(';').unwrap().0).await;
            if refusal.contains("restart PostgreSQL") {
                self.database.restart(&[]).await.unwrap();
            }
        }
        self.followers.push(self.spawn(&self.database.url_of(&login, "shop"), rules));
        self.settle().await;
        assert!(!self.followers[0].log().contains(PASSWORD));

        for (login, rules, fault) in [
            (format!("app:{PASSWORD}-not"), RULE.into(), "check `source`"),
            ("root".into(), RULE.replace("products", "prodcts"), "there is no table"),
            ("root".into(), RULE.replace("{id}", "{sku}"), "no column sku; name one of id, category, price"),
            ("root".into(), RULE.replace("{id}", "{weight}"), "do not agree on how to spell"),
        ] {
            let refusal = self.refusal(&login, &rules).await;
            assert!(refusal.contains(fault), "{fault}: {refusal}");
        }
    }
}

#[tokio::test]
async fn on_postgres() {
    let schema =
        format!("{PRODUCTS}; ALTER TABLE products ADD weight real; CREATE USER app PASSWORD '{PASSWORD}'");
    let mut shop = Shop::new(Engine::Postgres, &schema).await;
    shop.database.restart(&["--wal_level=replica"]).await.unwrap();
    let faults = [
        "wal_level is replica",
        "WITH REPLICATION",
        "GRANT SELECT",
        "old value of category",
        "CREATE PUBLICATION",
    ];
    shop.mend_as_told(&format!("{RULE}tags = ['{{category}}']\nguard = true"), &faults).await;
}

on_engines!([on_mysql: MySql, on_mariadb: MariaDb] of_a_binlog);

async fn of_a_binlog(engine: Engine) {
    let schema = format!(
        "{PRODUCTS}; ALTER TABLE products ADD weight real; CREATE USER app IDENTIFIED BY '{PASSWORD}'"
    );
    let mut shop = Shop::new(engine, &schema).await;
    // A server that is killed needs its binlog to recover the last commit, and this one starts without.
    shop.run("FLUSH LOGS").await;
    shop.database.restart(&["--skip-log-bin"]).await.unwrap();
    assert!(shop.refusal("root", RULE).await.contains("add log_bin"));
    shop.database.restart(&["--binlog-format=MIXED", "--binlog-row-image=MINIMAL"]).await.unwrap();
    let faults =
        ["GRANT SELECT", "GRANT REPLICATION SLAVE", "binlog_format is MIXED", "binlog_row_image is MINIMAL"];
    shop.mend_as_told(RULE, &faults).await;
    if engine == Engine::MySql {
        shop.run("CREATE USER locked ACCOUNT LOCK; CREATE USER old IDENTIFIED WITH sha256_password BY 'x'")
            .await;
        assert!(shop.refusal("locked", RULE).await.contains("Account is locked"));
        assert!(shop.refusal("old:x", RULE).await.contains("caching_sha2_password"));
        for stranger in ["a:x", "b:x", "c:x", "d:x"] {
            assert!(shop.refusal(stranger, RULE).await.contains("check `source`"));
        }
        shop.run("SET GLOBAL require_secure_transport = ON").await;
        assert!(shop.refusal("root", RULE).await.contains("sslmode=verify-full"));
    }
}
